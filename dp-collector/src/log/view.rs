//! What is durable: all that readers in this process may see.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::channel::Channel;
use super::entry::Entry;
use super::index::Track;

#[derive(Default)]
pub(super) struct View {
    /// The segments, oldest first. The last is being written.
    pub(super) bases: VecDeque<u64>,
    pub(super) end: u64,
    /// By id. Ids are given in order of first sight, here and in the queue alike.
    pub(super) channels: Vec<ChannelState>,
    ids: HashMap<Channel, usize>,
    /// The first offset of a new channel. Above 0 once a channel may have been lost whole.
    pub(super) floor: u64,
    /// The sum of all channels' ends.
    pub(super) offsets: u64,
    /// How many runs the channels have in the last segment.
    pub(super) runs: usize,
    /// When the last segment got its first entry, or was found to have one.
    pub(super) written_since: Option<Instant>,
    pub(super) stats: Stats,
}

pub(super) struct ChannelState {
    pub(super) channel: Channel,
    pub(super) digest: u128,
    /// Its part in the last segment.
    pub(super) track: Track,
    pub(super) traffic: Traffic,
}

/// What has been stored since the log was opened.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Traffic {
    pub(crate) frames: u64,
    pub(crate) records: u64,
    pub(crate) bytes: u64,
}

/// Counters since the log was opened, and its present condition.
#[derive(Clone, Debug, Default)]
pub(crate) struct Stats {
    pub(crate) writes: u64,
    pub(crate) write_time: Duration,
    pub(crate) failed_writes: u64,
    pub(crate) repeats: u64,
    pub(crate) marks: usize,
    pub(crate) damaged_bytes: u64,
    pub(crate) deleted_bytes: u64,
    /// The part of `deleted_bytes` that a checkpoint still held.
    pub(crate) deleted_unread_bytes: u64,
    /// Why the last write failed, until one succeeds.
    pub(crate) failure: Option<String>,
}

impl View {
    pub(super) fn start(&self) -> u64 {
        self.bases.front().copied().unwrap_or(0)
    }

    pub(super) fn base(&self) -> u64 {
        self.bases.back().copied().unwrap_or(0)
    }

    pub(super) fn id(&self, channel: &Channel) -> Option<usize> {
        self.ids.get(channel).copied()
    }

    pub(super) fn get(&self, channel: &Channel) -> Option<&ChannelState> {
        self.id(channel).map(|id| &self.channels[id])
    }

    pub(super) fn add_channel(&mut self, channel: Channel, track: Track) -> usize {
        let id = self.channels.len();
        self.offsets += track.end;
        self.ids.insert(channel.clone(), id);
        let (digest, traffic) = (channel.digest(), Traffic::default());
        self.channels.push(ChannelState { channel, digest, track, traffic });
        id
    }

    /// Adds a channel that has no entries yet.
    pub(super) fn add_new(&mut self, channel: Channel) -> usize {
        self.add_channel(channel, Track { end: self.floor, ..Track::default() })
    }

    /// Notes an entry of the segment at `base`.
    #[inline]
    pub(super) fn add_entry(&mut self, id: usize, entry: &Entry<'_>, base: u64) {
        let track = &mut self.channels[id].track;
        let before = track.end;
        self.runs += usize::from(track.add(entry, base));
        self.offsets += track.end - before;
    }

    /// Passes over offsets, so that they are never given to new records.
    pub(super) fn raise(&mut self, id: usize, end: u64) {
        let track = &mut self.channels[id].track;
        self.offsets += end.saturating_sub(track.end);
        track.end = track.end.max(end);
    }

    pub(super) fn start_next_segment(&mut self) {
        self.channels.iter_mut().for_each(|state| state.track.start_next_segment());
        (self.runs, self.written_since) = (0, None);
    }
}
