//! `/dataproxy/message` and `/dataproxy/heartbeat`.

use std::borrow::Cow;
use std::cell::RefCell;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::Router;
use axum::extract::{ConnectInfo, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use dp_core::session::MAX_NAME_LEN;
use dp_proto::{AckMode, Attrs, Code, Layout, RecordWriter, Retry, key, parse_number, snappy};
use prometheus_client::metrics::counter::Counter;
use serde::Serialize;
use tokio::sync::watch;

use super::form::{self, Form, Unread};
use crate::log::{Log, Message, Refusal};
use crate::parts::Context;

const COMPRESS_FROM: usize = 512;
const MAX_CALLBACK_LEN: usize = 128;

struct Intake {
    log: Log,
    forms: form::Reader,
    stopping: watch::Receiver<bool>,
    /// Whether senders must prove who they are, which over HTTP they cannot.
    is_guarded: bool,
    records: Counter,
    refused: Counter,
}

type Shared = State<Arc<Intake>>;

pub(super) fn routes(cx: &mut Context<'_>, forms: form::Reader) -> Router {
    let server = &cx.config.server;
    let wants_certificates = server.tls.as_ref().is_some_and(|tls| tls.client_ca.is_some());
    let intake = Intake {
        log: cx.log.clone(),
        forms,
        stopping: cx.web.stopping(),
        is_guarded: server.require_signature || wants_certificates,
        records: Counter::default(),
        refused: Counter::default(),
    };
    cx.metrics.register("http_records", "Records stored from HTTP reports", intake.records.clone());
    cx.metrics.register("http_refused", "HTTP reports that were refused", intake.refused.clone());
    let paths = "the paths are /dataproxy/message and /dataproxy/heartbeat";
    Router::new()
        .route("/dataproxy/message", any(message))
        .route("/dataproxy/heartbeat", any(heartbeat))
        .fallback(async move || answer(Err(refusal(Code::HTTP_PATH, paths)), None))
        .with_state(Arc::new(intake))
}

async fn heartbeat(State(intake): Shared, request: Request) -> Response {
    match intake.forms.read(request).await {
        Ok(form) => answer(intake.check_open(), form.get(["callback"])[0].as_deref()),
        Err(unread) => unread.into_response(),
    }
}

async fn message(
    State(intake): Shared,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
) -> Response {
    let form = match intake.forms.read(request).await {
        Ok(form) => form,
        Err(unread) => {
            intake.refused.inc();
            return unread.into_response();
        }
    };
    let result = intake.store(&form, peer.ip().to_canonical()).await;
    intake.refused.inc_by(result.is_err().into());
    answer(result, form.get(["callback"])[0].as_deref())
}

impl Intake {
    fn check_open(&self) -> Result<(), Refusal> {
        if self.is_guarded {
            let text = "this collector needs a signature or a certificate; send over TCP";
            Err(refusal(Code::NOT_ALLOWED, text))
        } else if *self.stopping.borrow() {
            Err(refusal(Code::DRAINING, "the collector is shutting down"))
        } else {
            Ok(())
        }
    }

    async fn store(&self, form: &Form, peer: IpAddr) -> Result<(), Refusal> {
        self.check_open()?;
        let [group, stream, body, time, count, separator, partition_key, audit, proxy_send] = form
            .get([
                key::GROUP,
                key::STREAM,
                "body",
                key::DATA_TIME,
                key::COUNT,
                "rcdDlmtr",
                key::PARTITION_KEY,
                "auditVersion",
                key::PROXY_SEND,
            ]);
        let missing =
            |code, field| refusal(code, &format!("the field {field} is missing or blank"));
        let group = text(key::GROUP, &group)?.ok_or_else(|| missing(Code::NO_GROUP, key::GROUP))?;
        let stream = text(key::STREAM, &stream)?;
        let stream = stream.ok_or_else(|| missing(Code::NO_STREAM, key::STREAM))?;
        let body = body.ok_or_else(|| missing(Code::NO_BODY, "body"))?;
        let is_blank = body.trim_ascii().is_empty();
        let (body, layout) = split(body, number(key::COUNT, &count)?, separator.as_deref());
        let count = layout.count(&body).unwrap_or(0) as u32;
        if is_blank || count == 0 {
            return Err(missing(Code::BLANK_BODY, "body"));
        }

        let partition_key = text(key::PARTITION_KEY, &partition_key)?;
        let mut attrs = format!("groupId={group}&streamId={stream}&clientIp={peer}");
        let optional =
            [(key::PARTITION_KEY, partition_key), ("auditVersion", text("auditVersion", &audit)?)];
        for (name, value) in optional {
            attrs.extend(value.into_iter().flat_map(|value| ["&", name, "=", value]));
        }
        let received_ms = crate::unix_ms();
        let packed = compress(&body);
        let message = Message {
            group,
            stream,
            attrs: Attrs(attrs.as_bytes()),
            body: packed.as_deref().unwrap_or(&body),
            compressed: packed.is_some(),
            layout,
            count,
            time_ms: number(key::DATA_TIME, &time)?.filter(|&time| time > 0).unwrap_or(received_ms),
            received_ms,
            peer,
            ..Message::default()
        };
        let outcome = match AckMode::from_values(None, text(key::PROXY_SEND, &proxy_send)?, None) {
            Ok(AckMode::Sink) => self.log.store_forwarded(&message, partition_key).await,
            _ => self.log.store(&message, partition_key).await,
        };
        outcome.result.map(|()| _ = self.records.inc_by(count.into()))
    }
}

/// As a sender would have, which saves more in writing than it costs.
fn compress(body: &[u8]) -> Option<Vec<u8>> {
    thread_local!(static TABLE: RefCell<Vec<u16>> = RefCell::new(vec![0; snappy::TABLE_LEN]));
    let mut out = vec![0; body.len()];
    let len = TABLE
        .with_borrow_mut(|table| dp_core::sender::compress(body, COMPRESS_FROM, &mut out, table))?;
    out.truncate(len);
    Some(out)
}

/// A body is one record, unless the sender counted several.
fn split<'a>(
    body: Cow<'a, [u8]>,
    count: Option<u64>,
    separator: Option<&[u8]>,
) -> (Cow<'a, [u8]>, Layout) {
    let separator = match separator {
        _ if count.is_none_or(|count| count <= 1) => return (body, Layout::Opaque),
        None | Some(b"" | b"\n") => return (body, Layout::Lines),
        Some(separator) => separator,
    };
    let (mut records, mut writer, mut start) = (Vec::new(), RecordWriter::new(Layout::Prefixed), 0);
    for end in memchr::memmem::find_iter(&body, separator).chain([body.len()]) {
        records.resize(writer.len_with(end - start), 0);
        // It fails only for an empty record, which is left out.
        let _ = writer.append(&mut records, &body[start..end]);
        start = end + separator.len();
    }
    records.truncate(writer.len());
    (Cow::Owned(records), Layout::Prefixed)
}

/// A field that can stand in the attributes, unless it is blank.
fn text<'a>(field: &str, value: &'a Option<Cow<'_, [u8]>>) -> Result<Option<&'a str>, Refusal> {
    let value = value.as_deref().unwrap_or_default().trim_ascii();
    match str::from_utf8(value) {
        Ok(text) if text.len() <= MAX_NAME_LEN && Attrs::check_value(text).is_ok() => {
            Ok(Some(text).filter(|text| !text.is_empty()))
        }
        _ => Err(refusal(
            Code::BAD_ATTRS,
            &format!("{field} must be at most {MAX_NAME_LEN} bytes of UTF-8, without & or ="),
        )),
    }
}

fn number(field: &str, value: &Option<Cow<'_, [u8]>>) -> Result<Option<u64>, Refusal> {
    let bad = || refusal(Code::BAD_ATTRS, &format!("{field} must be a whole number"));
    text(field, value)?.map(|text| parse_number(text.as_bytes()).ok_or_else(bad)).transpose()
}

fn refusal(code: Code, text: &str) -> Refusal {
    Refusal { code, text: text.to_owned() }
}

/// Status 200 whatever the result, which is what stock clients expect.
fn answer(result: Result<(), Refusal>, callback: Option<&[u8]>) -> Response {
    #[derive(Serialize)]
    struct Answer<'a> {
        code: &'a str,
        msg: &'a str,
    }
    let (code, msg) = result.as_ref().map_or_else(|no| (no.code, &*no.text), |()| (Code(0), "Ok"));
    let json = serde_json::to_string(&Answer { code: itoa::Buffer::new().format(code.0), msg });
    let mut body = json.unwrap_or_default();
    // Anything but a name would run as script in the page that asked.
    let is_name = |name: &&str| {
        (1..=MAX_CALLBACK_LEN).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_$.".contains(&byte))
    };
    if let Some(name) = callback.and_then(|name| str::from_utf8(name).ok()).filter(is_name) {
        body = format!("{name}({body})");
    }
    let kind = HeaderValue::from_static("application/json;charset=utf-8");
    let mut response = ([(header::CONTENT_TYPE, kind)], body).into_response();
    // The first leave a body unread. After the others a client should try another node.
    let unread =
        [Code::HTTP_UNDECODABLE, Code::HTTP_METHOD, Code::HTTP_PATH, Code::HTTP_CONTENT_TYPE];
    if unread.contains(&code) || code.retry() == Retry::Elsewhere {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

impl IntoResponse for Unread {
    fn into_response(self) -> Response {
        let (code, text) = match self {
            Self::TooLarge => return StatusCode::PAYLOAD_TOO_LARGE.into_response(),
            Self::Method => (Code::HTTP_METHOD, "use GET or POST"),
            Self::ContentType => {
                (Code::HTTP_CONTENT_TYPE, "send application/x-www-form-urlencoded")
            }
            Self::Busy => (Code::FULL, "the collector's memory is full; try again"),
            Self::Broken => (Code::HTTP_UNDECODABLE, "the body did not arrive whole in time"),
        };
        answer(Err(refusal(code, text)), None)
    }
}
