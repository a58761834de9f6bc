//! Turning a position into offsets, so that a forwarder's lag can be told stream by stream.

use std::collections::HashMap;
use std::io;

use super::index::{Index, Row, Track};
use super::scan::READ_AHEAD;
use super::{Item, Log};

pub(super) fn offsets_from(log: &Log, position: u64) -> io::Result<Vec<u64>> {
    let position = position.max(log.start());
    let mut offsets = by_runs(log, position)?;
    // A run that straddles the position ends within this stretch, with an entry of its channel.
    let (mut reader, mut seen) = (log.reader(position), vec![false; offsets.len()]);
    while reader.position() < position.saturating_add(READ_AHEAD as u64) {
        let Some(item) = reader.read()? else { break };
        if let Item::Entry(entry) = item
            && let Some(id) = log.shared().view.lock().id(&entry.channel())
            && seen.get(id) == Some(&false)
        {
            (offsets[id], seen[id]) = (entry.offset, true);
        }
    }
    Ok(offsets)
}

/// Each channel's offset after its last run that ends by `position`.
fn by_runs(log: &Log, position: u64) -> io::Result<Vec<u64>> {
    let passed = |track: &Track, base: u64| match track
        .runs
        .partition_point(|run| base + u64::from(run.to) <= position)
    {
        count if count == track.runs.len() => track.end,
        0 => track.first,
        count => track.runs[count - 1].end,
    };
    loop {
        let view = log.shared().view.lock();
        let base = view.bases[view.bases.partition_point(|&base| base <= position).max(1) - 1];
        if base == view.base() {
            return Ok(view.channels.iter().map(|state| passed(&state.track, base)).collect());
        }
        let digests: Vec<_> = view.channels.iter().map(|state| state.digest).collect();
        drop(view);
        let look = |index: &Index| {
            let offset = |row: Row| Ok((row.digest, passed(&index.track(row)?, base)));
            index.rows()?.into_iter().map(offset).collect::<io::Result<HashMap<_, _>>>()
        };
        if let Some(offsets) = log.shared().with_index(base, look)? {
            return Ok(digests
                .iter()
                .map(|digest| offsets.get(digest).map_or(0, |&at| at))
                .collect());
        }
    }
}
