//! The driver for an executor.

use core::cell::RefCell;
use core::convert::Infallible;
use core::future::poll_fn;
use core::task::Poll;

use dp_core::Millis;
use embassy_futures::select::{Either, select, select_array};
use embassy_futures::yield_now;
use embedded_io_async::{Read, Write};
use embedded_nal_async::TcpConnect;

use crate::Driver;
use crate::client::borrow;
use crate::driver::Event;
use crate::link::{Link, Need};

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
> {
    driver: &'r Driver<'a, NODES, FRAME, TABLE>,
    network: &'r C,
    sockets: [RefCell<Option<C::Connection<'r>>>; NODES],
}

#[expect(clippy::manual_async_fn, reason = "an async fn stores its arguments twice")]
impl<'r, 'a, C: TcpConnect, const NODES: usize, const FRAME: usize, const TABLE: usize>
    Runner<'r, 'a, C, NODES, FRAME, TABLE>
{
    /// Starts with no connections.
    pub fn new(driver: &'r mut Driver<'a, NODES, FRAME, TABLE>, network: &'r C) -> Self {
        Self { driver, network, sockets: [const { RefCell::new(None) }; NODES] }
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
        let this = &*self;
        async move {
            // The links are polled after the sender, in the same task. That is why they need no
            // waker to learn of what it has decided.
            let links = core::array::from_fn::<_, NODES, _>(|index| this.carry(index));
            match select(this.decide(sleep), select_array(links)).await {}
        }
    }

    fn decide<S: Future>(&self, sleep: impl Fn(Millis) -> S) -> impl Future<Output = Infallible> {
        async move {
            loop {
                let deadline = self.driver.advance();
                let wait = deadline.since(self.driver.client.state().config.now());
                let stirred = poll_fn(move |cx| self.driver.poll_stirred(cx));
                select(stirred, sleep(wait)).await;
            }
        }
    }

    fn carry(&self, index: usize) -> impl Future<Output = Infallible> {
        let link = &self.driver.links[index];
        let socket = &self.sockets[index];
        async move {
            loop {
                let event = if link.progress.need().is_closed() {
                    *borrow(socket) = None;
                    until(link, |need| need == Need::Connect).await;
                    let Some(address) = self.driver.address(link) else { continue };
                    match select(
                        until(link, |need| need != Need::Connect),
                        self.network.connect(address),
                    )
                    .await
                    {
                        Either::First(()) => continue,
                        Either::Second(Err(_)) => Event::Lost,
                        Either::Second(Ok(connection)) => {
                            *borrow(socket) = Some(connection);
                            Event::Connected
                        }
                    }
                } else {
                    match select(until(link, Need::is_closed), transfer(link, socket)).await {
                        Either::First(()) => continue,
                        Either::Second(event) => event.unwrap_or(Event::Lost),
                    }
                };
                self.driver.report(link, event);
                // The sender has its turn before the next call, and so do other tasks.
                yield_now().await;
            }
        }
    }
}

/// Makes one call on a connection. Replies that have come are read before anything is written.
#[expect(clippy::manual_async_fn, reason = "an async fn stores its arguments twice")]
#[expect(clippy::await_holding_refcell_ref, reason = "a link lends its buffers to its own socket")]
fn transfer<const FRAME: usize>(
    link: &Link<FRAME>,
    socket: &RefCell<Option<impl Read + Write>>,
) -> impl Future<Output = Option<Event>> {
    async move {
        let mut socket = borrow(socket);
        {
            let mut inbox = borrow(&link.inbox);
            let read = socket.as_mut()?.read(inbox.space());
            if let Either::First(read) = select(read, until(link, |need| need != Need::Read)).await
            {
                return read.ok().map(Event::Read);
            }
        }
        if link.progress.need() == Need::Flush {
            return socket.as_mut()?.flush().await.ok().map(|()| Event::Flushed);
        }
        let frame = borrow(&link.frame);
        socket.as_mut()?.write(link.progress.output(&*frame)).await.ok().map(Event::Wrote)
    }
}

fn until<const FRAME: usize>(
    link: &Link<FRAME>,
    test: impl Fn(Need) -> bool,
) -> impl Future<Output = ()> {
    poll_fn(move |_| if test(link.progress.need()) { Poll::Ready(()) } else { Poll::Pending })
}
