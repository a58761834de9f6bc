//! Where a server puts what it receives.

use std::mem;
use std::net::SocketAddr;
use std::task::Waker;

use dp_proto::Record;

use super::{Ack, Head};

/// Takes validated batches. Each server thread has its own, and none of these calls may block.
///
/// The batches of one connection come in the order they were sent.
pub trait Sink: Send + 'static {
    /// Whether the next batch of a connection can be taken now. It is asked before the body is
    /// opened, so a full sink costs little.
    ///
    /// `false` pauses that connection alone. Keep a clone of `waker`, and wake it when there may be
    /// room again.
    fn has_room(&mut self, head: &Head<'_>, peer: SocketAddr, waker: &Waker) -> bool {
        let _ = (head, peer, waker);
        true
    }

    /// Takes a batch of at least one record. The sender is answered when `ack` is finished, which
    /// may be now, or later on any thread.
    fn store(&mut self, batch: Incoming<'_>, ack: Ack);

    /// No more batches are at hand for the moment: the time to pass on what has been gathered.
    fn end_turn(&mut self) {}
}

/// A batch of records, borrowed from the server's buffers.
#[derive(Debug)]
pub struct Incoming<'a> {
    /// Its ids and attributes.
    pub head: &'a Head<'a>,
    /// The body: decrypted, and still snappy if [`Head::compressed`].
    pub body: &'a [u8],
    /// The records in it, as counted. Empty ones do not count.
    pub count: u32,
    /// The sender's address.
    pub peer: SocketAddr,
    /// The time of arrival, in Unix milliseconds.
    pub received_ms: u64,
    /// For a compressed body, the buffer that validation expanded it into and the length used.
    pub(super) expanded: Option<(&'a mut Vec<u8>, usize)>,
}

impl Incoming<'_> {
    /// The body, decompressed. Validation has done that work already.
    #[inline]
    pub fn plain(&self) -> &[u8] {
        self.expanded.as_ref().map_or(self.body, |(buffer, len)| &buffer[..*len])
    }

    /// The records.
    #[inline]
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        self.head.layout.records(self.plain()).map_while(Result::ok)
    }

    /// Puts [`plain`](Self::plain) at the start of `spare` and returns its length. A compressed
    /// body's buffer is swapped for `spare`, not copied.
    pub(crate) fn move_plain(self, spare: &mut Vec<u8>) -> usize {
        let Some((buffer, len)) = self.expanded else {
            self.body.clone_into(spare);
            return spare.len();
        };
        mem::swap(buffer, spare);
        len
    }
}
