//! Consumer groups: a [`Coordinator`] shares channels out among [`Member`]s.
//!
//! A channel is an ordered run of records, addressed by offset. A member joins, then sends
//! heartbeats. Each heartbeat carries a [`Report`] for every channel that the member holds, and
//! each reply a [`Grant`] for every channel that is, or is about to be, its own.
//!
//! Three rules keep a channel with one owner and its checkpoint safe:
//!
//! - A [`Version`] only rises, and of two versions the higher wins.
//! - A member counts its lease from when it *sent* a heartbeat and the coordinator from when it
//!   *received* it, so the member stops before its channels are given away.
//! - The coordinator's state is saved before any reply that shows it, so a restart forgets no
//!   owner.
//!
//! Both machines keep their rows in tables that the caller lends: a slice, an array or a `Vec`.
//!
//! ```
//! use dp_core::Instant;
//! use dp_core::group::*;
//!
//! let now = Instant(0);
//! let (mut seats, mut channels) = ([Seat::EMPTY; 4], [ChannelSlot::EMPTY; 2]);
//! let mut coordinator = Coordinator::new(Kind::Live, &mut seats[..], &mut channels[..]);
//! coordinator.handle_channels([Channel::new(70, 0)])?;
//!
//! let timing = Timing::default();
//! let mut holdings = [Holding::EMPTY; 2];
//! let mut member = Member::new(now, timing, &mut holdings[..]);
//!
//! while let Some(request) = member.poll_request(now) {
//!     match request {
//!         Request::Join { beat } => {
//!             coordinator.handle_join(now, ClientId(1), timing.heartbeat_timeout)?;
//!             member.handle_joined(now, beat, ClientId(1));
//!         }
//!         Request::Heartbeat(heartbeat) => {
//!             let reply = coordinator.handle_heartbeat(now, heartbeat, member.reports())?;
//!             // A real host saves `members()` and `channels()` here if `needs_save()`.
//!             member.handle_reply(now, reply, coordinator.grants(heartbeat.client))?;
//!         }
//!     }
//! }
//! let open = Action::Open { channel: 0, epoch: 1, from: 70, until: None };
//! assert_eq!(member.poll_action(), Some(open));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod balance;
mod coordinator;
mod member;
mod message;

pub use coordinator::{Channel, ChannelSlot, Coordinator, Kind, Phase, Seat};
pub use member::{Action, CloseReason, Holding, Member, Status, Timing};
pub use message::{
    ChannelState, ClientId, Expired, Grant, Heartbeat, Reply, Report, Request, TableFull, Version,
};
