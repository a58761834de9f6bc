//! The bytes of one connection: frames waiting to be written, and a reply that is not whole yet.

use std::{io, mem};

use dp_core::sender::{BatchId, Conn};
use dp_proto::{Reply, next_frame};

use crate::tls::Tls;

/// Twice what any SDK reads.
const MAX_REPLY: usize = 128 << 10;

pub(super) struct Link {
    pub(super) conn: Conn,
    /// Frames for the next write. Copying them here lets many share a system call, and keeps
    /// batches' own buffers away from the kernel.
    pub(super) out: Vec<u8>,
    pub(super) queued: Vec<BatchId>,
    /// The batches in the write that the kernel has.
    writing: Vec<BatchId>,
    /// The other buffer; `None` while the kernel has it, or until the socket is up.
    spare: Option<Vec<u8>>,
    partial: Vec<u8>,
    tls: Option<Tls>,
}

impl Link {
    pub(super) fn new(conn: Conn, tls: Option<Tls>) -> Self {
        let (out, queued, writing, partial) = Default::default();
        Self { conn, out, queued, writing, spare: None, partial, tls }
    }

    pub(super) fn is_handshaking(&self) -> bool {
        self.tls.as_ref().is_some_and(Tls::is_handshaking)
    }

    /// The socket is ready for a write. Gives the batches of the last one.
    pub(super) fn written(&mut self, mut buffer: Vec<u8>) -> impl Iterator<Item = BatchId> {
        buffer.clear();
        self.spare = Some(buffer);
        self.writing.drain(..)
    }

    /// The next write, if the last has ended and there is anything to say.
    pub(super) fn next_write(&mut self) -> io::Result<Option<Vec<u8>>> {
        let wanted = !self.out.is_empty() || self.tls.as_ref().is_some_and(Tls::wants_write);
        let Some(mut wire) = self.spare.take_if(|_| wanted) else { return Ok(None) };
        match &mut self.tls {
            Some(tls) => tls.encrypt(&self.out, &mut wire).map(|()| self.out.clear())?,
            None => mem::swap(&mut self.out, &mut wire),
        }
        mem::swap(&mut self.queued, &mut self.writing);
        Ok(Some(wire))
    }

    /// Hands on each reply that `bytes` completes.
    pub(super) fn read(&mut self, bytes: &[u8], mut each: impl FnMut(Reply<'_>)) -> io::Result<()> {
        match &mut self.tls {
            Some(tls) => tls.decrypt(bytes, &mut self.partial)?,
            None => self.partial.extend_from_slice(bytes),
        }
        if self.partial.starts_with(b"HTTP/") {
            let text = "that port speaks HTTP; use the DataProxy port, which is 46801 by default";
            return Err(io::Error::new(io::ErrorKind::InvalidData, text));
        }
        let garbled = |error| io::Error::new(io::ErrorKind::InvalidData, error);
        let mut rest = &self.partial[..];
        while let Some((frame, after)) = next_frame(rest, MAX_REPLY).map_err(garbled)? {
            each(Reply::decode(frame).map_err(garbled)?);
            rest = after;
        }
        self.partial.drain(..self.partial.len() - rest.len());
        Ok(())
    }
}
