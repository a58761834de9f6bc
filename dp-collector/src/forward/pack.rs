//! New bodies for parts of an entry.

use std::io;
use std::iter::Peekable;
use std::ops::Range;

use dp_proto::{BinaryFrame, Ext, Layout, Record, RecordWriter, snappy};

use crate::log::Message;

/// As the Java SDK does.
const COMPRESS_FROM: usize = 120;

/// Some of a message's records, by number.
pub(super) fn records<'a>(
    message: &Message<'a>,
    range: &Range<u32>,
    scratch: &'a mut Vec<u8>,
) -> io::Result<Peekable<impl Iterator<Item = Record<'a>> + use<'a>>> {
    Ok(message.records(scratch)?.skip(range.start as usize).take(range.len()).peekable())
}

#[derive(Default)]
pub(super) struct Packer {
    plain: Vec<u8>,
    packed: Vec<u8>,
    table: Vec<u16>,
}

impl Packer {
    /// A copy of `like` whose body is the next records: as many as one frame can count, and either
    /// all or none with attributes of their own, since InLong's reader cannot take a mixture.
    pub(super) fn next<'a, 'r>(
        &'a mut self,
        like: &Message<'a>,
        records: &mut Peekable<impl Iterator<Item = Record<'r>>>,
    ) -> io::Result<Option<Message<'a>>> {
        let Some(bare) = records.peek().map(|first| first.attrs.0.is_empty()) else {
            return Ok(None);
        };
        let layout = if bare { Layout::Prefixed } else { Layout::WithAttrs };
        let (mut writer, mut count) = (RecordWriter::new(layout), 0);
        while count < BinaryFrame::MAX_RECORDS.into()
            && let Some(record) = records.next_if(|record| record.attrs.0.is_empty() == bare)
        {
            self.plain.resize(writer.len_with(record.data.len()) + record.attrs.0.len(), 0);
            writer.append_with(&mut self.plain, record).map_err(io::Error::other)?;
            count += 1;
        }
        self.packed.resize(self.plain.len(), 0);
        self.table.resize(snappy::TABLE_LEN, 0);
        let Self { plain, packed, table } = self;
        let len = dp_core::sender::compress(plain, COMPRESS_FROM, packed, table);
        let ext = Ext(like.ext.0 & !(Ext::LINES | Ext::RECORD_ATTRS).0);
        Ok(Some(Message {
            body: len.map_or(&plain[..], |len| &packed[..len]),
            compressed: len.is_some(),
            ext: if bare { ext } else { ext | Ext::RECORD_ATTRS },
            layout,
            count,
            ..*like
        }))
    }
}
