//! Sans-I/O state machines for the Apache InLong DataProxy protocol.

#![no_std]
