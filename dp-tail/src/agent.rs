//! The loop: wait, look, read, send, save. It all runs on the caller's thread.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use dp_uring::Sender;
use tracing::{info, warn};

use crate::bell::Bell;
use crate::outlet::Outlet;
use crate::rules::Rules;
use crate::state::Store;
use crate::table::Table;
use crate::tracked::Place;
use crate::watch::Watcher;
use crate::{Config, Error, Handle, Held, Totals};

/// After a notification, the next ones wait this long, so that lines share frames.
const LINGER: Duration = Duration::from_millis(5);

/// How many files and directories one poll is worth. With more, only every so many polls search.
const POLL_BUDGET: usize = 500;

/// How long a stopping agent waits for acknowledgements.
const STOP_WAIT: Duration = Duration::from_secs(2);

const LONGEST_POLL: Duration = Duration::from_secs(60 * 60);
const PUBLISH_EVERY: Duration = Duration::from_millis(100);
const PRUNE_EVERY: Duration = Duration::from_secs(60 * 60);
const SECOND: Duration = Duration::from_secs(1);

/// Follows files and sends their lines. The [crate's front page](crate) has an example.
pub struct Agent {
    config: Config,
    handle: Handle,
    table: Table,
    outlets: Vec<Outlet>,
    store: Store,
    watcher: Watcher,
    totals: Totals,
    abandoned_before: u64,
    /// Why the state cannot be saved.
    save_error: Option<String>,
    polls_until_search: usize,
    /// Which input goes first, and so gets the sender's room when it is scarce.
    first: usize,
    last_progress: Instant,
    next: Times,
}

/// The earliest time for each chore. Costly ones are spaced by what they took last time.
struct Times {
    poll: Instant,
    listen: Instant,
    search: Instant,
    save: Instant,
    urgent_save: Instant,
    prune: Instant,
    /// `None` while the figures are up to date.
    publish: Option<Instant>,
}

impl Agent {
    /// Checks the settings, locks the state directory and takes up the saved positions.
    ///
    /// Start `sender` with [`sender_config`](crate::sender_config).
    pub fn new(config: Config, sender: &Sender) -> Result<Self, Error> {
        if config.inputs.is_empty() {
            return Err(Error::Config("there is no input to follow".to_owned()));
        }
        if !(Duration::from_millis(1)..=LONGEST_POLL).contains(&config.poll) {
            let poll = config.poll;
            return Err(Error::Config(format!("a poll interval of {poll:?} is outside 1ms to 1h")));
        }
        let rules = config.inputs.iter().map(Rules::new).collect::<Result<_, _>>()?;
        let handle = Handle::new(Bell::new()?);
        let outlets = config.inputs.iter().enumerate();
        let outlets = outlets.map(|(index, input)| Outlet::new(index, input, sender, &handle));
        let outlets: Vec<Outlet> = outlets.collect::<Result<_, _>>()?;
        let store = Store::open(&config.state)?;
        let (state, damaged) = store.load()?;
        let abandoned_before = state.abandoned_bytes;
        let mut table = Table::new(rules, &config);
        table.context.supplies.room = outlets.iter().map(Outlet::room).min().unwrap_or(0);
        table.restore(state, damaged);
        let now = Instant::now();
        Ok(Self {
            watcher: Watcher::new(config.notify && config.once.is_none()),
            next: Times {
                poll: now + config.poll,
                listen: now,
                search: now,
                save: now,
                urgent_save: now,
                prune: now,
                publish: Some(now),
            },
            config,
            handle,
            table,
            outlets,
            store,
            totals: Totals::default(),
            abandoned_before,
            save_error: None,
            polls_until_search: 0,
            first: 0,
            last_progress: now,
        })
    }

    /// A handle for other threads.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Runs until [`Handle::stop`] or, with [`Config::once`], until all is sent.
    pub fn run(mut self) -> Result<(), Error> {
        let mut result = loop {
            self.handle_outcomes();
            if self.handle.0.stopping.load(Ordering::Relaxed) {
                break self.config.once.map_or(Ok(()), |_| Err("interrupted".to_owned()));
            }
            self.do_chores();
            self.take_turns();
            if let Some(result) = self.config.once.and_then(|timeout| self.once_result(timeout)) {
                break result;
            }
            self.wait();
        };
        self.drain();
        self.store.save(&self.table.to_state(self.held()))?;
        self.publish();
        if let Err(why) = &mut result
            && let backlog @ 1.. = self.handle.status().backlog_bytes()
        {
            *why += &format!("; {backlog} bytes are left for the next run");
        }
        result.map_err(Error::Incomplete)
    }

    fn handle_outcomes(&mut self) {
        let outcomes = std::mem::take(&mut *self.handle.0.outcomes.lock());
        if !outcomes.is_empty() {
            self.outlets.iter_mut().for_each(Outlet::handle_room);
        }
        for outcome in outcomes {
            self.outlets[outcome.input].handle_outcome(&outcome);
            let stored = self.table.update(outcome.source, |source, _, _| outcome.apply(source));
            if stored == Some(true) {
                self.totals.records += outcome.records;
                self.totals.bytes += outcome.bytes;
                self.last_progress = Instant::now();
            }
        }
    }

    fn do_chores(&mut self) {
        let now = Instant::now();
        self.table.handle_timers(now);
        for outlet in &mut self.outlets {
            self.table.dirty |= outlet.review();
        }
        if now >= self.next.poll {
            self.next.poll = now + self.config.poll;
            self.polls_until_search = self.polls_until_search.saturating_sub(1);
            if self.config.once.is_none() {
                self.table.needs_search |= self.polls_until_search == 0;
                self.table.poll_lively();
            }
        }
        if self.table.needs_search && now >= self.next.search {
            let directories = self.table.search();
            self.polls_until_search = (self.table.len() + directories.len()).div_ceil(POLL_BUDGET);
            // What happened between the listing and a new watch was not notified.
            self.table.needs_search |= self.watcher.watch(directories);
            self.next.search = Instant::now() + (now.elapsed() * 4).clamp(2 * LINGER, SECOND);
        }
        self.table.vet();
        if now >= self.next.prune {
            self.next.prune = now + PRUNE_EVERY.min(self.config.forget_after.max(SECOND));
            self.table.prune(self.config.forget_after);
        }
        if self.save_due().is_some_and(|at| now >= at) {
            self.save();
        }
        match self.next.publish {
            Some(at) if now >= at => self.publish(),
            None if self.table.dirty => self.next.publish = Some(now + PUBLISH_EVERY),
            _ => {}
        }
    }

    fn save_due(&self) -> Option<Instant> {
        let urgent = self.table.needs_saving.then_some(self.next.urgent_save);
        urgent.or(self.table.dirty.then_some(self.next.save))
    }

    /// A failure stops only the files with new ids. The others' positions just stay behind.
    fn save(&mut self) {
        let start = Instant::now();
        let result = self.store.save(&self.table.to_state(self.held()));
        let (took, now) = (start.elapsed(), Instant::now());
        self.next.save = now + (took * 200).clamp(SECOND, 10 * SECOND);
        self.next.publish.get_or_insert(now);
        match result {
            Ok(()) => {
                self.next.urgent_save = now + (took * 2).min(SECOND);
                self.table.handle_saved();
                if self.save_error.take().is_some() {
                    info!("the positions are being saved again");
                }
            }
            Err(error) => {
                self.next.urgent_save = self.next.save;
                let cause = std::error::Error::source(&error).map(ToString::to_string);
                let text = format!("{error}: {}", cause.unwrap_or_default());
                if self.save_error.is_none() {
                    warn!("{text}; new files wait until it works");
                }
                self.save_error = Some(text);
            }
        }
    }

    fn publish(&mut self) {
        self.next.publish = None;
        self.totals.lines = self.table.context.supplies.counts;
        *self.handle.0.figures.lock() = (self.table.status(self.held()), self.totals);
    }

    fn held(&self) -> Vec<Held> {
        self.outlets.iter().filter_map(Outlet::held).cloned().collect()
    }

    /// One chunk of one file for each input, so that nobody starves.
    fn take_turns(&mut self) {
        let (now, inputs) = (Instant::now(), self.outlets.len());
        self.first = (self.first + 1) % inputs;
        for input in (self.first..inputs).chain(0..self.first) {
            let outlet = &mut self.outlets[input];
            if outlet.paused_until().is_some_and(|until| until > now) {
                continue;
            }
            self.table.take_turn(input, |id, source, rules, context| {
                if source.framer.outbox.is_empty() {
                    context.supplies.room = outlet.room();
                    source.read(rules, context);
                }
                outlet.send(id, source, &mut context.supplies.batches)
            });
        }
    }

    fn wait(&mut self) {
        let now = Instant::now();
        let listen = now >= self.next.listen;
        let busy =
            self.outlets.iter().zip(&self.table.ready).filter(|(_, ready)| !ready.is_empty());
        let turns = busy.map(|(outlet, _)| outlet.paused_until().unwrap_or(now));
        let chores = [
            Some(self.next.poll),
            (!listen).then_some(self.next.listen),
            self.table.needs_search.then_some(self.next.search),
            self.table.needs_vetting().then_some(now),
            self.table.next_timer(),
            self.save_due(),
            self.next.publish,
            (self.table.dirty && self.next.publish.is_none()).then_some(now),
            self.config.once.and_then(|timeout| self.last_progress.checked_add(timeout)),
        ];
        let until = turns.chain(chores.into_iter().flatten()).min().unwrap_or(now);
        let timeout = until.saturating_duration_since(now);

        let changes = self.watcher.wait(&self.handle.0.bell, listen, timeout);
        if changes.search || !changes.paths.is_empty() {
            self.next.listen = Instant::now() + LINGER;
        }
        self.table.needs_search |= changes.search;
        for path in &changes.paths {
            self.table.handle_change(path);
        }
    }

    /// How a one-shot run ends, once that is known.
    fn once_result(&mut self, timeout: Duration) -> Option<Result<(), String>> {
        if let Some(error) = &self.save_error {
            return Some(Err(error.clone()));
        }
        let awaiting = self.outlets.iter().any(Outlet::is_awaiting);
        let mut inputs = self.outlets.iter().zip(&self.table.ready);
        let has_turns = inputs.any(|(outlet, ready)| !ready.is_empty() && !outlet.is_refused());
        let stuck = awaiting || self.outlets.iter().any(|outlet| outlet.paused_until().is_some());
        if !stuck {
            self.last_progress = Instant::now();
        }
        let reasons =
            |held: Vec<Held>| held.iter().map(|held| format!("; {held}")).collect::<String>();
        if awaiting || has_turns || !self.table.is_at_rest() {
            let late = stuck && self.last_progress.elapsed() >= timeout;
            return late.then(|| {
                Err(format!("nothing was acknowledged for {timeout:?}{}", reasons(self.held())))
            });
        }

        self.publish();
        let status = self.handle.status();
        let unreadable = self.table.sources().any(|source| source.trouble.is_some());
        Some(if !status.held.is_empty() {
            Err(format!("not all was accepted{}", reasons(status.held)))
        } else if unreadable || self.table.incomplete {
            Err("not every file could be read".to_owned())
        } else if let lost @ 1.. = status.abandoned_bytes - self.abandoned_before {
            Err(format!("{lost} bytes were gone before they could be sent"))
        } else {
            for source in self.table.sources().filter(|source| source.file.place == Place::Named) {
                if let left @ 1.. = source.backlog() {
                    let path = source.file.path.display();
                    info!("{path} is still being written: {left} bytes are left for the next run");
                }
            }
            Ok(())
        })
    }

    /// Waits briefly for what is in flight, which a stock DataProxy would otherwise get twice.
    fn drain(&mut self) {
        let deadline = Instant::now() + STOP_WAIT;
        while self.outlets.iter().any(Outlet::is_awaiting)
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            self.watcher.wait(&self.handle.0.bell, false, left);
            self.handle_outcomes();
        }
    }
}
