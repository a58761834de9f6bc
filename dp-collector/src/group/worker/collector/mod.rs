//! A worker whose source is a collector: drives the core's [`Member`].

mod dial;
mod fetch;

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::mpsc::SyncSender;
use std::time::{Duration, Instant};

use dp_core::group::{Action, CloseReason, Holding, Member, Request, Status, Timing};
use dp_core::{Backoff, Jitter, millis};
use foldhash::HashMap;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinHandle;

use self::dial::Dialler;
use self::fetch::{Fetches, LogFeed};
use super::processor::Event;
use super::shared::{Busy, Lease};
use super::{Channel, Place, Shared, pipeline};
use crate::admin::Endpoint;
use crate::config::invalid;
use crate::group::Clock;
use crate::group::wire::{self, Answer, Ask, FEED_PATH, Join, MEMBER_PATH};
use crate::log;

const RECONNECT: Backoff = Backoff { first: 25, cap: 1_000 };

pub(super) fn prepare(
    shared: &Arc<Shared>,
    endpoint: &Endpoint,
) -> io::Result<impl Future<Output = io::Result<()>> + use<>> {
    let (config, clock) = (&shared.config, Clock::start());
    let timing = Timing {
        // Checkpoints travel with heartbeats.
        heartbeat_interval: millis(config.beat_interval().min(config.checkpoint_interval())),
        heartbeat_timeout: millis(config.heartbeat_timeout),
        checkpoint_interval: millis(config.checkpoint_interval()),
    };
    let patience = config.heartbeat_timeout.max(Duration::from_secs(2));
    let (events, inbox) = mpsc::unbounded_channel();
    let driver = Driver {
        shared: shared.clone(),
        dialler: Dialler::new(endpoint, patience)?.into(),
        fetches: Fetches::new(config.max_bytes).into(),
        member: Member::new(clock.now(), timing, Vec::new()),
        clock,
        link: None,
        failures: 0,
        jitter: Jitter::new(std::process::id()),
        names: Vec::new(),
        open: HashMap::default(),
        checkpoints: Vec::new(),
        events,
        unsettled: Some(shared.busy()),
        left: true,
        halted: None,
    };
    Ok(driver.run(inbox))
}

struct Driver {
    shared: Arc<Shared>,
    dialler: Arc<Dialler>,
    fetches: Arc<Fetches>,
    member: Member<Vec<Holding>>,
    clock: Clock,
    link: Option<Link>,
    /// Of connections in a row.
    failures: u8,
    jitter: Jitter,
    /// The group's channels, by number.
    names: Vec<log::Channel>,
    open: HashMap<u32, Channel>,
    /// Those asked for by hand that are not stored yet.
    checkpoints: Vec<(Channel, u64, SyncSender<()>)>,
    events: UnboundedSender<Event>,
    unsettled: Option<Busy>,
    /// The collector is known to hold no session of this worker's.
    left: bool,
    halted: Option<io::Error>,
}

impl Driver {
    async fn run(mut self, mut inbox: UnboundedReceiver<Event>) -> io::Result<()> {
        let (shared, mut stopping) = (self.shared.clone(), false);
        loop {
            while let Ok(event) = inbox.try_recv() {
                self.handle_event(event);
            }
            self.advance();
            if self.member.is_done() {
                break;
            }
            let deadline = self.member.poll_timeout();
            let pause = deadline.map_or(Duration::MAX, |deadline| self.clock.until(deadline));
            tokio::select! {
                Some(event) = inbox.recv() => self.handle_event(event),
                news = Link::next(&mut self.link) => self.handle_news(news),
                () = tokio::time::sleep(pause) => {}
                () = shared.until_stopped(), if !stopping => {
                    stopping = true;
                    self.member.handle_shutdown();
                }
            }
        }
        if !self.left && self.halted.is_none() {
            tracing::warn!(
                "stopped without reaching the collector; the last records may come again"
            );
        }
        self.halted.map_or(Ok(()), Err)
    }

    /// Does all that the member asks for.
    fn advance(&mut self) {
        let now = self.clock.now();
        self.member.handle_timeout(now);
        let lease = self.member.lease().map_or(Duration::ZERO, |lease| self.clock.until(lease));
        // The core's clock is rounded down, which must not make the lease longer.
        let lease = lease.saturating_sub(Duration::from_millis(1));
        self.shared.lease.send_replace(Lease::Until(Instant::now() + lease));
        self.shared.set_status(self.member.status());
        for (&number, channel) in &self.open {
            self.member.handle_progress(number, channel.finished());
        }
        while let Some(action) = self.member.poll_action() {
            self.act(action);
        }
        self.checkpoints.retain(|(channel, offset, done)| {
            let current = self.open.get(&channel.number()).is_some_and(|open| open.is(channel));
            let stored = self.member.stored(channel.number()).filter(|_| current);
            stored.is_some_and(|stored| stored < *offset || done.send(()).is_err())
        });
        match &self.link {
            None if self.halted.is_none() => self.connect(Duration::ZERO),
            Some(Link { asks: Some(asks), .. }) => {
                if let Some(request) = self.member.poll_request(now) {
                    let _ = asks.send(self.ask(request));
                    self.fetches.ping();
                }
            }
            _ => {}
        }
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Open { channel: number, epoch, from, until } => {
                let Some(name) = self.names.get(number as usize).cloned() else {
                    self.disconnect(invalid("it took back the name of a channel that it granted"));
                    return self.member.handle_closed(number);
                };
                tracing::debug!("opening {name} at offset {from}, in epoch {epoch}");
                let channel =
                    Channel::new(Place::Log(name.clone()), number, from, self.events.clone());
                let feed = LogFeed::new(self.fetches.clone(), number, name, from, until);
                pipeline::spawn(&self.shared, &channel, feed);
                self.open.insert(number, channel);
            }
            Action::Close { channel, reason } => {
                if let Some(channel) = self.open.get(&channel) {
                    if reason == CloseReason::Lost {
                        tracing::warn!("lost {}: the heartbeat timeout passed", channel.place());
                    }
                    channel.close(reason);
                }
            }
            Action::Reconnect => self.disconnect(io::Error::other("it does not answer")),
        }
    }

    fn ask(&self, request: Request) -> Ask {
        let config = &self.shared.config;
        match request {
            Request::Join { beat } => Ask::Join(Join {
                name: config.name.clone(),
                beat,
                tag: config.tag.clone(),
                timeout_ms: millis(config.heartbeat_timeout),
                kind: config.kind,
                streams: config.streams.clone(),
            }),
            Request::Heartbeat(heartbeat) => Ask::Heartbeat {
                name: config.name.clone(),
                heartbeat,
                reports: self.member.reports().collect(),
                known: self.names.len(),
            },
        }
    }

    fn handle_event(&mut self, event: Event) {
        match event {
            Event::Checkpoint(channel, offset, done) => {
                if self.open.get(&channel.number()).is_some_and(|open| open.is(&channel)) {
                    self.member.handle_progress(channel.number(), offset);
                    self.member.handle_checkpoint(channel.number());
                    self.checkpoints.push((channel, offset, done));
                }
            }
            Event::Closed(channel) => {
                self.member.handle_progress(channel.number(), channel.finished());
                self.member.handle_closed(channel.number());
                self.open.remove(&channel.number());
            }
        }
    }

    fn handle_news(&mut self, news: News) {
        let result = match (news, &mut self.link) {
            (News::Answer(answer), _) => self.handle_answer(answer),
            (News::Broken(error), _) => Err(error),
            (News::Connected(asks), Some(link)) => {
                link.asks = Some(asks);
                Ok(())
            }
            (News::Connected(_), None) => Ok(()),
        };
        if let Err(error) = result {
            self.disconnect(error);
        }
    }

    fn handle_answer(&mut self, answer: Answer) -> io::Result<()> {
        let (now, name) = (self.clock.now(), &self.shared.config.name);
        match answer {
            Answer::Joined { beat, client } => {
                tracing::info!("joined the group {name:?} as {client}");
                // The group may have been made anew, with other numbers.
                self.names.clear();
                self.member.handle_joined(now, beat, client);
            }
            Answer::Reply { reply, grants, first, names, unsettled } => {
                self.names.truncate(first);
                self.names.extend(names);
                if grants.iter().any(|grant| grant.channel as usize >= self.names.len()) {
                    return Err(io::Error::other("it granted a channel that it did not name"));
                }
                let table = self.member.table_mut();
                table.resize(table.len().max(self.names.len()), Holding::EMPTY);
                self.member.handle_reply(now, reply, grants).map_err(io::Error::other)?;
                self.unsettled = unsettled.then(|| self.shared.busy());
                (self.left, self.failures) = (reply.left, 0);
                self.shared.clear_trouble();
            }
            Answer::Expired { beat } => {
                if let Some(refused) = self.member.handle_expired(now, beat) {
                    tracing::warn!(
                        "the group {name:?} gave this worker up after its heartbeat timeout, and \
                         refused the late checkpoints of {refused} channel(s)"
                    );
                    (self.left, self.unsettled) = (true, Some(self.shared.busy()));
                }
            }
            Answer::Refused(why) => return Err(invalid(why)),
            Answer::Unavailable(why) => return Err(io::Error::other(why)),
            Answer::Nudge => self.member.handle_nudge(),
        }
        Ok(())
    }

    fn disconnect(&mut self, error: io::Error) {
        let why = match error.kind() {
            ErrorKind::UnexpectedEof => "it closed the connection".to_owned(),
            _ => error.to_string(),
        };
        let why = format!("cannot read from the collector at {}: {why}", self.dialler.address());
        if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::PermissionDenied) {
            self.member.handle_refused();
            self.shared.set_status(Status::Halted);
            (self.halted, self.link) = (Some(io::Error::new(error.kind(), why)), None);
        } else {
            self.member.handle_disconnected();
            self.shared.set_trouble(why);
            let delay = RECONNECT.next(&mut self.failures, &mut self.jitter);
            self.connect(Duration::from_millis(delay.into()));
        }
    }

    fn connect(&mut self, delay: Duration) {
        let (sender, news) = mpsc::unbounded_channel();
        let (dialler, fetches) = (self.dialler.clone(), self.fetches.clone());
        let task = tokio::spawn(async move {
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            if let Err(error) = converse(&dialler, &fetches, &sender).await {
                let _ = sender.send(News::Broken(error));
            }
        });
        self.link = Some(Link { task, news, asks: None });
    }
}

/// Both connections to the collector, which are made and dropped together.
struct Link {
    task: JoinHandle<()>,
    news: UnboundedReceiver<News>,
    /// Set once they are made.
    asks: Option<UnboundedSender<Ask>>,
}

enum News {
    Connected(UnboundedSender<Ask>),
    Answer(Answer),
    Broken(io::Error),
}

impl Link {
    async fn next(link: &mut Option<Self>) -> News {
        let Some(link) = link else { return std::future::pending().await };
        link.news.recv().await.unwrap_or_else(|| News::Broken(ErrorKind::UnexpectedEof.into()))
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn converse(
    dialler: &Dialler,
    fetches: &Fetches,
    news: &UnboundedSender<News>,
) -> io::Result<()> {
    let (member, feed) = tokio::try_join!(dialler.dial(MEMBER_PATH), dialler.dial(FEED_PATH))?;
    let ((mut answers, member), (fetched, feed)) =
        (tokio::io::split(member), tokio::io::split(feed));
    let ((sender, mut asks), mut wants) = (mpsc::unbounded_channel(), fetches.connect());
    let _ = news.send(News::Connected(sender));
    let listen = async {
        loop {
            let _ = news.send(News::Answer(wire::read_head(&mut answers).await?));
        }
    };
    tokio::select! {
        result = listen => result,
        result = wire::write_each(member, &mut asks) => result,
        result = fetches.receive(fetched) => result,
        result = wire::write_each(feed, &mut wants) => result,
    }
}
