//! Follows files and ships their lines to an Apache InLong DataProxy.
