//! One member and its coordinator, stepped by hand.

use dp_core::Instant;
use dp_core::group::*;

struct Pair {
    now: Instant,
    host: Coordinator<[Seat; 2], [ChannelSlot; 2]>,
    member: Member<[Holding; 2]>,
    joins: u64,
}

impl Pair {
    fn new(kind: Kind, ends: [u64; 2]) -> Self {
        let now = Instant(0);
        let mut host = Coordinator::new(kind, [Seat::EMPTY; 2], [ChannelSlot::EMPTY; 2]);
        host.handle_channels(ends.map(|end| kind.channel(0, end))).unwrap();
        let member = Member::new(now, Timing::default(), [Holding::EMPTY; 2]);
        Self { now, host, member, joins: 0 }
    }

    /// Exchanges messages until none is due, and returns the member's actions.
    fn talk(&mut self) -> Vec<Action> {
        let Self { now, host, member, joins } = self;
        let mut actions = Vec::new();
        member.handle_timeout(*now);
        loop {
            actions.extend(std::iter::from_fn(|| member.poll_action()));
            match member.poll_request(*now) {
                None => return actions,
                Some(Request::Join { beat }) => {
                    *joins += 1;
                    host.handle_join(*now, ClientId(*joins), 10_000).unwrap();
                    member.handle_joined(*now, beat, ClientId(*joins));
                }
                Some(Request::Heartbeat(beat)) => {
                    match host.handle_heartbeat(*now, beat, member.reports()) {
                        Ok(reply) => {
                            member.handle_reply(*now, reply, host.grants(beat.client)).unwrap();
                        }
                        Err(Expired) => drop(member.handle_expired(*now, beat.beat)),
                    }
                }
            }
        }
    }

    fn finish(&mut self, channel: u32, offset: u64) {
        self.member.handle_progress(channel, offset);
        self.member.handle_closed(channel);
    }

    fn checkpoints(&self) -> Vec<u64> {
        self.host.channels().map(|channel| channel.checkpoint).collect()
    }

    fn states(&self) -> Vec<ChannelState> {
        self.host.channels().map(|channel| self.host.state_of(channel)).collect()
    }
}

fn open(channel: u32, epoch: u64, from: u64, until: Option<u64>) -> Action {
    Action::Open { channel, epoch, from, until }
}

#[test]
fn an_empty_channel_waits_for_the_history_of_the_others() {
    let mut pair = Pair::new(Kind::HistoryThenLive, [5, 0]);
    assert_eq!(pair.talk(), [open(0, 1, 0, Some(5))]);
    assert_eq!(pair.states(), [ChannelState::Open, ChannelState::Wait]);
    pair.finish(0, 5);
    assert_eq!(pair.talk(), [open(0, 2, 5, None), open(1, 1, 0, None)]);
}

#[test]
fn a_history_only_group_ends_its_members() {
    let mut pair = Pair::new(Kind::History, [5, 0]);
    pair.talk();
    pair.finish(0, 5);
    assert_eq!(pair.talk(), []);
    assert_eq!(pair.states(), [ChannelState::Terminated; 2]);
    assert_eq!((pair.member.status(), pair.member.is_done()), (Status::Ended, true));
    assert_eq!(pair.host.members().count(), 0);
}

#[test]
fn progress_is_stored_at_the_interval_or_by_hand() {
    let mut pair = Pair::new(Kind::Live, [0, 0]);
    pair.talk();
    pair.member.handle_progress(0, 3);
    pair.member.handle_progress(1, 4);
    pair.member.handle_checkpoint(1);
    pair.talk();
    assert_eq!((pair.checkpoints(), pair.member.stored(1)), (vec![0, 4], Some(4)));
    pair.now = Instant(1_000);
    pair.talk();
    assert_eq!(pair.checkpoints(), [3, 4]);
}

#[test]
fn a_member_that_timed_out_loses_its_checkpoints_and_joins_again() {
    let mut pair = Pair::new(Kind::Live, [0, 0]);
    pair.talk();
    pair.member.handle_progress(0, 3);
    pair.now = Instant(10_000);
    let lost = |channel| Action::Close { channel, reason: CloseReason::Lost };
    assert_eq!(pair.talk(), [lost(0), lost(1)]);
    assert_eq!((pair.joins, pair.member.stored(0)), (2, None));
    pair.finish(0, 9);
    assert_eq!(pair.talk(), [open(0, 2, 0, None)]);
}

#[test]
fn a_seek_fences_the_running_pipeline() {
    let mut pair = Pair::new(Kind::Live, [10, 0]);
    pair.talk();
    pair.host.handle_seek([(0, 2)]);
    assert_eq!(pair.host.poll_nudge(), Some(ClientId(1)));
    pair.member.handle_progress(0, 15);
    pair.member.handle_checkpoint(0);
    assert_eq!(pair.talk(), [Action::Close { channel: 0, reason: CloseReason::Moved }]);
    pair.finish(0, 20);
    assert_eq!(pair.talk(), [open(0, 3, 2, None)]);
}

#[test]
fn a_refusal_halts_the_member() {
    let mut pair = Pair::new(Kind::Live, [0, 0]);
    assert_eq!(pair.member.status(), Status::Ready);
    pair.member.handle_refused();
    assert_eq!((pair.talk(), pair.joins), (vec![], 0));
    assert_eq!((pair.member.status(), pair.member.is_done()), (Status::Halted, true));
}

#[test]
fn full_tables_refuse() {
    let mut pair = Pair::new(Kind::Live, [0, 0]);
    assert_eq!(pair.host.handle_channels([Channel::new(0, 0)]), Err(TableFull));
    let joins = [1, 2, 3].map(|id| pair.host.handle_join(pair.now, ClientId(id), 1_000));
    assert_eq!(joins, [Ok(()), Ok(()), Err(TableFull)]);
}
