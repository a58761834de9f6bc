//! An RSA key and a certificate for loopback, made with `openssl`.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Result;
use dp_uring::Identity;

use crate::process::Process;

pub(crate) struct Keys {
    pub(crate) identity: Identity,
    pub(crate) public: PathBuf,
}

pub(crate) fn make(folder: &Path) -> Result<Keys> {
    for args in [
        "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out certificate.pem -subj /CN=bench \
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE",
        "pkey -in key.pem -pubout -out public.pem",
    ] {
        let mut openssl = Command::new("openssl");
        openssl.args(args.split_whitespace()).current_dir(folder).stderr(Stdio::null());
        Process::start(&mut openssl)?.finish()?;
    }
    Ok(made_in(folder))
}

pub(crate) fn made_in(folder: &Path) -> Keys {
    let identity =
        Identity { certificate: folder.join("certificate.pem"), key: folder.join("key.pem") };
    Keys { identity, public: folder.join("public.pem") }
}
