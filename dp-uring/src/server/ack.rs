//! Answering a batch, from any thread.

use std::borrow::Cow;
use std::sync::Arc;

use dp_core::session::{self, Refusal};
use dp_proto::Code;

use super::mailbox::Mailbox;

/// What became of a batch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    refusal: Option<(Code, Cow<'static, str>)>,
    mark: Option<u64>,
}

impl Outcome {
    /// It is as safe as this sink makes anything.
    pub const fn stored() -> Self {
        Self { refusal: None, mark: None }
    }

    /// It is not stored. [`Code::retry`] says what a sender will do about that. A client that may
    /// take an error for success has its connection closed instead.
    pub fn refused(code: Code, text: impl Into<Cow<'static, str>>) -> Self {
        Self { refusal: Some((code, text.into())), mark: None }
    }

    /// Adds the mark of the batch's origin. A sink that keeps marks adds one to every outcome of a
    /// batch that has an origin.
    pub fn with_mark(mut self, mark: u64) -> Self {
        self.mark = Some(mark);
        self
    }

    /// The code and text, if it was refused.
    pub fn refusal(&self) -> Option<(Code, &str)> {
        self.refusal.as_ref().map(|(code, text)| (*code, &**text))
    }

    pub(super) fn borrow(&self) -> session::Outcome<'_> {
        let refusal = self.refusal().map(|(code, text)| Refusal { code, text });
        session::Outcome { refusal, mark: self.mark }
    }
}

/// How a deferred frame ends.
#[derive(Debug)]
pub(crate) enum Ending {
    Answer(Outcome),
    /// Never answered.
    #[cfg(feature = "testing")]
    Silence,
    /// Never answered, and its connection is reset.
    #[cfg(feature = "testing")]
    Cut,
}

/// The duty to answer one batch. Dropping it refuses the batch with [`Code::UNKNOWN`], which
/// senders retry.
#[derive(Debug)]
pub struct Ack {
    /// `None` once finished.
    mailbox: Option<Arc<Mailbox>>,
    slot: usize,
}

impl Ack {
    pub(super) fn new(mailbox: Arc<Mailbox>, slot: usize) -> Self {
        Self { mailbox: Some(mailbox), slot }
    }

    /// Answers the sender. Harmless when its connection or the server is gone.
    pub fn finish(mut self, outcome: Outcome) {
        self.end(Ending::Answer(outcome));
    }

    pub(crate) fn end(&mut self, ending: Ending) {
        if let Some(mailbox) = self.mailbox.take() {
            mailbox.post(|mail| mail.endings.push((self.slot, ending)));
        }
    }
}

impl Drop for Ack {
    fn drop(&mut self) {
        if self.mailbox.is_some() {
            self.end(Ending::Answer(Outcome::refused(Code::UNKNOWN, "the batch was not finished")));
        }
    }
}

/// Finishes many batches with one lock and one wake-up for each server thread, so that their
/// replies also share writes. Keep it for reuse; dropping it flushes.
#[derive(Debug, Default)]
pub struct Finisher(Vec<Run>);

#[derive(Debug)]
struct Run {
    mailbox: Arc<Mailbox>,
    endings: Vec<(usize, Ending)>,
}

impl Finisher {
    /// Notes an outcome, to be sent at the next [`flush`](Self::flush).
    pub fn push(&mut self, mut ack: Ack, outcome: Outcome) {
        let Some(mailbox) = ack.mailbox.take() else { return };
        let ending = (ack.slot, Ending::Answer(outcome));
        match self.0.iter_mut().find(|run| Arc::ptr_eq(&run.mailbox, &mailbox)) {
            Some(run) => run.endings.push(ending),
            None => self.0.push(Run { mailbox, endings: vec![ending] }),
        }
    }

    /// Sends all that was pushed.
    pub fn flush(&mut self) {
        for run in self.0.iter_mut().filter(|run| !run.endings.is_empty()) {
            run.mailbox.post(|mail| mail.endings.append(&mut run.endings));
        }
    }
}

impl Drop for Finisher {
    fn drop(&mut self) {
        self.flush();
    }
}
