//! The forwarders' part of the admin port, and the client's side of it.

use std::io;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use tokio::sync::oneshot;

use super::pump::Command;
use super::{Forwarder, Handle, Replayed, SetAside, aside};
use crate::admin::Client;
use crate::log::Log;
use crate::web::blocking;

/// Each request may read, or send, all that is set aside.
const TIMEOUT: Duration = Duration::from_secs(24 * 3600);

impl Client {
    /// What the running forwarders have set aside and not replayed.
    pub fn set_aside(&self) -> io::Result<Vec<SetAside>> {
        self.get_json("/v1/forward", TIMEOUT)
    }

    /// Has a forwarder send what it has set aside, and waits until it has.
    pub fn replay(&self, forwarder: Forwarder) -> io::Result<Replayed> {
        self.post_json(&format!("/v1/forward/{forwarder}/replay"), &[], TIMEOUT)
    }

    /// Deletes the checkpoint of a forwarder that is off, so that retention no longer waits for it.
    /// Tells whether there was one.
    pub fn forget(&self, forwarder: Forwarder) -> io::Result<bool> {
        self.post_json(&format!("/v1/forward/{forwarder}/forget"), &[], TIMEOUT)
    }
}

type Shared = State<(Log, Vec<Handle>)>;
type Answer<T> = Result<T, (StatusCode, String)>;

pub(super) fn routes(log: Log, handles: Vec<Handle>) -> Router {
    Router::new()
        .route("/v1/forward", get(list))
        .route("/v1/forward/{forwarder}/replay", post(replay))
        .route("/v1/forward/{forwarder}/forget", post(forget))
        .with_state((log, handles))
}

async fn list(State((log, handles)): Shared) -> Response {
    blocking(move || {
        let mut rows = Vec::new();
        for Handle { forwarder, status, .. } in handles {
            let waiting = status.waiting();
            if !waiting.is_empty() {
                rows.extend(aside::list(log.dir(), forwarder, waiting.start)?);
            }
        }
        Ok(Json(rows))
    })
    .await
}

async fn replay(
    State((_, handles)): Shared,
    Path(forwarder): Path<Forwarder>,
) -> Answer<Json<Replayed>> {
    let Some(handle) = handles.iter().find(|handle| handle.forwarder == forwarder) else {
        return Err((StatusCode::BAD_REQUEST, format!("the collector runs without --{forwarder}")));
    };
    let (reply, replayed) = oneshot::channel();
    // If it has stopped, the reply's sender is dropped.
    let _ = handle.commands.send(Command::Replay(reply)).await;
    let stopped = |_| (StatusCode::SERVICE_UNAVAILABLE, "the collector is stopping".to_owned());
    replayed.await.map(Json).map_err(stopped)
}

async fn forget(
    State((log, handles)): Shared,
    Path(forwarder): Path<Forwarder>,
) -> Answer<Response> {
    if handles.iter().any(|handle| handle.forwarder == forwarder) {
        let text = format!("it is running; first restart the collector without --{forwarder}");
        return Err((StatusCode::BAD_REQUEST, text));
    }
    Ok(blocking(move || log.checkpoints().remove(forwarder.name()).map(Json)).await)
}
