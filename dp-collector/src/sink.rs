//! The server's batches, into the log.

use std::net::SocketAddr;
use std::task::Waker;

use dp_proto::AckMode;
use dp_uring::server::{Ack, Head, Incoming, Sink};

use crate::log::{Log, Message, Reply};

#[derive(Clone)]
pub(crate) struct LogSink(pub(crate) Log);

impl Sink for LogSink {
    #[inline]
    fn has_room(&mut self, head: &Head<'_>, _: SocketAddr, waker: &Waker) -> bool {
        self.0.has_room(head.hears_refusal, waker)
    }

    #[inline]
    fn store(&mut self, batch: Incoming<'_>, ack: Ack) {
        let head = batch.head;
        let message = Message {
            group: head.group,
            stream: head.stream,
            attrs: head.attrs,
            body: batch.body,
            compressed: head.compressed,
            layout: head.layout,
            count: batch.count,
            msg_type: head.msg_type,
            ext: head.ext,
            uniq: head.uniq,
            time_ms: head.time_ms,
            received_ms: batch.received_ms,
            peer: batch.peer.ip(),
            origin: head.origin,
        };
        self.0.append(&message, head.key, head.ack == AckMode::Sink, Reply::Connection(ack));
    }

    fn end_turn(&mut self) {
        self.0.flush();
    }
}
