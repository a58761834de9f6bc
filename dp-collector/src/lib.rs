//! A durable Apache InLong DataProxy collector: log, consumer groups and forwarding.
