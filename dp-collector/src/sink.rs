//! The server's batches, into the log.

use std::net::SocketAddr;
use std::task::Waker;

use dp_proto::AckMode;
use dp_uring::server::{Ack, Head, Incoming, Sink};

use crate::forward::RetryCheck;
use crate::log::{Log, Message, Reply};

#[derive(Clone)]
pub(crate) struct LogSink {
    pub(crate) log: Log,
    pub(crate) retries: Option<RetryCheck>,
}

impl Sink for LogSink {
    #[inline]
    fn has_room(&mut self, head: &Head<'_>, _: SocketAddr, waker: &Waker) -> bool {
        self.log.has_room(head.hears_refusal, waker)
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
        let sink_ack = head.ack == AckMode::Sink;
        let reply = match (&self.retries, head.origin) {
            (Some(retries), Some(origin)) if sink_ack => retries.reply(origin, ack),
            _ => Reply::Connection(ack),
        };
        self.log.append(&message, head.key, sink_ack, reply);
    }

    fn end_turn(&mut self) {
        self.log.flush();
    }
}
