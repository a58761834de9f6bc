use super::{MAGIC, form, java_text};
use crate::{AttrWriter, Attrs, BinaryFrame, Ext, Flags, Layout, TooLong, Writer, key};

/// Room for the fixed fields of any form, and for the attributes that are added.
const OVERHEAD: usize = 192;

/// One accepted request, to be written as one value.
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    /// The request's attributes. They must name the group.
    pub attrs: Attrs<'a>,
    /// The request's body, decrypted. See [`is_readable`](Self::is_readable).
    pub body: &'a [u8],
    /// Whether the body is a raw snappy block.
    pub compressed: bool,
    /// How the body holds its records.
    pub layout: Layout,
    /// The ext field and request id of a type 7 frame.
    pub binary: Option<(Ext, u32)>,
    /// The number of records.
    pub count: u32,
    /// Data time in Unix milliseconds.
    pub time_ms: u64,
    /// Time of arrival in Unix milliseconds.
    pub received_ms: u64,
}

impl Batch<'_> {
    /// Whether InLong's reader gets the right records from a body whose decompressed bytes are
    /// `plain`. It keeps a line ending before the first line or after the last, and gives up on a
    /// body with per-record attributes at the first empty record or attribute string. Repack such a
    /// body first.
    ///
    /// Only [`Layout::Lines`] and [`Layout::WithAttrs`] can fail, so others need no decompressing.
    pub fn is_readable(layout: Layout, plain: &[u8]) -> bool {
        match layout {
            Layout::Lines => !plain.starts_with(b"\n") && !plain.ends_with(b"\n"),
            Layout::WithAttrs => {
                let full =
                    layout.records(plain).flatten().filter(|record| !record.attrs.0.is_empty());
                let sizes = full.map(|record| 8 + record.data.len() + record.attrs.0.len());
                sizes.sum::<usize>() == plain.len()
            }
            Layout::Prefixed | Layout::PrefixedLines | Layout::Opaque => true,
        }
    }

    /// A size that the value never exceeds.
    pub const fn max_len(&self) -> usize {
        OVERHEAD + 2 * self.attrs.0.len() + self.body.len()
    }

    /// Writes the value at the start of `out` and returns its size.
    pub fn encode(&self, out: &mut [u8]) -> Result<usize, TooLong> {
        match self.binary {
            Some((ext, uniq)) => self.encode_frame(out, ext, uniq),
            None => self.encode_group(out),
        }
    }

    fn encode_frame(&self, out: &mut [u8], ext: Ext, uniq: u32) -> Result<usize, TooLong> {
        let frame = BinaryFrame {
            // InLong's reader decompresses only when no other flag is set.
            flags: Flags { compressed: self.compressed, ..Flags::default() },
            ext: ext | Ext::NAMED,
            time_s: u32::try_from(self.time_ms / 1000).unwrap_or(u32::MAX),
            count: self.count.clamp(1, BinaryFrame::MAX_RECORDS.into()) as u16,
            uniq,
            body: self.body,
            ..BinaryFrame::default()
        };
        let len = frame.encode_with(out.get_mut(2..).ok_or(TooLong)?, |attrs| {
            self.add_sent_time(attrs);
            attrs.pairs(self.attrs);
        })?;
        let magic = [MAGIC, form::FRAME];
        Writer::new(out).bytes(&magic).skip(len).bytes(&magic).finish()
    }

    fn encode_group(&self, out: &mut [u8]) -> Result<usize, TooLong> {
        let has_attrs = self.layout == Layout::WithAttrs;
        let magic = [MAGIC, if has_attrs { form::RECORD_ATTRS } else { form::RECORDS }];
        let mut out = Writer::new(out);
        out.bytes(&magic).u64(self.received_ms);
        if has_attrs {
            out.u32(self.count);
        }
        out.u32(1).short_item(|out| self.write_group_attrs(out));
        let mut prefixed = Ok(());
        out.item(|out| {
            out.u8(self.compressed.into());
            match self.layout {
                Layout::Prefixed | Layout::PrefixedLines => _ = out.bytes(self.body),
                _ if self.compressed => prefixed = write_compressed_item(out, self.body),
                _ => _ = out.item(|out| _ = out.bytes(self.body)),
            }
        });
        prefixed.and(out.bytes(&magic).finish())
    }

    fn write_group_attrs(&self, out: &mut Writer<'_>) {
        let attrs = &mut AttrWriter::new(out);
        // Readers take a `cnt` above 1 for a sign that the one item is LF-joined.
        let is_joined = matches!(self.layout, Layout::Lines | Layout::PrefixedLines);
        attrs.number(key::COUNT, if is_joined { self.count } else { 1 });
        attrs.number(key::DATA_TIME, self.time_ms).number(key::RECEIVED_TIME, self.received_ms);
        self.add_sent_time(attrs);
        let replaced = [key::COUNT, key::DATA_TIME, key::RECEIVED_TIME].map(str::as_bytes);
        for (key, value) in self.attrs.pairs().filter(|(key, _)| !replaced.contains(key)) {
            java_text::write(out.u8(b'&'), key);
            java_text::write(out.u8(b'='), value);
        }
    }

    fn add_sent_time(&self, attrs: &mut AttrWriter<'_, '_>) {
        if self.attrs.get(key::SENT_TIME).is_none() {
            attrs.number(key::SENT_TIME, self.received_ms);
        }
    }
}

/// Appends a snappy block that expands to `u32 length | what block expands to`.
///
/// Copies in a block count backwards from where they stand, so a literal put in front of its
/// elements leaves them valid, and nothing is recompressed.
fn write_compressed_item(out: &mut Writer<'_>, block: &[u8]) -> Result<(), TooLong> {
    const FOUR_BYTE_LITERAL: u8 = 3 << 2;
    let last = block.iter().take(5).position(|byte| byte & 0x80 == 0).ok_or(TooLong)?;
    let (preamble, elements) = block.split_at(last + 1);
    let len = preamble.iter().rev().fold(0, |len, byte| len << 7 | u64::from(byte & 0x7F));
    let len = i32::try_from(len).map_err(|_| TooLong)?.cast_unsigned();
    let mut total = len + 4;
    while total >= 0x80 {
        out.u8(total as u8 | 0x80);
        total >>= 7;
    }
    out.u8(total as u8).u8(FOUR_BYTE_LITERAL).u32(len).bytes(elements);
    Ok(())
}
