//! A worker's second connection: fetches, which wait here while their channel has nothing new.

use std::collections::VecDeque;
use std::io;

use foldhash::HashMap;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;

use super::registry::Command;
use super::{Host, listen};
use crate::group::wire::{self, Fetch, Fetched, Found, MAX_FETCH, Want};
use crate::log::{Cause, Item, Log};

/// How many fetches are read from the connection before any is looked at.
const BACKLOG: usize = 256;

struct Waiting {
    fetch: Fetch,
    /// The channel's place in the log's list, once it is there.
    id: Option<usize>,
}

pub(super) async fn serve(
    host: &Host,
    mut input: impl AsyncRead + Unpin,
    output: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let (sender, fetches) = mpsc::channel(BACKLOG);
    let read = async {
        loop {
            if let Want::Fetch(fetch) = listen(&mut input).await? {
                sender.send(fetch).await.map_err(io::Error::other)?;
            }
        }
    };
    tokio::select! {
        result = read => result,
        result = answer(host, fetches, output) => result,
    }
}

async fn answer(
    host: &Host,
    mut fetches: mpsc::Receiver<Fetch>,
    mut output: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let (log, mut grown) = (&host.log, host.log.watch());
    let mut waiting = HashMap::<u32, Waiting>::default();
    let (mut arrived, mut ends, mut buffers) = (Vec::new(), Vec::new(), Buffers::default());
    loop {
        let known = ends.len();
        grown.mark_unchanged();
        log.end_offsets(&mut ends);
        if ends.len() > known {
            host.send(Command::Wake)?;
        }
        waiting.extend(
            arrived.drain(..).map(|fetch: Fetch| (fetch.number, Waiting { fetch, id: None })),
        );
        if waiting.len() > 2 * ends.len() + BACKLOG {
            return Err(io::Error::other("it waits on more channels than there are"));
        }
        let is_due = |_: &u32, Waiting { fetch, id }: &mut Waiting| {
            *id = id.or_else(|| log.channel_id(&fetch.channel));
            !fetch.wait || id.and_then(|id| ends.get(id)).is_some_and(|&end| end > fetch.from)
        };
        buffers.due.extend(waiting.extract_if(is_due).map(|(_, waiting)| waiting.fetch));
        while !buffers.due.is_empty() {
            let log = log.clone();
            buffers = tokio::task::spawn_blocking(move || buffers.fill(&log)).await??;
            wire::write(&mut output, &buffers.frames).await?;
        }
        tokio::select! {
            _ = fetches.recv_many(&mut arrived, BACKLOG) => {}
            changed = grown.changed() => changed.map_err(io::Error::other)?,
        }
    }
}

/// Goes back and forth between the connection's task and a thread that may wait for the disk.
#[derive(Default)]
struct Buffers {
    due: VecDeque<Fetch>,
    body: Vec<u8>,
    frames: Vec<u8>,
}

impl Buffers {
    /// Answers fetches until there is enough to send.
    fn fill(mut self, log: &Log) -> io::Result<Self> {
        self.frames.clear();
        // One huge entry must not keep its room for as long as the connection lasts.
        self.frames.shrink_to(4 * MAX_FETCH);
        while self.frames.len() < MAX_FETCH / 2
            && let Some(fetch) = self.due.pop_front()
        {
            let found = read(log, &fetch, &mut self.body).unwrap_or_else(|error| {
                self.body.clear();
                Found::Failed(error.to_string())
            });
            let head = Fetched { number: fetch.number, ticket: fetch.ticket, found };
            wire::encode(&head, &self.body, &mut self.frames)?;
            self.body.clear();
            self.body.shrink_to(2 * MAX_FETCH);
        }
        Ok(self)
    }
}

fn read(log: &Log, fetch: &Fetch, body: &mut Vec<u8>) -> io::Result<Found> {
    let end = log.end_offset(&fetch.channel).min(fetch.until.unwrap_or(u64::MAX));
    let (mut reader, mut next) = (log.channel_reader(&fetch.channel, fetch.from), fetch.from);
    let room = fetch.max_bytes.min(MAX_FETCH);
    while next < end {
        match reader.read()? {
            Some(Item::Entry(entry))
                if body.is_empty() || body.len() + entry.bytes().len() <= room =>
            {
                body.extend_from_slice(entry.bytes());
                next = entry.offsets().end;
            }
            Some(Item::Gap(gap)) if body.is_empty() => {
                let cause = match gap.cause {
                    Cause::Deleted => "retention deleted them before they were read".to_owned(),
                    Cause::Damaged(None) => "any that were stored are lost to damage".to_owned(),
                    Cause::Damaged(Some(damage)) => damage.to_string(),
                };
                return Ok(Found::Gap { offsets: next..gap.range.end.min(end), cause });
            }
            None if body.is_empty() => return Err(io::Error::other("the log's index is short")),
            _ => break,
        }
    }
    Ok(Found::Entries { next, more: next < end })
}
