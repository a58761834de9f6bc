//! The io_uring backend: multishot accept and receive, with completions run only inside our waits.
//!
//! Soundness rests on one rule. A connection keeps its slot, descriptor and send buffer until the
//! last completion of every operation on it has been seen, however early its owner closed it.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::io;
use std::mem::ManuallyDrop;
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsRawFd, FromRawFd};
use std::time::Duration;

use io_uring::types::{Fd, SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, cqueue, opcode, squeue};

use super::provided::{Provided, Reach};
use super::table::Table;
use super::{Backend, Buffers, Event, Farewell, Link, Outgoing, Token, Waker, connect_result};

// The low byte of `user_data`. The rest is the index of the connection, if there is one.
const RECEIVE: u8 = 0;
const SEND: u8 = 1;
const CONNECT: u8 = 2;
const ACCEPT: u8 = 3;
const WAKE: u8 = 4;
const CANCEL: u8 = 5;
const PROBE: u8 = 6;

/// The length of one send is a `u32`, and its result an `i32`.
const LARGEST_SEND: usize = 1 << 30;

pub(super) struct Uring {
    ring: IoUring,
    queue: Queue,
    /// Leaked if the kernel cannot be shown to have let go of it; so is `provided`.
    connections: ManuallyDrop<Table<Connection>>,
    provided: ManuallyDrop<Provided>,
    /// Connections waiting for a receive. A turn starts no more than there are buffers, or with
    /// many busy connections most would fail for lack of one, turn after turn.
    hungry: VecDeque<Token>,
    pub(super) reach: Reach,
    listener: Option<TcpListener>,
    listening: bool,
    accepting: bool,
    waker: Waker,
}

struct Connection {
    stream: TcpStream,
    link: Link,
    paused: bool,
    receive: Receive,
    outgoing: Option<Outgoing>,
    closed: Option<Farewell>,
}

#[derive(PartialEq)]
enum Receive {
    Idle,
    Queued,
    Pending,
}

/// Operations on their way to the kernel, in order.
#[derive(Default)]
struct Queue {
    entries: VecDeque<squeue::Entry>,
    /// Operations, here or in the kernel, whose last completion is still to be seen.
    unfinished: usize,
}

impl Queue {
    fn start(&mut self, entry: squeue::Entry, operation: u8, index: usize) {
        self.unfinished += 1;
        self.entries.push_back(entry.user_data(user_data(operation, index)));
    }

    fn cancel(&mut self, operation: u8, index: usize) {
        self.start(opcode::AsyncCancel::new(user_data(operation, index)).build(), CANCEL, 0);
    }

    fn send(&mut self, token: Token, stream: &TcpStream, bytes: &[u8]) {
        let len = bytes.len().min(LARGEST_SEND) as u32;
        let send = opcode::Send::new(Fd(stream.as_raw_fd()), bytes.as_ptr(), len);
        self.start(send.flags(libc::MSG_NOSIGNAL).build(), SEND, token.index());
    }
}

impl Uring {
    pub(super) fn new(buffers: Buffers, waker: &Waker) -> io::Result<Self> {
        let entries = u32::from(buffers.count).max(8) * 4;
        let ring = IoUring::builder()
            .dontfork()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_taskrun_flag()
            .setup_submit_all()
            .setup_cqsize(entries * 4)
            .build(entries)?;
        let mut uring = Self {
            provided: ManuallyDrop::new(Provided::register(&ring, buffers)?),
            ring,
            queue: Queue::default(),
            connections: ManuallyDrop::new(Table::new()),
            hungry: VecDeque::new(),
            reach: Reach::Pool,
            listener: None,
            listening: false,
            accepting: false,
            waker: waker.clone(),
        };
        uring.watch_waker();
        if !Reach::pool_is_small(buffers) {
            // This is no socket, so the receive fails at once. Its error shows how far it got.
            uring.queue.start(Reach::Share.receive(waker.fd()), PROBE, 0);
        }
        // A filter may allow setting a ring up and still refuse entering it.
        uring.enter(Some(Duration::ZERO))?;
        while uring.next_event().is_some() {}
        Ok(uring)
    }

    fn watch_waker(&mut self) {
        let poll = opcode::PollAdd::new(Fd(self.waker.fd()), libc::POLLIN as u32);
        self.queue.start(poll.multi(true).build(), WAKE, 0);
    }

    fn start_receives(&mut self) {
        self.provided.replenish();
        let count = self.hungry.len().min(self.provided.count());
        for token in self.hungry.drain(..count) {
            let Some(connection) = self.connections.get(token) else { continue };
            connection.receive = Receive::Idle;
            if connection.wants_bytes() {
                connection.receive = Receive::Pending;
                let receive = self.reach.receive(connection.stream.as_raw_fd());
                self.queue.start(receive, RECEIVE, token.index());
            }
        }
    }

    /// Submits all that is queued, then waits for one completion.
    fn enter(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        while let Some(entry) = self.queue.entries.front() {
            // SAFETY: an entry refers only to descriptors and buffers that this value keeps, unmoved
            // and unchanged, until the entry's last completion.
            if unsafe { self.ring.submission().push(entry) }.is_ok() {
                self.queue.entries.pop_front();
            } else {
                self.ring.submit()?;
            }
        }
        // Otherwise an idle ring shows as a core waiting for the disk.
        let flags = match self.ring.params().is_feature_no_iowait() {
            true => EnterFlags::NO_IOWAIT,
            false => EnterFlags::empty(),
        };
        let want = usize::from(timeout != Some(Duration::ZERO));
        let limit = timeout.filter(|_| want > 0).map(|time| time.min(Duration::from_secs(86_400)));
        let limit = limit.map(Timespec::from);
        let args = limit.as_ref().map_or(SubmitArgs::new(), |at| SubmitArgs::new().timespec(at));
        match self.ring.submitter().submit_with_args_and_flags(want, &args, flags) {
            Err(error) if !matches!(error.raw_os_error(), Some(libc::ETIME | libc::EBUSY)) => {
                Err(error)
            }
            _ => Ok(()),
        }
    }

    fn complete(&mut self, completion: &cqueue::Entry) -> Option<Event> {
        let last = !cqueue::more(completion.flags());
        self.queue.unfinished -= usize::from(last);
        let result = usize::try_from(completion.result())
            .map_err(|_| io::Error::from_raw_os_error(-completion.result()));
        match completion.user_data() as u8 {
            CANCEL => None,
            PROBE => {
                let understood = completion.result() == -libc::ENOTSOCK;
                self.reach = if understood { Reach::Share } else { Reach::Buffer };
                None
            }
            WAKE => {
                if last && result.is_ok() {
                    self.watch_waker();
                }
                None
            }
            ACCEPT => self.complete_accept(result, last),
            operation => {
                let chunk = cqueue::buffer_select(completion.flags())
                    .map(|id| self.provided.take(id, *result.as_ref().unwrap_or(&0)));
                let index = (completion.user_data() >> 8) as usize;
                let (token, connection) = self.connections.at(index)?;
                let event = match operation {
                    RECEIVE => {
                        if last {
                            connection.receive = Receive::Idle;
                        }
                        match (result, chunk) {
                            (Ok(1..), Some(chunk)) => Some(Event::Received(token, chunk)),
                            (result, _) => connection.complete_empty_receive(token, result),
                        }
                    }
                    SEND => connection.complete_send(token, result, &mut self.queue),
                    _ => Some(connection.complete_connect(token, result)),
                };
                connection.queue_receive(token, &mut self.hungry);
                let open = connection.closed.is_none();
                self.release_if_done(token);
                event.filter(|_| open)
            }
        }
    }

    fn complete_accept(&mut self, result: io::Result<usize>, last: bool) -> Option<Event> {
        // SAFETY: a successful accept gives a new descriptor, which nothing else owns.
        let result = result.map(|fd| unsafe { TcpStream::from_raw_fd(fd as i32) });
        self.accepting = !last;
        if !self.listening {
            self.listener.take_if(|_| last);
            return None;
        }
        match result {
            Err(error) if error.kind() != io::ErrorKind::ConnectionAborted => {
                Some(Event::AcceptFailed(error))
            }
            result => {
                self.accept();
                result.ok().map(Event::Accepted)
            }
        }
    }

    fn release_if_done(&mut self, token: Token) {
        if let Some(connection) = self.connections.get(token)
            && let Some(farewell) = connection.closed
            && connection.link != Link::Connecting
            && connection.receive != Receive::Pending
            && connection.outgoing.is_none()
            && let Some(connection) = self.connections.remove(token)
        {
            farewell.say(connection.stream);
        }
    }
}

impl Backend for Uring {
    fn listen(&mut self, listener: TcpListener) -> io::Result<()> {
        self.listener = Some(listener);
        self.listening = true;
        self.accept();
        Ok(())
    }

    fn accept(&mut self) {
        if let Some(listener) = self.listener.as_ref().filter(|_| !self.accepting) {
            self.accepting = true;
            let accept = opcode::AcceptMulti::new(Fd(listener.as_raw_fd()));
            self.queue.start(accept.flags(libc::SOCK_CLOEXEC).build(), ACCEPT, 0);
        }
    }

    fn stop_listening(&mut self) {
        self.listening = false;
        match self.accepting {
            true => self.queue.cancel(ACCEPT, 0),
            false => self.listener = None,
        }
    }

    fn add(&mut self, stream: TcpStream, link: Link) -> io::Result<Token> {
        let fd = Fd(stream.as_raw_fd());
        let receive = Receive::Idle;
        let connection =
            Connection { stream, link, paused: false, receive, outgoing: None, closed: None };
        let (token, connection) = self.connections.insert(connection);
        if link == Link::Connecting {
            let poll = opcode::PollAdd::new(fd, libc::POLLOUT as u32);
            self.queue.start(poll.build(), CONNECT, token.index());
        }
        connection.queue_receive(token, &mut self.hungry);
        Ok(token)
    }

    fn send(&mut self, token: Token, bytes: Vec<u8>) {
        if let Some(open) = self.connections.get(token).filter(|open| open.closed.is_none())
            && open.link != Link::Connecting
            && open.outgoing.is_none()
        {
            let outgoing = open.outgoing.insert(Outgoing { bytes, written: 0 });
            self.queue.send(token, &open.stream, outgoing.rest());
        }
    }

    fn set_paused(&mut self, token: Token, paused: bool) {
        if let Some(connection) = self.connections.get(token).filter(|open| open.paused != paused) {
            connection.paused = paused;
            if paused && connection.receive == Receive::Pending {
                self.queue.cancel(RECEIVE, token.index());
            }
            connection.queue_receive(token, &mut self.hungry);
        }
    }

    fn close(&mut self, token: Token, farewell: Farewell) {
        let Some(connection) = self.connections.get(token).filter(|open| open.closed.is_none())
        else {
            return;
        };
        connection.closed = Some(farewell);
        for (operation, pending) in [
            (CONNECT, connection.link == Link::Connecting),
            (RECEIVE, connection.receive == Receive::Pending),
            (SEND, connection.outgoing.is_some()),
        ] {
            if pending {
                self.queue.cancel(operation, token.index());
            }
        }
        self.release_if_done(token);
    }

    fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        self.start_receives();
        self.enter(if self.hungry.is_empty() { timeout } else { Some(Duration::ZERO) })
    }

    fn next_event(&mut self) -> Option<Event> {
        loop {
            let completion = self.ring.completion().next()?;
            if let Some(event) = self.complete(&completion) {
                return Some(event);
            }
        }
    }
}

impl Drop for Uring {
    fn drop(&mut self) {
        self.stop_listening();
        for index in 0..self.connections.end() {
            if let Some((token, _)) = self.connections.at(index) {
                self.close(token, Farewell::Finish);
            }
        }
        while self.queue.unfinished > 0 {
            // Each time, because a watch that ended by itself has been renewed.
            self.queue.cancel(WAKE, 0);
            match self.enter(None) {
                Err(error) if error.kind() != io::ErrorKind::Interrupted => return,
                _ => while self.next_event().is_some() {},
            }
        }
        // SAFETY: every operation has ended, so the kernel holds none of this memory, and neither
        // field is used again.
        unsafe {
            ManuallyDrop::drop(&mut self.connections);
            ManuallyDrop::drop(&mut self.provided);
        }
    }
}

impl Connection {
    fn wants_bytes(&self) -> bool {
        self.link == Link::Up && !self.paused && self.closed.is_none()
    }

    fn queue_receive(&mut self, token: Token, hungry: &mut VecDeque<Token>) {
        if self.receive == Receive::Idle && self.wants_bytes() {
            self.receive = Receive::Queued;
            hungry.push_back(token);
        }
    }

    fn complete_connect(&mut self, token: Token, result: io::Result<usize>) -> Event {
        let result = result.and_then(|_| connect_result(&self.stream));
        self.link = if result.is_ok() { Link::Up } else { Link::Ended };
        result.map_or_else(|error| Event::Failed(token, error), |()| Event::Connected(token))
    }

    fn complete_empty_receive(&mut self, token: Token, result: io::Result<usize>) -> Option<Event> {
        let event = match result {
            Ok(_) => Event::Ended(token),
            Err(error) if matches!(error.raw_os_error(), Some(libc::ENOBUFS | libc::ECANCELED)) => {
                return None;
            }
            Err(error) => Event::Failed(token, error),
        };
        self.link = Link::Ended;
        Some(event)
    }

    fn complete_send(
        &mut self,
        token: Token,
        result: io::Result<usize>,
        queue: &mut Queue,
    ) -> Option<Event> {
        let mut outgoing = self.outgoing.take()?;
        match result {
            Ok(len) if self.closed.is_none() => {
                outgoing.written += len;
                if outgoing.rest().is_empty() {
                    return Some(Event::Sent(token, outgoing.bytes));
                }
                queue.send(token, &self.stream, self.outgoing.insert(outgoing).rest());
                None
            }
            result => result.err().map(|error| Event::Failed(token, error)),
        }
    }
}

fn user_data(operation: u8, index: usize) -> u64 {
    (index as u64) << 8 | u64::from(operation)
}
