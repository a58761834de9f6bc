//! A simulated server, which can act as a dp collector or as a stock DataProxy.

use std::collections::{HashMap, VecDeque};

use dp_core::origin::{Verdict, judge};
use dp_proto::{BinaryFrame, BinaryReply, Code, Origin, Request, key};

use crate::network::now;

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Mode {
    #[default]
    Up,
    Refusing,
    /// Connecting never ends.
    Unreachable,
    /// Takes bytes, and does nothing with them.
    Silent,
    /// Takes no bytes.
    Stalled,
    /// Answers in another protocol.
    Foreign,
}

/// What to do with one frame in place of storing and acknowledging it.
#[derive(Clone, Copy)]
pub(crate) enum Fault {
    Refuse(Code),
    StoreAndReset,
}

pub(crate) struct Frame {
    pub(crate) attrs: String,
    pub(crate) time_s: u32,
    pub(crate) compressed: bool,
    pub(crate) records: Vec<Vec<u8>>,
}

#[derive(Default)]
pub(crate) struct Server {
    pub(crate) mode: Mode,
    /// Keeps no marks, and quotes each request in its reply.
    pub(crate) stock: bool,
    pub(crate) faults: VecDeque<Fault>,
    pub(crate) stored: Vec<Frame>,
    pub(crate) frames: usize,
    /// Connections that ended in the middle of a frame.
    pub(crate) torn: usize,
    pub(crate) connects: Vec<u64>,
    pub(crate) heartbeats: Vec<u64>,
    marks: HashMap<(u128, u32), u64>,
}

/// The servers' calendar.
pub(crate) fn unix_seconds() -> u32 {
    1_800_000_000 + (now() / 1000) as u32
}

impl Server {
    pub(crate) fn records(&self) -> Vec<Vec<u8>> {
        self.stored.iter().flat_map(|frame| frame.records.clone()).collect()
    }

    /// The bytes that answer a frame, or `None` to reset the connection.
    pub(crate) fn answer(&mut self, frame: &[u8]) -> Option<Vec<u8>> {
        let mut out = vec![0; 8192];
        let len = match Request::decode(frame).expect("only whole, valid frames") {
            _ if self.mode == Mode::Foreign => return Some(b"HTTP/1.1 400 Bad\r\n\r\n".into()),
            Request::Heartbeat(heartbeat) => {
                self.heartbeats.push(now());
                heartbeat.reply(unix_seconds()).encode(&mut out).unwrap()
            }
            Request::Binary(frame) => self.answer_data(&frame, &mut out)?,
            other => panic!("{other:?}"),
        };
        Some(out[..len].into())
    }

    fn answer_data(&mut self, frame: &BinaryFrame<'_>, out: &mut [u8]) -> Option<usize> {
        self.frames += 1;
        let origin = Origin::parse(frame.attrs).unwrap().filter(|_| !self.stock);
        let lane = origin.map(|origin| (origin.producer, origin.lane));
        let mark = |server: &Self| lane.map(|lane| server.marks.get(&lane).copied().unwrap_or(0));
        let fault = self.faults.pop_front();
        let verdict = match (fault, origin.zip(mark(self))) {
            (Some(Fault::Refuse(code)), _) => Verdict::Refuse(code),
            (_, Some((origin, mark))) => judge(&origin, mark),
            _ => Verdict::Store,
        };
        if verdict == Verdict::Store {
            self.store(frame);
            self.marks.extend(lane.zip(origin.map(|origin| origin.seq)));
        }
        if matches!(fault, Some(Fault::StoreAndReset)) {
            return None;
        } else if frame.attrs.get(key::IS_ACK).is_some() {
            return Some(0);
        }
        let reply = BinaryReply { uniq: frame.uniq, ..BinaryReply::default() };
        let len = reply.encode_with(out, |attrs| {
            if self.stock {
                attrs.pair(key::SERVER_IP, b"proxy-17.eu-central.internal.example.org");
            }
            if let Verdict::Refuse(code) = verdict {
                attrs.number(key::ERROR_CODE, code.0).pair(key::ERROR_TEXT, &[b'x'; 300]);
            }
            match mark(self) {
                Some(mark) => attrs.number(key::MARK, mark),
                None => attrs.pairs(frame.attrs),
            };
        });
        Some(len.unwrap())
    }

    fn store(&mut self, frame: &BinaryFrame<'_>) {
        let body = match frame.flags.compressed {
            true => snap::raw::Decoder::new().decompress_vec(frame.body).unwrap(),
            false => frame.body.into(),
        };
        let records = frame.ext.layout().records(&body).map(|record| record.unwrap().data.into());
        let records: Vec<_> = records.collect();
        assert_eq!(records.len(), usize::from(frame.count));
        let attrs = String::from_utf8(frame.attrs.0.into()).unwrap();
        let (time_s, compressed) = (frame.time_s, frame.flags.compressed);
        self.stored.push(Frame { attrs, time_s, compressed, records });
    }
}
