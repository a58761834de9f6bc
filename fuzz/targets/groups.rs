//! What workers say to a real collector: sensible frames, senseless ones and damaged ones.
//!
//! The collector must answer each frame or close its connection, give a channel one owner in each
//! epoch, and serve the entries that a fetch names.

#![no_main]

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::Mutex;

use dp_collector::log::{Entry, Message};
use dp_collector::{Collector, Config};
use libfuzzer_sys::arbitrary::{self, Arbitrary};
use serde_json::{Value, json};
use tempfile::TempDir;

const STREAMS: [&str; 3] = ["a", "b", "never-written"];
const KINDS: [Option<&str>; 4] = [None, Some("history"), Some("live"), Some("history-then-live")];
const STATES: [&str; 5] = ["wait", "open", "closing", "closed", "terminated"];
/// Each input has a group of its own, and a collector has room for only so many.
const INPUTS_PER_COLLECTOR: u32 = 200;

#[derive(Arbitrary, Debug)]
struct Input<'a> {
    kind: u8,
    frames: Vec<Frame>,
    /// One more frame, with bytes overwritten from some offset. It ends its connection.
    damaged: Option<(Frame, u8, &'a [u8])>,
}

#[derive(Arbitrary, Debug)]
enum Frame {
    Join { tag: String, timeout_ms: u16, kind: u8, stream: Option<u8> },
    Heartbeat { client: u8, leaving: bool, reports: Vec<Report>, known: Number },
    Fetch { stream: u8, from: Number, until: Option<Number>, max_bytes: Number },
}

#[derive(Arbitrary, Debug)]
struct Report {
    channel: u8,
    epoch: Number,
    state: u8,
    checkpoint: Number,
}

/// Mostly small, as the real offsets and epochs are.
#[derive(Arbitrary, Clone, Copy, Debug)]
struct Number(u8);

impl Number {
    fn get(self) -> u64 {
        match self.0 {
            ..192 => u64::from(self.0 % 8),
            192..248 => 1 << (self.0 - 184),
            _ => u64::MAX - u64::from(u8::MAX - self.0),
        }
    }
}

static HOST: Mutex<Option<Host>> = Mutex::new(None);

libfuzzer_sys::fuzz_target!(|input: Input<'_>| {
    let mut host = HOST.lock().unwrap();
    host.take_if(|host| host.inputs == INPUTS_PER_COLLECTOR);
    let host = host.get_or_insert_with(Host::start);
    host.inputs += 1;

    let address = host.collector.admin_addr().expect("an admin port");
    let mut workers = Workers {
        group: format!("group-{:03}", host.inputs),
        member: Connection::open(address, "member"),
        feed: Connection::open(address, "feed"),
        clients: Vec::new(),
        owners: BTreeMap::new(),
    };
    // The input starts in the middle of a handover, so that one report can complete it.
    let (tag, timeout_ms) = ("tag".to_owned(), u16::MAX);
    let join = Frame::Join { tag, timeout_ms, kind: input.kind, stream: None };
    (0..2).for_each(|_| workers.exchange(&join));
    let beats = [0, 1].map(|client| Frame::Heartbeat {
        client,
        leaving: false,
        reports: Vec::new(),
        known: Number(0),
    });
    let frames = beats.iter().chain(input.frames.iter().take(32)).chain(&beats);
    frames.for_each(|frame| workers.exchange(frame));
    if let Some((frame, at, junk)) = input.damaged {
        let mut bytes = encode(&workers.head(&frame));
        let at = usize::from(at) % bytes.len();
        bytes.splice(at..bytes.len().min(at + junk.len()), junk.iter().copied());
        workers.connection(&frame).end_with(&bytes);
    }
});

struct Host {
    collector: Collector,
    _dir: TempDir,
    inputs: u32,
}

impl Host {
    fn start() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let mut config = Config::local(dir.path());
        config.admin.listen = Some("127.0.0.1:0".parse().unwrap());
        let collector = Collector::start(config).unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        for &stream in STREAMS[..2].iter().cycle().take(9) {
            let message = Message { group: "g", stream, body: b"record", ..Message::default() };
            runtime.block_on(collector.log().store(&message, None)).result.unwrap();
        }
        Self { collector, _dir: dir, inputs: 0 }
    }
}

/// The members of one group. They share one pair of connections.
struct Workers {
    group: String,
    member: Connection,
    feed: Connection,
    clients: Vec<u64>,
    /// Who has been told to open each channel, by its number and epoch.
    owners: BTreeMap<(u64, u64), u64>,
}

impl Workers {
    fn head(&self, frame: &Frame) -> Value {
        match *frame {
            Frame::Join { ref tag, timeout_ms, kind, stream } => {
                let filter = |stream| json!({"group": "g", "stream": pick(&STREAMS, stream)});
                json!({"join": {
                    "name": self.group, "beat": 1, "tag": tag, "timeout_ms": timeout_ms,
                    "kind": pick(&KINDS, kind), "streams": Vec::from_iter(stream.map(filter)),
                }})
            }
            Frame::Heartbeat { client, leaving, ref reports, known } => {
                let reports = reports.iter().map(|report| {
                    let (epoch, state) = (report.epoch.get(), pick(&STATES, report.state));
                    json!({
                        "channel": report.channel % 4, "checkpoint": report.checkpoint.get(),
                        "version": {"epoch": epoch, "state": state},
                    })
                });
                json!({"heartbeat": {
                    "name": self.group, "reports": Vec::from_iter(reports), "known": known.get(),
                    "heartbeat": {"client": self.client(client), "beat": 2, "leaving": leaving},
                }})
            }
            Frame::Fetch { stream, from, until, max_bytes } => json!({"fetch": {
                "number": stream, "ticket": 9, "max_bytes": max_bytes.get(), "wait": false,
                "channel": {"group": "g", "stream": pick(&STREAMS, stream), "partition": 0},
                "from": from.get(), "until": until.map(Number::get),
            }}),
        }
    }

    fn exchange(&mut self, frame: &Frame) {
        let head = self.head(frame);
        let (answer, body) = self.connection(frame).ask(&head);
        match *frame {
            Frame::Join { .. } => match answer["joined"]["client"].as_u64() {
                Some(client) => self.clients.push(client),
                None => assert!(answer["refused"].is_string(), "{answer}"),
            },
            Frame::Heartbeat { client, .. } => match answer["reply"]["grants"].as_array() {
                Some(grants) => self.check_grants(self.client(client), grants),
                None => assert_eq!(answer, json!({"expired": {"beat": 2}})),
            },
            Frame::Fetch { from, .. } => {
                let (mut next, mut rest) = (from.get(), &body[..]);
                while let Some((entry, after)) = Entry::parse(rest) {
                    assert!(entry.offsets().contains(&next), "an entry is skipped or repeated");
                    (next, rest) = (entry.offsets().end, after);
                }
                assert!(rest.is_empty(), "the body is not whole entries");
                assert_eq!(answer["found"]["entries"]["next"], next, "{answer}");
            }
        }
    }

    fn check_grants(&mut self, client: u64, grants: &[Value]) {
        for grant in grants.iter().filter(|grant| grant["version"]["state"] == "open") {
            let key = grant["channel"].as_u64().zip(grant["version"]["epoch"].as_u64()).unwrap();
            assert_eq!(*self.owners.entry(key).or_insert(client), client, "a second owner");
        }
    }

    /// One that has joined, or a stranger.
    fn client(&self, choice: u8) -> u64 {
        self.clients.get(usize::from(choice) % (self.clients.len() + 1)).copied().unwrap_or(7)
    }

    fn connection(&mut self, frame: &Frame) -> &mut Connection {
        if matches!(frame, Frame::Fetch { .. }) { &mut self.feed } else { &mut self.member }
    }
}

/// It has no timeouts: libFuzzer reports an input that hangs.
struct Connection(BufReader<TcpStream>);

impl Connection {
    fn open(address: SocketAddr, path: &str) -> Self {
        let headers = "host: localhost\r\nconnection: upgrade\r\nupgrade: dp-groups/1\r\n";
        let request = format!("GET /v1/groups/{path} HTTP/1.1\r\n{headers}\r\n");
        let mut stream = TcpStream::connect(address).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        let (mut stream, mut response) = (BufReader::new(stream), String::new());
        while stream.read_line(&mut response).unwrap() > 2 {}
        assert!(response.starts_with("HTTP/1.1 101"), "{response}");
        Self(stream)
    }

    /// The head and body of the answer. Nudges are passed over.
    fn ask(&mut self, head: &Value) -> (Value, Vec<u8>) {
        self.0.get_mut().write_all(&encode(head)).unwrap();
        loop {
            let lengths = [(); 2].map(|()| u32::from_be_bytes(self.take(4).try_into().unwrap()));
            let [head, body] = lengths.map(|len| self.take(len));
            let head: Value = serde_json::from_slice(&head).expect("a head is JSON");
            if head != "nudge" {
                return (head, body);
            }
        }
    }

    fn take(&mut self, len: u32) -> Vec<u8> {
        let mut bytes = vec![0; len as usize];
        self.0.read_exact(&mut bytes).expect("a well-formed frame is answered");
        bytes
    }

    /// Sends the last bytes, and waits for the collector to close or reset the connection.
    fn end_with(&mut self, bytes: &[u8]) {
        let stream = self.0.get_mut();
        _ = stream.write_all(bytes).and_then(|()| stream.shutdown(Shutdown::Write));
        _ = io::copy(stream, &mut io::sink());
    }
}

fn encode(head: &Value) -> Vec<u8> {
    let head = head.to_string();
    [&(head.len() as u32).to_be_bytes(), &[0; 4], head.as_bytes()].concat()
}

fn pick<T: Copy>(all: &[T], choice: u8) -> T {
    all[usize::from(choice) % all.len()]
}
