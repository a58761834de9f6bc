//! The collector's side of consumer groups: their routes on the admin port.

mod feed;
mod group;
mod registry;
mod saved;

use std::io;
use std::sync::{Arc, mpsc as inbox};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::sync::{Semaphore, mpsc, oneshot, watch};

use self::registry::{Command, Registry};
use super::manage::{self, Call};
use super::wire::{self, FEED_PATH, MEMBER_PATH, PROTOCOL};
use super::{GroupInfo, Seek, Target};
use crate::config::invalid;
use crate::log::{Channel, Log};
use crate::parts::{Context, Part};

/// Two for each worker.
const MAX_CONNECTIONS: usize = 4096;
/// A worker speaks on both connections at least three times in its heartbeat timeout.
const SILENCE: Duration = Duration::from_millis(*wire::HEARTBEAT_TIMEOUTS.end() as u64);

/// Groups are managed and joined on the admin port. Without one, those that are stored still hold
/// back retention.
pub(crate) fn start(cx: &mut Context<'_>) -> io::Result<()> {
    if cx.config.admin.listen.is_none() {
        return Ok(());
    }
    let registry = Registry::open(cx.log.clone())?;
    let (commands, inbox) = inbox::channel();
    let thread = thread::Builder::new().name("dp-groups".into());
    let thread = Mutex::new(Some(thread.spawn(move || registry.run(&inbox))?));
    cx.add(Coordinating { commands: commands.clone(), thread });

    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS.min(crate::web::descriptor_share())));
    let host = Host { log: cx.log.clone(), commands, room, stopping: cx.web.stopping() };
    let routes = Router::new()
        .route(manage::PATH, get(list).post(call))
        .route(MEMBER_PATH, get(upgrade))
        .route(FEED_PATH, get(upgrade));
    cx.admin_routes(routes.with_state(host));
    Ok(())
}

struct Coordinating {
    commands: inbox::Sender<Command>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Part for Coordinating {
    fn name(&self) -> &str {
        "groups"
    }

    fn stop(&self, _by: Instant) -> io::Result<()> {
        let _ = self.commands.send(Command::Stop);
        let joined = self.thread.lock().take().map_or(Ok(()), JoinHandle::join);
        joined.map_err(|_| io::Error::other("the consumer groups' thread panicked"))
    }
}

#[derive(Clone)]
struct Host {
    log: Log,
    commands: inbox::Sender<Command>,
    room: Arc<Semaphore>,
    stopping: watch::Receiver<bool>,
}

impl Host {
    fn send(&self, command: Command) -> io::Result<()> {
        self.commands.send(command).map_err(stopped)
    }

    async fn with_registry<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Registry) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (reply, result) = oneshot::channel();
        self.send(Command::Manage(Box::new(|registry| _ = reply.send(call(registry)))))?;
        result.await.map_err(stopped)?
    }

    async fn manage(&self, call: Call) -> io::Result<Option<GroupInfo>> {
        let name = match call {
            Call::Show { name } => name,
            Call::Create { name, kind, streams } => {
                self.with_registry(move |it| it.create(&name, kind, &streams).map(|()| name))
                    .await?
            }
            Call::Seek { name, seek } => {
                let group = self.with_registry(move |it| it.show(&name)).await?;
                let (name, log) = (group.name.clone(), self.log.clone());
                // A search by time reads the disk, which heartbeats must not wait for.
                let targets = tokio::task::spawn_blocking(move || resolve(&log, group, &seek));
                let targets = targets.await??;
                self.with_registry(move |it| it.seek(&name, targets).map(|()| name)).await?
            }
            Call::Delete { name } => {
                return self.with_registry(move |it| it.delete(&name).map(|()| None)).await;
            }
        };
        self.with_registry(move |it| it.show(&name).map(Some)).await
    }

    /// A worker's first connection: joins and heartbeats, one at a time, and nudges in between.
    async fn serve_member(
        &self,
        mut input: impl AsyncRead + Unpin,
        mut output: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let (link, mut answers) = mpsc::channel(4);
        let read = async {
            loop {
                let (reply, answer) = oneshot::channel();
                self.send(Command::Member(listen(&mut input).await?, link.clone(), reply))?;
                link.send(answer.await.map_err(stopped)?).await.map_err(stopped)?;
            }
        };
        let write = async {
            while let Some(answer) = answers.recv().await {
                let mut frame = Vec::new();
                wire::encode(&answer, &[], &mut frame)?;
                wire::write(&mut output, &frame).await?;
            }
            Ok(())
        };
        tokio::select! {
            result = read => result,
            result = write => result,
        }
    }
}

async fn list(State(host): State<Host>) -> Response {
    respond(host.with_registry(|registry| registry.list()).await)
}

async fn call(State(host): State<Host>, body: Bytes) -> Response {
    respond(match serde_json::from_slice(&body) {
        Ok(call) => host.manage(call).await,
        Err(error) => Err(invalid(format!("this is no request about a group: {error}"))),
    })
}

fn respond(result: io::Result<impl serde::Serialize>) -> Response {
    let error = match result {
        Ok(value) => return Json(value).into_response(),
        Err(error) => error,
    };
    let status = match error.kind() {
        io::ErrorKind::NotFound => StatusCode::NOT_FOUND,
        io::ErrorKind::InvalidInput => StatusCode::BAD_REQUEST,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    };
    (status, error.to_string()).into_response()
}

async fn upgrade(State(host): State<Host>, mut request: Request) -> Response {
    let headers = [(header::CONNECTION, "upgrade"), (header::UPGRADE, PROTOCOL)];
    if request.headers().get(header::UPGRADE).is_none_or(|wanted| wanted != PROTOCOL) {
        let text = format!("this collector speaks {PROTOCOL}");
        return (StatusCode::UPGRADE_REQUIRED, headers, text).into_response();
    }
    let Ok(place) = host.room.clone().try_acquire_owned() else {
        return (StatusCode::SERVICE_UNAVAILABLE, "there are too many workers").into_response();
    };
    let is_feed = request.uri().path() == FEED_PATH;
    let (upgraded, mut stopping) = (hyper::upgrade::on(&mut request), host.stopping.clone());
    let serve = async move {
        let stream = TokioIo::new(upgraded.await.map_err(io::Error::other)?);
        let (input, output) = tokio::io::split(BufReader::new(stream));
        match is_feed {
            true => feed::serve(&host, input, output).await,
            false => host.serve_member(input, output).await,
        }
    };
    tokio::spawn(async move {
        tokio::select! {
            Err(error) = serve => tracing::debug!("a worker's connection ended: {error}"),
            _ = stopping.wait_for(|&stopping| stopping) => {}
        }
        drop(place);
    });
    (StatusCode::SWITCHING_PROTOCOLS, headers).into_response()
}

/// The next frame from a worker, unless it has gone without closing the connection.
async fn listen<T: DeserializeOwned>(input: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    tokio::time::timeout(SILENCE, wire::read_head(input)).await?
}

/// The offset that a seek means in each channel that it picks.
fn resolve(log: &Log, group: GroupInfo, seek: &Seek) -> io::Result<Vec<(Channel, u64)>> {
    let (stored, mut targets) = (group::stored(log)?, Vec::new());
    for super::ChannelInfo { channel, end, .. } in group.channels {
        if !seek.streams.matches(&channel.group, &channel.stream)
            || seek.partition.is_some_and(|partition| partition != channel.partition)
        {
            continue;
        }
        let start = stored.get(&channel).map_or(0, |held| held.start).min(end);
        let offset = match seek.to {
            Target::Start => start,
            Target::End => end,
            Target::Time(time_ms) => log.offset_at(&channel, time_ms)?.clamp(start, end),
            Target::Offset(offset) if (start..=end).contains(&offset) => offset,
            Target::Offset(offset) => {
                return Err(invalid(format!(
                    "{channel} runs from offset {start} to {end}, so it cannot be moved to \
                     {offset}; nothing was moved"
                )));
            }
        };
        targets.push((channel, offset));
    }
    if targets.is_empty() {
        let name = group.name;
        return Err(invalid(format!(
            "the group {name:?} has no such channel; see `dp group show`"
        )));
    }
    Ok(targets)
}

fn stopped<E>(_: E) -> io::Error {
    io::Error::other("the collector is shutting down")
}
