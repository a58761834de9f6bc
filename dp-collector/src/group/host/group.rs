//! One group: the core's coordinator, with the names that its numbers stand for.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use dp_core::Instant;
use dp_core::group::{
    self as core, ChannelSlot, ChannelState, ClientId, Coordinator, Heartbeat, Kind, Report, Seat,
};
use foldhash::HashSet;
use tokio::sync::mpsc;

use super::saved::{self, Saved, SavedChannel, SavedWorker};
use crate::config::invalid;
use crate::group::wire::{Answer, Join};
use crate::group::{ChannelInfo, GroupInfo, Summary, WorkerInfo};
use crate::log::{self, Channel, Checkpoint, Filter, Hold, Log};

const MAX_WORKERS: usize = 1024;

/// The way to one worker's connection.
pub(super) type Link = mpsc::Sender<Answer>;

pub(super) struct Group {
    name: String,
    kind: Kind,
    streams: Vec<Filter>,
    coordinator: Coordinator<Vec<Seat>, Vec<ChannelSlot>>,
    /// By channel number.
    names: Vec<Channel>,
    guests: BTreeMap<ClientId, Guest>,
    /// How many of the log's channels have been looked at.
    seen: usize,
}

struct Guest {
    tag: String,
    link: Option<Link>,
}

impl Guest {
    fn is_connected(&self) -> bool {
        self.link.as_ref().is_some_and(|link| !link.is_closed())
    }
}

impl Group {
    /// A group whose history is `stored`.
    pub(super) fn new(
        name: &str,
        kind: Kind,
        streams: &[Filter],
        stored: &[log::ChannelInfo],
    ) -> io::Result<Self> {
        let mut group = Self::empty(name, kind, subscription(streams));
        group.adopt(stored, |info| kind.channel(info.start, info.end))?;
        Ok(group)
    }

    pub(super) fn restore(now: Instant, name: &str, data: &[u8]) -> io::Result<Self> {
        let Saved { kind, streams, workers, channels, .. } = Saved::decode(name, data)?;
        let mut group = Self::empty(name, kind, streams);
        let (names, rows): (_, Vec<_>) = channels.into_iter().map(SavedChannel::split).unzip();
        let (seats, slots) = group.coordinator.tables_mut();
        seats.resize(workers.len(), Seat::EMPTY);
        slots.resize(rows.len(), ChannelSlot::EMPTY);
        let members = workers.iter().map(|worker| (ClientId(worker.client), worker.timeout_ms));
        group.coordinator.restore(now, members, rows).map_err(io::Error::other)?;
        group.names = names;
        for SavedWorker { client, tag, .. } in workers {
            group.guests.insert(ClientId(client), Guest { tag, link: None });
        }
        Ok(group)
    }

    fn empty(name: &str, kind: Kind, streams: Vec<Filter>) -> Self {
        let coordinator = Coordinator::new(kind, Vec::new(), Vec::new());
        let (names, guests, seen) = Default::default();
        Self { name: name.to_owned(), kind, streams, coordinator, names, guests, seen }
    }

    /// Whether a log with this many channels has some that the group should look at.
    pub(super) fn is_behind(&self, channels: usize) -> bool {
        self.kind != Kind::History && self.seen < channels
    }

    /// Takes up the channels that have appeared since the group was made.
    pub(super) fn catch_up(&mut self, stored: &[log::ChannelInfo]) -> io::Result<()> {
        self.adopt(stored, |_| core::Channel::new(0, 0))
    }

    fn adopt(
        &mut self,
        stored: &[log::ChannelInfo],
        row: impl Fn(&log::ChannelInfo) -> core::Channel,
    ) -> io::Result<()> {
        let known: HashSet<_> = self.names.iter().collect();
        let wanted = |Channel { group, stream, .. }: &Channel| {
            self.streams.iter().any(|filter| filter.matches(group, stream))
        };
        let new = stored.iter().skip(self.seen);
        let new: Vec<_> =
            new.filter(|info| wanted(&info.channel) && !known.contains(&info.channel)).collect();
        self.seen = stored.len();
        self.names.extend(new.iter().map(|info| info.channel.clone()));
        self.coordinator.tables_mut().1.resize(self.names.len(), ChannelSlot::EMPTY);
        self.coordinator.handle_channels(new.into_iter().map(row)).map_err(io::Error::other)
    }

    pub(super) fn join(&mut self, now: Instant, join: Join, link: Link) -> io::Result<Answer> {
        let Join { name, beat, tag, timeout_ms, kind, streams } = join;
        if kind.is_some_and(|kind| kind != self.kind)
            || !streams.is_empty() && subscription(&streams) != self.streams
        {
            return Err(invalid(format!(
                "the group {name:?} exists already with another kind or other streams; join it \
                 without naming any, use another name, or see `dp group show`"
            )));
        }
        if self.guests.len() >= MAX_WORKERS {
            return Err(io::Error::other(format!("the group {name:?} has {MAX_WORKERS} workers")));
        }
        let seats = self.coordinator.tables_mut().0;
        seats.resize(seats.len().max(self.guests.len() + 1), Seat::EMPTY);
        let client =
            ClientId(getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?);
        self.coordinator.handle_join(now, client, timeout_ms).map_err(io::Error::other)?;
        tracing::info!("worker {tag:?} joins the group {name:?} as {client}");
        self.guests.insert(client, Guest { tag, link: Some(link) });
        Ok(Answer::Joined { beat, client })
    }

    pub(super) fn heartbeat(
        &mut self,
        now: Instant,
        heartbeat: Heartbeat,
        reports: Vec<Report>,
        known: usize,
        link: Link,
    ) -> Answer {
        let Ok(reply) = self.coordinator.handle_heartbeat(now, heartbeat, reports) else {
            return Answer::Expired { beat: heartbeat.beat };
        };
        if reply.left {
            self.guests.remove(&heartbeat.client);
            tracing::info!("worker {} has left the group {:?}", heartbeat.client, self.name);
        } else if let Some(guest) = self.guests.get_mut(&heartbeat.client) {
            guest.link = Some(link);
        }
        let grants: Vec<_> = self.coordinator.grants(heartbeat.client).collect();
        let unsettled = grants.iter().any(|grant| grant.version.state == ChannelState::Wait)
            || self.coordinator.phase() == core::Phase::History
            || !self.guests.values().all(Guest::is_connected);
        let names = self.names.get(known..).unwrap_or_default().to_vec();
        Answer::Reply { reply, grants, first: known, names, unsettled }
    }

    /// Lets go of the workers whose timeout has passed, and gives the next such time.
    pub(super) fn expire(&mut self, now: Instant) -> Option<Instant> {
        self.coordinator.handle_timeout(now);
        self.guests.retain(|&client, Guest { tag, .. }| {
            let known = self.coordinator.knows(client);
            if !known {
                tracing::warn!("worker {tag:?} ({client}) of the group {:?} timed out", self.name);
            }
            known
        });
        self.coordinator.poll_timeout()
    }

    pub(super) fn seek(&mut self, targets: Vec<(Channel, u64)>) {
        let targets: BTreeMap<_, _> = targets.into_iter().collect();
        let numbered = (0..).zip(&self.names);
        let moves = numbered.filter_map(|(number, name)| Some((number, *targets.get(name)?)));
        self.coordinator.handle_seek(moves);
    }

    /// Saves what has changed, and only then tells the workers that it concerns.
    pub(super) fn publish(&mut self, log: &Log) -> io::Result<()> {
        if self.coordinator.needs_save() {
            self.save(log)?;
        }
        while let Some(client) = self.coordinator.poll_nudge() {
            if let Some(Guest { link: Some(link), .. }) = self.guests.get(&client) {
                // A worker that misses it hears the news at its next heartbeat.
                let _ = link.try_send(Answer::Nudge);
            }
        }
        Ok(())
    }

    pub(super) fn save(&mut self, log: &Log) -> io::Result<()> {
        let workers = self.coordinator.members().map(|(client, timeout_ms)| {
            let tag = self.guests.get(&client).map(|guest| guest.tag.clone()).unwrap_or_default();
            SavedWorker { client: client.0, tag, timeout_ms }
        });
        let data = serde_json::to_vec(&Saved {
            version: saved::VERSION,
            kind: self.kind,
            streams: self.streams.clone(),
            workers: workers.collect(),
            channels: self.rows().map(|(name, row)| SavedChannel::new(name, row)).collect(),
        })?;
        let checkpoint = Checkpoint { hold: self.hold(), data };
        log.checkpoints().save(&format!("{}{}", saved::PREFIX, self.name), &checkpoint)?;
        self.coordinator.handle_saved();
        Ok(())
    }

    /// A history-only group holds no new channel, and none that it has finished.
    fn hold(&self) -> Hold {
        let goes_on = self.kind != Kind::History;
        let unread = self.rows().filter(|(_, row)| goes_on || row.checkpoint < row.history_end);
        Hold::Channels {
            streams: if goes_on { self.streams.clone() } else { Vec::new() },
            offsets: unread.map(|(name, row)| (name.clone(), row.checkpoint)).collect(),
        }
    }

    pub(super) fn worker_count(&self) -> usize {
        self.guests.len()
    }

    pub(super) fn summary(&self, stored: &Stored) -> Summary {
        let lags = self.rows().map(|(name, row)| self.channel_info(name, row, stored).lag);
        Summary {
            name: self.name.clone(),
            kind: self.kind,
            phase: self.coordinator.phase(),
            workers: self.guests.len(),
            channels: self.names.len(),
            lag: lags.sum(),
        }
    }

    pub(super) fn info(&self, stored: &Stored) -> GroupInfo {
        let mut channels: Vec<_> =
            self.rows().map(|(name, row)| self.channel_info(name, row, stored)).collect();
        channels.sort_by(|a, b| a.channel.cmp(&b.channel));
        let workers = self.guests.iter().map(|(client, guest)| WorkerInfo {
            client: client.to_string(),
            tag: guest.tag.clone(),
            connected: guest.is_connected(),
        });
        GroupInfo {
            name: self.name.clone(),
            kind: self.kind,
            phase: self.coordinator.phase(),
            streams: self.streams.clone(),
            workers: workers.collect(),
            channels,
        }
    }

    fn channel_info(&self, name: &Channel, row: &core::Channel, stored: &Stored) -> ChannelInfo {
        let held = stored.get(name).cloned().unwrap_or_default();
        let end = if self.kind == Kind::History { row.history_end } else { held.end };
        ChannelInfo {
            channel: name.clone(),
            state: self.coordinator.state_of(row),
            epoch: row.version.epoch,
            owner: row.owner.map(|owner| owner.to_string()),
            checkpoint: row.checkpoint,
            end,
            lag: end.saturating_sub(row.checkpoint),
            lost: held.start.min(end).saturating_sub(row.checkpoint),
        }
    }

    fn rows(&self) -> impl Iterator<Item = (&Channel, &core::Channel)> {
        self.names.iter().zip(self.coordinator.channels())
    }
}

/// The offsets that each channel of the log holds.
pub(super) type Stored = foldhash::HashMap<Channel, std::ops::Range<u64>>;

pub(super) fn stored(log: &Log) -> io::Result<Stored> {
    Ok(log.channels()?.into_iter().map(|info| (info.channel, info.start..info.end)).collect())
}

/// One form for lists that name the same streams in another order, or twice.
fn subscription(streams: &[Filter]) -> Vec<Filter> {
    if streams.is_empty() {
        return vec![Filter::default()];
    }
    let names: BTreeSet<_> = streams.iter().cloned().map(|it| (it.group, it.stream)).collect();
    names.into_iter().map(|(group, stream)| Filter { group, stream }).collect()
}
