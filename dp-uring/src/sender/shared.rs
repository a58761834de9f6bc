//! What a sender's producers and I/O threads have in common.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Instant;

use dp_core::sender::Envelope;
use parking_lot::{Mutex, RwLock};

use super::failure::Ledger;
use super::fork::Process;
use super::keys::Cipher;
use super::mailbox::Mailbox;
use super::pool::Pool;
use super::producer::Handle;
use super::route::{AttrText, Lanes};
use super::seal::Sealed;
use super::stats::Counters;
use super::{Cause, Config, Failure, Outcome, SendError};
use crate::tls::Connector;

/// What the Java SDK keeps free of the Manager's `maxPacketLength`.
const PACKET_MARGIN: usize = 256;

pub(super) struct Shared {
    pub(super) config: Config,
    pub(super) columns: AttrText,
    /// This host's address on the way to the nodes.
    pub(super) own_ip: String,
    pub(super) tls: Option<Connector>,
    pub(super) process: Process,
    pub(super) started: Instant,
    pub(super) pool: Arc<Pool>,
    /// One for each I/O thread.
    pub(super) mailboxes: Vec<Arc<Mailbox>>,
    pub(super) counters: Arc<Counters>,
    pub(super) closed: AtomicBool,
    /// The Manager's `maxPacketLength`, or `usize::MAX`.
    pub(super) max_packet: AtomicUsize,
    pub(super) cipher: RwLock<Option<Arc<Cipher>>>,
    pub(super) lanes: Mutex<Lanes>,
    pub(super) producers: Mutex<Vec<Weak<Handle>>>,
    pub(super) ledger: Mutex<Ledger>,
}

impl Shared {
    pub(super) fn now(&self) -> dp_core::Instant {
        self.instant(Instant::now())
    }

    pub(super) fn instant(&self, time: Instant) -> dp_core::Instant {
        dp_core::Instant(time.duration_since(self.started).as_millis() as u32)
    }

    pub(super) fn check_open(&self) -> Result<(), SendError> {
        if self.process.is_forked() {
            Err(SendError::Forked)
        } else if self.closed.load(Ordering::SeqCst) {
            Err(SendError::Closed)
        } else {
            Ok(())
        }
    }

    /// Refuses records from now on.
    pub(super) fn bar(&self) {
        self.closed.store(true, Ordering::SeqCst);
        self.pool.close();
    }

    /// Checks the size of a body before compression, and gives the largest allowed.
    pub(super) fn check_size(&self, len: usize, attrs: &AttrText) -> Result<usize, SendError> {
        let packet = self.max_packet.load(Ordering::Relaxed);
        let limit =
            packet.saturating_sub(PACKET_MARGIN + attrs.0.len()).min(self.pool.largest_body());
        if len <= limit { Ok(limit) } else { Err(SendError::TooLong { len, limit }) }
    }

    /// The most that a frame adds to its body.
    pub(super) fn overhead(&self, attrs: &AttrText) -> usize {
        let cipher = if self.config.encryption.is_some() { Cipher::MAX_OVERHEAD } else { 0 };
        Envelope::MAX_OVERHEAD + attrs.0.len() + cipher
    }

    pub(super) fn register(&self, handle: &Arc<Handle>) {
        let mut producers = self.producers.lock();
        // Only when the list would grow, which keeps this constant on average.
        if producers.len() == producers.capacity() {
            producers.retain(|handle| handle.strong_count() > 0);
            let live = producers.len();
            producers.reserve(live);
        }
        producers.push(Arc::downgrade(handle));
    }

    /// Somebody is waiting for room.
    pub(super) fn hurry(&self) {
        self.mailboxes.iter().for_each(|mailbox| mailbox.hurry());
    }

    /// Passes on every open batch.
    pub(super) fn seal_all(&self) {
        let producers: Vec<_> = self.producers.lock().iter().filter_map(Weak::upgrade).collect();
        producers.iter().for_each(|handle| handle.state.lock().seal(handle));
    }

    /// Ends a batch: frees its memory, then tells whoever is listening.
    pub(super) fn finish(&self, mut sealed: Sealed, mut outcome: Outcome) {
        self.counters.note_outcome(&sealed, outcome.is_ok());
        if let Err(failure) = &mut outcome {
            failure.kept = Some(sealed.keep());
            self.ledger.lock().add(failure.clone(), self.config.memory);
        }
        let promise = sealed.promise.take();
        drop(sealed);
        if let Some(promise) = promise {
            promise.keep(outcome);
        }
    }

    /// Ends a batch that no I/O thread will send.
    pub(super) fn give_up(&self, sealed: Sealed) {
        self.finish(sealed, Err(Failure::new(Cause::Closed, false)));
    }
}
