//! A coordinator, its disk, some workers and a bad network, with the checks that hold throughout.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use dp_core::group::{
    Channel, ChannelSlot, ClientId, Coordinator, Expired, Grant, Kind, Phase, Reply, Report,
    Request, Seat,
};
use dp_core::{Instant, Millis};
use fastrand::Rng;

use crate::worker::{TIMING, Worker};

pub(crate) const MAX_CHANNELS: usize = 14;
const MAX_WORKERS: usize = 5;
const TICK: u64 = 20;
const TIMEOUT: u64 = TIMING.heartbeat_timeout as u64;

type Host = Coordinator<[Seat; 24], [ChannelSlot; MAX_CHANNELS]>;

pub(crate) struct World<'a> {
    rng: Rng,
    tally: &'a mut Tally,
    time: u64,
    /// The clock wraps early in every run.
    clock_start: u32,
    kind: Kind,
    truth: Truth,
    /// `None` while it is down.
    host: Option<Host>,
    saved_members: Vec<(ClientId, Millis)>,
    saved_channels: Vec<Channel>,
    /// Which worker was given each client id.
    clients: Vec<u32>,
    workers: BTreeMap<u32, Worker>,
    started: u32,
    /// When it arrives, the worker at one end, and what it is.
    network: Vec<(u64, u32, Message)>,
}

/// How often the rarer paths were taken.
#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) handovers: u64,
    pub(crate) expiries: u64,
    pub(crate) restarts: u64,
    pub(crate) refused_checkpoints: u64,
    pub(crate) seeks: u64,
}

#[derive(Clone)]
enum Message {
    Request(Request, Vec<Report>),
    Joined(u32, ClientId),
    Reply(Reply, Vec<Grant>),
    Expired(u32),
    Nudge,
}

impl<'a> World<'a> {
    pub(crate) fn new(seed: u64, tally: &'a mut Tally) -> Self {
        let mut rng = Rng::with_seed(seed);
        let kind = [Kind::History, Kind::Live, Kind::HistoryThenLive, Kind::HistoryThenLive];
        let kind = kind[rng.usize(..4)];
        let ends: Vec<u64> = (0..rng.usize(..9)).map(|_| rng.u64(..3) * rng.u64(..200)).collect();
        let saved_channels: Vec<_> = ends.iter().map(|&end| kind.channel(0, end)).collect();
        let facts = saved_channels.iter().zip(ends).map(|(row, end)| Facts::new(row, end));
        let mut world = Self {
            clock_start: [u32::MAX, u32::MAX / 2][rng.usize(..2)] - rng.u32(..10_000),
            rng,
            tally,
            time: 0,
            kind,
            truth: Truth { channels: facts.collect(), faults: true, repeats: 0, opens: 0 },
            host: None,
            saved_members: Vec::new(),
            saved_channels,
            clients: Vec::new(),
            workers: BTreeMap::new(),
            started: 0,
            network: Vec::new(),
        };
        world.start_host();
        world.start_worker();
        world
    }

    pub(crate) fn run_with_faults(&mut self) {
        while self.time < 15_000 {
            self.inject_fault();
            self.append();
            self.tick();
        }
    }

    /// Stops the faults and demands that everything is read, by evenly loaded workers.
    pub(crate) fn settle(&mut self) {
        self.truth.faults = false;
        if self.host.is_none() {
            self.start_host();
        }
        // Long enough for every freeze, slow batch and ghost of a member to end.
        self.run_for(4_000 + 2 * TIMEOUT);
        self.start_worker();
        self.run_until(60_000, "reading everything", Self::is_settled);
        if self.kind == Kind::History {
            assert_eq!(self.phase(), Phase::Finished);
            self.run_until(1_000, "workers ending", |world| world.workers.is_empty());
        }
    }

    pub(crate) fn check_that_a_join_moves_few(&mut self) {
        let share = self.saved_channels.len() / (self.workers.len() + 1);
        self.start_worker();
        self.check_moves(share, 600, "a join");
    }

    pub(crate) fn check_that_a_leave_moves_few(&mut self) {
        let worker = self.workers.values_mut().next().expect("a worker");
        worker.member.handle_shutdown();
        let share = worker.pipelines.len();
        self.check_moves(share, 600, "a leave");
    }

    pub(crate) fn check_that_a_crash_moves_few(&mut self) {
        if self.workers.len() > 1 {
            let (_, worker) = self.workers.pop_first().expect("a worker");
            self.check_moves(worker.pipelines.len(), TIMEOUT + 200, "a crash");
        }
    }

    pub(crate) fn phase(&self) -> Phase {
        self.host.as_ref().expect("a running host").phase()
    }

    fn check_moves(&mut self, expected: usize, within: u64, cause: &str) {
        (self.truth.opens, self.truth.repeats) = (0, 0);
        for _ in 0..within / TICK {
            self.append();
            self.tick();
        }
        assert!(self.is_balanced(), "no balance {within} ms after {cause}");
        self.run_until(10_000, cause, Self::is_settled);
        assert_eq!(self.truth.opens, expected, "channels moved by {cause}");
        assert_eq!(self.truth.repeats, 0, "records repeated by {cause}");
    }

    fn is_settled(&self) -> bool {
        let history_only = self.kind == Kind::History;
        let read = |(row, facts): (&Channel, &Facts)| {
            row.checkpoint >= if history_only { row.history_end } else { facts.end }
        };
        let phase = self.phase();
        self.saved_channels.iter().zip(&self.truth.channels).all(read)
            && (phase == Phase::Finished || (phase == Phase::Live && self.is_balanced()))
    }

    fn is_balanced(&self) -> bool {
        let loads = || self.workers.values().map(|worker| worker.pipelines.len());
        self.workers.values().all(|worker| worker.has_lease(self.now()))
            && self.saved_members.len() == self.workers.len()
            && loads().sum::<usize>() == self.truth.channels.len()
            && loads().max() <= loads().min().map(|least| least + 1)
    }

    fn run_for(&mut self, time: u64) {
        (0..time / TICK).for_each(|_| self.tick());
    }

    fn run_until(&mut self, limit: u64, what: &str, done: impl Fn(&Self) -> bool) {
        let deadline = self.time + limit;
        while !done(self) {
            assert!(self.time < deadline, "stuck {what}: {:#?}", self.saved_channels);
            self.tick();
        }
    }

    fn now(&self) -> Instant {
        Instant(self.clock_start.wrapping_add(self.time as u32))
    }

    fn tick(&mut self) {
        self.time += TICK;
        let (time, now) = (self.time, self.now());
        if let Some(host) = &mut self.host
            && host.poll_timeout().is_some_and(|deadline| now.has_reached(deadline))
        {
            host.handle_timeout(now);
            self.commit();
        }

        let frozen = |id: &u32| self.workers.get(id).is_some_and(|w| w.frozen_until > time);
        let due = |(at, id, message): &mut (u64, u32, Message)| {
            *at <= time && (matches!(message, Message::Request(..)) || !frozen(id))
        };
        for (_, id, message) in self.network.extract_if(.., due).collect::<Vec<_>>() {
            self.deliver(id, message);
        }

        let (mut requests, mut owned) = (Vec::new(), BTreeSet::new());
        for (&id, worker) in &mut self.workers {
            if worker.frozen_until <= time {
                let timer = worker.member.poll_timeout().is_some_and(|at| now.has_reached(at));
                if timer {
                    worker.member.handle_timeout(now);
                }
                worker.step(time, now, &mut self.truth, &mut self.rng);
                if let Some(request) = worker.member.poll_request(now) {
                    requests
                        .push((id, Message::Request(request, worker.member.reports().collect())));
                }
            }
            for channel in worker.owned(now) {
                assert!(owned.insert(channel), "channel {channel} has two owners at {time} ms");
            }
        }
        requests.into_iter().for_each(|(id, message)| self.send(id, message));
        self.workers.retain(|_, worker| !worker.member.is_done());
    }

    fn send(&mut self, id: u32, message: Message) {
        let (copies, delay) = match self.rng.u8(..100) {
            _ if !self.truth.faults => (1, TICK),
            0..3 => (0, 0),
            3..6 => (2, 2 * TIMEOUT),
            6..12 => (1, TIMEOUT),
            _ => (1, 2 * TICK),
        };
        for _ in 0..copies {
            self.network.push((self.time + self.rng.u64(..=delay), id, message.clone()));
        }
    }

    fn deliver(&mut self, id: u32, message: Message) {
        let now = self.now();
        match (message, self.workers.get_mut(&id).map(|worker| &mut worker.member)) {
            (Message::Request(request, reports), _) => self.serve(id, request, reports),
            (_, None) => {}
            (Message::Joined(beat, client), Some(member)) => {
                member.handle_joined(now, beat, client)
            }
            (Message::Reply(reply, grants), Some(member)) => {
                member.handle_reply(now, reply, grants).expect("room for every channel");
            }
            (Message::Expired(beat), Some(member)) => {
                if let Some(refused) = member.handle_expired(now, beat) {
                    self.tally.expiries += 1;
                    self.tally.refused_checkpoints += refused as u64;
                }
            }
            (Message::Nudge, Some(member)) => member.handle_nudge(),
        }
    }

    fn serve(&mut self, id: u32, request: Request, reports: Vec<Report>) {
        let now = self.now();
        let Some(host) = &mut self.host else { return };
        let answer = match request {
            Request::Join { beat } => {
                let client = ClientId(self.clients.len() as u64);
                self.clients.push(id);
                let joined = host.handle_join(now, client, TIMING.heartbeat_timeout);
                joined.ok().map(|()| Message::Joined(beat, client))
            }
            Request::Heartbeat(heartbeat) => {
                Some(match host.handle_heartbeat(now, heartbeat, reports) {
                    Ok(reply) => Message::Reply(reply, host.grants(heartbeat.client).collect()),
                    Err(Expired) => Message::Expired(heartbeat.beat),
                })
            }
        };
        if self.truth.faults && self.rng.u16(..300) == 0 {
            self.host = None;
            return;
        }
        self.commit();
        answer.into_iter().for_each(|answer| self.send(id, answer));
    }

    /// Saves the state if it asks to be, checking it against the last one, then sends nudges.
    fn commit(&mut self) {
        let Some(host) = &mut self.host else { return };
        if host.needs_save() {
            for (index, new) in host.channels().enumerate() {
                let facts = &self.truth.channels[index];
                assert!(new.checkpoint <= facts.done, "checkpoint {index} passed unread records");
                let Some(old) = self.saved_channels.get(index) else { continue };
                assert!(new.version >= old.version, "version {index} went back");
                let sought = old.version.epoch < facts.sought_at;
                assert!(sought || new.checkpoint >= old.checkpoint, "checkpoint {index} went back");
                let moved = old.owner.is_some() && new.owner.is_some() && old.owner != new.owner;
                self.tally.handovers += u64::from(moved);
            }
            self.saved_members = host.members().collect();
            self.saved_channels = host.channels().copied().collect();
            host.handle_saved();
        }
        assert!(host.channels().eq(&self.saved_channels), "a change did not ask to be saved");
        for client in std::iter::from_fn(|| host.poll_nudge()).collect::<Vec<_>>() {
            self.send(self.clients[client.0 as usize], Message::Nudge);
        }
    }

    fn append(&mut self) {
        if let Some(facts) = self.truth.channels.get_mut(self.rng.usize(..MAX_CHANNELS)) {
            facts.end += self.rng.u64(..4);
        }
    }

    fn inject_fault(&mut self) {
        let chosen = self.workers.keys().nth(self.rng.usize(..MAX_WORKERS)).copied();
        let worker = chosen.and_then(|id| self.workers.get_mut(&id));
        match (self.rng.u16(..1_000), worker) {
            (0..25, None) => self.start_worker(),
            (0..4, Some(worker)) => worker.member.handle_shutdown(),
            (4..12, Some(worker)) => worker.frozen_until = self.time + self.rng.u64(..3 * TIMEOUT),
            (12..18, Some(worker)) => worker.member.handle_disconnected(),
            (18..21, Some(_)) => self.workers.retain(|&id, _| Some(id) != chosen),
            (30..33, _) => self.host = None,
            (40..70, _) if self.host.is_none() => self.start_host(),
            (70..76, _) => self.add_channel(),
            (76, _) => self.seek(),
            _ => {}
        }
    }

    fn start_worker(&mut self) {
        self.workers.insert(self.started, Worker::new(self.now()));
        self.started += 1;
    }

    fn start_host(&mut self) {
        let mut host = Host::new(self.kind, [Seat::EMPTY; _], [ChannelSlot::EMPTY; _]);
        let (members, channels) = (self.saved_members.clone(), self.saved_channels.clone());
        host.restore(self.now(), members, channels).expect("room for what was saved");
        self.tally.restarts += u64::from(self.time > 0);
        self.host = Some(host);
        self.commit();
    }

    fn add_channel(&mut self) {
        let row = Channel::new(0, 0);
        if self.host.as_mut().is_some_and(|host| host.handle_channels([row]).is_ok()) {
            self.truth.channels.push(Facts::new(&row, 0));
            self.commit();
        }
    }

    fn seek(&mut self) {
        let index = self.rng.usize(..MAX_CHANNELS / 2);
        let (Some(host), Some(facts)) = (&mut self.host, self.truth.channels.get_mut(index)) else {
            return;
        };
        facts.done = self.rng.u64(..=facts.end);
        facts.sought_at = self.saved_channels[index].version.epoch + 1;
        host.handle_seek([(index as u32, facts.done)]);
        self.tally.seeks += 1;
        // A live pipeline runs on until it hears that history has begun again.
        for (facts, row) in self.truth.channels.iter_mut().zip(&self.saved_channels) {
            facts.excused_until = row.version.epoch;
        }
        self.commit();
    }
}

/// What has really happened to the records, whatever the coordinator believes.
pub(crate) struct Truth {
    pub(crate) channels: Vec<Facts>,
    pub(crate) faults: bool,
    repeats: u64,
    opens: usize,
}

pub(crate) struct Facts {
    pub(crate) end: u64,
    history_end: u64,
    /// Every record before this has been processed, or passed by a seek.
    done: u64,
    /// Pipelines of earlier epochs no longer count.
    sought_at: u64,
    excused_until: u64,
    opened: BTreeSet<u64>,
}

impl Facts {
    fn new(row: &Channel, end: u64) -> Self {
        let (history_end, done) = (row.history_end, row.checkpoint);
        Self { end, history_end, done, sought_at: 0, excused_until: 0, opened: BTreeSet::new() }
    }
}

impl Truth {
    pub(crate) fn opened(&mut self, channel: u32, epoch: u64, from: u64) {
        let facts = &mut self.channels[channel as usize];
        assert!(facts.opened.insert(epoch), "epoch {epoch} of channel {channel} opened twice");
        assert!(epoch < facts.sought_at || from <= facts.done, "channel {channel} skips records");
        self.opens += 1;
    }

    pub(crate) fn started(&self, channel: u32, epoch: u64, end: u64) {
        let facts = &self.channels[channel as usize];
        if end > facts.history_end && epoch > facts.excused_until {
            let history_read = self.channels.iter().all(|facts| facts.done >= facts.history_end);
            assert!(history_read, "channel {channel} went live before history was read");
        }
    }

    pub(crate) fn processed(&mut self, channel: u32, epoch: u64, offsets: Range<u64>) {
        let facts = &mut self.channels[channel as usize];
        if epoch >= facts.sought_at {
            assert!(offsets.start <= facts.done, "channel {channel} skipped records");
            self.repeats += facts.done.min(offsets.end) - offsets.start;
            facts.done = facts.done.max(offsets.end);
        }
    }
}
