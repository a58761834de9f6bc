//! Turning a finished body into what travels: compressed, encrypted, and described for the core.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use dp_core::sender::{Envelope, Submission, Transmit, compress};
use dp_proto::{Attrs, TooLong, crypto, snappy};

use super::failure::Kept;
use super::keys::Cipher;
use super::pool::Lease;
use super::producer::Handle;
use super::receipt::Promise;
use super::route::AttrText;

thread_local! {
    /// The compressor's output and table. Sealing runs on the producer's thread, where the records
    /// are still in cache.
    static SCRATCH: RefCell<(Vec<u8>, Vec<u16>)> = const { RefCell::new((Vec::new(), Vec::new())) };
}

/// A batch on its way.
pub(super) struct Sealed {
    pub(super) handle: Arc<Handle>,
    pub(super) lease: Lease,
    pub(super) len: usize,
    pub(super) envelope: Envelope,
    pub(super) submission: Submission,
    /// In place of the producer's, for a batch that has attributes of its own.
    pub(super) attrs: Option<AttrText>,
    pub(super) cipher: Option<Arc<Cipher>>,
    pub(super) promise: Option<Arc<Promise>>,
    /// How many callers must learn of a failure before `flush` need not report it.
    pub(super) audience: usize,
}

impl Sealed {
    /// Compresses and encrypts the body, which is `outside` or else in the lease.
    pub(super) fn pack(&mut self, outside: Option<&[u8]>) {
        let shared = &self.handle.shared;
        self.cipher = shared.cipher.read().clone();
        let Self { lease, len, .. } = self;
        let mut shrink = |threshold, (out, table): &mut (Vec<u8>, Vec<u16>)| {
            if out.len() < *len {
                out.resize(*len, 0);
                table.resize(snappy::TABLE_LEN, 0);
            }
            *len = compress(outside.unwrap_or(&lease[..*len]), threshold, out, table)?;
            // The budget then holds more, and the large buffer is next used while it is warm.
            if let Some(smaller) = lease.smaller(*len) {
                *lease = smaller;
            }
            lease[..*len].copy_from_slice(&out[..*len]);
            Some(())
        };
        let threshold = shared.config.compress_from.filter(|_| !self.envelope.flags.compressed);
        let compressed = threshold.and_then(|threshold| {
            SCRATCH.try_with(|scratch| shrink(threshold, &mut scratch.borrow_mut())).ok()?
        });
        self.envelope.flags.compressed |= compressed.is_some();
        if let (None, Some(body)) = (compressed, outside) {
            self.lease[..self.len].copy_from_slice(body);
        }
        if let Some(cipher) = &self.cipher {
            self.len = crypto::encrypt(&cipher.key, &mut self.lease, self.len)
                .expect("every lease keeps room for padding");
            self.envelope.flags.encrypted = true;
        }
        self.submission.size = (self.len + self.overhead()) as u32;
    }

    /// Appends the frame for one sending.
    pub(super) fn write(&self, transmit: &Transmit, out: &mut Vec<u8>) -> Result<(), TooLong> {
        let start = out.len();
        out.resize(start + self.envelope.format.body_offset(), 0);
        out.extend_from_slice(&self.lease[..self.len]);
        out.resize(start + self.len + self.overhead(), 0);
        let len = self.envelope.wrap(transmit, &mut out[start..], self.len, |out| {
            self.attrs().into_iter().for_each(|attrs| _ = out.pairs(attrs));
        });
        out.truncate(start + len.unwrap_or(0));
        len.map(|_| ())
    }

    pub(super) fn count(&self) -> usize {
        self.envelope.count.into()
    }

    /// A copy of the body that does not count against the pool.
    pub(super) fn keep(&self) -> Arc<Kept> {
        Arc::new(Kept {
            route: self.handle.route.clone(),
            body: self.lease[..self.len].to_vec(),
            layout: self.envelope.format.layout(),
            compressed: self.envelope.flags.compressed,
            key: self.cipher.as_ref().map(|cipher| cipher.key),
            count: self.count(),
            unaware: AtomicUsize::new(self.audience),
        })
    }

    fn attrs(&self) -> [Attrs<'_>; 2] {
        let key = Attrs(self.cipher.as_ref().map_or(&[], |cipher| &cipher.attrs));
        [self.attrs.as_ref().unwrap_or(&self.handle.attrs).as_attrs(), key]
    }

    fn overhead(&self) -> usize {
        Envelope::MAX_OVERHEAD + self.attrs().iter().map(|attrs| attrs.0.len()).sum::<usize>()
    }
}
