//! Follows files and ships their lines to an Apache InLong DataProxy.
//!
//! An [`Agent`] finds files, follows them through rotation and keeps their positions in a state
//! directory. A position moves only over acknowledged lines, so nothing is lost to a crash. Toward
//! a dp collector nothing is repeated either: each frame says which bytes of which file it holds.
//!
//! ```no_run
//! use dp_tail::{Agent, Config, Input};
//! use dp_uring::{Discovery, Sender};
//!
//! let collectors = Discovery::Static(vec!["127.0.0.1:46801".into()]);
//! let sender = Sender::start(dp_tail::sender_config(dp_uring::Config::new(collectors)))?;
//! let input = Input { stream: "web".into(), ..Input::new("/var/log/nginx/*.log") };
//! let agent = Agent::new(Config::new("/var/lib/dp-tail", vec![input]), &sender)?;
//!
//! let handle = agent.handle();
//! std::thread::spawn(move || {
//!     std::thread::sleep(std::time::Duration::from_secs(60));
//!     println!("{} bytes behind", handle.status().backlog_bytes());
//!     handle.stop();
//! });
//! agent.run()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`Feed`] applies the same rules for lines to files and pipes that are read once.

mod agent;
mod bell;
mod compressed;
mod config;
mod envelope;
mod error;
mod feed;
mod find;
mod framer;
mod handle;
mod identity;
mod ledger;
mod lines;
mod multiline;
mod outlet;
mod reader;
mod rotation;
mod rules;
mod sizing;
mod source;
mod state;
mod status;
mod table;
mod tracked;
mod watch;
mod writers;

pub use encoding_rs::Encoding;

pub use crate::agent::Agent;
pub use crate::config::{Config, Format, Input, Start, encoding_named};
pub use crate::error::Error;
pub use crate::feed::{Feed, Stopper};
pub use crate::handle::{Handle, Totals};
pub use crate::lines::{LineCounts, LineOptions, LongLines};
pub use crate::outlet::sender_config;
pub use crate::status::{Backlog, Held, Status};
