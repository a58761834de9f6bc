//! Frames as each kind of client writes them, and a blocking socket to send them on.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};

use dp_proto::{Attrs, BinaryFrame, Code, Flags, Reply, TextFrame, TextType};
use socket2::{Domain, Socket, Type};

use crate::rig::PATIENCE;

// What sets each SDK's attributes apart.
pub(crate) const CPP: &str = "";
pub(crate) const JAVA: &str = "&sdkVersion=2.5.0";
pub(crate) const GO: &str = "&mid=m1&wid=3";
pub(crate) const DP: &str = "&sdkVersion=dp";

pub(crate) const PING: &[u8] = &[0, 0, 0, 1, 1];

/// Each item behind its length.
pub(crate) fn prefixed(items: &[&[u8]]) -> Vec<u8> {
    items.iter().flat_map(|item| [&(item.len() as u32).to_be_bytes(), *item].concat()).collect()
}

pub(crate) fn encode(frame: BinaryFrame<'_>) -> Vec<u8> {
    let mut wire = vec![0; BinaryFrame::OVERHEAD + frame.body.len() + frame.attrs.0.len()];
    frame.encode(&mut wire).unwrap();
    wire
}

/// A type 7 frame of one record for group `g`. `stream` may be followed by more attributes.
pub(crate) fn frame(client: &str, stream: &str, uniq: u32, record: &[u8]) -> Vec<u8> {
    let attrs = format!("groupId=g&streamId={stream}{client}");
    let (body, attrs) = (&prefixed(&[record]), Attrs(attrs.as_bytes()));
    encode(BinaryFrame { uniq, body, attrs, ..BinaryFrame::default() })
}

/// A type 7 frame whose body is marked as snappy.
pub(crate) fn compressed(body: &[u8]) -> Vec<u8> {
    let flags = Flags { compressed: true, ..Flags::default() };
    let attrs = Attrs(b"groupId=g&streamId=s&sdkVersion=dp");
    encode(BinaryFrame { flags, body, attrs, ..BinaryFrame::default() })
}

pub(crate) fn snappy(plain: &[u8]) -> Vec<u8> {
    snap::raw::Encoder::new().compress_vec(plain).unwrap()
}

pub(crate) fn text(kind: TextType, attrs: &str, body: &[u8]) -> Vec<u8> {
    let mut wire = vec![0; TextFrame::OVERHEAD + body.len() + attrs.len()];
    let attrs = Attrs(attrs.as_bytes());
    TextFrame { kind, flags: Flags::default(), body, attrs }.encode(&mut wire).unwrap();
    wire
}

/// A whole reply frame.
#[derive(Debug, PartialEq)]
pub(crate) struct Answer(pub(crate) Vec<u8>);

impl Answer {
    pub(crate) fn decode(&self) -> Reply<'_> {
        Reply::decode(&self.0).unwrap()
    }

    pub(crate) fn attrs(&self) -> Attrs<'_> {
        match self.decode() {
            Reply::Text(reply) => reply.attrs,
            Reply::Binary(reply) => reply.attrs,
            Reply::Heartbeat(reply) => reply.attrs,
            Reply::Ping => Attrs::default(),
        }
    }

    pub(crate) fn error(&self) -> Option<Code> {
        self.attrs().error()
    }

    /// The id and error of a type 7 reply.
    pub(crate) fn outcome(&self) -> (u32, Option<Code>) {
        let Reply::Binary(reply) = self.decode() else { panic!("{:?}", self.decode()) };
        (reply.uniq, self.error())
    }
}

pub(crate) struct Client<S = TcpStream>(pub(crate) S);

impl Client {
    pub(crate) fn connect(to: SocketAddr) -> Self {
        Self::connect_from([127, 0, 0, 1], to)
    }

    pub(crate) fn connect_from(source: [u8; 4], to: SocketAddr) -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::from((source, 0)).into()).unwrap();
        Self::connect_socket(socket, to)
    }

    pub(crate) fn connect_socket(socket: Socket, to: SocketAddr) -> Self {
        socket.connect(&to.into()).unwrap();
        socket.set_tcp_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        Self(socket.into())
    }

    /// A second handle, for a thread that writes while this one reads.
    pub(crate) fn split(&self) -> Self {
        Self(self.0.try_clone().unwrap())
    }
}

impl<S: Read + Write> Client<S> {
    #[track_caller]
    pub(crate) fn send(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.write_all(bytes).unwrap();
        self
    }

    /// The next reply, or the way in which the connection ended.
    #[track_caller]
    pub(crate) fn next(&mut self) -> Result<Answer, ErrorKind> {
        let mut read = || {
            let mut len = [0; 4];
            self.0.read_exact(&mut len)?;
            let mut rest = vec![0; u32::from_be_bytes(len) as usize];
            self.0.read_exact(&mut rest)?;
            io::Result::Ok(Answer([&len, &rest[..]].concat()))
        };
        let result = read().map_err(|error| error.kind());
        assert_ne!(result, Err(ErrorKind::WouldBlock), "neither a reply nor a close");
        result
    }

    #[track_caller]
    pub(crate) fn reply(&mut self) -> Answer {
        self.next().unwrap()
    }

    /// Sends a frame and gives the error in its reply.
    #[track_caller]
    pub(crate) fn ask(&mut self, frame: &[u8]) -> Option<Code> {
        self.send(frame).reply().error()
    }

    /// Proves that the connection is served, and that no earlier reply is waiting.
    #[track_caller]
    pub(crate) fn ping(&mut self) -> &mut Self {
        assert_eq!(self.send(PING).reply().0, PING);
        self
    }

    #[track_caller]
    pub(crate) fn assert_closed(&mut self) -> ErrorKind {
        self.next().expect_err("a reply instead of a close")
    }
}
