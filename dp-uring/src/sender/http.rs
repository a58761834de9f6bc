//! Calls to the Manager and to a key service.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::DeserializeOwned;

use super::Login;

/// An HTTP or HTTPS service. Certificates are always verified.
#[derive(Clone, Debug)]
pub struct Http {
    /// Such as `https://manager.example:8083`.
    pub url: String,
    /// For Basic authentication.
    pub login: Option<Login>,
    /// PEM file of the authorities to trust in place of the public ones.
    pub ca: Option<PathBuf>,
    /// How long a whole call may take. 10 s.
    pub timeout: Duration,
}

impl Http {
    /// A service that needs no login.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), login: None, ca: None, timeout: Duration::from_secs(10) }
    }

    pub(super) fn check(&self) -> Result<(), String> {
        let uri = self.url.parse::<ureq::http::Uri>().ok();
        let authority =
            uri.as_ref().filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
        match authority.and_then(|uri| uri.authority()) {
            // Such a URL is not repeated, since it may hold a password.
            _ if self.url.contains('@') => Err("give the login apart from the URL".into()),
            Some(_) => Ok(()),
            None => Err(format!("{:?} is not a URL like http://host:8083", self.url)),
        }
    }

    /// Posts a form to `path` below the URL, and reads the JSON reply.
    pub(super) fn post<T: DeserializeOwned, const N: usize>(
        &self,
        path: &str,
        form: [(&str, &str); N],
    ) -> io::Result<T> {
        self.check().map_err(io::Error::other)?;
        let base = if path.is_empty() { &self.url } else { self.url.trim_end_matches('/') };
        let mut request = self.agent()?.post(format!("{base}{path}"));
        if let Some(Login { user, secret }) = &self.login {
            let token = BASE64_STANDARD.encode(format!("{user}:{secret}"));
            request = request.header("authorization", format!("Basic {token}"));
        }
        let body = request.send_form(form).and_then(|mut reply| reply.body_mut().read_to_vec());
        let body = body.map_err(|error| {
            let denied = matches!(error, ureq::Error::StatusCode(401 | 403));
            let hint = if denied { "; check the user name and secret" } else { "" };
            io::Error::other(format!("{base}: {error}{hint}"))
        })?;
        serde_json::from_slice(&body)
            .map_err(|error| io::Error::other(format!("{base} gave an unexpected reply: {error}")))
    }

    fn agent(&self) -> io::Result<ureq::Agent> {
        let config = ureq::Agent::config_builder().timeout_global(Some(self.timeout));
        #[cfg(feature = "tls")]
        let config = match &self.ca {
            Some(path) => {
                let roots = crate::tls::certificates(path)?;
                let roots =
                    roots.iter().map(|der| ureq::tls::Certificate::from_der(der).to_owned());
                config.tls_config(ureq::tls::TlsConfig::builder().root_certs(roots.into()).build())
            }
            None => config,
        };
        Ok(config.build().into())
    }
}
