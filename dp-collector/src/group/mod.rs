//! Consumer groups: workers that share out a log's channels, with checkpoints.
//!
//! Write one function and start as many [`Worker`]s as you like, in any number of processes. The
//! collector spreads the channels over them, stores their checkpoints, and moves the channels of a
//! worker that stops or dies. Every record is processed at least once, in order within its channel.
//!
//! ```
//! use std::sync::mpsc;
//!
//! use dp_collector::group::{Config, Source, Worker};
//!
//! # let dir = tempfile::tempdir()?;
//! # let mut settings = dp_collector::Config::local(dir.path());
//! # settings.admin.listen = Some("127.0.0.1:0".parse()?);
//! # let collector = dp_collector::Collector::start(settings)?;
//! # let message = dp_collector::log::Message {
//! #     group: "plant", stream: "boiler", body: b"21.5", ..Default::default()
//! # };
//! # let runtime = tokio::runtime::Builder::new_current_thread().build()?;
//! # runtime.block_on(collector.log().store(&message, None)).result?;
//! # let admin_address = collector.admin_addr().expect("an admin port").to_string();
//! let (readings, received) = mpsc::channel();
//! let config = Config::new(Source::collector(admin_address), "thermostat");
//! let worker = Worker::start(config, move |batch| {
//!     for record in batch.records() {
//!         readings.send(str::from_utf8(record.data)?.parse::<f64>()?)?;
//!     }
//!     Ok(())
//! })?;
//!
//! assert_eq!(received.recv()?, 21.5);
//! worker.shutdown()?; // or `worker.run()`, which goes on until SIGINT or SIGTERM
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! With `Source::Kafka` the same function reads what a collector or a stock DataProxy wrote to
//! Kafka. [`Groups`] lists, creates, moves and deletes a collector's groups.

pub(crate) mod host;
mod manage;
mod wire;
mod worker;

use std::io;

pub use dp_core::group::{ChannelState, CloseReason, Kind, Phase, Status};

pub use self::manage::{ChannelInfo, GroupInfo, Groups, Seek, Summary, Target, WorkerInfo};
#[cfg(feature = "kafka")]
pub use self::worker::Kafka;
pub use self::worker::{
    Batch, BoxError, Channel, Checkpoints, Config, DeadLetter, Frame, Gap, OnGap, Place, Processor,
    Record, Source, Stopper, Worker,
};
use crate::config::invalid;

/// The longest group name or worker tag, in bytes.
const MAX_NAME: usize = 255;

fn check_name(what: &str, name: &str) -> io::Result<()> {
    if (1..=MAX_NAME).contains(&name.len()) && !name.contains(char::is_control) {
        return Ok(());
    }
    Err(invalid(format!("{what} must be 1 to {MAX_NAME} bytes long, with no control characters")))
}

/// Gives the core's state machines their time.
#[derive(Clone, Copy)]
struct Clock(std::time::Instant);

impl Clock {
    fn start() -> Self {
        Self(std::time::Instant::now())
    }

    fn now(self) -> dp_core::Instant {
        dp_core::Instant(self.0.elapsed().as_millis() as u32)
    }

    fn until(self, deadline: dp_core::Instant) -> std::time::Duration {
        std::time::Duration::from_millis(deadline.since(self.now()).into())
    }
}
