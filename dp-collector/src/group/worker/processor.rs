//! What the user writes, and the channel that it is written against.

use std::fmt;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{SyncSender, sync_channel};

use dp_core::group::CloseReason;
use tokio::sync::{mpsc, watch};

use super::Batch;
use crate::config::invalid;
use crate::log;

/// Any error that a callback may return.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Handles one channel for as long as this worker owns it. Its methods may block, and are called
/// one at a time.
pub trait Processor: Send + 'static {
    /// Takes the channel's next records. After an error or a panic it gets the same batch again,
    /// with a growing delay.
    fn process(&mut self, batch: &Batch<'_>) -> Result<(), BoxError>;

    /// Is told of records that cannot be delivered. [`OnGap`](super::OnGap) decides what follows.
    fn gap(&mut self, _gap: &Gap) {}

    /// Runs last, before the final checkpoint is stored and the channel goes to its next owner.
    /// An error is logged.
    fn shutdown(&mut self, _reason: CloseReason) -> Result<(), BoxError> {
        Ok(())
    }
}

/// Records that a worker cannot deliver: deleted by retention, damaged, or in an unknown form.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gap {
    /// The channel that they belong to.
    pub place: Place,
    /// Their offsets.
    pub offsets: Range<u64>,
    /// Why, in words.
    pub cause: String,
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { place, offsets: Range { start, end }, cause } = self;
        let unit = if matches!(place, Place::Log(_)) { "record(s)" } else { "message(s)" };
        let len = end.saturating_sub(*start);
        write!(f, "{len} {unit} of {place} from offset {start} cannot be delivered: {cause}")
    }
}

impl std::error::Error for Gap {}

/// Names a channel.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Place {
    /// One partition of a stream in a collector's log. Offsets count records.
    Log(log::Channel),
    /// One partition of a Kafka topic. Offsets count messages, each a frame of many records.
    Kafka {
        /// The topic.
        topic: String,
        /// Which of its partitions.
        partition: i32,
    },
}

impl Place {
    /// Which partition of its stream or topic it is.
    pub fn partition(&self) -> u32 {
        match self {
            Self::Log(channel) => channel.partition.into(),
            Self::Kafka { partition, .. } => partition.cast_unsigned(),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Log(channel) => channel.fmt(f),
            Self::Kafka { topic, partition } => write!(f, "{topic}/{partition}"),
        }
    }
}

/// This worker's ownership of one channel. Clones may be kept, and used from any thread.
#[derive(Clone)]
pub struct Channel(Arc<Ownership>);

struct Ownership {
    place: Place,
    /// What the source knows the channel by.
    number: u32,
    /// The offset after the last batch that the processor was shown.
    delivered: AtomicU64,
    /// The offset that may be stored.
    finished: AtomicU64,
    closing: watch::Sender<Option<CloseReason>>,
    events: mpsc::UnboundedSender<Event>,
}

/// What a pipeline tells the task that talks to the source.
pub(super) enum Event {
    /// Store this offset now, and answer once it is durable. Dropping the sender refuses.
    Checkpoint(Channel, u64, SyncSender<()>),
    Closed(Channel),
}

impl Channel {
    pub(super) fn new(
        place: Place,
        number: u32,
        from: u64,
        events: mpsc::UnboundedSender<Event>,
    ) -> Self {
        let (delivered, finished, closing) = (from.into(), from.into(), watch::Sender::new(None));
        Self(Arc::new(Ownership { place, number, delivered, finished, closing, events }))
    }

    /// Which channel it is.
    pub fn place(&self) -> &Place {
        &self.0.place
    }

    /// Declares every record before `offset` finished, and waits until that is stored. The offset
    /// is usually the [end](Batch::offsets) of a batch, which may be the one being processed.
    ///
    /// It fails if the channel is no longer this worker's. A checkpoint never moves back.
    pub fn checkpoint(&self, offset: u64) -> io::Result<()> {
        let (place, delivered) = (self.place(), self.0.delivered.load(Ordering::Acquire));
        if offset > delivered {
            return Err(invalid(format!(
                "{place} has been delivered up to offset {delivered}, so {offset} is not finished"
            )));
        }
        self.finish(offset);
        let (stored, answer) = sync_channel(1);
        let _ = self.0.events.send(Event::Checkpoint(self.clone(), offset, stored));
        answer.recv().map_err(|_| {
            io::Error::other(format!(
                "the checkpoint of {place} was not stored: this worker has lost the channel, or \
                 the group was moved"
            ))
        })
    }

    pub(super) fn number(&self) -> u32 {
        self.0.number
    }

    /// Whether both are the same ownership, and not merely of the same channel.
    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(super) fn deliver(&self, offset: u64) {
        self.0.delivered.store(offset, Ordering::Release);
    }

    pub(super) fn finish(&self, offset: u64) {
        self.0.finished.fetch_max(offset, Ordering::AcqRel);
    }

    /// The source itself has lost what came after `offset`, and gives those offsets to new records.
    #[cfg(feature = "kafka")]
    pub(super) fn rewind(&self, offset: u64) {
        self.0.finished.fetch_min(offset, Ordering::AcqRel);
    }

    pub(super) fn finished(&self) -> u64 {
        self.0.finished.load(Ordering::Acquire)
    }

    /// Asks the pipeline to stop after its running batch. The first reason stands.
    pub(super) fn close(&self, reason: CloseReason) {
        self.0.closing.send_modify(|closing| _ = closing.get_or_insert(reason));
    }

    pub(super) fn closing(&self) -> Option<CloseReason> {
        *self.0.closing.borrow()
    }

    pub(super) async fn until_closing(&self) {
        let _ = self.0.closing.subscribe().wait_for(Option::is_some).await;
    }

    pub(super) fn report_closed(&self) {
        let _ = self.0.events.send(Event::Closed(self.clone()));
    }
}

impl fmt::Debug for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Channel").field(self.place()).finish()
    }
}
