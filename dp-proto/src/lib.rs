//! Allocation-free codec for the Apache InLong DataProxy protocol.

#![no_std]

pub mod snappy;
