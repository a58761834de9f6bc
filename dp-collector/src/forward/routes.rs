//! The forwarders' part of the admin port, and the client's side of it.

use std::io;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;

use super::pump::Command;
use super::{Forwarder, Handle, Replayed, SetAside, aside};
use crate::admin::Client;
use crate::log::Log;

/// Each request may read, or send, all that is set aside.
const TIMEOUT: Duration = Duration::from_secs(24 * 3600);

impl Client {
    /// What the running forwarders have set aside and not replayed.
    pub fn set_aside(&self) -> io::Result<Vec<SetAside>> {
        parse(self.get("/v1/forward", TIMEOUT)?)
    }

    /// Has a forwarder send what it has set aside, and waits until it has.
    pub fn replay(&self, forwarder: Forwarder) -> io::Result<Replayed> {
        parse(self.post(&format!("/v1/forward/{forwarder}/replay"), &[], TIMEOUT)?)
    }

    /// Deletes the checkpoint of a forwarder that is off, so that retention no longer waits for it.
    /// Tells whether there was one.
    pub fn forget(&self, forwarder: Forwarder) -> io::Result<bool> {
        parse(self.post(&format!("/v1/forward/{forwarder}/forget"), &[], TIMEOUT)?)
    }
}

fn parse<T: DeserializeOwned>(body: Vec<u8>) -> io::Result<T> {
    Ok(serde_json::from_slice(&body)?)
}

type Shared = State<(Log, Vec<Handle>)>;
type Answer<T> = Result<Json<T>, (StatusCode, String)>;

pub(super) fn routes(log: Log, handles: Vec<Handle>) -> Router {
    Router::new()
        .route("/v1/forward", get(list))
        .route("/v1/forward/{forwarder}/replay", post(replay))
        .route("/v1/forward/{forwarder}/forget", post(forget))
        .with_state((log, handles))
}

async fn list(State((log, handles)): Shared) -> Answer<Vec<SetAside>> {
    blocking(move || {
        let mut rows = Vec::new();
        for Handle { forwarder, status, .. } in handles {
            let waiting = status.waiting();
            if !waiting.is_empty() {
                rows.extend(aside::list(log.dir(), forwarder, waiting.start)?);
            }
        }
        Ok(rows)
    })
    .await
}

async fn replay(State((_, handles)): Shared, Path(forwarder): Path<Forwarder>) -> Answer<Replayed> {
    let Some(handle) = handles.iter().find(|handle| handle.forwarder == forwarder) else {
        return Err((StatusCode::BAD_REQUEST, format!("the collector runs without --{forwarder}")));
    };
    let (reply, replayed) = oneshot::channel();
    // If it has stopped, the reply's sender is dropped.
    let _ = handle.commands.send(Command::Replay(reply)).await;
    let stopped = |_| (StatusCode::SERVICE_UNAVAILABLE, "the collector is stopping".to_owned());
    replayed.await.map(Json).map_err(stopped)
}

async fn forget(State((log, handles)): Shared, Path(forwarder): Path<Forwarder>) -> Answer<bool> {
    if handles.iter().any(|handle| handle.forwarder == forwarder) {
        let text = format!("it is running; first restart the collector without --{forwarder}");
        return Err((StatusCode::BAD_REQUEST, text));
    }
    blocking(move || log.checkpoints().remove(forwarder.name())).await
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Answer<T> {
    let result = spawn_blocking(work).await.unwrap_or_else(|error| Err(error.into()));
    result.map(Json).map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
}
