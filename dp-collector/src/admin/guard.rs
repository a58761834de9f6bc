//! Who may use the admin port.

use std::net::IpAddr;
use std::path::Path;
use std::str::FromStr;
use std::{fmt, fs, io};

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Deserializer};
use subtle::ConstantTimeEq;

use crate::config::{invalid, value};
use crate::log::At;

/// The admin port's secret, sent as `Authorization: Bearer TOKEN`. Make one with `parse` or
/// [`read`](Self::read). It never shows in `Debug` output.
#[derive(Clone)]
pub struct Token(String);

impl Token {
    /// Reads a file that holds a token and nothing else.
    pub fn read(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = path.as_ref();
        fs::read_to_string(path).and_then(|text| text.parse()).at("read a token from", path)
    }

    /// The value of the `Authorization` header.
    pub(crate) fn header(&self) -> String {
        format!("Bearer {}", self.0)
    }

    fn admits(&self, headers: &HeaderMap) -> bool {
        let shown = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
        shown.and_then(|value| value.split_once(' ')).is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case("Bearer")
                && token.trim().as_bytes().ct_eq(self.0.as_bytes()).into()
        })
    }
}

impl FromStr for Token {
    type Err = io::Error;

    /// Leaves out white space at the ends, and a byte-order mark.
    fn from_str(text: &str) -> io::Result<Self> {
        match text.trim_start_matches('\u{feff}').trim() {
            "" => Err(invalid("the token is empty")),
            text if text.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(Self(text.to_owned())),
            _ => Err(invalid("a token is one word of printable ASCII")),
        }
    }
}

impl<'de> Deserialize<'de> for Token {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        value::secret(from)?.parse().map_err(serde::de::Error::custom)
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

pub(super) async fn guard(
    State(token): State<Option<Token>>,
    request: Request,
    next: Next,
) -> Response {
    match token {
        Some(token) if !token.admits(request.headers()) => {
            let text = "the admin token is missing or wrong; give --token-file or DP_ADMIN_TOKEN";
            (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], text).into_response()
        }
        None if !is_local(request.headers()) => {
            let text = "an admin port without a token answers only to localhost or a loopback \
                        address, and not to web pages";
            (StatusCode::FORBIDDEN, text).into_response()
        }
        _ => next.run(request).await,
    }
}

/// Loopback alone does not keep out a web page that is open on this machine. Its requests carry an
/// `Origin`, or the name of its own site as `Host`.
fn is_local(headers: &HeaderMap) -> bool {
    let host = headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let is_loopback = |host: &str| {
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        host.eq_ignore_ascii_case("localhost")
            || address.is_ok_and(|address| address.to_canonical().is_loopback())
    };
    !headers.contains_key(header::ORIGIN) && host.is_none_or(|host| is_loopback(host.host()))
}
