//! The side that owns the truth: who holds each channel, and its checkpoint.

use super::balance::balance;
use super::{ChannelState, ClientId, Expired, Grant, Heartbeat, Reply, Report, TableFull, Version};
use crate::{Instant, Millis};

/// Decides which member reads which channel.
///
/// Feed it with the `handle_*` methods. After each, save [`members`](Self::members) and
/// [`channels`](Self::channels) if [`needs_save`](Self::needs_save), and only then send the reply
/// and the nudges from [`poll_nudge`](Self::poll_nudge). Call
/// [`handle_timeout`](Self::handle_timeout) at [`poll_timeout`](Self::poll_timeout).
#[derive(Clone, Debug)]
pub struct Coordinator<S, C> {
    kind: Kind,
    seats: S,
    slots: C,
    /// How many of `slots` hold a channel. Channels are never removed.
    len: usize,
    phase: Phase,
    needs_save: bool,
}

impl<S, C> Coordinator<S, C>
where
    S: AsRef<[Seat]> + AsMut<[Seat]>,
    C: AsRef<[ChannelSlot]> + AsMut<[ChannelSlot]>,
{
    /// A group with no members and no channels. Both tables start out `EMPTY`.
    pub fn new(kind: Kind, seats: S, slots: C) -> Self {
        Self { kind, seats, slots, len: 0, phase: kind.after_history(), needs_save: false }
    }

    /// Takes back a saved state. Every member gets a whole timeout to be heard from again.
    pub fn restore(
        &mut self,
        now: Instant,
        members: impl IntoIterator<Item = (ClientId, Millis)>,
        channels: impl IntoIterator<Item = Channel>,
    ) -> Result<(), TableFull> {
        for (client, timeout) in members {
            self.seat(now, client, timeout, Standing::Active)?;
        }
        self.handle_channels(channels)
    }

    /// Adds channels. They are numbered in order of arrival, from 0.
    pub fn handle_channels(
        &mut self,
        channels: impl IntoIterator<Item = Channel>,
    ) -> Result<(), TableFull> {
        let added = channels.into_iter().try_for_each(|channel| {
            let assignee = channel.owner.and_then(|owner| seat_of(self.seats.as_ref(), owner));
            let slot = self.slots.as_mut().get_mut(self.len).ok_or(TableFull)?;
            *slot = ChannelSlot { channel, assignee, runnable: false };
            if assignee.is_none() {
                slot.channel.release();
            }
            self.len += 1;
            self.needs_save = true;
            Ok(())
        });
        self.settle();
        added
    }

    /// Admits a member. It gets no channel before its first heartbeat, so a join whose answer is
    /// lost holds nothing up.
    pub fn handle_join(
        &mut self,
        now: Instant,
        client: ClientId,
        timeout: Millis,
    ) -> Result<(), TableFull> {
        self.seat(now, client, timeout, Standing::Joined)
    }

    /// Renews a member's lease and takes its checkpoints. A report from an epoch that has ended
    /// changes nothing.
    pub fn handle_heartbeat(
        &mut self,
        now: Instant,
        heartbeat: Heartbeat,
        reports: impl IntoIterator<Item = Report>,
    ) -> Result<Reply, Expired> {
        let Heartbeat { client, beat, leaving } = heartbeat;
        self.handle_timeout(now);
        let seat = seat_of(self.seats.as_ref(), client).ok_or(Expired)?;
        let member = self.seats.as_mut()[seat].0.as_mut().ok_or(Expired)?;
        member.deadline = now + member.timeout;
        self.needs_save |= member.standing == Standing::Joined;
        let claimed = if leaving { Standing::Leaving } else { Standing::Active };
        member.standing = member.standing.max(claimed);

        let slots = &mut self.slots.as_mut()[..self.len];
        for report in reports {
            if let Some(slot) = slots.get_mut(report.channel as usize) {
                self.needs_save |= slot.channel.take_report(client, report);
            }
        }
        let left = leaving && slots.iter().all(|slot| slot.channel.owner != Some(client));
        if left {
            self.remove(seat);
        }
        self.settle();
        if let Some(member) = &mut self.seats.as_mut()[seat].0 {
            member.nudge = false;
        }
        Ok(Reply { beat, finished: self.phase == Phase::Finished, left })
    }

    /// Moves checkpoints by hand, given as `(channel, offset)`. An owner's epoch ends at once, and
    /// the channel opens again at the new offset when that owner has closed it.
    pub fn handle_seek(&mut self, targets: impl IntoIterator<Item = (u32, u64)>) {
        for (channel, offset) in targets {
            let slots = &mut self.slots.as_mut()[..self.len];
            let Some(ChannelSlot { channel, .. }) = slots.get_mut(channel as usize) else {
                continue;
            };
            channel.checkpoint = offset;
            channel.version.epoch += 1;
            if let Some(owner) = channel.owner {
                channel.version.state = ChannelState::Closing;
                nudge(self.seats.as_mut(), owner);
            }
            self.needs_save = true;
        }
        self.settle();
    }

    /// Removes the members whose timeout has passed and gives their channels to the others.
    pub fn handle_timeout(&mut self, now: Instant) {
        let mut removed = false;
        for seat in 0..self.seats.as_ref().len() {
            if self.seats.as_ref()[seat].0.is_some_and(|member| now.has_reached(member.deadline)) {
                self.remove(seat);
                removed = true;
            }
        }
        if removed {
            self.settle();
        }
    }

    /// When the next member times out.
    pub fn poll_timeout(&self) -> Option<Instant> {
        let deadlines = self.occupants().map(|member| member.deadline);
        deadlines.reduce(Instant::earliest)
    }

    /// A member whose grants have changed. Asking it to heartbeat now only saves time.
    pub fn poll_nudge(&mut self) -> Option<ClientId> {
        let mut members = self.seats.as_mut().iter_mut().filter_map(|seat| seat.0.as_mut());
        members.find_map(|member| core::mem::take(&mut member.nudge).then_some(member.client))
    }

    /// The channels that `client` owns or is next in line for.
    pub fn grants(&self, client: ClientId) -> impl Iterator<Item = Grant> {
        let seat = seat_of(self.seats.as_ref(), client);
        (0..).zip(&self.slots.as_ref()[..self.len]).filter_map(move |(index, slot)| {
            let Channel { version, owner, checkpoint, until, .. } = slot.channel;
            let version = if owner == Some(client) {
                version
            } else if seat.is_some() && slot.assignee == seat {
                Version { epoch: version.epoch + 1, state: self.idle_state(&slot.channel) }
            } else {
                return None;
            };
            Some(Grant { channel: index, version, checkpoint, until })
        })
    }

    /// The state to show for a channel, with or without an owner.
    pub fn state_of(&self, channel: &Channel) -> ChannelState {
        channel.owner.map_or(self.idle_state(channel), |_| channel.version.state)
    }

    /// Every member with its heartbeat timeout.
    pub fn members(&self) -> impl Iterator<Item = (ClientId, Millis)> {
        let heard = self.occupants().filter(|member| member.standing != Standing::Joined);
        heard.map(|member| (member.client, member.timeout))
    }

    /// Whether `client` has joined and is not gone yet.
    pub fn knows(&self, client: ClientId) -> bool {
        seat_of(self.seats.as_ref(), client).is_some()
    }

    /// Every channel, in order of number.
    pub fn channels(&self) -> impl ExactSizeIterator<Item = &Channel> {
        self.slots.as_ref()[..self.len].iter().map(|slot| &slot.channel)
    }

    /// What the group is reading.
    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// Whether the members or the channels have changed since [`handle_saved`](Self::handle_saved).
    pub fn needs_save(&self) -> bool {
        self.needs_save
    }

    /// Notes that the present state is durable.
    pub fn handle_saved(&mut self) {
        self.needs_save = false;
    }

    /// The tables, for a caller that can append `EMPTY` rows to them.
    pub fn tables_mut(&mut self) -> (&mut S, &mut C) {
        (&mut self.seats, &mut self.slots)
    }

    fn occupants(&self) -> impl Iterator<Item = &Occupant> {
        self.seats.as_ref().iter().filter_map(|seat| seat.0.as_ref())
    }

    fn idle_state(&self, channel: &Channel) -> ChannelState {
        let done = self.kind == Kind::History && !channel.has_history();
        if done { ChannelState::Terminated } else { ChannelState::Wait }
    }

    fn seat(
        &mut self,
        now: Instant,
        client: ClientId,
        timeout: Millis,
        standing: Standing,
    ) -> Result<(), TableFull> {
        let seat = self.seats.as_mut().iter_mut().find(|seat| seat.0.is_none()).ok_or(TableFull)?;
        let deadline = now + timeout;
        seat.0 =
            Some(Occupant { client, timeout, deadline, standing, nudge: false, load: 0, quota: 0 });
        Ok(())
    }

    fn remove(&mut self, seat: usize) {
        let Some(member) = self.seats.as_mut()[seat].0.take() else { return };
        for slot in &mut self.slots.as_mut()[..self.len] {
            if slot.channel.owner == Some(member.client) {
                slot.channel.release();
            }
        }
        self.needs_save = true;
    }

    /// Works out the phase and the assignment, and moves each channel one step toward them.
    fn settle(&mut self) {
        let (seats, slots) = (self.seats.as_mut(), &mut self.slots.as_mut()[..self.len]);
        // The phase follows from the checkpoints, so a restart cannot lose it.
        let history = slots.iter().any(|slot| slot.channel.has_history());
        let phase = if history { Phase::History } else { self.kind.after_history() };
        if core::mem::replace(&mut self.phase, phase) != phase {
            seats.iter_mut().filter_map(Seat::taker).for_each(|member| member.nudge = true);
        }
        for ChannelSlot { channel, runnable, .. } in slots.iter_mut() {
            *runnable = phase == Phase::Live || channel.checkpoint < channel.history_end;
        }
        balance(seats, slots);

        for ChannelSlot { channel, assignee, runnable } in slots {
            let heir = assignee.and_then(|seat| seats[seat].0).filter(|_| *runnable);
            let heir = heir.map(|member| member.client);
            let until = history.then_some(channel.history_end);
            let told = match (channel.owner, heir) {
                (None, Some(heir)) => {
                    let epoch = channel.version.epoch + 1;
                    channel.version = Version { epoch, state: ChannelState::Open };
                    (channel.owner, channel.until) = (Some(heir), until);
                    heir
                }
                (Some(owner), _)
                    if channel.is_open_at(owner)
                        && (heir != Some(owner) || until != channel.until) =>
                {
                    channel.version.state = ChannelState::Closing;
                    owner
                }
                _ => continue,
            };
            nudge(seats, told);
            self.needs_save = true;
        }
    }
}

fn seat_of(seats: &[Seat], client: ClientId) -> Option<usize> {
    seats.iter().position(|seat| seat.0.is_some_and(|member| member.client == client))
}

fn nudge(seats: &mut [Seat], client: ClientId) {
    if let Some(member) = seat_of(seats, client).and_then(|seat| seats[seat].0.as_mut()) {
        member.nudge = true;
    }
}

/// What a group reads. History is what was stored when the group was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "kebab-case"))]
pub enum Kind {
    /// History only. The group ends when it is read.
    History,
    /// Only what arrives after the group was made.
    Live,
    /// All of the history of every channel, then what has arrived since.
    #[default]
    HistoryThenLive,
}

impl Kind {
    /// The row for a channel that holds `first..end` when the group is made.
    pub fn channel(self, first: u64, end: u64) -> Channel {
        if self == Self::Live { Channel::new(end, 0) } else { Channel::new(first, end) }
    }

    fn after_history(self) -> Phase {
        if self == Self::History { Phase::Finished } else { Phase::Live }
    }
}

/// How far a group has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "kebab-case"))]
pub enum Phase {
    /// Some channel has history left, and none delivers anything newer.
    History,
    /// Records are delivered as they arrive.
    Live,
    /// A history-only group has read everything.
    Finished,
}

/// All that is saved of a channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Channel {
    /// The version of its present or last ownership.
    pub version: Version,
    /// Who may read it, or has yet to let go of it.
    pub owner: Option<ClientId>,
    /// Every record before this offset is finished.
    pub checkpoint: u64,
    /// Records before this offset are history.
    pub history_end: u64,
    /// Where the owner was told to stop.
    pub until: Option<u64>,
}

impl Channel {
    /// A channel that nobody has owned.
    pub const fn new(checkpoint: u64, history_end: u64) -> Self {
        let version = Version { epoch: 0, state: ChannelState::Closed };
        Self { version, owner: None, checkpoint, history_end, until: None }
    }

    pub(super) fn is_open_at(&self, client: ClientId) -> bool {
        self.owner == Some(client) && self.version.state == ChannelState::Open
    }

    /// History counts as unfinished until its reader has also closed.
    fn has_history(&self) -> bool {
        self.checkpoint < self.history_end || self.until.is_some()
    }

    /// Returns whether anything changed.
    fn take_report(&mut self, client: ClientId, report: Report) -> bool {
        if self.owner != Some(client) || report.version.epoch != self.version.epoch {
            return false;
        }
        let before = *self;
        self.checkpoint = self.checkpoint.max(report.checkpoint);
        if report.version.state >= ChannelState::Closed {
            self.release();
        }
        *self != before
    }

    fn release(&mut self) {
        (self.owner, self.until, self.version.state) = (None, None, ChannelState::Closed);
    }
}

/// A row of a coordinator's channel table.
#[derive(Clone, Copy, Debug)]
pub struct ChannelSlot {
    pub(super) channel: Channel,
    /// The seat that should have it. It outlasts the ownership, so that a channel which waits for
    /// the others' history goes back to the same member.
    pub(super) assignee: Option<usize>,
    pub(super) runnable: bool,
}

impl ChannelSlot {
    /// An unused row.
    pub const EMPTY: Self = Self { channel: Channel::new(0, 0), assignee: None, runnable: false };
}

/// A row of a coordinator's member table.
#[derive(Clone, Copy, Debug)]
pub struct Seat(pub(super) Option<Occupant>);

impl Seat {
    /// An unused row.
    pub const EMPTY: Self = Self(None);

    /// The occupant, if it takes channels.
    pub(super) fn taker(&mut self) -> Option<&mut Occupant> {
        self.0.as_mut().filter(|member| member.standing == Standing::Active)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Occupant {
    pub(super) client: ClientId,
    timeout: Millis,
    deadline: Instant,
    standing: Standing,
    nudge: bool,
    /// Working space for `balance`.
    pub(super) load: usize,
    pub(super) quota: usize,
}

/// Only rises, so that a late heartbeat cannot undo a leave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Joined,
    Active,
    Leaving,
}
