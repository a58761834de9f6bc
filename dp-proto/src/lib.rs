//! Allocation-free codec for the Apache InLong DataProxy protocol.

#![no_std]
