//! Bounds-checked big-endian reading and writing.

/// Something did not fit: the output slice, or the length field that must describe it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[error("the frame does not fit its buffer or its length fields")]
pub struct TooLong;

/// Takes fields off the front of a slice. Each method gives `None` when too little is left.
#[derive(Clone, Copy, Debug)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    /// The next `len` bytes.
    #[inline]
    pub fn bytes(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    /// The next `N` bytes.
    #[inline]
    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (head, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*head)
    }

    /// One byte.
    #[inline]
    pub fn u8(&mut self) -> Option<u8> {
        self.array().map(u8::from_be_bytes)
    }

    /// Two bytes.
    #[inline]
    pub fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_be_bytes)
    }

    /// Four bytes.
    #[inline]
    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    /// Eight bytes.
    #[inline]
    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_be_bytes)
    }

    /// A two-byte length, then that many bytes.
    #[inline]
    pub fn short_item(&mut self) -> Option<&'a [u8]> {
        let len = self.u16()?;
        self.bytes(len.into())
    }

    /// A four-byte length, then that many bytes.
    #[inline]
    pub fn item(&mut self) -> Option<&'a [u8]> {
        let len = self.u32()?;
        self.bytes(len.try_into().ok()?)
    }
}

/// Fills a slice from the front. An overflow is remembered and reported once, by
/// [`finish`](Self::finish).
#[derive(Debug)]
pub struct Writer<'a> {
    out: &'a mut [u8],
    /// Past the end of `out` once anything has failed to fit.
    len: usize,
}

impl<'a> Writer<'a> {
    /// Starts at the beginning of `out`.
    #[inline]
    pub fn new(out: &'a mut [u8]) -> Self {
        Self { out, len: 0 }
    }

    /// Appends bytes.
    #[cfg_attr(target_os = "none", inline(never))]
    #[cfg_attr(not(target_os = "none"), inline)]
    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        let start = self.len;
        self.skip(bytes.len());
        self.patch(start, bytes);
        self
    }

    /// Steps over bytes that are in place already.
    #[inline]
    pub fn skip(&mut self, len: usize) -> &mut Self {
        self.len = self.len.saturating_add(len);
        self
    }

    /// Appends one byte.
    #[inline]
    pub fn u8(&mut self, value: u8) -> &mut Self {
        self.bytes(&[value])
    }

    /// Appends two bytes.
    #[inline]
    pub fn u16(&mut self, value: u16) -> &mut Self {
        self.bytes(&value.to_be_bytes())
    }

    /// Appends four bytes.
    #[inline]
    pub fn u32(&mut self, value: u32) -> &mut Self {
        self.bytes(&value.to_be_bytes())
    }

    /// Appends eight bytes.
    #[inline]
    pub fn u64(&mut self, value: u64) -> &mut Self {
        self.bytes(&value.to_be_bytes())
    }

    /// Appends a two-byte length and what `fill` writes. Upstream reads the length as signed.
    #[inline]
    pub fn short_item(&mut self, fill: impl FnOnce(&mut Self)) -> &mut Self {
        let start = self.len;
        fill(self.skip(2));
        match i16::try_from((self.len - start).wrapping_sub(2)) {
            Ok(len) => self.patch(start, &len.to_be_bytes()),
            Err(_) => self.len = usize::MAX,
        }
        self
    }

    /// Appends a four-byte length and what `fill` writes. Upstream reads the length as signed.
    #[inline]
    pub fn item(&mut self, fill: impl FnOnce(&mut Self)) -> &mut Self {
        let start = self.len;
        fill(self.skip(4));
        match i32::try_from((self.len - start).wrapping_sub(4)) {
            Ok(len) => self.patch(start, &len.to_be_bytes()),
            Err(_) => self.len = usize::MAX,
        }
        self
    }

    /// The number of bytes written.
    #[inline]
    pub fn finish(&self) -> Result<usize, TooLong> {
        if self.len <= self.out.len() { Ok(self.len) } else { Err(TooLong) }
    }

    #[inline]
    fn patch(&mut self, at: usize, bytes: &[u8]) {
        if let Some(room) = self.out.get_mut(at..).and_then(|rest| rest.get_mut(..bytes.len())) {
            room.copy_from_slice(bytes);
        }
    }
}
