//! Where each channel's entries lie in a segment.
//!
//! ```text
//! envelope DPIX round (base u64 | rows u64) | rows, sorted by digest | runs
//! row: digest (16) | first u64 | end u64 | newest u64 | runs at u64 | runs u32 | CRC of runs | CRC
//! run: from u32 | to u32 | end offset u64 | newest u64
//! ```
//!
//! Every channel known when the segment was sealed has a row, entries or not, so that a search
//! over segments can bisect. An index says nothing that the segments do not: it is not synced, and
//! one that is missing or damaged is built again when it is needed.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use dp_proto::Reader;

use super::entry::Entry;
use super::file::{self, At};
use super::scan::{READ_AHEAD, Scanner, Step};
use super::segment;

const MAGIC: [u8; 4] = *b"DPIX";
const HEADER: usize = 16 + file::ENVELOPE;
const ROW: usize = 60;
const RUN: usize = 24;
/// Reading this much of other channels' entries costs less than another system call.
const BRIDGE: u32 = 1024;

/// A stretch of a segment that starts and ends with entries of one channel.
#[derive(Clone, Copy, Debug)]
pub(super) struct Run {
    /// Bytes from the segment's base.
    pub(super) from: u32,
    pub(super) to: u32,
    /// The offset after its last record.
    pub(super) end: u64,
    /// The latest arrival time in it.
    pub(super) newest_ms: u64,
}

/// A channel's part in one segment.
#[derive(Clone, Debug, Default)]
pub(super) struct Track {
    /// The channel's next offset when the segment began, and when it ended.
    pub(super) first: u64,
    pub(super) end: u64,
    /// The latest arrival time in this segment or any before it.
    pub(super) newest_ms: u64,
    pub(super) runs: Vec<Run>,
}

impl Track {
    /// For a channel first heard of through `entry`.
    pub(super) fn starting_with(entry: &Entry<'_>, base: u64) -> Self {
        let first = if base == 0 { 0 } else { entry.offset };
        Self { first, end: first, ..Self::default() }
    }

    /// Notes an entry of the segment at `base`, and tells whether that took a new run.
    #[inline]
    pub(super) fn add(&mut self, entry: &Entry<'_>, base: u64) -> bool {
        let (from, to) = ((entry.position - base) as u32, (entry.end() - base) as u32);
        let (end, newest_ms) = (entry.offsets().end, entry.received_ms);
        // Lower only when later segments are lost, and recovery reads an earlier one as the last.
        self.first = self.first.min(entry.offset);
        self.end = self.end.max(end);
        self.newest_ms = self.newest_ms.max(newest_ms);
        match self.runs.last_mut() {
            Some(run) if from - run.to <= BRIDGE && to - run.from <= READ_AHEAD as u32 => {
                *run = Run { from: run.from, to, end, newest_ms: run.newest_ms.max(newest_ms) };
                false
            }
            _ => {
                self.runs.push(Run { from, to, end, newest_ms });
                true
            }
        }
    }

    pub(super) fn start_next_segment(&mut self) {
        self.first = self.end;
        self.runs = Vec::new();
    }
}

pub(super) fn path(dir: &Path, base: u64) -> PathBuf {
    segment::path(dir, base).with_extension("idx")
}

pub(super) fn encode<'a>(base: u64, tracks: impl Iterator<Item = (u128, &'a Track)>) -> Vec<u8> {
    let mut tracks: Vec<_> = tracks.collect();
    tracks.sort_unstable_by_key(|&(digest, _)| digest);
    let mut out = file::seal(MAGIC, |out| file::put_u64s(out, [base, tracks.len() as u64]));
    out.reserve(tracks.iter().map(|(_, track)| ROW + RUN * track.runs.len()).sum());
    out.resize(HEADER + ROW * tracks.len(), 0);
    let mut row = Vec::with_capacity(ROW);
    for (number, (digest, track)) in tracks.into_iter().enumerate() {
        let at = out.len();
        for run in &track.runs {
            let span = u64::from(run.from) << 32 | u64::from(run.to);
            file::put_u64s(&mut out, [span, run.end, run.newest_ms]);
        }
        row.clear();
        row.extend(digest.to_be_bytes());
        file::put_u64s(&mut row, [track.first, track.end, track.newest_ms, at as u64]);
        row.extend((track.runs.len() as u32).to_be_bytes());
        row.extend(crc32fast::hash(&out[at..]).to_be_bytes());
        row.extend(crc32fast::hash(&row).to_be_bytes());
        out[HEADER + ROW * number..][..ROW].copy_from_slice(&row);
    }
    out
}

/// One channel's line in an index file. Its track has no runs until [`Index::track`] reads them.
#[derive(Default)]
pub(super) struct Row {
    pub(super) digest: u128,
    pub(super) track: Track,
    runs_at: u64,
    runs: u32,
    runs_crc: u32,
}

impl Row {
    fn decode(bytes: &[u8]) -> Option<Self> {
        let mut fields = Reader(file::checked(bytes)?);
        let digest = u128::from_be_bytes(fields.array()?);
        let (first, end, newest_ms) = (fields.u64()?, fields.u64()?, fields.u64()?);
        let track = Track { first, end, newest_ms, runs: Vec::new() };
        let (runs_at, runs, runs_crc) = (fields.u64()?, fields.u32()?, fields.u32()?);
        Some(Self { digest, track, runs_at, runs, runs_crc })
    }
}

/// An index file. Errors that [`needs_rebuilding`] accepts mean that it is missing or damaged.
pub(super) struct Index {
    file: File,
    rows: usize,
}

impl Index {
    pub(super) fn open(dir: &Path, base: u64) -> io::Result<Self> {
        let mut index = Self { file: File::open(path(dir, base))?, rows: 0 };
        let header = index.read(0, HEADER)?;
        let mut fields = file::unseal(MAGIC, &header)?.ok_or_else(damaged)?;
        let rows = fields.u64().filter(|&found| found == base).and(fields.u64());
        index.rows = rows.ok_or_else(damaged)? as usize;
        Ok(index)
    }

    /// The row of a channel. One that did not exist yet gets an empty row.
    pub(super) fn find(&self, digest: u128) -> io::Result<Row> {
        let (mut low, mut high) = (0, self.rows);
        while low < high {
            let middle = low.midpoint(high);
            let bytes = self.read((HEADER + ROW * middle) as u64, ROW)?;
            let row = Row::decode(&bytes).ok_or_else(damaged)?;
            match row.digest.cmp(&digest) {
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Greater => high = middle,
                std::cmp::Ordering::Equal => return Ok(row),
            }
        }
        Ok(Row::default())
    }

    /// A row's track with its runs.
    pub(super) fn track(&self, row: Row) -> io::Result<Track> {
        let bytes = self.read(row.runs_at, RUN * row.runs as usize)?;
        if crc32fast::hash(&bytes) != row.runs_crc {
            return Err(damaged());
        }
        let mut fields = Reader(&bytes);
        let runs = std::iter::from_fn(|| {
            let (from, to) = (fields.u32()?, fields.u32()?);
            Some(Run { from, to, end: fields.u64()?, newest_ms: fields.u64()? })
        });
        Ok(Track { runs: runs.collect(), ..row.track })
    }

    /// Every channel's track, without runs.
    pub(super) fn tracks(&self) -> io::Result<HashMap<u128, Track>> {
        Ok(self.rows()?.into_iter().map(|row| (row.digest, row.track)).collect())
    }

    pub(super) fn rows(&self) -> io::Result<Vec<Row>> {
        let bytes = self.read(HEADER as u64, ROW * self.rows)?;
        bytes.chunks_exact(ROW).map(|row| Row::decode(row).ok_or_else(damaged)).collect()
    }

    fn read(&self, at: u64, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.file.read_exact_at(&mut bytes, at)?;
        Ok(bytes)
    }
}

fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the index is damaged")
}

pub(super) fn needs_rebuilding(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidData, NotFound, UnexpectedEof};
    matches!(error.kind(), InvalidData | NotFound | UnexpectedEof)
}

/// Builds the index of the last but one of `bases` again, with those before it that it needs.
pub(super) fn rebuild(dir: &Path, bases: &[u64]) -> io::Result<()> {
    let earlier = 0..bases.len().saturating_sub(2);
    let sound = earlier.rev().find_map(|number| {
        Some((number + 1, Index::open(dir, bases[number]).ok()?.tracks().ok()?))
    });
    let (from, mut tracks) = sound.unwrap_or_default();
    for &[base, next] in bases[from..].array_windows() {
        let path = path(dir, base);
        tracing::info!("rebuilding {}", path.display());
        tracks.values_mut().for_each(Track::start_next_segment);
        // A segment that is gone has no entries; readers report the offsets that it held.
        if let Some(mut scanner) = file::if_found(Scanner::open(dir, base))? {
            let limit = segment::end_before(dir, next)?;
            loop {
                match scanner.step(limit)? {
                    Step::Entry => {
                        let entry = scanner.entry()?;
                        let track = tracks.entry(entry.channel().digest());
                        track
                            .or_insert_with(|| Track::starting_with(&entry, base))
                            .add(&entry, base);
                    }
                    Step::Damage(_) => {}
                    Step::End => break,
                }
            }
        }
        let bytes = encode(base, tracks.iter().map(|(&digest, track)| (digest, track)));
        fs::write(&path, bytes).at("write", &path)?;
    }
    Ok(())
}
