//! The thread that owns every group. One save serves all the heartbeats that waited for it.

use std::collections::BTreeMap;
use std::io;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use dp_core::Instant;
use dp_core::group::Kind;
use tokio::sync::oneshot;

use super::group::{Group, Link, stored};
use super::saved::PREFIX;
use crate::config::invalid;
use crate::group::wire::{Answer, Ask, HEARTBEAT_TIMEOUTS, Join};
use crate::group::{Clock, GroupInfo, Summary, check_name};
use crate::log::{Channel, Filter, Log};

const MAX_GROUPS: usize = 1000;
const MAX_STREAMS: usize = 10_000;

pub(super) enum Command {
    Member(Ask, Link, oneshot::Sender<Answer>),
    Manage(Box<dyn FnOnce(&mut Registry) + Send>),
    /// The log has new channels.
    Wake,
    Stop,
}

pub(super) struct Registry {
    log: Log,
    clock: Clock,
    groups: BTreeMap<String, Group>,
    /// The groups whose last save failed, and why.
    unsaved: BTreeMap<String, String>,
}

impl Registry {
    pub(super) fn open(log: Log) -> io::Result<Self> {
        let (clock, mut groups) = (Clock::start(), BTreeMap::new());
        for key in log.checkpoints().names() {
            if let Some((name, saved)) = key.strip_prefix(PREFIX).zip(log.checkpoints().load(&key))
            {
                groups.insert(name.to_owned(), Group::restore(clock.now(), name, &saved.data)?);
            }
        }
        Ok(Self { log, clock, groups, unsaved: BTreeMap::new() })
    }

    pub(super) fn run(mut self, inbox: &Receiver<Command>) {
        let mut deadline = self.expire();
        loop {
            let patience = deadline.map_or(Duration::MAX, |deadline| self.clock.until(deadline));
            let first = match inbox.recv_timeout(patience) {
                Err(RecvTimeoutError::Disconnected) => return,
                first => first.ok(),
            };
            // Each connection waits for its answer before it asks again, so this ends.
            let commands: Vec<_> = first.into_iter().chain(inbox.try_iter()).collect();
            self.expire();
            if let Err(error) = self.find_channels() {
                tracing::error!("consumer groups cannot see new channels: {error}");
            }
            let (mut answers, mut calls) = (Vec::new(), Vec::new());
            for command in commands {
                match command {
                    Command::Member(ask, link, reply) => {
                        answers.push((self.answer(ask, link), reply))
                    }
                    Command::Manage(call) => calls.push(call),
                    Command::Wake => {}
                    Command::Stop => return,
                }
            }
            deadline = self.expire();
            self.publish();
            for ((name, answer), reply) in answers {
                let failure = self.unsaved.get(&name).cloned();
                let _ = reply.send(failure.map_or(answer, Answer::Unavailable));
            }
            calls.into_iter().for_each(|call| call(&mut self));
        }
    }

    pub(super) fn list(&self) -> io::Result<Vec<Summary>> {
        let stored = stored(&self.log)?;
        Ok(self.groups.values().map(|group| group.summary(&stored)).collect())
    }

    pub(super) fn show(&mut self, name: &str) -> io::Result<GroupInfo> {
        let stored = stored(&self.log)?;
        Ok(self.find(name)?.info(&stored))
    }

    pub(super) fn create(&mut self, name: &str, kind: Kind, streams: &[Filter]) -> io::Result<()> {
        check_name("a group's name", name)?;
        if self.groups.contains_key(name) {
            return Err(invalid(format!("the group {name:?} exists already")));
        } else if self.groups.len() >= MAX_GROUPS {
            return Err(invalid(format!(
                "there are {MAX_GROUPS} groups already; delete one first"
            )));
        } else if streams.len() > MAX_STREAMS {
            return Err(invalid(format!("a group can name at most {MAX_STREAMS} streams")));
        }
        let save_new = || {
            let mut group = Group::new(name, kind, streams, &self.log.channels()?)?;
            group.save(&self.log).map(|()| group)
        };
        // Retention may delete what was listed until the hold is saved. After that, only the hard
        // cap can, so a second look is the last.
        let start = self.log.start();
        let mut group = save_new()?;
        if self.log.start() != start {
            group = save_new()?;
        }
        tracing::info!("created the group {name:?}");
        self.groups.insert(name.to_owned(), group);
        Ok(())
    }

    pub(super) fn seek(&mut self, name: &str, targets: Vec<(Channel, u64)>) -> io::Result<()> {
        let log = self.log.clone();
        let group = self.find(name)?;
        group.seek(targets);
        group.publish(&log)
    }

    pub(super) fn delete(&mut self, name: &str) -> io::Result<()> {
        let workers = self.find(name)?.worker_count();
        if workers > 0 {
            return Err(invalid(format!(
                "the group {name:?} has {workers} worker(s), which would create it again; stop \
                 them first (one that died counts until its heartbeat timeout)"
            )));
        }
        self.log.checkpoints().remove(&format!("{PREFIX}{name}"))?;
        self.groups.remove(name);
        self.unsaved.remove(name);
        tracing::info!("deleted the group {name:?}");
        Ok(())
    }

    fn find(&mut self, name: &str) -> io::Result<&mut Group> {
        self.groups.get_mut(name).ok_or_else(|| {
            let message = format!("there is no group {name:?}; `dp group list` shows their names");
            io::Error::new(io::ErrorKind::NotFound, message)
        })
    }

    /// The answer, with the name of the group that must be saved before it is sent.
    fn answer(&mut self, ask: Ask, link: Link) -> (String, Answer) {
        match ask {
            Ask::Join(join) => {
                let name = join.name.clone();
                let answer = self.join(join, link).unwrap_or_else(|error| match error.kind() {
                    io::ErrorKind::InvalidInput => Answer::Refused(error.to_string()),
                    _ => Answer::Unavailable(error.to_string()),
                });
                (name, answer)
            }
            Ask::Heartbeat { name, heartbeat, reports, known } => {
                let answer = match self.groups.get_mut(&name) {
                    Some(group) => {
                        group.heartbeat(self.clock.now(), heartbeat, reports, known, link)
                    }
                    None => Answer::Expired { beat: heartbeat.beat },
                };
                (name, answer)
            }
        }
    }

    fn join(&mut self, join: Join, link: Link) -> io::Result<Answer> {
        check_name("a worker's tag", &join.tag)?;
        if !HEARTBEAT_TIMEOUTS.contains(&join.timeout_ms) {
            return Err(invalid(format!("a heartbeat timeout must be {HEARTBEAT_TIMEOUTS:?} ms")));
        }
        if !self.groups.contains_key(&join.name) {
            self.create(&join.name, join.kind.unwrap_or_default(), &join.streams)?;
        }
        let now = self.clock.now();
        self.find(&join.name)?.join(now, join, link)
    }

    fn expire(&mut self) -> Option<Instant> {
        let now = self.clock.now();
        self.groups.values_mut().filter_map(|group| group.expire(now)).reduce(Instant::earliest)
    }

    fn find_channels(&mut self) -> io::Result<()> {
        let count = self.log.channel_count();
        let mut behind = self.groups.values_mut().filter(|group| group.is_behind(count)).peekable();
        if behind.peek().is_some() {
            let stored = self.log.channels()?;
            behind.try_for_each(|group| group.catch_up(&stored))?;
        }
        Ok(())
    }

    fn publish(&mut self) {
        for (name, group) in &mut self.groups {
            match group.publish(&self.log) {
                Ok(()) => _ = self.unsaved.remove(name),
                Err(error) => {
                    let why = format!("the group {name:?} cannot be saved: {error}");
                    if self.unsaved.insert(name.clone(), why.clone()).is_none() {
                        tracing::error!("{why}");
                    }
                }
            }
        }
    }
}
