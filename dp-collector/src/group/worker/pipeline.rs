//! One channel's pipeline: takes what its feed has fetched, and runs the processor over it.
//!
//! A pipeline is a task, and has a thread only while the user's code runs.

use std::any::Any;
use std::cell::RefCell;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::{Duration, Instant};

use dp_core::group::CloseReason;
use dp_core::{Backoff, Jitter, millis};
use parking_lot::Mutex;

use super::batch::Buffers;
use super::shared::Busy;
use super::{Batch, BoxError, Channel, Checkpoints, Gap, OnGap, Processor, Shared};

/// How long a channel keeps its thread while others wait for one.
const TURN: Duration = Duration::from_millis(50);
const FIRST_BACKOFF_MS: u32 = 100;

/// Fetches one channel, ahead of its processor.
pub(super) trait Feed: Send + 'static {
    type Chunk: Chunk;

    /// Dropping the future ends the pipeline, so it need not be safe to resume.
    fn next(&mut self) -> impl Future<Output = Delivery<Self::Chunk>> + Send;
}

pub(super) enum Delivery<C> {
    Chunk(C),
    Gap(Range<u64>, String),
    /// There is nothing more for now. The next call waits until there is.
    CaughtUp,
    /// The history is read, up to this offset.
    Finished(u64),
}

/// Frames as they were fetched, still compressed.
pub(super) trait Chunk: Send + 'static {
    /// Expands the frame that starts at byte `at`, or gives `None` at the end.
    fn expand(&self, at: usize, into: &mut Buffers) -> Option<Step>;
}

pub(super) struct Step {
    /// Where the next frame starts.
    pub(super) next: usize,
    pub(super) offsets: Range<u64>,
    /// Why the frame cannot be read, if it cannot.
    pub(super) failure: Option<String>,
}

/// Starts a channel's pipeline. The worker is busy from this moment, not from the task's first turn.
pub(super) fn spawn(shared: &Arc<Shared>, channel: &Channel, feed: impl Feed) {
    tokio::spawn(run(shared.clone(), channel.clone(), feed, Some(shared.busy())));
}

/// Runs until the channel is closed or its history read, and then reports it closed.
async fn run(shared: Arc<Shared>, channel: Channel, mut feed: impl Feed, mut busy: Option<Busy>) {
    let stage =
        Stage { shared: shared.clone(), channel: channel.clone(), processor: None, failures: 0 };
    let pipeline = Pipeline { shared: &shared, channel: &channel, stage: Arc::new(stage.into()) };
    let read = async {
        pipeline.insist(Stage::open).await;
        loop {
            let delivery = feed.next().await;
            busy.get_or_insert_with(|| shared.busy());
            match delivery {
                Delivery::Chunk(chunk) => pipeline.work_through(chunk).await,
                Delivery::Gap(offsets, cause) => pipeline.meet_gap(offsets, cause).await,
                Delivery::CaughtUp => busy = None,
                Delivery::Finished(end) => return end,
            }
        }
    };
    let end = tokio::select! {
        biased;
        () = channel.until_closing() => None,
        end = read => Some(end),
    };
    drop(feed);
    // A callback that is still running holds the stage, so this comes after it.
    let closed = pipeline.on_thread(move |stage| stage.close(end)).await;
    if !closed && end.is_some() {
        // The history may come again at once, and would meet the same failure.
        let _ = tokio::time::timeout(shared.config.max_backoff, channel.until_closing()).await;
    }
    channel.report_closed();
}

struct Pipeline<'a> {
    shared: &'a Arc<Shared>,
    channel: &'a Channel,
    stage: Arc<tokio::sync::Mutex<Stage>>,
}

impl Pipeline<'_> {
    async fn work_through(&self, chunk: impl Chunk) {
        let work = Arc::new(Mutex::new((chunk, 0)));
        loop {
            let work = work.clone();
            let turn = move |stage: &mut Stage| {
                let (chunk, at) = &mut *work.lock();
                BUFFERS.with_borrow_mut(|buffers| stage.take_turn(chunk, at, buffers))
            };
            match self.insist(turn).await {
                Turn::Done => return,
                Turn::Paused => {}
                Turn::Unreadable(offsets, cause) => self.meet_gap(offsets, cause).await,
            }
        }
    }

    async fn meet_gap(&self, offsets: Range<u64>, cause: String) {
        let (end, gap) = (offsets.end, Gap { place: self.channel.place().clone(), offsets, cause });
        let skip = self.shared.config.on_gap == OnGap::Skip;
        if skip {
            tracing::warn!("{gap}; skipped");
        } else {
            tracing::error!("{gap}; the channel waits until the gap is skipped or sought past");
        }
        self.insist(move |stage| stage.report(&gap)).await;
        if !skip {
            std::future::pending::<()>().await;
        }
        self.channel.deliver(end);
        self.shared.finish(self.channel, end);
    }

    /// Calls the user's code until it succeeds.
    async fn insist<T: Send + 'static>(
        &self,
        call: impl Fn(&mut Stage) -> Result<T, BoxError> + Clone + Send + 'static,
    ) -> T {
        let backoff =
            Backoff { first: FIRST_BACKOFF_MS, cap: millis(self.shared.config.max_backoff) };
        let mut jitter = Jitter::new(self.channel.number() ^ std::process::id());
        loop {
            self.shared.until_leased().await;
            let call = call.clone();
            let attempt = move |stage: &mut Stage| {
                call(stage).map_err(|error| {
                    stage.failures = stage.failures.saturating_add(1);
                    (error, stage.failures)
                })
            };
            let (error, failures) = match self.on_thread(attempt).await {
                Ok(value) => return value,
                Err(failure) => failure,
            };
            let mut earlier = u8::try_from(failures - 1).unwrap_or(u8::MAX);
            let delay = Duration::from_millis(backoff.next(&mut earlier, &mut jitter).into());
            if self.channel.closing().is_none() && !*self.shared.stop.borrow() {
                let place = self.channel.place();
                tracing::warn!("processing {place} failed: {error}; trying again in {delay:?}");
            }
            tokio::time::sleep(delay).await;
        }
    }

    /// If the future is dropped, a call that has begun still runs to its end.
    async fn on_thread<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Stage) -> T + Send + 'static,
    ) -> T {
        let mut stage = self.stage.clone().lock_owned().await;
        let place = self.shared.threads.clone().acquire_owned().await;
        let result = tokio::task::spawn_blocking(move || {
            let _place = place;
            call(&mut stage)
        });
        result.await.expect("panics in the user's code are caught")
    }
}

thread_local! {
    static BUFFERS: RefCell<Buffers> = RefCell::default();
}

enum Turn {
    Done,
    Paused,
    Unreadable(Range<u64>, String),
}

/// The part of a pipeline that goes to the thread on which the user's code runs.
struct Stage {
    shared: Arc<Shared>,
    channel: Channel,
    processor: Option<Box<dyn Processor>>,
    /// Of the present call, in a row.
    failures: u32,
}

impl Stage {
    fn open(&mut self) -> Result<(), BoxError> {
        self.processor = Some(guard(|| (self.shared.factory)(&self.channel))?);
        self.failures = 0;
        Ok(())
    }

    /// Processes batches from byte `at` of the chunk, and moves `at` past each that is finished.
    fn take_turn(
        &mut self,
        chunk: &impl Chunk,
        at: &mut usize,
        buffers: &mut Buffers,
    ) -> Result<Turn, BoxError> {
        let (started, size) = (Instant::now(), self.shared.config.batch_bytes);
        while self.channel.closing().is_none() && self.shared.may_process() {
            buffers.reset(size);
            let Some(first) = chunk.expand(*at, buffers) else { return Ok(Turn::Done) };
            let Step { mut next, mut offsets, failure } = first;
            if let Some(cause) = failure {
                *at = next;
                return Ok(Turn::Unreadable(offsets, cause));
            }
            while buffers.size() < size {
                let frames = buffers.frame_count();
                let Some(step @ Step { failure: None, .. }) = chunk.expand(next, buffers) else {
                    buffers.truncate(frames);
                    break;
                };
                (next, offsets.end) = (step.next, step.offsets.end);
            }
            self.channel.deliver(offsets.end);
            let end = offsets.end;
            if buffers.frame_count() > 0 {
                self.process(&Batch { channel: &self.channel.clone(), offsets, buffers })?;
            }
            self.shared.finish(&self.channel, end);
            (*at, self.failures) = (next, 0);
            if started.elapsed() >= TURN {
                break;
            }
        }
        Ok(Turn::Paused)
    }

    fn process(&mut self, batch: &Batch<'_>) -> Result<(), BoxError> {
        let processor = self.processor.as_mut().ok_or("the channel is closed")?;
        let Err(error) = guard(|| processor.process(batch)) else { return Ok(()) };
        let attempts = self.failures.saturating_add(1);
        let policy = self.shared.config.dead_letter.as_ref();
        let Some(dead_letter) = policy.filter(|policy| attempts >= policy.attempts) else {
            return Err(error);
        };
        guard(|| (dead_letter.take)(batch, &error))
            .map_err(|second| format!("{error}, and so did the dead-letter handler: {second}"))?;
        tracing::warn!("{batch:?} went to the dead-letter handler: {error}");
        Ok(())
    }

    fn report(&mut self, gap: &Gap) -> Result<(), BoxError> {
        guard(|| {
            self.processor.iter_mut().for_each(|processor| processor.gap(gap));
            Ok(())
        })?;
        self.failures = 0;
        Ok(())
    }

    /// `end` is where the history ended, if that is why. Tells whether the hook succeeded.
    fn close(&mut self, end: Option<u64>) -> bool {
        let asked = self.channel.closing().filter(|_| end.is_none());
        let (reason, place) = (asked.unwrap_or(CloseReason::Finished), self.channel.place());
        tracing::debug!("closing {place}: {reason:?}");
        let Some(mut processor) = self.processor.take() else { return true };
        // The processor is dropped inside the guard too.
        let result = guard(move || processor.shutdown(reason));
        match (&result, end) {
            (Err(error), _) => tracing::error!("the shutdown hook of {place} failed: {error}"),
            (Ok(()), Some(end)) => self.channel.finish(end),
            (Ok(()), None) => {}
        }
        result.is_ok()
    }
}

impl Shared {
    fn finish(&self, channel: &Channel, offset: u64) {
        if self.config.checkpoints != Checkpoints::ByHand {
            channel.finish(offset);
        }
    }
}

/// Turns a panic into an error.
fn guard<T>(call: impl FnOnce() -> Result<T, BoxError>) -> Result<T, BoxError> {
    let describe = |panic: Box<dyn Any + Send>| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        format!("it panicked: {}", text.or(panic.downcast_ref().copied()).unwrap_or("no message"))
    };
    panic::catch_unwind(AssertUnwindSafe(call)).map_err(describe)?
}
