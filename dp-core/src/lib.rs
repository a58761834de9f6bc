//! Every decision of dp's senders and servers, as state machines that do no I/O.
//!
//! Nothing here allocates, reads a clock or blocks. `handle_*` methods feed in what happened,
//! `poll*` methods give out what to do, and the time is always an argument. This is a sender's whole
//! loop, with a server that agrees to everything in place of a network:
//!
//! ```
//! use dp_core::Instant;
//! use dp_core::sender::{Action, Answer, Config, Lane, Node, Outcome, Sender, Slot};
//! use dp_core::sender::{Submission, Tables};
//!
//! let (slots, lanes, nodes) = (&mut [Slot::EMPTY; 4], &mut [Lane::EMPTY], &mut [Node::EMPTY]);
//! let mut sender = Sender::new(&Config::DEFAULT, Tables { slots, lanes, nodes }, None, 1);
//! sender.add_node().expect("room for one node");
//! let batch = sender.submit(Submission { size: 100, ..Submission::default() }).expect("a slot");
//!
//! let mut now = Instant(0);
//! let ended = loop {
//!     match sender.poll(now) {
//!         Some(Action::Connect(conn)) => sender.handle_connected(now, conn),
//!         Some(Action::Send(frame)) => {
//!             sender.handle_sent(now, frame.conn, frame.batch);
//!             let answer = Answer { id: Some(frame.id), ..Answer::default() };
//!             sender.handle_answer(now, frame.conn, answer);
//!         }
//!         Some(Action::Heartbeat(conn)) => _ = sender.handle_answer(now, conn, Answer::default()),
//!         Some(Action::Close(..)) => {}
//!         Some(Action::Resolved(batch, outcome)) => break (batch, outcome),
//!         None => now = sender.poll_timeout().expect("something to wait for"),
//!     }
//! };
//! assert_eq!(ended, (batch, Outcome::Stored));
//! ```

#![no_std]
#![forbid(unsafe_code)]

mod backoff;
pub mod group;
pub mod origin;
pub mod sender;
pub mod session;
mod time;

pub use backoff::{Backoff, Jitter};
pub use time::{Instant, MAX_MILLIS, Millis, millis};
