//! Sends the lines of files and pipes that are read once.

use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use dp_uring::{Batch, Cause, Failure, Outcome, Producer, Receipt, SendError};
use parking_lot::Mutex;
use tracing::warn;

use crate::bell::Bell;
use crate::lines::split_point;
use crate::reader::LineReader;
use crate::{Error, LineOptions, Totals, sizing};

/// How long to wait for a busy pipe to show itself, or before offering a refused batch again.
const PAUSE: Duration = Duration::from_millis(100);

/// Sends lines by the rules that an [`Agent`](crate::Agent) follows, but keeps no positions.
///
/// It stops at the first batch that fails. A line that a server finds too large is divided.
///
/// ```no_run
/// use std::time::Duration;
///
/// use dp_tail::{Feed, LineOptions};
/// use dp_uring::{Config, Route, Sender};
///
/// let sender = Sender::start(Config::to("127.0.0.1:46801"))?;
/// let producer = sender.producer(Route::new("shop", "web"))?;
/// let mut feed = Feed::new(producer, LineOptions::default(), Duration::from_millis(5))?;
/// feed.send(&std::fs::File::open("access.log")?, |_bytes| {})?;
/// println!("{} records", feed.finish()?.records);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Feed {
    options: LineOptions,
    linger: Duration,
    packer: Packer,
    totals: Totals,
    /// Some input is left, and its records could not be counted.
    unread: bool,
}

/// Makes a [`Feed`] stop reading, from any thread.
#[derive(Clone)]
pub struct Stopper(Arc<Shared>);

/// What the sender's callbacks and a [`Stopper`] tell the feed.
struct Shared {
    bell: Bell,
    stopping: AtomicBool,
    tally: Mutex<Tally>,
}

#[derive(Clone, Default)]
struct Tally {
    /// Records that are with the sender, and those that it has delivered.
    awaited: u64,
    delivered: u64,
    /// The first thing to go wrong.
    failure: Option<String>,
    maybe_stored: bool,
    timed_out: bool,
    /// Whether the last outcome should ring the bell.
    finishing: bool,
}

struct Packer {
    producer: Producer,
    shared: Arc<Shared>,
    batch: Batch,
    room: usize,
    /// When the open batch leaves although it is not full.
    due: Option<Instant>,
    /// The longest record that the server has not refused.
    longest: usize,
    /// Records so far, sent or not, and how many lines had to be divided for the server.
    records: u64,
    divided: u64,
}

impl Feed {
    /// Lines from a pipe wait at most `linger` for others to share their frame.
    pub fn new(producer: Producer, options: LineOptions, linger: Duration) -> Result<Self, Error> {
        options.check()?;
        let (stopping, tally) = Default::default();
        let shared = Shared { bell: Bell::new()?, stopping, tally };
        let packer = Packer {
            room: producer.batch_bytes(),
            producer,
            shared: Arc::new(shared),
            batch: Batch::new(),
            due: None,
            longest: usize::MAX,
            records: 0,
            divided: 0,
        };
        Ok(Self { options, linger, packer, totals: Totals::default(), unread: false })
    }

    /// A handle for other threads.
    pub fn stopper(&self) -> Stopper {
        Stopper(self.packer.shared.clone())
    }

    /// Queues the lines of `input`, and calls `progress` with the size of each read.
    ///
    /// An error is one of reading. Whether the lines arrived is for [`finish`](Self::finish) to say.
    pub fn send(&mut self, input: &File, mut progress: impl FnMut(u64)) -> io::Result<()> {
        let mut reader = LineReader::new(input, self.options);
        let result = if input.metadata()?.is_file() {
            self.send_file(input, &mut reader, &mut progress)
        } else {
            self.send_stream(input, &mut reader, &mut progress)
        };
        self.totals.lines += reader.counts();
        result
    }

    fn has_ended(&self) -> bool {
        self.packer.shared.stopping.load(Relaxed) || self.packer.shared.has_failed()
    }

    /// Waits for the outcome of every record. It fails unless all input was delivered.
    pub fn finish(mut self) -> Result<Totals, Error> {
        self.packer.ship();
        let Packer { shared, records, divided, .. } = &self.packer;
        shared.tally.lock().finishing = true;
        let Tally { delivered, failure, maybe_stored, .. } = loop {
            let tally = shared.tally.lock().clone();
            // Once one batch has had its full time, the later ones are not given theirs.
            if tally.awaited == 0 || tally.timed_out {
                break tally;
            }
            shared.bell.wait(None, None);
        };
        self.totals.records = delivered;
        self.totals.lines.split += divided;
        if failure.is_none() && !self.unread {
            return Ok(self.totals);
        }
        let mut text = match records - delivered {
            0 => format!("stopped with {delivered} delivered"),
            1 => format!("1 record was not delivered, and {delivered} delivered"),
            left => format!("{left} records were not delivered, and {delivered} delivered"),
        };
        text += &failure.map(|why| format!(": {why}")).unwrap_or_default();
        if maybe_stored {
            text += "; some may have been stored all the same";
        }
        if self.unread {
            text += "; the rest of the input was not read";
        }
        Err(Error::Incomplete(text))
    }

    /// After a failure it reads on, only to count the records that were not sent.
    fn send_file(
        &mut self,
        mut input: &File,
        reader: &mut LineReader<&File>,
        progress: &mut impl FnMut(u64),
    ) -> io::Result<()> {
        while !self.packer.shared.stopping.load(Relaxed) {
            if self.read(reader, progress)? == Some(0) {
                return Ok(());
            }
        }
        if input.stream_position()? < input.metadata()?.len() {
            self.unread = true;
        } else {
            reader.finish(|record| self.packer.push(record));
        }
        Ok(())
    }

    fn send_stream(
        &mut self,
        input: &File,
        reader: &mut LineReader<&File>,
        progress: &mut impl FnMut(u64),
    ) -> io::Result<()> {
        let shared = self.packer.shared.clone();
        while !self.has_ended() {
            let now = Instant::now();
            if self.packer.due.is_some_and(|due| due <= now) {
                self.packer.ship();
            }
            let wait = self.packer.due.map(|due| due.saturating_duration_since(now));
            if shared.bell.wait(Some(input.as_fd()), wait)
                && self.read(reader, progress)? == Some(0)
            {
                return Ok(());
            }
            if !self.packer.batch.is_empty() && self.packer.due.is_none() {
                self.packer.due = Instant::now().checked_add(self.linger);
            }
        }

        // What is in a pipe would be lost with it, and the start of a line too.
        let waiting = || rustix::io::ioctl_fionread(input);
        let mut left = waiting().unwrap_or(0);
        while left > 0
            && let Some(read @ 1..) = self.read(reader, progress)?
        {
            left = left.saturating_sub(read);
        }
        reader.finish(|record| self.packer.push(record));
        shared.bell.silence();
        self.unread |= if shared.bell.wait(Some(input.as_fd()), Some(PAUSE)) {
            // A pipe that is ready and empty has ended.
            waiting() != Ok(0)
        } else {
            // Its writer is idle. A signal may end that well, but a failure does not.
            shared.has_failed()
        };
        Ok(())
    }

    /// The number of bytes read, or `None` if there were none to be had just now.
    fn read(
        &mut self,
        reader: &mut LineReader<&File>,
        progress: &mut impl FnMut(u64),
    ) -> io::Result<Option<u64>> {
        use io::ErrorKind::{Interrupted, WouldBlock};
        match reader.read(|record| self.packer.push(record)) {
            Ok(read) => {
                self.totals.bytes += read as u64;
                progress(read as u64);
                Ok(Some(read as u64))
            }
            Err(error) if matches!(error.kind(), Interrupted | WouldBlock) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

impl Stopper {
    /// Ends the reading. What has been read, or waits in a pipe, is still sent.
    pub fn stop(&self) {
        self.0.stopping.store(true, Relaxed);
        self.0.bell.ring();
    }
}

impl Packer {
    #[inline]
    fn push(&mut self, record: &[u8]) {
        if sizing::fits(&self.batch, record.len(), self.room) {
            self.batch.push(record);
        } else {
            self.push_into_next(record);
        }
    }

    #[inline(never)]
    fn push_into_next(&mut self, record: &[u8]) {
        self.ship();
        if sizing::fits(&self.batch, record.len(), self.room) {
            self.batch.push(record);
        } else {
            self.ship_alone(record);
        }
    }

    fn ship(&mut self) {
        let records = self.batch.len() as u64;
        if records > 0 {
            self.records += records;
            match self.offer() {
                Some(Ok(receipt)) => {
                    let shared = self.shared.clone();
                    shared.tally.lock().awaited += records;
                    receipt.on_outcome(move |outcome| shared.handle_outcome(records, outcome));
                }
                Some(Err(error)) => self.shared.fail(&error),
                None => {}
            }
        }
        self.batch.clear();
        (self.due, self.room) = (None, self.producer.batch_bytes());
    }

    /// Sends a record that a server may find too large. Nothing follows it until that is known,
    /// so that its pieces stay in their place.
    fn ship_alone(&mut self, record: &[u8]) {
        let (mut rest, before) = (record, self.records);
        while !rest.is_empty() {
            let piece = &rest[..split_point(rest, self.longest)];
            self.batch.push(piece);
            let result = self.offer().map(|receipt| receipt.map(Receipt::wait));
            self.batch.clear();
            let too_large = match &result {
                Some(Ok(Err(failure))) => sizing::is_too_large(failure),
                other => matches!(other, Some(Err(SendError::TooLong { .. }))),
            };
            if let Some(longest) = sizing::smaller(piece.len()).filter(|_| too_large) {
                warn!("{} bytes are too many for one frame; dividing at {longest}", piece.len());
                self.longest = longest;
                continue;
            }
            match result {
                Some(Ok(outcome)) => {
                    self.shared.tally.lock().awaited += 1;
                    self.shared.handle_outcome(1, &outcome);
                }
                Some(Err(error)) => self.shared.fail(&error),
                None => {}
            }
            self.records += 1;
            rest = &rest[piece.len()..];
        }
        self.divided += u64::from(self.records - before > 1);
    }

    /// Gives the batch to the sender, unless an earlier one has failed.
    fn offer(&self) -> Option<Result<Receipt, SendError>> {
        while !self.shared.has_failed() {
            match self.producer.send_batch(&self.batch) {
                // Earlier batches are being retried. They end this, one way or the other.
                Err(SendError::Refused(_)) => std::thread::sleep(PAUSE),
                result => return Some(result),
            }
        }
        None
    }
}

impl Shared {
    fn handle_outcome(&self, records: u64, outcome: &Outcome) {
        let mut tally = self.tally.lock();
        tally.awaited -= records;
        match outcome {
            Ok(_) => tally.delivered += records,
            Err(Failure { cause, maybe_stored, .. }) => {
                tally.maybe_stored |= maybe_stored;
                tally.timed_out |= matches!(cause, Cause::TimedOut(_));
                tally.failure.get_or_insert_with(|| cause.to_string());
            }
        }
        if outcome.is_err() || tally.awaited == 0 && tally.finishing {
            self.bell.ring();
        }
    }

    fn fail(&self, error: &SendError) {
        self.tally.lock().failure.get_or_insert_with(|| error.to_string());
    }

    fn has_failed(&self) -> bool {
        self.tally.lock().failure.is_some()
    }
}
