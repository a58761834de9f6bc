//! The fields of a request, from its query and its body.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::{Method, Uri, header};
use dp_uring::server::Limits;
use futures_util::StreamExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const TYPE: &str = "application/x-www-form-urlencoded";

/// Why a request's fields cannot be had.
pub(super) enum Unread {
    Method,
    ContentType,
    TooLarge,
    /// Other requests have taken the memory.
    Busy,
    /// The body was cut short, or came too slowly.
    Broken,
}

/// Reads bodies within the server's limits. Clones share one budget.
#[derive(Clone)]
pub(super) struct Reader {
    largest: usize,
    patience: Duration,
    memory: Arc<Semaphore>,
}

pub(super) struct Form {
    uri: Uri,
    body: Vec<u8>,
    _memory: Option<OwnedSemaphorePermit>,
}

impl Reader {
    pub(super) fn new(limits: &Limits) -> Self {
        // A body is held twice: as it came, and decoded.
        let memory = Semaphore::new((limits.memory / 4).min(Semaphore::MAX_PERMITS));
        Self { largest: limits.frame, patience: limits.frame_time, memory: Arc::new(memory) }
    }

    pub(super) async fn read(&self, request: Request) -> Result<Form, Unread> {
        let (head, body) = request.into_parts();
        let mut form = Form { uri: head.uri, body: Vec::new(), _memory: None };
        let kind = head.headers.get(header::CONTENT_TYPE).map(|kind| kind.to_str().unwrap_or("?"));
        let kind = kind.and_then(|kind| kind.split(';').next()).map_or(TYPE, str::trim);
        match head.method {
            Method::GET => {}
            Method::POST if body.is_end_stream() => {}
            Method::POST if !kind.eq_ignore_ascii_case(TYPE) => return Err(Unread::ContentType),
            Method::POST => {
                let filled = tokio::time::timeout(self.patience, self.fill(&mut form, body));
                filled.await.unwrap_or(Err(Unread::Broken))?;
            }
            _ => return Err(Unread::Method),
        }
        Ok(form)
    }

    /// Memory is counted as bytes arrive, so a client that only announces a body takes none.
    async fn fill(&self, form: &mut Form, body: Body) -> Result<(), Unread> {
        if body.size_hint().lower() > self.largest as u64 {
            return Err(Unread::TooLarge);
        }
        let mut chunks = body.into_data_stream();
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|_| Unread::Broken)?;
            if form.body.len() + chunk.len() > self.largest {
                return Err(Unread::TooLarge);
            }
            let more = self.memory.clone().try_acquire_many_owned(chunk.len() as u32);
            match (&mut form._memory, more.map_err(|_| Unread::Busy)?) {
                (Some(held), more) => held.merge(more),
                (none, more) => *none = Some(more),
            }
            form.body.extend_from_slice(&chunk);
        }
        Ok(())
    }
}

impl Form {
    /// The first value of each of these fields, from the body or else the query, as bytes.
    pub(super) fn get<const N: usize>(&self, names: [&str; N]) -> [Option<Cow<'_, [u8]>>; N] {
        let mut values = [const { None }; N];
        for text in [&self.body, self.uri.query().unwrap_or_default().as_bytes()] {
            let mut start = 0;
            for end in memchr::memchr_iter(b'&', text).chain([text.len()]) {
                let mut halves = text[start..end].splitn(2, |&byte| byte == b'=');
                let (name, value) = (halves.next(), halves.next().unwrap_or_default());
                if let Some(index) = names.iter().position(|known| Some(known.as_bytes()) == name) {
                    values[index].get_or_insert_with(|| decode(value));
                }
                start = end + 1;
            }
        }
        values
    }
}

/// To bytes, where the libraries for forms would replace what is not UTF-8.
fn decode(value: &[u8]) -> Cow<'_, [u8]> {
    if memchr::memchr2(b'+', b'%', value).is_none() {
        return Cow::Borrowed(value);
    }
    let spaced: Vec<_> = value.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
    let mut decoded = Vec::with_capacity(value.len());
    decoded.extend(percent_encoding::percent_decode(&spaced));
    Cow::Owned(decoded)
}
