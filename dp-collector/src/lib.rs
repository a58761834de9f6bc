//! A durable Apache InLong DataProxy collector: log, consumer groups and forwarding.
//!
//! A [`Collector`] is what `dp serve` runs. It validates each frame, appends it to a [`log`], and
//! acknowledges it after `fdatasync`.
//!
//! ```
//! use dp_collector::log::{Item, Reader};
//! use dp_collector::{Collector, Config};
//!
//! # let scratch = tempfile::tempdir()?;
//! # let dir = scratch.path();
//! let collector = Collector::start(Config::local(dir))?;
//! println!("send to {}", collector.local_addr());
//! collector.shutdown()?;
//!
//! let (mut reader, mut scratch) = (Reader::open(dir)?, Vec::new());
//! while let Some(Item::Entry(entry)) = reader.read()? {
//!     for record in entry.records(&mut scratch)? {
//!         println!("{}/{}: {}", entry.group, entry.stream, record.data.escape_ascii());
//!     }
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod admin;
mod collector;
mod config;
pub mod forward;
pub mod group;
pub mod http;
#[cfg(feature = "kafka")]
mod kafka;
pub mod log;
mod parts;
mod sink;
mod web;

pub use collector::Collector;
pub use config::Config;

fn unix_ms() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}
