//! The worker's side: keeps the lease, and says which pipelines to open and close.

use super::{ChannelState, ClientId, Grant, Heartbeat, Reply, Report, Request, TableFull};
use crate::{Instant, Millis};

/// One worker's membership of a group.
///
/// Feed it with the `handle_*` methods, then drain [`poll_action`](Self::poll_action) and
/// [`poll_request`](Self::poll_request). Call [`handle_timeout`](Self::handle_timeout) at
/// [`poll_timeout`](Self::poll_timeout). No batch may start after [`lease`](Self::lease).
///
/// The table needs a row for every channel of the group, since it is indexed by channel number.
#[derive(Clone, Debug)]
pub struct Member<T> {
    timing: Timing,
    holdings: T,
    /// Rows before this one are known to need no action.
    scanned: usize,
    status: Status,
    client: Option<ClientId>,
    lease: Option<Instant>,
    beat: u32,
    /// When the unanswered request went out. There is at most one.
    sent: Option<Instant>,
    /// There is news, so the next request does not wait for its turn.
    urgent: bool,
    next_beat: Instant,
    next_checkpoint: Instant,
    leaving: bool,
    reconnect: bool,
}

impl<T: AsRef<[Holding]> + AsMut<[Holding]>> Member<T> {
    /// A member that has yet to join. The table starts out `EMPTY`.
    pub fn new(now: Instant, timing: Timing, holdings: T) -> Self {
        Self {
            timing,
            holdings,
            scanned: 0,
            status: Status::Ready,
            client: None,
            lease: None,
            beat: 0,
            sent: None,
            urgent: true,
            next_beat: now,
            next_checkpoint: now + timing.checkpoint_interval,
            leaving: false,
            reconnect: false,
        }
    }

    /// The request to send now. Call it only while there is a connection to send on.
    pub fn poll_request(&mut self, now: Instant) -> Option<Request> {
        let due = self.urgent || now.has_reached(self.next_beat);
        if !due || self.sent.is_some() || self.is_gone() {
            return None;
        }
        self.beat = self.beat.wrapping_add(1);
        (self.sent, self.urgent) = (Some(now), false);
        self.next_beat = now + self.timing.heartbeat_interval;
        let Some(client) = self.client else {
            self.status = Status::Ready;
            return Some(Request::Join { beat: self.beat });
        };
        if now.has_reached(self.next_checkpoint) {
            self.next_checkpoint = now + self.timing.checkpoint_interval;
            self.holdings.as_mut().iter_mut().for_each(|row| row.offered = row.finished);
        }
        Some(Request::Heartbeat(Heartbeat { client, beat: self.beat, leaving: self.leaving }))
    }

    /// What a heartbeat says of each channel held.
    pub fn reports(&self) -> impl Iterator<Item = Report> {
        self.holdings.as_ref().iter().filter_map(|row| {
            let Grant { channel, version, .. } = row.grant?;
            let held = (ChannelState::Open..=ChannelState::Closed).contains(&version.state);
            held.then_some(Report { channel, version, checkpoint: row.offered })
        })
    }

    /// The next thing for the driver to do.
    pub fn poll_action(&mut self) -> Option<Action> {
        if core::mem::take(&mut self.reconnect) {
            return Some(Action::Reconnect);
        }
        let stop = match self.lease {
            None if self.status == Status::Halted => Some(CloseReason::Shutdown),
            None => Some(CloseReason::Lost),
            Some(_) => self.leaving.then_some(CloseReason::Shutdown),
        };
        while let Some(row) = self.holdings.as_mut().get_mut(self.scanned) {
            let channel = self.scanned as u32;
            self.scanned += 1;
            self.urgent |= row.close_if_unused(self.leaving);
            if let Some(action) = row.action(channel, stop) {
                return Some(action);
            }
        }
        None
    }

    /// Takes the answer to a join.
    pub fn handle_joined(&mut self, now: Instant, beat: u32, client: ClientId) {
        if self.renew(now, beat) {
            (self.client, self.urgent) = (Some(client), true);
        }
    }

    /// Takes the answer to a heartbeat. An answer to any but the last one is ignored.
    ///
    /// A channel beyond the table is reported once the rest are taken.
    pub fn handle_reply(
        &mut self,
        now: Instant,
        reply: Reply,
        grants: impl IntoIterator<Item = Grant>,
    ) -> Result<(), TableFull> {
        if !self.renew(now, reply.beat) {
            return Ok(());
        }
        let rows = self.holdings.as_mut();
        let mut result = Ok(());
        for grant in grants {
            match rows.get_mut(grant.channel as usize) {
                Some(row) => row.merge(grant),
                None => result = Err(TableFull),
            }
        }
        for row in rows {
            if !core::mem::take(&mut row.listed) {
                row.replace(None);
            }
        }
        if reply.left {
            self.end_session(Status::Ended);
        } else if reply.finished {
            self.handle_shutdown();
        }
        result
    }

    /// The coordinator answered [`Expired`](super::Expired): every channel is lost, and the member
    /// joins again. Returns how many channels had progress that was not stored.
    pub fn handle_expired(&mut self, now: Instant, beat: u32) -> Option<usize> {
        self.take_answer(now, beat)?;
        let unstored = |row: &&Holding| row.grant.is_some_and(|g| g.checkpoint < row.finished);
        let refused = self.holdings.as_ref().iter().filter(unstored).count();
        self.end_session(Status::Ended);
        Some(refused)
    }

    /// The coordinator refused a parameter, so trying again would not help.
    pub fn handle_refused(&mut self) {
        self.leaving = true;
        self.end_session(Status::Halted);
    }

    /// The coordinator has news.
    pub fn handle_nudge(&mut self) {
        self.urgent = true;
    }

    /// The connection broke. The session outlives it.
    pub fn handle_disconnected(&mut self) {
        (self.sent, self.urgent) = (None, true);
    }

    /// Closes every pipeline and leaves the group.
    pub fn handle_shutdown(&mut self) {
        if !core::mem::replace(&mut self.leaving, true) {
            (self.urgent, self.scanned) = (true, 0);
            if self.status == Status::Ready {
                self.status = Status::Ended;
            }
        }
    }

    /// The pipeline has finished every record before `offset`. That is stored at the next
    /// checkpoint interval, or when the pipeline closes.
    pub fn handle_progress(&mut self, channel: u32, offset: u64) {
        if let Some(row) = self.holdings.as_mut().get_mut(channel as usize)
            && row.is_current()
        {
            row.finished = row.finished.max(offset);
        }
    }

    /// Asks for the channel's progress to be stored now. [`stored`](Self::stored) tells when it is.
    pub fn handle_checkpoint(&mut self, channel: u32) {
        if let Some(row) = self.holdings.as_mut().get_mut(channel as usize) {
            (row.offered, self.urgent) = (row.finished, true);
        }
    }

    /// The pipeline has stopped, because it was told to or because it reached its `until`.
    pub fn handle_closed(&mut self, channel: u32) {
        let Some(row) = self.holdings.as_mut().get_mut(channel as usize) else { return };
        if row.is_current()
            && let Some(grant) = &mut row.grant
        {
            grant.version.state = ChannelState::Closed;
            (row.offered, self.urgent) = (row.finished, true);
        }
        (row.pipeline, row.stale) = (Pipeline::None, false);
        self.scanned = self.scanned.min(channel as usize);
    }

    /// Gives up on an overdue answer, and on the lease when it has run out.
    pub fn handle_timeout(&mut self, now: Instant) {
        if self.sent.is_some_and(|sent| now.has_reached(sent + self.timing.patience())) {
            self.reconnect = true;
            self.handle_disconnected();
        }
        // The client id is kept: a coordinator that was only restarting still takes the last
        // checkpoints, and nothing is processed twice.
        if self.lease.is_some_and(|lease| now.has_reached(lease)) {
            (self.lease, self.status, self.scanned) = (None, Status::Ended, 0);
        }
    }

    /// When `handle_timeout` or `poll_request` next has something to do.
    pub fn poll_timeout(&self) -> Option<Instant> {
        let request = match self.sent {
            Some(sent) => Some(sent + self.timing.patience()),
            // An urgent request is waiting only for a connection.
            None => (!self.urgent && !self.is_gone()).then_some(self.next_beat),
        };
        request.into_iter().chain(self.lease).reduce(Instant::earliest)
    }

    /// The durable checkpoint of a channel whose pipeline may still move it.
    pub fn stored(&self, channel: u32) -> Option<u64> {
        let row = self.holdings.as_ref().get(channel as usize)?;
        Some(row.grant.filter(|_| row.is_current() && self.lease.is_some())?.checkpoint)
    }

    /// Until when this member's channels are surely its own.
    pub fn lease(&self) -> Option<Instant> {
        self.lease
    }

    /// Where the member stands.
    pub fn status(&self) -> Status {
        self.status
    }

    /// Whether it has left for good, with every pipeline closed.
    pub fn is_done(&self) -> bool {
        self.is_gone() && self.holdings.as_ref().iter().all(|row| row.pipeline == Pipeline::None)
    }

    /// The table, for a caller that can append `EMPTY` rows to it.
    pub fn table_mut(&mut self) -> &mut T {
        &mut self.holdings
    }

    fn is_gone(&self) -> bool {
        self.leaving && self.lease.is_none()
    }

    /// When the request that `beat` answers was sent, if it is still awaited.
    fn take_answer(&mut self, now: Instant, beat: u32) -> Option<Instant> {
        self.handle_timeout(now);
        let awaited = beat == self.beat && !self.is_gone();
        self.sent.take_if(|_| awaited)
    }

    fn renew(&mut self, now: Instant, beat: u32) -> bool {
        let Some(sent) = self.take_answer(now, beat) else { return false };
        self.lease = Some(sent + self.timing.heartbeat_timeout);
        (self.status, self.scanned) = (Status::Started, 0);
        true
    }

    fn end_session(&mut self, status: Status) {
        self.holdings.as_mut().iter_mut().for_each(|row| row.replace(None));
        (self.client, self.lease, self.status, self.scanned) = (None, None, status, 0);
        self.handle_disconnected();
    }
}

/// A member's intervals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    /// The time between heartbeats when there is no news. At most a third of the timeout.
    pub heartbeat_interval: Millis,
    /// How long the coordinator waits for a heartbeat before it moves the member's channels.
    pub heartbeat_timeout: Millis,
    /// Progress is stored with the first heartbeat after each such interval.
    pub checkpoint_interval: Millis,
}

impl Timing {
    /// How long an answer may take. What is left of the lease is for a new connection.
    fn patience(&self) -> Millis {
        self.heartbeat_timeout / 2
    }
}

impl Default for Timing {
    fn default() -> Self {
        Self { heartbeat_interval: 1_000, heartbeat_timeout: 10_000, checkpoint_interval: 1_000 }
    }
}

/// Where a member stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// It is connecting and joining.
    Ready,
    /// It holds a lease and reads its channels.
    Started,
    /// Its session is over. After a timeout it joins again; after a shutdown, or the end of a
    /// history-only group, it stays here.
    Ended,
    /// A parameter was refused, and it has stopped for good.
    Halted,
}

/// What a [`Member`] asks of its driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Start a pipeline. One that reaches `until` closes by itself.
    Open {
        /// The channel's number.
        channel: u32,
        /// The ownership under which it runs.
        epoch: u64,
        /// The first offset to deliver.
        from: u64,
        /// The offset at which history ends, while history is read.
        until: Option<u64>,
    },
    /// Let the running batch finish, stop the pipeline and call [`Member::handle_closed`].
    Close {
        /// The channel's number.
        channel: u32,
        /// Why.
        reason: CloseReason,
    },
    /// The connection has gone silent: drop it and make another.
    Reconnect,
}

/// Why a pipeline stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CloseReason {
    /// The coordinator asked for the channel back.
    Handover,
    /// The channel's history is read.
    Finished,
    /// The worker is stopping.
    Shutdown,
    /// The heartbeat timeout passed, so the channel may have another owner already.
    Lost,
    /// The group was moved to another offset, so this pipeline's checkpoints are refused.
    Moved,
}

/// A row of a member's channel table.
#[derive(Clone, Copy, Debug)]
pub struct Holding {
    grant: Option<Grant>,
    pipeline: Pipeline,
    /// The pipeline belongs to an earlier ownership than `grant`.
    stale: bool,
    /// The reply being read names this channel.
    listed: bool,
    finished: u64,
    /// The checkpoint that heartbeats carry.
    offered: u64,
}

impl Holding {
    /// An unused row.
    pub const EMPTY: Self = Self {
        grant: None,
        pipeline: Pipeline::None,
        stale: false,
        listed: false,
        finished: 0,
        offered: 0,
    };

    fn is_current(&self) -> bool {
        self.pipeline != Pipeline::None && !self.stale
    }

    fn merge(&mut self, new: Grant) {
        self.listed = true;
        match &mut self.grant {
            Some(old) if old.version.epoch > new.version.epoch => {}
            Some(old)
                if old.version.epoch == new.version.epoch
                    && old.version.state != ChannelState::Wait =>
            {
                (old.version, old.checkpoint) = (old.version.max(new.version), new.checkpoint);
            }
            _ => self.replace(Some(new)),
        }
    }

    fn replace(&mut self, grant: Option<Grant>) {
        let checkpoint = grant.map_or(0, |grant| grant.checkpoint);
        (self.grant, self.finished, self.offered) = (grant, checkpoint, checkpoint);
        self.stale = self.pipeline != Pipeline::None;
    }

    /// Gives back a channel that is not running and will not be. Returns whether it did.
    fn close_if_unused(&mut self, leaving: bool) -> bool {
        let Some(Grant { version, .. }) = &mut self.grant else { return false };
        let unwanted = version.state == ChannelState::Closing
            || (leaving && version.state == ChannelState::Open);
        let close = unwanted && self.pipeline == Pipeline::None;
        if close {
            version.state = ChannelState::Closed;
        }
        close
    }

    fn action(&mut self, channel: u32, stop: Option<CloseReason>) -> Option<Action> {
        let open = self.grant.filter(|grant| grant.version.state == ChannelState::Open);
        match self.pipeline {
            Pipeline::None => {
                let Grant { version, checkpoint: from, until, .. } =
                    open.filter(|_| stop.is_none())?;
                self.pipeline = Pipeline::Running;
                Some(Action::Open { channel, epoch: version.epoch, from, until })
            }
            Pipeline::Running => {
                let reason = match (stop, self.stale, self.grant) {
                    (Some(reason), ..) => reason,
                    (None, true, Some(_)) => CloseReason::Moved,
                    (None, true, None) => CloseReason::Lost,
                    (None, false, _) if open.is_none() => CloseReason::Handover,
                    (None, false, _) => return None,
                };
                self.pipeline = Pipeline::Stopping;
                Some(Action::Close { channel, reason })
            }
            Pipeline::Stopping => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Pipeline {
    None,
    Running,
    Stopping,
}
