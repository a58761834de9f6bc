//! Lines from a stream that is read once, such as a pipe.

use std::io::{self, Read};

use encoding_rs::Encoding;

use crate::lines::Splitter;
use crate::{LineCounts, LineOptions, compressed};

/// Small enough to still be in the processor's cache when it is split and copied.
const CHUNK: usize = 128 << 10;

/// Turns a stream into records by the rules that the agent applies to files.
pub(crate) struct LineReader<R> {
    input: R,
    splitter: Splitter,
    buffer: Vec<u8>,
    filled: usize,
    /// Where in the stream the buffer starts.
    offset: u64,
    counts: LineCounts,
}

impl<R: Read> LineReader<R> {
    pub(crate) fn new(input: R, options: LineOptions) -> Self {
        let (splitter, counts) = (Splitter::new(options), LineCounts::default());
        Self { input, splitter, buffer: vec![0; CHUNK], filled: 0, offset: 0, counts }
    }

    /// Reads once, calls `each` for every record that is now complete, and returns the number of
    /// bytes read. Zero is the end, at which a last line without a newline has been given too.
    ///
    /// A stream that starts like a compressed file is an error.
    pub(crate) fn read(&mut self, each: impl FnMut(&[u8])) -> io::Result<usize> {
        if self.filled == self.buffer.len() {
            self.buffer.resize(self.filled * 2, 0);
        }
        let fresh = self.filled;
        let read = self.input.read(&mut self.buffer[fresh..])?;
        self.filled += read;
        let bytes = &self.buffer[..self.filled];
        if self.offset == 0 {
            if let Some(format) = compressed::by_content(bytes) {
                let message = format!("it holds {format} data, not lines; decompress it first");
                return Err(io::Error::new(io::ErrorKind::InvalidData, message));
            }
            self.splitter.set_bom(Encoding::for_bom(bytes).map(|(encoding, _)| encoding));
        }
        // A long line that trickles in is not searched again from its start each time.
        let has_newline = || memchr::memchr(b'\n', &bytes[fresh.saturating_sub(1)..]).is_some();
        if read == 0 || bytes.len() >= self.splitter.reach() || has_newline() {
            self.split(read == 0, each);
        }
        Ok(read)
    }

    /// Ends the stream here: calls `each` for what has been read of an unfinished line.
    pub(crate) fn finish(&mut self, each: impl FnMut(&[u8])) {
        self.split(true, each);
    }

    /// What has happened to the lines so far.
    pub(crate) fn counts(&self) -> LineCounts {
        self.counts
    }

    fn split(&mut self, last: bool, mut each: impl FnMut(&[u8])) {
        let mut empty = 0;
        let bytes = &self.buffer[..self.filled];
        let used = self.splitter.split(bytes, self.offset, last, &mut self.counts, |line| {
            if line.text.is_empty() { empty += u64::from(line.whole) } else { each(line.text) }
        });
        self.counts.empty += empty;
        self.buffer.copy_within(used..self.filled, 0);
        self.filled -= used;
        self.offset += used as u64;
    }
}
