//! The `state` file: offsets and marks as of some position, so that start-up reads one segment.
//!
//! ```text
//! envelope DPST round: base u64 | end u64 | floor u64 | channels u64 | channels | marks
//! channel: partition u16 | u16+group | u16+stream | first u64 | end u64 | newest u64
//! mark:    producer (16) | seq u64 | position u64 | lane u32
//! ```

use std::io;
use std::path::{Path, PathBuf};

use dp_proto::{Origin, Reader};
use dp_uring::server::Marks;

use super::channel::Channel;
use super::file::{self, At};
use super::index::Track;
use super::view::View;

const MAGIC: [u8; 4] = *b"DPST";

pub(super) struct State {
    /// The segment that was being written, whose part the tracks of `view` describe.
    pub(super) base: u64,
    pub(super) view: View,
    pub(super) marks: Marks,
}

pub(super) fn path(dir: &Path) -> PathBuf {
    dir.join("state")
}

pub(super) fn encode(view: &View, marks: &Marks) -> Vec<u8> {
    file::seal(MAGIC, |out| {
        file::put_u64s(out, [view.base(), view.end, view.floor, view.channels.len() as u64]);
        for state in &view.channels {
            state.channel.encode(out);
            file::put_u64s(out, [state.track.first, state.track.end, state.track.newest_ms]);
        }
        for (origin, position) in marks.iter() {
            out.extend(origin.producer.to_be_bytes());
            file::put_u64s(out, [origin.seq, position]);
            out.extend(origin.lane.to_be_bytes());
        }
    })
}

/// `None` if it is missing or damaged.
pub(super) fn load(dir: &Path, max_marks: usize) -> io::Result<Option<State>> {
    let path = path(dir);
    let bytes = file::read(&path)?.unwrap_or_default();
    let fields = file::unseal(MAGIC, &bytes).at("read", &path)?;
    Ok(fields.and_then(|fields| decode(fields, max_marks)))
}

fn decode(mut fields: Reader<'_>, max_marks: usize) -> Option<State> {
    let (base, mut view) = (fields.u64()?, View::default());
    (view.end, view.floor) = (fields.u64()?, fields.u64()?);
    for _ in 0..fields.u64()? {
        let channel = Channel::decode(&mut fields)?;
        let (first, end, newest_ms) = (fields.u64()?, fields.u64()?, fields.u64()?);
        view.add_channel(channel, Track { first, end, newest_ms, runs: Vec::new() });
    }
    let mut marks = Marks::new(max_marks);
    while !fields.0.is_empty() {
        let producer = u128::from_be_bytes(fields.array()?);
        let (seq, position, lane) = (fields.u64()?, fields.u64()?, fields.u32()?);
        marks.set(&Origin { producer, lane, seq, after: None, from: None }, position);
    }
    Some(State { base, view, marks })
}
