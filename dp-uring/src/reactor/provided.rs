//! The buffer ring from which the kernel picks a buffer for each receive.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::os::fd::RawFd;
use std::ptr::{self, NonNull};
use std::{io, mem};

use io_uring::types::{BufRingEntry, Fd};
use io_uring::{IoUring, opcode, squeue};

use super::buffers::Shelf;
use super::{Buffers, Chunk};

const GROUP: u16 = 0;
/// The ring must start a page and own all its pages. No supported machine has larger ones.
const PAGE: usize = 64 << 10;
/// What one connection may read in a turn, before its owner has had the chance to pause it.
const SHARE: u32 = 256 << 10;
/// `IORING_RECVSEND_POLL_FIRST`: do not try a socket that is likely to be empty.
const POLL_FIRST: u16 = 1;

/// How far one receive goes.
///
/// A plain multishot receive can give one connection the whole pool. If its owner then has no use
/// for the bytes it must keep them, and a few such connections would use up its memory.
#[derive(Clone, Copy)]
pub(super) enum Reach {
    /// Multishot, for a pool that is no larger than a share.
    Pool,
    /// Multishot up to a share, which is as fast. Needs Linux 6.17.
    Share,
    /// One buffer at a time.
    Buffer,
}

impl Reach {
    pub(super) fn pool_is_small(buffers: Buffers) -> bool {
        usize::from(buffers.count) * buffers.size <= SHARE as usize
    }

    pub(super) fn receive(self, socket: RawFd) -> squeue::Entry {
        let multishot = opcode::RecvMulti::new(Fd(socket), GROUP);
        match self {
            Self::Pool => multishot.build(),
            Self::Share => multishot.total_len(SHARE).build(),
            Self::Buffer => (opcode::Recv::new(Fd(socket), ptr::null_mut(), 0))
                .buf_group(GROUP)
                .ioprio(POLL_FIRST)
                .build()
                .flags(squeue::Flags::BUFFER_SELECT),
        }
    }
}

/// The kernel may write to all of this while a receive is pending, so it must outlive them.
pub(super) struct Provided {
    entries: NonNull<BufRingEntry>,
    layout: Layout,
    tail: u16,
    /// By number, the buffers that are on offer. The others are empty here.
    offered: Vec<Vec<u8>>,
    shelf: Shelf,
}

impl Provided {
    pub(super) fn register(ring: &IoUring, buffers: Buffers) -> io::Result<Self> {
        assert!(buffers.count.is_power_of_two());
        let size = usize::from(buffers.count) * size_of::<BufRingEntry>();
        let layout =
            Layout::from_size_align(size.next_multiple_of(PAGE), PAGE).map_err(io::Error::other)?;
        // SAFETY: the layout is not empty.
        let entries = NonNull::new(unsafe { alloc::alloc(layout) })
            .ok_or(io::ErrorKind::OutOfMemory)?
            .cast::<BufRingEntry>();
        // SAFETY: the allocation holds `count` entries, for which all zeros is a valid value.
        unsafe { entries.write_bytes(0, buffers.count.into()) };
        let offered = vec![Vec::new(); buffers.count.into()];
        let provided = Self { entries, layout, tail: 0, offered, shelf: Shelf::default() };
        // SAFETY: the entries are page-aligned, and the kernel reads them only for a receive, which
        // the owner of this value lets finish before dropping it.
        unsafe {
            let address = entries.as_ptr() as u64;
            ring.submitter().register_buf_ring_with_flags(address, buffers.count, GROUP, 0)?;
        }
        (0..buffers.count).for_each(|id| provided.shelf.put(id, vec![0; buffers.size]));
        Ok(provided)
    }

    pub(super) fn count(&self) -> usize {
        self.offered.len()
    }

    /// Offers the kernel every buffer that has come back.
    pub(super) fn replenish(&mut self) {
        while let Some((id, mut buffer)) = self.shelf.take() {
            let position = usize::from(self.tail) & (self.count() - 1);
            // SAFETY: `position` is within the ring. The kernel is done with that entry, as there
            // are as many entries as buffers and this buffer is not among those on offer.
            let entry = unsafe { self.entries.add(position).as_mut() };
            entry.set_addr(buffer.as_mut_ptr() as u64);
            entry.set_len(buffer.len() as u32);
            entry.set_bid(id);
            self.offered[usize::from(id)] = buffer;
            self.tail = self.tail.wrapping_add(1);
        }
        // SAFETY: `entries` is the start of the ring, and all entries before `tail` are filled in.
        unsafe { BufRingEntry::publish_tail(self.entries.as_ptr(), self.tail) };
    }

    /// Takes back the buffer that a completion named.
    pub(super) fn take(&mut self, id: u16, len: usize) -> Chunk {
        self.shelf.lend(id, mem::take(&mut self.offered[usize::from(id)]), len)
    }
}

impl Drop for Provided {
    fn drop(&mut self) {
        // SAFETY: allocated in `register` with this layout; no receive is pending.
        unsafe { alloc::dealloc(self.entries.as_ptr().cast(), self.layout) };
    }
}
