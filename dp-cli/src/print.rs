//! Records as `dp read` and `dp consume` print them.

use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use dp_proto::{Attrs, Record};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// Written in pieces that stay in the processor's cache and fit a pipe.
const BUFFER: usize = 64 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    /// Each record's bytes, then a line feed
    #[default]
    Lines,
    /// One object a line, with the record's place, time and attributes
    Json,
}

/// The `--format` of a command that prints findings, not records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum ReportFormat {
    /// For people
    #[default]
    Text,
    /// One object on one line
    Json,
}

/// What a run of records has in common.
pub(crate) struct Batch<'a> {
    pub(crate) group: &'a str,
    pub(crate) stream: &'a str,
    pub(crate) partition: u32,
    /// The offset of the first record.
    pub(crate) offset: u64,
    pub(crate) time_ms: u64,
    pub(crate) attrs: Attrs<'a>,
}

/// Buffers its output, and writes only whole records. Call [`flush`](Self::flush) at the end.
pub(crate) struct Printer<W> {
    format: Format,
    out: W,
    buffer: Vec<u8>,
    /// The JSON before and after the offset, which a batch's records share.
    before: Vec<u8>,
    after: Vec<u8>,
}

impl<W: Write> Printer<W> {
    pub(crate) fn new(format: Format, out: W) -> Self {
        let buffer = Vec::with_capacity(2 * BUFFER);
        Self { format, out, buffer, before: Vec::new(), after: Vec::new() }
    }

    pub(crate) fn batch<'a>(
        &mut self,
        batch: &Batch<'_>,
        records: impl IntoIterator<Item = Record<'a>>,
    ) -> io::Result<()> {
        if self.format == Format::Json {
            self.start_json(batch)?;
        }
        for (record, offset) in records.into_iter().zip(batch.offset..) {
            match self.format {
                Format::Lines => self.buffer.extend_from_slice(record.data),
                Format::Json => self.json(batch, offset, record)?,
            }
            self.buffer.push(b'\n');
            if self.buffer.len() >= BUFFER {
                self.flush()?;
            }
        }
        Ok(())
    }

    pub(crate) fn flush(&mut self) -> io::Result<()> {
        self.out.write_all(&self.buffer)?;
        self.buffer.clear();
        self.out.flush()
    }

    fn start_json(&mut self, batch: &Batch<'_>) -> io::Result<()> {
        let Self { before, after, .. } = self;
        before.clear();
        before.extend_from_slice(b"{\"group\":");
        put_text(before, batch.group.as_bytes())?;
        before.extend_from_slice(b",\"stream\":");
        put_text(before, batch.stream.as_bytes())?;
        before.extend_from_slice(b",\"partition\":");
        put_number(before, batch.partition.into());
        before.extend_from_slice(b",\"offset\":");
        after.clear();
        put_time_and_attrs(after, batch.time_ms, batch.attrs.pairs())
    }

    #[inline]
    fn json(&mut self, batch: &Batch<'_>, offset: u64, record: Record<'_>) -> io::Result<()> {
        let out = &mut self.buffer;
        out.extend_from_slice(&self.before);
        put_number(out, offset);
        if record.attrs.0.is_empty() {
            out.extend_from_slice(&self.after);
        } else {
            // A map, because a record's attributes were never checked for repeated keys.
            let merged: std::collections::BTreeMap<_, _> =
                batch.attrs.pairs().chain(record.attrs.pairs()).collect();
            put_time_and_attrs(out, batch.time_ms, merged.into_iter())?;
        }
        if record.data.is_ascii() || str::from_utf8(record.data).is_ok() {
            out.extend_from_slice(b",\"record\":");
            put_text(out, record.data)?;
        } else {
            write!(out, ",\"record_base64\":\"{}\"", BASE64_STANDARD.encode(record.data))?;
        }
        out.push(b'}');
        Ok(())
    }
}

fn put_time_and_attrs<'a>(
    out: &mut Vec<u8>,
    time_ms: u64,
    pairs: impl Iterator<Item = (&'a [u8], &'a [u8])>,
) -> io::Result<()> {
    out.extend_from_slice(b",\"time_ms\":");
    put_number(out, time_ms);
    out.extend_from_slice(b",\"attrs\":{");
    for (number, (key, value)) in pairs.enumerate() {
        out.extend((number > 0).then_some(b','));
        put_text(out, key)?;
        out.push(b':');
        put_text(out, value)?;
    }
    out.push(b'}');
    Ok(())
}

#[inline]
fn put_number(out: &mut Vec<u8>, number: u64) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

#[inline]
fn put_text(out: &mut Vec<u8>, text: &[u8]) -> io::Result<()> {
    // No early exit, so that the compiler checks many bytes at once. Most text needs no escapes.
    let special = |byte: u8| (byte.cast_signed() < 0x20) | (byte == b'"') | (byte == b'\\');
    if text.iter().fold(false, |found, &byte| found | special(byte)) {
        return Ok(serde_json::to_writer(out, &String::from_utf8_lossy(text))?);
    }
    out.push(b'"');
    out.extend_from_slice(text);
    out.push(b'"');
    Ok(())
}

/// Standard output without the line buffer, which would split each write in two.
pub(crate) fn stdout() -> io::Result<std::fs::File> {
    use std::os::fd::AsFd;
    Ok(io::stdout().as_fd().try_clone_to_owned()?.into())
}

/// Fails as a write would if nobody reads standard output any more, for use while there is nothing
/// to write.
pub(crate) fn check_stdout() -> io::Result<()> {
    let stdout = io::stdout();
    let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
    let closed = poll(&mut watched, Some(&Timespec::default())) == Ok(1);
    if closed { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(()) }
}
