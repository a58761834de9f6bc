//! Stands in for rustls when the `tls` feature is off. No value of these types can exist.

use std::io;

use super::{ClientTls, ServerTls};

#[derive(Clone)]
pub(crate) enum Connector {}
#[derive(Clone)]
pub(crate) enum Acceptor {}
pub(crate) enum Tls {}

impl Connector {
    pub(crate) fn new(_: &ClientTls) -> io::Result<Self> {
        Err(unsupported())
    }

    pub(crate) fn connect(&self, _: &str) -> io::Result<Tls> {
        match *self {}
    }
}

impl Acceptor {
    pub(crate) fn new(_: &ServerTls) -> io::Result<Self> {
        Err(unsupported())
    }

    pub(crate) fn accept(&self) -> io::Result<Tls> {
        match *self {}
    }
}

impl Tls {
    pub(crate) fn is_handshaking(&self) -> bool {
        match *self {}
    }

    pub(crate) fn wants_write(&self) -> bool {
        match *self {}
    }

    pub(crate) fn decrypt(&mut self, _: &[u8], _: &mut Vec<u8>) -> io::Result<()> {
        match *self {}
    }

    pub(crate) fn encrypt(&mut self, _: &[u8], _: &mut Vec<u8>) -> io::Result<()> {
        match *self {}
    }
}

fn unsupported() -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, "TLS needs dp-uring built with its `tls` feature")
}
