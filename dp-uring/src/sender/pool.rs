//! The memory budget, and the buffers that it pays for.
//!
//! Buffers come in powers of two and are kept for reuse, so a steady sender allocates nothing.
//! Callers that wait for room are served in the order they came.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use dp_proto::crypto::MAX_PADDING;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};

use super::{Refusal, SendError};

/// The least memory that a sender works in.
pub(super) const MIN_MEMORY: usize = 64 << 10;
/// The most buffers out at once, so that the core has a slot for each.
const MAX_PAGES: usize = 1 << 15;

pub(super) struct Pool {
    /// The smallest buffer, and the unit of the budget.
    page: usize,
    pages: usize,
    room: Semaphore,
    /// Bytes in the buffers of open batches.
    open: AtomicUsize,
    idle: Mutex<Idle>,
}

#[derive(Default)]
struct Idle {
    /// By the logarithm of their size in pages.
    buffers: [Vec<Box<[u8]>>; 16],
    pages: usize,
}

/// One stream's or key's claim on the pool, which keeps a stuck one from taking it all.
pub(super) struct Share {
    pool: Arc<Pool>,
    room: Semaphore,
    /// Set while the server refuses the stream in a way that may pass.
    pub(super) refusal: watch::Sender<Option<Refusal>>,
}

/// A buffer from the pool, which gets it back on drop.
pub(super) struct Lease {
    bytes: Box<[u8]>,
    share: Arc<Share>,
}

impl Pool {
    pub(super) fn new(memory: usize) -> Arc<Self> {
        let page = memory.div_ceil(MAX_PAGES).next_power_of_two().max(4096);
        let (pages, (open, idle)) = (memory / page, Default::default());
        Arc::new(Self { page, pages, room: Semaphore::new(pages), open, idle })
    }

    pub(super) fn share(self: &Arc<Self>) -> Arc<Share> {
        let room = Semaphore::new(self.share_pages());
        Arc::new(Share { pool: self.clone(), room, refusal: watch::Sender::new(None) })
    }

    /// The most buffers that can be out at once.
    pub(super) fn most_leases(&self) -> usize {
        self.pages
    }

    /// The largest body. Its buffer is at most half of the pool.
    pub(super) fn largest_body(&self) -> usize {
        (self.pages * self.page / 4).min(1 << 30)
    }

    pub(super) fn used(&self) -> usize {
        (self.pages - self.room.available_permits()) * self.page
    }

    /// Fails those who wait for room, now and later.
    pub(super) fn close(&self) {
        self.room.close();
    }

    pub(super) fn note_open(&self, lease: &Lease) {
        self.open.fetch_add(lease.bytes.len(), Relaxed);
    }

    pub(super) fn note_sealed(&self, lease: &Lease) {
        self.open.fetch_sub(lease.bytes.len(), Relaxed);
    }

    /// Whether open batches may have larger buffers than they need at the moment.
    pub(super) fn is_roomy(&self) -> bool {
        self.open.load(Relaxed) < self.pages * self.page / 8 * 3
    }

    /// Whether the oldest open batches must be sealed, for the largest body to be sure of room.
    pub(super) fn is_crowded(&self) -> bool {
        self.open.load(Relaxed) > self.pages * self.page / 2
    }

    fn share_pages(&self) -> usize {
        self.pages / 4 * 3
    }

    fn pages_for(&self, body_len: usize) -> u32 {
        (body_len + MAX_PADDING).div_ceil(self.page).next_power_of_two() as u32
    }

    /// A buffer that has been paid for.
    fn buffer(&self, pages: u32) -> Box<[u8]> {
        let mut idle = self.idle.lock();
        if let Some(buffer) = idle.buffers[pages.ilog2() as usize].pop() {
            idle.pages -= pages as usize;
            return buffer;
        }
        // Idle buffers of other sizes make way, so that all of them together stay within the budget.
        while idle.pages > self.room.available_permits()
            && let Some(buffer) = idle.buffers.iter_mut().rev().find_map(Vec::pop)
        {
            idle.pages -= buffer.len() / self.page;
        }
        drop(idle);
        vec![0; pages as usize * self.page].into()
    }
}

impl Share {
    /// A buffer for a body of `len` bytes, if there is room and nobody is waiting for it.
    pub(super) fn try_lease(self: &Arc<Self>, len: usize) -> Option<Lease> {
        let pages = self.pool.pages_for(len);
        let own = self.room.try_acquire_many(pages).ok()?;
        self.pool.room.try_acquire_many(pages).ok()?.forget();
        own.forget();
        Some(Lease { bytes: self.pool.buffer(pages), share: self.clone() })
    }

    /// Waits for a buffer. Dropping the future gives up its place.
    pub(super) async fn lease(self: &Arc<Self>, len: usize) -> Result<Lease, SendError> {
        let pages = self.pool.pages_for(len);
        let mut refusals = self.refusal.subscribe();
        let own = tokio::select! {
            biased;
            own = self.room.acquire_many(pages) => own.map_err(|_| SendError::Closed)?,
            Some(refusal) = async { refusals.wait_for(Option::is_some).await.ok()?.clone() } => {
                return Err(SendError::Refused(refusal));
            }
        };
        self.pool.room.acquire_many(pages).await.map_err(|_| SendError::Closed)?.forget();
        own.forget();
        Ok(Lease { bytes: self.pool.buffer(pages), share: self.clone() })
    }

    /// A stream that is being refused gets a sixteenth of the pool, and then errors.
    pub(super) fn check_welcome(&self) -> Result<(), SendError> {
        let held = self.pool.share_pages() - self.room.available_permits();
        if held <= self.pool.pages / 16 {
            return Ok(());
        }
        self.refusal.borrow().clone().map_or(Ok(()), |refusal| Err(SendError::Refused(refusal)))
    }
}

impl Lease {
    /// The part for a body. The rest is for encryption to pad into.
    #[inline]
    pub(super) fn body_room(&mut self) -> &mut [u8] {
        let len = self.bytes.len() - MAX_PADDING;
        &mut self.bytes[..len]
    }

    /// A smaller buffer that holds `len` bytes, if there is one to be had.
    pub(super) fn smaller(&self, len: usize) -> Option<Self> {
        let pool = &self.share.pool;
        let pays = (pool.pages_for(len) as usize) < self.bytes.len() / pool.page;
        pays.then(|| self.share.try_lease(len))?
    }
}

impl Deref for Lease {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl DerefMut for Lease {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let pool = &self.share.pool;
        let pages = self.bytes.len() / pool.page;
        let mut idle = pool.idle.lock();
        idle.pages += pages;
        idle.buffers[pages.ilog2() as usize].push(std::mem::take(&mut self.bytes));
        drop(idle);
        pool.room.add_permits(pages);
        self.share.room.add_permits(pages);
    }
}
