//! The driver for a superloop.

use dp_core::Millis;
use embedded_nal::{TcpClientStack, nb};

use crate::Driver;
use crate::client::borrow;
use crate::driver::Event;
use crate::link::{Link, Need};

/// Moves records over an [`embedded_nal`] stack, such as smoltcp's, without an executor.
///
/// ```
/// # use dp_embedded::{Client, Driver, Poller};
/// # fn sleep_at_most(_: u32) {}
/// # fn read_sensor() -> Option<[u8; 4]> { None }
/// fn superloop<S>(client: Client, driver: Driver<2, 1024>, mut stack: S) -> !
/// where
///     S: embedded_nal::TcpClientStack,
/// {
///     let mut poller = Poller::new(driver);
///     loop {
///         if let Some(reading) = read_sensor() {
///             let _ = client.try_send(&reading);
///         }
///         sleep_at_most(poller.poll(&mut stack));
///     }
/// }
/// ```
pub struct Poller<
    'a,
    S: TcpClientStack,
    const NODES: usize,
    const FRAME: usize,
    const TABLE: usize = 0,
    const REPLY: usize = 128,
> {
    driver: Driver<'a, NODES, FRAME, TABLE, REPLY>,
    sockets: [Option<S::TcpSocket>; NODES],
}

impl<
    'a,
    S: TcpClientStack,
    const NODES: usize,
    const FRAME: usize,
    const TABLE: usize,
    const REPLY: usize,
> Poller<'a, S, NODES, FRAME, TABLE, REPLY>
{
    /// Starts with no sockets.
    pub fn new(driver: Driver<'a, NODES, FRAME, TABLE, REPLY>) -> Self {
        Self { driver, sockets: [const { None }; NODES] }
    }

    /// Takes one step on each connection, and never blocks.
    ///
    /// Gives how long the device may sleep unless the network stirs or a record is queued: 0 when
    /// there is more to do at once.
    pub fn poll(&mut self, stack: &mut S) -> Millis {
        let deadline = self.driver.advance();
        for (link, socket) in self.driver.links.iter().zip(&mut self.sockets) {
            match Self::step(&self.driver, link, socket, stack) {
                Ok(event) => self.driver.report(link, event),
                Err(nb::Error::WouldBlock) => {}
                Err(nb::Error::Other(_)) => self.driver.report(link, Event::Lost),
            }
            if link.progress.need() == Need::None
                && let Some(socket) = socket.take()
            {
                let _ = stack.close(socket);
            }
        }
        let state = self.driver.client.state();
        if state.stirred { 0 } else { deadline.since(state.config.now()) }
    }

    /// Closes every socket, as before the network is powered down. The next
    /// [`poll`](Self::poll) connects again, and resends what was not acknowledged.
    pub fn disconnect(&mut self, stack: &mut S) {
        for (link, socket) in self.driver.links.iter().zip(&mut self.sockets) {
            if let Some(socket) = socket.take() {
                let _ = stack.close(socket);
                self.driver.report(link, Event::Lost);
            }
        }
    }

    fn step(
        driver: &Driver<'a, NODES, FRAME, TABLE, REPLY>,
        link: &Link<FRAME, REPLY>,
        socket: &mut Option<S::TcpSocket>,
        stack: &mut S,
    ) -> nb::Result<Event, S::Error> {
        let (need, socket) = match (link.progress.need(), socket) {
            (Need::None, _) => return Err(nb::Error::WouldBlock),
            (need, Some(socket)) => (need, socket),
            (Need::Connect, vacant) => (Need::Connect, vacant.insert(stack.socket()?)),
            (_, None) => return Ok(Event::Lost),
        };
        if need == Need::Connect {
            let Some(address) = driver.address(link) else { return Ok(Event::Lost) };
            return stack.connect(socket, address).map(|()| Event::Connected);
        }
        match (stack.receive(socket, borrow(&link.inbox).space()), need) {
            // Stacks built on smoltcp say "nothing yet" with 0, and report a close as an error.
            (Ok(0) | Err(nb::Error::WouldBlock), Need::Write) => {
                match stack.send(socket, link.progress.output(&*borrow(&link.frame)))? {
                    0 => Err(nb::Error::WouldBlock),
                    count => Ok(Event::Wrote(count)),
                }
            }
            (Ok(0) | Err(nb::Error::WouldBlock), Need::Flush) => Ok(Event::Flushed),
            (Ok(0), _) => Err(nb::Error::WouldBlock),
            (read, _) => read.map(Event::Read),
        }
    }
}
