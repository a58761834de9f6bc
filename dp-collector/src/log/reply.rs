//! Telling senders what became of their messages.

use dp_proto::Code;
use dp_uring::server::{self, Ack, Finisher};
use tokio::sync::oneshot;

/// What became of a message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// Success when it is stored, now or from an earlier copy.
    pub result: Result<(), Refusal>,
    /// Its producer's durable mark, if it has an origin.
    pub mark: Option<u64>,
}

/// Why a message was not stored.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text} (code {})", code.0)]
pub struct Refusal {
    /// The code to answer with.
    pub code: Code,
    /// The reason, fit to show to the sender.
    pub text: String,
}

/// Who waits for an outcome.
#[derive(Default)]
pub(crate) enum Reply {
    #[default]
    Nobody,
    Task(oneshot::Sender<Outcome>),
    Connection(Ack),
}

/// Outcomes to be sent together, so that each waiting thread is woken once.
#[derive(Default)]
pub(super) struct Replies(Finisher);

impl Replies {
    #[inline]
    pub(super) fn push(
        &mut self,
        reply: Reply,
        result: Result<(), (Code, &str)>,
        mark: Option<u64>,
    ) {
        match reply {
            Reply::Nobody => {}
            Reply::Task(task) => {
                let result = result.map_err(|(code, text)| Refusal { code, text: text.to_owned() });
                // A task that has stopped waiting needs no answer.
                let _ = task.send(Outcome { result, mark });
            }
            Reply::Connection(ack) => {
                let outcome = match result {
                    Ok(()) => server::Outcome::stored(),
                    Err((code, text)) => server::Outcome::refused(code, text.to_owned()),
                };
                self.0.push(ack, mark.into_iter().fold(outcome, server::Outcome::with_mark));
            }
        }
    }

    pub(super) fn send(&mut self) {
        self.0.flush();
    }
}
