//! What the pump needs of the place that it forwards to.

use std::ops::Range;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::window::{Fault, Piece, Window};
use crate::log::Entry;

pub(super) type Boxed = Box<dyn Target + Send>;

pub(super) trait Target {
    /// Launches flights for the job's records, in order, and later tells [`Reports`] how each
    /// ended. The error is for the records that it has left in the job.
    fn send(&mut self, job: &mut Job<'_>) -> Result<(), Fault>;

    /// Called after each run of jobs, which may be empty, and so whenever [`Reports`] wakes the pump.
    fn poll(&mut self) {}

    /// Nothing is in flight, and all that was refused has been set aside.
    fn end_round(&mut self) {}

    /// Called about once a second while flights are out.
    fn tend(&mut self) {}
}

/// Records of one entry that are to be sent.
pub(super) struct Job<'a> {
    pub(super) entry: &'a Entry<'a>,
    /// Those that are not launched yet.
    pub(super) records: Range<u32>,
    /// See [`Progress::era`](super::progress::Progress::era).
    pub(super) era: u128,
    /// Whether they were set aside, and someone has asked for another try.
    pub(super) is_replay: bool,
    pub(super) window: &'a mut Window,
}

impl Job<'_> {
    pub(super) fn is_whole_entry(&self) -> bool {
        self.records == (0..self.entry.count)
    }

    /// Launches the next `count` records. `start` hands them over, under the ticket to report with.
    #[inline]
    pub(super) fn launch(
        &mut self,
        count: u32,
        size: usize,
        start: impl FnOnce(usize) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let records = self.records.start..self.records.start + count;
        let piece = Piece { position: self.entry.position, records: records.clone() };
        match start(self.window.next_ticket()) {
            Ok(()) => _ = self.window.launch(piece, size),
            // That says nothing about the records after these.
            Err(fault @ Fault::TooLarge(_)) if count == 1 => self.window.fail(piece, fault),
            Err(fault) => return Err(fault),
        }
        self.records.start = records.end;
        Ok(())
    }
}

/// Carries the ends of flights from the target's threads to the pump.
#[derive(Default)]
pub(super) struct Reports {
    landed: Mutex<Vec<(usize, Result<(), Fault>)>>,
    pub(super) arrived: Notify,
    /// The target's latest word on why nothing moves.
    pub(super) hint: Mutex<Option<String>>,
}

impl Reports {
    #[inline]
    pub(super) fn post(&self, ticket: usize, result: Result<(), Fault>) {
        let mut landed = self.landed.lock();
        landed.push((ticket, result));
        if landed.len() == 1 {
            drop(landed);
            self.arrived.notify_one();
        }
    }

    /// Lands what has been posted, and gives the number of records delivered.
    pub(super) fn apply(&self, window: &mut Window) -> u64 {
        let landed = std::mem::take(&mut *self.landed.lock());
        landed.into_iter().map(|(ticket, result)| window.land(ticket, result)).sum()
    }
}

impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Self {
        Self::Transient(error.to_string())
    }
}
