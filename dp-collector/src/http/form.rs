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
        // A body is held as it came, decoded, and compressed.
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

/// Most of a large report's cost. The libraries for forms go a byte at a time, and replace what is
/// not UTF-8.
fn decode(value: &[u8]) -> Cow<'_, [u8]> {
    if memchr::memchr2(b'+', b'%', value).is_none() {
        return Cow::Borrowed(value);
    }
    // Eight bytes are copied at a time, so both ends have that much to spare.
    let mut text = Vec::with_capacity(value.len() + 8);
    text.extend(value.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }));
    text.extend([0; 8]);
    let (mut out, mut read, mut written) = (vec![0; text.len()], 0, 0);
    while let Some(word) = text[read..].first_chunk::<8>().filter(|_| read < value.len()) {
        const ONES: u64 = u64::from_le_bytes([1; 8]);
        out[written..written + 8].copy_from_slice(word);
        let others = u64::from_le_bytes(*word) ^ (ONES * u64::from(b'%'));
        let percents = others.wrapping_sub(ONES) & !others & (ONES << 7);
        let plain = (percents.trailing_zeros() as usize / 8).min(value.len() - read);
        (read, written) = (read + plain, written + plain);
        if percents != 0 {
            let [high, low] = [1, 2].map(|ahead| DIGITS[usize::from(text[read + ahead])]);
            let is_escape = high | low < 16;
            out[written] = if is_escape { high << 4 | low } else { b'%' };
            (read, written) = (read + if is_escape { 3 } else { 1 }, written + 1);
        }
    }
    out.truncate(written);
    Cow::Owned(out)
}

/// The value of each hexadecimal digit, and 16 for any other byte.
const DIGITS: [u8; 256] = {
    let (mut values, mut byte) = ([16; 256], 0);
    while byte < 256 {
        if let Some(value) = (byte as u8 as char).to_digit(16) {
            values[byte] = value as u8;
        }
        byte += 1;
    }
    values
};

#[cfg(test)]
mod tests {
    #[test]
    fn decoding_agrees_with_the_library() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let alphabet = b"%%+2bFg$&\0\xA5zzzz";
            let len = random.usize(..30);
            let value: Vec<_> =
                (0..len).map(|_| alphabet[random.usize(..alphabet.len())]).collect();
            let spaced: Vec<_> = value.iter().map(|&b| if b == b'+' { b' ' } else { b }).collect();
            let expected: Vec<_> = percent_encoding::percent_decode(&spaced).collect();
            assert_eq!(super::decode(&value), expected, "{}", value.escape_ascii());
        }
    }
}
