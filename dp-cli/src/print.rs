//! Records as `dp read` and `dp consume` print them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use dp_proto::{Attrs, Record};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::pipe::{fcntl_getpipe_size, fcntl_setpipe_size};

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

/// What a run of records has in common.
pub(crate) struct Batch<'a> {
    pub(crate) group: &'a str,
    pub(crate) stream: &'a str,
    pub(crate) partition: u32,
    /// The offset of the first record.
    pub(crate) offset: u64,
    /// What each further record adds to it: 1, or 0 within a Kafka message.
    pub(crate) step: u64,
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
            self.start_json(batch);
        }
        for (record, index) in records.into_iter().zip(0..) {
            match self.format {
                Format::Lines => self.buffer.extend_from_slice(record.data),
                Format::Json => self.json(batch, batch.offset + batch.step * index, record)?,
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

    fn start_json(&mut self, batch: &Batch<'_>) {
        let Self { before, after, .. } = self;
        before.clear();
        before.extend_from_slice(b"{\"group\":");
        put_text(before, batch.group.as_bytes());
        before.extend_from_slice(b",\"stream\":");
        put_text(before, batch.stream.as_bytes());
        before.extend_from_slice(b",\"partition\":");
        put_number(before, batch.partition.into());
        before.extend_from_slice(b",\"offset\":");
        after.clear();
        put_time_and_attrs(after, batch.time_ms, batch.attrs.pairs());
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
            let merged: BTreeMap<_, _> = batch.attrs.pairs().chain(record.attrs.pairs()).collect();
            put_time_and_attrs(out, batch.time_ms, merged.into_iter());
        }
        if record.data.is_ascii() || str::from_utf8(record.data).is_ok() {
            out.extend_from_slice(b",\"record\":");
            put_text(out, record.data);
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
) {
    out.extend_from_slice(b",\"time_ms\":");
    put_number(out, time_ms);
    out.extend_from_slice(b",\"attrs\":{");
    for (number, (key, value)) in pairs.enumerate() {
        out.extend((number > 0).then_some(b','));
        put_lossy(out, key);
        out.push(b':');
        put_lossy(out, value);
    }
    out.push(b'}');
}

#[inline]
fn put_number(out: &mut Vec<u8>, number: u64) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// Attributes that are not UTF-8 get replacement characters.
fn put_lossy(out: &mut Vec<u8>, text: &[u8]) {
    match text.is_ascii() {
        true => put_text(out, text),
        false => put_text(out, String::from_utf8_lossy(text).as_bytes()),
    }
}

/// Writes UTF-8 as a JSON string. `serde_json` branches at each escape, which makes it five times
/// slower on records that are JSON themselves.
#[inline]
fn put_text(out: &mut Vec<u8>, text: &[u8]) {
    out.push(b'"');
    // No early exit, so that the compiler checks many bytes at once. Most text needs no escapes.
    let special = |byte: u8| (byte < 0x20) | (byte == b'"') | (byte == b'\\');
    if text.iter().fold(false, |found, &byte| found | special(byte)) {
        let (escapes, mut escaped) = (&*ESCAPES, [0; 256 + 8]);
        for piece in text.chunks(255 / 6) {
            let mut len = 0_u8;
            for &byte in piece {
                let escape = escapes[usize::from(byte)];
                escaped[usize::from(len)..][..8].copy_from_slice(&escape);
                len += escape[7];
            }
            out.extend_from_slice(&escaped[..len.into()]);
        }
    } else {
        out.extend_from_slice(text);
    }
    out.push(b'"');
}

/// What stands for each byte in a JSON string: at most six bytes, and in the last place how many.
static ESCAPES: LazyLock<[[u8; 8]; 256]> = LazyLock::new(|| {
    std::array::from_fn(|byte| {
        let mut escape = [byte as u8, 0, 0, 0, 0, 0, 0, 1];
        if escape[0].is_ascii() {
            let quoted = serde_json::json!(char::from(escape[0])).to_string();
            let text = &quoted.as_bytes()[1..quoted.len() - 1];
            escape[..text.len()].copy_from_slice(text);
            escape[7] = text.len() as u8;
        }
        escape
    })
});

/// Standard output without the line buffer, which would split each write in two.
pub(crate) fn stdout() -> io::Result<File> {
    Ok(io::stdout().as_fd().try_clone_to_owned()?.into())
}

/// If standard output is a pipe, lets it hold several writes. At the default size each write fills
/// it, so the writer and the reader keep putting each other to sleep.
pub(crate) fn widen_stdout() {
    if fcntl_getpipe_size(io::stdout()).is_ok_and(|size| size < 4 * BUFFER) {
        // The kernel refuses a user who has many large pipes, and that costs only speed.
        _ = fcntl_setpipe_size(io::stdout(), 4 * BUFFER);
    }
}

/// Fails as a write would if nobody reads standard output any more, for use while there is nothing
/// to write.
pub(crate) fn check_stdout() -> io::Result<()> {
    let stdout = io::stdout();
    let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
    let closed = poll(&mut watched, Some(&Timespec::default())) == Ok(1);
    if closed { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_escaped_as_serde_json_does_it() {
        let mut random = fastrand::Rng::with_seed(1);
        for last in ['\x01', '\x7f', '\u{800}'].repeat(100) {
            let text: String = (0..random.usize(..200)).map(|_| random.char(..=last)).collect();
            let mut out = Vec::new();
            put_text(&mut out, text.as_bytes());
            assert_eq!(out, serde_json::to_vec(&text).unwrap());
        }
    }
}
