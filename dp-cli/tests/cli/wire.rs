//! Talking to `dp serve` frame by frame, and to its web ports request by request.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use dp_proto::{Attrs, BinaryFrame, Code, Reply};
use dp_uring::testing::PATIENCE;

/// What marks a client as one that reads error codes.
pub(crate) const NAMES: &str = "groupId=g&streamId=s&sdkVersion=dp";

/// Each item after its length.
pub(crate) fn prefixed(items: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let one = |item: &[u8]| [&(item.len() as u32).to_be_bytes(), item].concat();
    items.iter().flat_map(|item| one(item.as_ref())).collect()
}

/// A type 7 frame.
pub(crate) fn frame(attrs: &str, records: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let (body, attrs) = (&prefixed(records), Attrs(attrs.as_bytes()));
    let mut wire = vec![0; BinaryFrame::OVERHEAD + body.len() + attrs.0.len()];
    let frame = BinaryFrame { body, attrs, time_s: 1_700_000_000, ..BinaryFrame::default() };
    frame.encode(&mut wire).unwrap();
    wire
}

pub(crate) struct Connection(pub(crate) TcpStream);

impl Connection {
    pub(crate) fn to(address: &str) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(stream)
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).unwrap();
    }

    /// The error code in the next reply, if it has one.
    pub(crate) fn reply(&mut self) -> io::Result<Option<Code>> {
        let mut frame = vec![0; 4];
        self.0.read_exact(&mut frame)?;
        frame.resize(4 + u32::from_be_bytes(frame[..].try_into().unwrap()) as usize, 0);
        self.0.read_exact(&mut frame[4..])?;
        Ok(match Reply::decode(&frame).unwrap() {
            Reply::Binary(reply) => reply.attrs.error(),
            Reply::Text(reply) => reply.attrs.error(),
            other => panic!("{other:?} answers no data"),
        })
    }

    pub(crate) fn ask(&mut self, attrs: &str, records: &[impl AsRef<[u8]>]) -> Option<Code> {
        self.write(&frame(attrs, records));
        self.reply().unwrap()
    }

    /// Stores one record in group `g`, stream `s`.
    #[track_caller]
    pub(crate) fn put(&mut self, record: &str) {
        assert_eq!(self.ask(NAMES, &[record]), None);
    }
}

/// The status and body of the reply to a GET. Each of `headers` ends in CRLF.
pub(crate) fn get(address: &str, path: &str, headers: &str) -> (u16, String) {
    let (mut connection, mut reply) = (Connection::to(address), String::new());
    connection.write(format!("GET {path} HTTP/1.0\r\n{headers}\r\n").as_bytes());
    connection.0.read_to_string(&mut reply).unwrap();
    (reply[9..12].parse().unwrap(), reply.split_once("\r\n\r\n").unwrap().1.to_owned())
}
