//! Messages on their way to the writer. Judging, numbering and queueing are one step under one lock.

use std::task::Waker;

use dp_core::origin::{Verdict, judge};
use dp_proto::Code;
use dp_uring::server::Marks;
use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::Options;
use super::channel::{Channel, put_names};
use super::entry::Message;
use super::reply::Reply;
use super::view::View;

/// What the writer takes in one go.
#[derive(Default)]
pub(super) struct Batch {
    /// Entries end to end, all but their positions and checksums.
    pub(super) bytes: Vec<u8>,
    pub(super) items: Vec<Item>,
    /// Channels first seen since the last batch, in the order of their ids.
    pub(super) channels: Vec<Channel>,
}

/// One message. Even one that is not stored waits its turn, because the mark in its reply must be
/// durable before it is told.
pub(super) struct Item {
    /// The length of its entry; 0 for a repeat or a refusal.
    pub(super) len: u32,
    pub(super) channel: u32,
    pub(super) refusal: Option<Refused>,
    pub(super) mark: Option<u64>,
    /// Whether its sender wants to hear only once it has been forwarded.
    pub(super) sink_ack: bool,
    pub(super) reply: Reply,
}

#[derive(Clone, Copy)]
pub(super) enum Refused {
    Order(Code),
    TooManyStreams,
    TooLong,
}

impl Refused {
    pub(super) fn explain(self) -> (Code, &'static str) {
        match self {
            Self::Order(code) => (code, code.meaning()),
            Self::TooManyStreams => {
                (Code::NO_TOPIC, "the collector holds as many streams as its max_streams allows")
            }
            Self::TooLong => (Code::LENGTH_MISMATCH, "the message is too long for the log"),
        }
    }
}

pub(super) struct Queue {
    pub(super) batch: Batch,
    /// Who was told that there is no room.
    pub(super) waiting: Vec<Waker>,
    pub(super) writer_asleep: bool,
    pub(super) roll_wanted: bool,
    pub(super) closed: bool,
    /// From a failed write until the next that succeeds.
    pub(super) failing: bool,
    /// The ids of each stream's channels, by its names as stored.
    streams: HashMap<Box<[u8]>, Box<[u32]>>,
    key: Vec<u8>,
    /// Each channel's next offset, the marks and the next position, all counting what is queued.
    next: Vec<u64>,
    marks: Marks,
    position: u64,
    floor: u64,
    partitions: u16,
    max_streams: usize,
    room: usize,
}

impl Queue {
    /// Continues from `view`, to which it adds any partitions that known streams lack.
    pub(super) fn new(view: &mut View, marks: &Marks, options: &Options) -> Self {
        let mut streams = HashMap::default();
        for id in 0..view.channels.len() {
            let Channel { group, stream, .. } = view.channels[id].channel.clone();
            let mut key = Vec::new();
            put_names(&mut key, &group, &stream);
            streams.entry(key.into()).or_insert_with(|| {
                let channels = (0..options.partitions).map(|n| Channel::new(&group, &stream, n));
                let id = |channel| view.id(&channel).unwrap_or_else(|| view.add_new(channel));
                channels.map(id).map(|id| id as u32).collect()
            });
        }
        let mut queue = Self {
            batch: Batch::default(),
            waiting: Vec::new(),
            writer_asleep: false,
            roll_wanted: false,
            closed: false,
            failing: false,
            streams,
            key: Vec::new(),
            next: Vec::new(),
            marks: Marks::new(0),
            position: 0,
            floor: view.floor,
            partitions: options.partitions,
            max_streams: options.max_streams,
            room: options.queue_size,
        };
        queue.reset(view, marks);
        queue
    }

    /// Goes back to what is durable. The batch must be empty, and `view` must know every channel.
    pub(super) fn reset(&mut self, view: &View, marks: &Marks) {
        self.next = view.channels.iter().map(|state| state.track.end).collect();
        self.marks.clone_from(marks);
        self.position = view.end;
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.batch.bytes.len() + self.batch.items.len() * size_of::<Item>() >= self.room
    }

    #[inline]
    pub(super) fn push(
        &mut self,
        message: &Message<'_>,
        key: Option<&str>,
        sink_ack: bool,
        reply: Reply,
    ) {
        let mut item = Item { len: 0, channel: 0, refusal: None, mark: None, sink_ack, reply };
        let verdict = message.origin.as_ref().map_or(Verdict::Store, |origin| {
            judge(origin, *item.mark.insert(self.marks.get(origin)))
        });
        item.refusal = match verdict {
            Verdict::Store => self.store(message, key, &mut item).err(),
            Verdict::Repeat => None,
            Verdict::Refuse(code) => Some(Refused::Order(code)),
        };
        self.batch.items.push(item);
    }

    #[inline]
    fn store(
        &mut self,
        message: &Message<'_>,
        key: Option<&str>,
        item: &mut Item,
    ) -> Result<(), Refused> {
        if !message.fits() {
            return Err(Refused::TooLong);
        }
        let partition = self.partition(message, key);
        self.key.clear();
        put_names(&mut self.key, message.group, message.stream);
        item.channel = match self.streams.get(&self.key[..]) {
            Some(ids) => ids[usize::from(partition)],
            None => self.add_stream(message)? + u32::from(partition),
        };
        let next = &mut self.next[item.channel as usize];
        item.len = message.encode(partition, *next, &mut self.batch.bytes);
        *next += u64::from(message.count);
        if let Some(origin) = &message.origin {
            self.marks.set(origin, self.position);
            item.mark = Some(origin.seq);
        }
        self.position += u64::from(item.len);
        Ok(())
    }

    /// The hash is part of the stored format: a key must keep its partition across releases.
    #[inline]
    fn partition(&self, message: &Message<'_>, key: Option<&str>) -> u16 {
        let hash = match (key, &message.origin) {
            _ if self.partitions == 1 => return 0,
            (Some(key), _) => xxh3_64(key.as_bytes()),
            (None, Some(origin)) => xxh3_64(&origin.producer.to_be_bytes()),
            (None, None) => xxh3_64(&message.peer_octets()),
        };
        (hash % u64::from(self.partitions)) as u16
    }

    /// Makes the channels of the stream in `self.key`, and gives the id of the first.
    #[cold]
    fn add_stream(&mut self, message: &Message<'_>) -> Result<u32, Refused> {
        if self.streams.len() >= self.max_streams {
            return Err(Refused::TooManyStreams);
        }
        let first = self.next.len() as u32;
        for partition in 0..self.partitions {
            self.batch.channels.push(Channel::new(message.group, message.stream, partition));
            self.next.push(self.floor);
        }
        self.streams.insert(self.key[..].into(), (first..self.next.len() as u32).collect());
        Ok(first)
    }
}
