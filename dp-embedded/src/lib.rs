//! Apache InLong DataProxy client for firmware, without an allocator.

#![no_std]
