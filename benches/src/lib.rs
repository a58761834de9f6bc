//! What the benchmarks share.
//!
//! ```
//! use dp_benches::corpus::{Generator, Kind};
//!
//! let records = Generator::new(Kind::Logs, 1).records(1 << 20);
//! assert!(records.len() > 5000);
//! ```

pub mod corpus;
pub mod cost;
