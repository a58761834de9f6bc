//! Verifying a log without changing it.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::entry::Entry;
use super::file::{self, At};
use super::reader::{Cause, Gap, Item, Reader};
use super::scan::Damage;
use super::{checkpoints, segment, state};

/// What [`check`] found.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Report {
    /// Segment files.
    pub segments: usize,
    /// Intact entries, one a frame.
    pub entries: u64,
    /// The records in them.
    pub records: u64,
    /// Their size as stored.
    pub bytes: u64,
    /// Damage to what was acknowledged, or to the files beside it.
    pub damage: Vec<Damage>,
    /// The remains of a write that was never acknowledged. The next start cuts them off.
    pub unfinished: Option<Damage>,
}

/// Reads every entry of the log in `dir`, checks it and counts its records. A collector may be
/// running. Indexes are left out, because a damaged one is rebuilt when it is next used.
pub fn check(dir: impl AsRef<Path>) -> io::Result<Report> {
    let dir = dir.as_ref();
    let mut reader = Reader::open(dir)?;
    let bases = segment::list(dir)?;
    let mut report = Report { segments: bases.len(), ..Report::default() };
    let (end, mut scratch) = (reader.end()?, Vec::new());
    while reader.position() < end {
        match reader.read()? {
            Some(Item::Entry(entry)) if holds_its_count(&entry, &mut scratch) => {
                report.entries += 1;
                report.records += u64::from(entry.count);
                report.bytes += entry.bytes().len() as u64;
            }
            Some(Item::Entry(entry)) => {
                let base = segment::list(dir)?.into_iter().rfind(|&base| base <= entry.position);
                let range = entry.position..entry.end();
                report.damage.extend(base.map(|base| Damage::in_segment(dir, base, &range)));
            }
            Some(Item::Gap(Gap { cause: Cause::Damaged(damage), .. })) => {
                report.damage.extend(damage)
            }
            Some(Item::Gap(_)) => {}
            None => break,
        }
    }
    report.unfinished = reader.unfinished().cloned();

    for base in bases {
        let path = segment::path(dir, base);
        let header = File::open(&path).and_then(|file| segment::read_header(&file, base));
        if let Some(None) = file::if_found(header).at("read", &path)? {
            report.damage.push(Damage { file: path, at: 0, len: segment::HEADER });
        }
    }
    let whole = |file: PathBuf| Some(Damage { len: fs::metadata(&file).ok()?.len(), at: 0, file });
    if state::path(dir).exists() && state::load(dir, usize::MAX)?.is_none() {
        report.damage.extend(whole(state::path(dir)));
    }
    let checkpoints = checkpoints::read_all(dir)?.into_iter();
    report
        .damage
        .extend(checkpoints.filter(|file| file.1.is_none()).filter_map(|file| whole(file.0)));
    Ok(report)
}

fn holds_its_count(entry: &Entry<'_>, scratch: &mut Vec<u8>) -> bool {
    entry.expand(scratch).is_ok_and(|body| entry.layout.count(body) == Ok(entry.count as usize))
}
