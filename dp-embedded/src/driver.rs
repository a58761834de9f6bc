//! Carries out what the sender decides, up to the socket calls.

use core::cell::Cell;
use core::net::SocketAddr;
use core::task::{Context, Poll};

use dp_core::sender::{self, Action, Answer, Envelope, Format, Transmit};
use dp_core::{Instant, MAX_MILLIS};
use dp_proto::{AckMode, Flags, Reply, TooLong};

use crate::client::borrow;
use crate::link::{Link, Phase, Progress};
use crate::queue::Tag;
use crate::state::{State, register};
use crate::{Client, Config};

/// Shorter bodies seldom shrink.
const COMPRESS_FROM: usize = 64;

/// The half of a started [`Storage`](crate::Storage) that talks to the network. Lend it to a
/// [`Runner`](crate::Runner) or give it to a [`Poller`](crate::Poller).
pub struct Driver<
    'a,
    const NODES: usize,
    const FRAME: usize,
    const TABLE: usize = 0,
    const REPLY: usize = 128,
> {
    pub(crate) client: Client<'a>,
    pub(crate) links: &'a [Link<FRAME, REPLY>; NODES],
    /// Taken out while it is in use.
    pub(crate) table: Cell<Option<&'a mut [u16; TABLE]>>,
}

impl<const NODES: usize, const FRAME: usize, const TABLE: usize, const REPLY: usize>
    Driver<'_, NODES, FRAME, TABLE, REPLY>
{
    /// Does all that is due, and gives the time to come back at if nothing stirs before.
    #[inline(never)]
    pub(crate) fn advance(&self) -> Instant {
        let state = &mut *self.client.state();
        let now = state.config.now();
        state.calendar.advance(now);
        for Link { progress, .. } in self.links {
            let free = progress.phase.get() == Phase::Open && progress.is_between_frames();
            if free && state.calendar.take_due() {
                progress.start_heartbeat();
            }
        }
        let linger = loop {
            let linger = state.submit(now);
            match &state.sender.poll(now) {
                Some(action) => self.act(state, now, action),
                None => break linger,
            }
        };
        state.stirred = false;
        // The calendar must see every turn of the clock.
        let latest = now + MAX_MILLIS;
        linger.unwrap_or(latest).earliest(state.sender.poll_timeout().unwrap_or(latest))
    }

    pub(crate) fn poll_stirred(&self, cx: &Context<'_>) -> Poll<()> {
        let mut state = self.client.state();
        if state.stirred {
            return Poll::Ready(());
        }
        register(&mut state.driver, cx.waker());
        Poll::Pending
    }

    fn act(&self, state: &mut State<'_>, now: Instant, action: &Action) {
        let conn = match *action {
            Action::Resolved(batch, outcome) => return state.resolve(batch, outcome),
            Action::Connect(conn) | Action::Close(conn, _) | Action::Heartbeat(conn) => conn,
            Action::Send(Transmit { conn, .. }) => conn,
        };
        let Some(Link { progress, frame, .. }) = self.links.get(conn.node.index()) else { return };
        match *action {
            Action::Connect(_) => {
                log!(debug, "node {=usize}: connecting", conn.node.index());
                progress.conn.set(conn);
                progress.restart(Phase::Connecting);
            }
            Action::Close(_, reason) => {
                log!(warn, "node {=usize}: given up, {}", conn.node.index(), reason);
                progress.restart(Phase::Down);
            }
            Action::Heartbeat(_) => progress.start_heartbeat(),
            Action::Send(ref transmit) => {
                match self.encode(state, now, transmit, &mut *borrow(frame)) {
                    Ok(len) => progress.start_frame(transmit.batch, len as u16),
                    // `Storage::start` has left room for the largest frame.
                    Err(TooLong) => progress.lose(state),
                }
            }
            Action::Resolved(..) => {}
        }
    }

    fn encode(
        &self,
        state: &mut State<'_>,
        now: Instant,
        transmit: &Transmit,
        frame: &mut [u8],
    ) -> Result<usize, TooLong> {
        let entry = state.queue.find(Tag::of(transmit.batch)).ok_or(TooLong)?;
        let room = frame.get_mut(Format::Binary.body_offset()..).ok_or(TooLong)?;
        let mut flags = Flags::default();
        let mut len = entry.body.len();
        match self.compress(entry.body, room) {
            Some(shorter) => (flags.compressed, len) = (true, shorter),
            None => room.get_mut(..len).ok_or(TooLong)?.copy_from_slice(entry.body),
        }
        #[cfg(feature = "crypto")]
        if let Some(encryption) = state.config.encryption {
            (flags.encrypted, len) = (true, encryption.encrypt(room, len)?);
        }
        let time_s = state.calendar.seconds_at(now, entry.opened());
        wrap(state.config, transmit, (flags, entry.count(), time_s), frame, len)
    }

    fn compress(&self, body: &[u8], room: &mut [u8]) -> Option<usize> {
        let table = if TABLE > 0 { self.table.take()? } else { return None };
        let len = sender::compress(body, COMPRESS_FROM, room, table);
        self.table.set(Some(table));
        len
    }

    pub(crate) fn address(&self, link: &Link<FRAME, REPLY>) -> Option<SocketAddr> {
        let node = link.progress.conn.get().node;
        self.client.state().config.nodes.get(node.index()).copied()
    }

    /// Tells the sender how a socket call has ended.
    #[inline(never)]
    pub(crate) fn report(&self, link: &Link<FRAME, REPLY>, event: Event) {
        let (state, progress) = (&mut *self.client.state(), &link.progress);
        let conn = progress.conn.get();
        let now = state.config.now();
        state.stir();
        match event {
            Event::Lost | Event::Read(0) | Event::Wrote(0) => return progress.lose(state),
            Event::Connected => {
                borrow(&link.inbox).clear();
                progress.phase.set(Phase::Asking);
                if !state.calendar.is_known() {
                    return progress.start_heartbeat();
                }
            }
            Event::Read(count) => match borrow(&link.inbox).fill(count) {
                Ok(None) => return,
                Ok(Some(reply)) => {
                    let mut answer = Answer::default();
                    match reply {
                        Reply::Binary(reply) => answer = Answer::of_binary(&reply),
                        Reply::Heartbeat(heartbeat) => state.calendar.learn(now, heartbeat.time),
                        Reply::Ping | Reply::Text(_) => {}
                    }
                    state.sender.handle_answer(now, conn, answer);
                }
                Err(_) => {
                    log!(error, "node {=usize}: not a DataProxy reply", conn.node.index());
                    return progress.lose(state);
                }
            },
            Event::Wrote(count) => progress.wrote(count),
            Event::Flushed => progress.unflushed.set(false),
        }
        // With no reply to come, a frame has gone only once the stream has let go of it.
        let gone = state.config.ack != AckMode::None || !progress.unflushed.get();
        if gone && progress.take_written() {
            state.sender.handle_sent(now, conn, progress.batch.get());
        }
        if progress.phase.get() == Phase::Asking && state.calendar.is_known() {
            log!(info, "node {=usize}: connected", conn.node.index());
            progress.phase.set(Phase::Open);
            state.sender.handle_connected(now, conn);
        }
    }
}

// The steps of `encode` are out of line, so that their stack frames do not add up.
#[inline(never)]
fn wrap(
    config: &Config<'_>,
    transmit: &Transmit,
    (flags, count, time_s): (Flags, u16, u32),
    frame: &mut [u8],
    body_len: usize,
) -> Result<usize, TooLong> {
    let time_ms = u64::from(time_s) * 1000;
    let envelope = Envelope { ack: config.ack, flags, count, time_ms, ..Envelope::default() };
    envelope.wrap(transmit, frame, body_len, |out| config.write_attrs(out))
}

/// The end of a socket call.
#[derive(Clone, Copy)]
pub(crate) enum Event {
    Connected,
    /// This many bytes came into the inbox.
    Read(usize),
    Wrote(usize),
    Flushed,
    Lost,
}

impl Progress {
    fn lose(&self, state: &mut State<'_>) {
        let conn = self.conn.get();
        log!(warn, "node {=usize}: connection lost or refused", conn.node.index());
        self.restart(Phase::Down);
        state.sender.handle_closed(state.config.now(), conn);
    }
}
