//! Cuts the bytes from a server into replies.
//!
//! A stock server quotes the request in its reply, so replies can be far longer than what matters
//! in them. Only the start of each is kept.

use dp_proto::{BinaryReply, DecodeError, Reply, frame_len};

pub(crate) struct Inbox<const LEN: usize> {
    start: [u8; LEN],
    /// How much of the reply has been read.
    read: u16,
    /// Its size, or 0 until that is known.
    len: u16,
}

impl<const LEN: usize> Inbox<LEN> {
    pub(crate) const EMPTY: Self = Self { start: [0; LEN], read: 0, len: 0 };

    pub(crate) fn clear(&mut self) {
        (self.read, self.len) = (0, 0);
    }

    /// Where to read to. It is never empty, and never reaches into the next reply.
    #[inline(never)]
    pub(crate) fn space(&mut self) -> &mut [u8] {
        let read = usize::from(self.read);
        let left = usize::from(self.len).max(BinaryReply::OVERHEAD) - read;
        // Once the start has been decoded, it serves as a bin for the rest.
        let at = if read < LEN { read } else { 0 };
        self.start.get_mut(at..LEN.min(at + left)).unwrap_or_default()
    }

    /// Notes that `count` bytes have been read into [`space`](Self::space).
    pub(crate) fn fill(&mut self, count: usize) -> Result<Option<Reply<'_>>, DecodeError> {
        let before = usize::from(self.read);
        let read = before + count.min(self.space().len());
        let start = &self.start[..read.min(LEN)];
        if self.len == 0 {
            self.len = frame_len(start, u16::MAX.into())?.unwrap_or(0) as u16;
        }
        let whole = self.len > 0 && read >= self.len.into();
        self.read = read as u16;
        if whole {
            (self.read, self.len) = (0, 0);
        }
        let decodes = before < LEN && (whole || read == LEN);
        decodes.then(|| Reply::decode_start(start)).transpose()
    }
}
