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

impl From<Outcome> for server::Outcome {
    #[inline]
    fn from(Outcome { result, mark }: Outcome) -> Self {
        let outcome = match result {
            Ok(()) => Self::stored(),
            Err(Refusal { code, text }) => Self::refused(code, text),
        };
        mark.into_iter().fold(outcome, Self::with_mark)
    }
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
        let result = result.map_err(|(code, text)| Refusal { code, text: text.to_owned() });
        let outcome = Outcome { result, mark };
        match reply {
            Reply::Nobody => {}
            // A task that has stopped waiting needs no answer.
            Reply::Task(task) => _ = task.send(outcome),
            Reply::Connection(ack) => self.0.push(ack, outcome.into()),
        }
    }

    pub(super) fn send(&mut self) {
        self.0.flush();
    }
}
