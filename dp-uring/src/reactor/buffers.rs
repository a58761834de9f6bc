//! Receive buffers, shared by all connections of a reactor so that an idle one holds none.

use std::cell::RefCell;
use std::ops::Deref;
use std::rc::Rc;
use std::{fmt, mem};

/// The size of a reactor's receive pool.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Buffers {
    /// How many reads one turn can hold. A power of two.
    pub(crate) count: u16,
    /// The most bytes in one read.
    pub(crate) size: usize,
}

impl Buffers {
    /// Enough for a thread that receives only replies.
    pub(crate) const REPLIES: Self = Self { count: 16, size: 8 << 10 };
    /// For a thread that receives data.
    pub(crate) const REQUESTS: Self = Self { count: 64, size: 64 << 10 };
}

/// Buffers that neither the kernel nor a [`Chunk`] holds.
#[derive(Clone, Default)]
pub(super) struct Shelf(Rc<RefCell<Vec<Numbered>>>);

type Numbered = (u16, Vec<u8>);

impl Shelf {
    pub(super) fn put(&self, id: u16, buffer: Vec<u8>) {
        self.0.borrow_mut().push((id, buffer));
    }

    pub(super) fn take(&self) -> Option<Numbered> {
        self.0.borrow_mut().pop()
    }

    /// Lends the first `len` bytes of `buffer`.
    pub(super) fn lend(&self, id: u16, buffer: Vec<u8>, len: usize) -> Chunk {
        Chunk { shelf: self.clone(), id, buffer, len }
    }
}

/// Received bytes. Dropping it gives the buffer back.
pub(crate) struct Chunk {
    shelf: Shelf,
    id: u16,
    buffer: Vec<u8>,
    len: usize,
}

impl Deref for Chunk {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.buffer[..self.len]
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        self.shelf.put(self.id, mem::take(&mut self.buffer));
    }
}

impl fmt::Debug for Chunk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.len)
    }
}
