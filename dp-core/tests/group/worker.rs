//! A simulated worker: the real member, with pipelines whose batches take time and may fail.

use std::collections::BTreeMap;

use dp_core::Instant;
use dp_core::group::{Action, Holding, Member, Timing};
use fastrand::Rng;

use crate::world::{MAX_CHANNELS, Truth};

pub(crate) const TIMING: Timing =
    Timing { heartbeat_interval: 200, heartbeat_timeout: 1_000, checkpoint_interval: 400 };

pub(crate) struct Worker {
    pub(crate) member: Member<[Holding; MAX_CHANNELS]>,
    pub(crate) pipelines: BTreeMap<u32, Pipeline>,
    pub(crate) frozen_until: u64,
}

pub(crate) struct Pipeline {
    epoch: u64,
    position: u64,
    until: Option<u64>,
    /// Where the running batch ends, and when.
    batch: Option<(u64, u64)>,
    closing: bool,
    /// The lease ran out while it was open, so it may overlap with the next owner's.
    lapsed: bool,
}

impl Worker {
    pub(crate) fn new(now: Instant) -> Self {
        let member = Member::new(now, TIMING, [Holding::EMPTY; MAX_CHANNELS]);
        Self { member, pipelines: BTreeMap::new(), frozen_until: 0 }
    }

    pub(crate) fn has_lease(&self, now: Instant) -> bool {
        self.member.lease().is_some_and(|lease| !now.has_reached(lease))
    }

    /// The channels that this worker has every right to think its own.
    pub(crate) fn owned(&mut self, now: Instant) -> impl Iterator<Item = u32> {
        if !self.has_lease(now) {
            self.pipelines.values_mut().for_each(|pipeline| pipeline.lapsed = true);
        }
        self.pipelines.iter().filter(|(_, pipeline)| !pipeline.lapsed).map(|(&channel, _)| channel)
    }

    pub(crate) fn step(&mut self, time: u64, now: Instant, truth: &mut Truth, rng: &mut Rng) {
        while let Some(action) = self.member.poll_action() {
            match action {
                Action::Open { channel, epoch, from, until } => {
                    truth.opened(channel, epoch, from);
                    let (batch, closing, lapsed) = (None, false, false);
                    let new = Pipeline { epoch, position: from, until, batch, closing, lapsed };
                    assert!(self.pipelines.insert(channel, new).is_none(), "opened twice");
                }
                Action::Close { channel, .. } => {
                    self.pipelines.get_mut(&channel).expect("closed but not open").closing = true;
                }
                Action::Reconnect => {}
            }
        }

        let leased = self.has_lease(now);
        self.pipelines.retain(|&channel, pipeline| {
            if let Some((end, _)) = pipeline.batch.take_if(|(_, done)| time >= *done)
                && !(truth.faults && rng.u8(..10) == 0)
            {
                truth.processed(channel, pipeline.epoch, pipeline.position..end);
                pipeline.position = end;
                self.member.handle_progress(channel, end);
                if rng.u8(..20) == 0 {
                    self.member.handle_checkpoint(channel);
                }
            }
            if pipeline.batch.is_some() {
                return true;
            }
            if pipeline.closing || pipeline.until.is_some_and(|end| pipeline.position >= end) {
                self.member.handle_closed(channel);
                return false;
            }
            let available = pipeline.until.unwrap_or(truth.channels[channel as usize].end);
            if leased && pipeline.position < available {
                let end = available.min(pipeline.position + rng.u64(1..8));
                truth.started(channel, pipeline.epoch, end);
                let slow = truth.faults && rng.u8(..60) == 0;
                pipeline.batch = Some((end, time + rng.u64(..if slow { 3_500 } else { 40 })));
            }
            true
        });
    }
}
