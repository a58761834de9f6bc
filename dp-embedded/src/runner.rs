//! The driver for an executor.

use core::convert::Infallible;
use core::future::poll_fn;
use core::pin::Pin;
use core::task::{Context, Poll};

use dp_core::Millis;
use embassy_futures::select::{Either, select, select_array};
use embassy_futures::yield_now;
use embedded_io_async::{Read, Write};
use embedded_nal_async::TcpConnect;

use crate::Driver;
use crate::client::borrow;
use crate::driver::Event;
use crate::link::{Link, Need, Progress};

/// Moves records over an [`embedded_nal_async`] stack, such as embassy-net or TLS on top of it.
///
/// It owns the connections, and dropping it closes them. Another can be made for the same driver,
/// as when a modem is powered up again; it resends what was not acknowledged.
///
/// A connection's `read` must lose nothing when it is dropped unfinished, which happens whenever
/// there is something to write.
pub struct Runner<
    'r,
    'a,
    C: TcpConnect,
    const NODES: usize,
    const FRAME: usize,
    const TABLE: usize = 0,
    const REPLY: usize = 128,
> {
    shared: Shared<'r, 'a, C, NODES, FRAME, TABLE, REPLY>,
    sockets: [Option<C::Connection<'r>>; NODES],
}

/// What each node's future needs, behind one pointer.
struct Shared<
    'r,
    'a,
    C,
    const NODES: usize,
    const FRAME: usize,
    const TABLE: usize,
    const REPLY: usize,
> {
    driver: &'r Driver<'a, NODES, FRAME, TABLE, REPLY>,
    network: &'r C,
}

impl<
    'r,
    'a,
    C: TcpConnect,
    const NODES: usize,
    const FRAME: usize,
    const TABLE: usize,
    const REPLY: usize,
> Runner<'r, 'a, C, NODES, FRAME, TABLE, REPLY>
{
    /// Starts with no connections.
    pub fn new(driver: &'r mut Driver<'a, NODES, FRAME, TABLE, REPLY>, network: &'r C) -> Self {
        Self { shared: Shared { driver, network }, sockets: [const { None }; NODES] }
    }

    /// Connects, sends and retries for as long as it is polled. `sleep` waits for the client's
    /// next deadline, and nothing else wakes an idle device.
    ///
    /// It is safe to drop, and the next call goes on with the same connections, mid-frame if need
    /// be. If a connection's `write` or `flush` is not safe to drop, drop the runner as well.
    pub fn run<S: Future>(
        &mut self,
        sleep: impl Fn(Millis) -> S,
    ) -> impl Future<Output = Infallible> {
        let mut nodes = 0;
        let links = self.sockets.each_mut().map(|socket| {
            nodes += 1;
            self.shared.carry(nodes - 1, socket)
        });
        // The links are polled after the sender, in the same task. That is why they need no waker
        // to learn of what it has decided.
        Endless { tasks: select(self.shared.decide(sleep), select_array(links)) }
    }
}

pin_project_lite::pin_project! {
    /// An async block would do, but would keep a copy of the tasks on the stack at every poll.
    struct Endless<F> {
        #[pin]
        tasks: F,
    }
}

impl<F: Future<Output = Either<Infallible, (Infallible, usize)>>> Future for Endless<F> {
    type Output = Infallible;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Infallible> {
        self.project().tasks.poll(cx).map(|ended| match ended {})
    }
}

#[expect(clippy::manual_async_fn, reason = "an async fn stores its arguments twice")]
impl<
    'r,
    C: TcpConnect,
    const NODES: usize,
    const FRAME: usize,
    const TABLE: usize,
    const REPLY: usize,
> Shared<'r, '_, C, NODES, FRAME, TABLE, REPLY>
{
    fn decide<S: Future>(&self, sleep: impl Fn(Millis) -> S) -> impl Future<Output = Infallible> {
        async move {
            loop {
                let deadline = self.driver.advance();
                let wait = deadline.since(self.driver.client.state().config.now());
                select(poll_fn(move |cx| self.driver.poll_stirred(cx)), sleep(wait)).await;
            }
        }
    }

    fn carry(
        &self,
        node: u8,
        socket: &mut Option<C::Connection<'r>>,
    ) -> impl Future<Output = Infallible> {
        async move {
            loop {
                let progress = &self.link(node).progress;
                let event = match (progress.need(), &mut *socket) {
                    (Need::None, _) => {
                        *socket = None;
                        until(progress, |need| need != Need::None).await;
                        continue;
                    }
                    (Need::Connect, _) => {
                        *socket = None;
                        let Some(address) = self.driver.address(self.link(node)) else { continue };
                        let given_up = until(progress, |need| need != Need::Connect);
                        match select(given_up, self.network.connect(address)).await {
                            Either::First(()) => continue,
                            Either::Second(Err(_)) => Event::Lost,
                            Either::Second(Ok(connection)) => {
                                *socket = Some(connection);
                                Event::Connected
                            }
                        }
                    }
                    // An earlier runner took the connection with it.
                    (_, None) => Event::Lost,
                    (_, Some(socket)) => {
                        let given_up = until(progress, Need::is_closed);
                        match select(given_up, transfer(self.link(node), socket)).await {
                            Either::First(()) => continue,
                            Either::Second(event) => event.unwrap_or(Event::Lost),
                        }
                    }
                };
                self.driver.report(self.link(node), event);
                // The sender has its turn before the next call, and so do other tasks.
                yield_now().await;
            }
        }
    }

    #[inline(never)]
    fn link(&self, node: u8) -> &Link<FRAME, REPLY> {
        &self.driver.links[usize::from(node)]
    }
}

/// Makes one call on a connection. Replies that have come are read before anything is written.
#[expect(clippy::manual_async_fn, reason = "an async fn stores its arguments twice")]
#[expect(clippy::await_holding_refcell_ref, reason = "a link lends its buffers to its own socket")]
fn transfer<const FRAME: usize, const REPLY: usize, S: Read + Write>(
    link: &Link<FRAME, REPLY>,
    socket: &mut S,
) -> impl Future<Output = Result<Event, S::Error>> {
    async move {
        {
            let mut inbox = borrow(&link.inbox);
            let has_output = until(&link.progress, |need| need != Need::Read);
            if let Either::First(read) = select(socket.read(inbox.space()), has_output).await {
                return read.map(Event::Read);
            }
        }
        if link.progress.need() == Need::Flush {
            return socket.flush().await.map(|()| Event::Flushed);
        }
        let frame = borrow(&link.frame);
        socket.write(link.progress.output(&*frame)).await.map(Event::Wrote)
    }
}

fn until(progress: &Progress, test: impl Fn(Need) -> bool) -> impl Future<Output = ()> {
    poll_fn(move |_| if test(progress.need()) { Poll::Ready(()) } else { Poll::Pending })
}
