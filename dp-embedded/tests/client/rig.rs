//! A device: a client, one of its drivers, and an executor that jumps from deadline to deadline.

use std::future::{pending, poll_fn};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};

use dp_embedded::{Boot, Client, Config, Driver, Poller, Runner, Storage};

use crate::network::{self, Network, now, poll_time, sleep};

const fn node(index: u16) -> SocketAddr {
    SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), index)
}

pub(crate) const ONE: Config = Config::new(&[node(0)], "g", "s", || now() as u32);
pub(crate) const TWO: Config = Config::new(&[node(0), node(1)], "g", "s", || now() as u32);
pub(crate) const BOOT: Boot = Boot { id: Some(1), seed: 7 };
pub(crate) const QUEUE: usize = 16_384;

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Runner,
    Poller,
}

pub(crate) fn leak<T>(value: T) -> &'static mut T {
    Box::leak(Box::new(value))
}

pub(crate) fn start(
    config: Config<'static>,
    boot: Boot,
) -> (Client<'static>, Driver<'static, 2, 512, 64>) {
    leak(Storage::<2, 4, QUEUE, 512, 64>::new()).start(leak(config), boot).unwrap()
}

pub(crate) fn readings(numbers: std::ops::Range<usize>) -> Vec<Vec<u8>> {
    numbers.map(|number| format!("reading {number:05}").into()).collect()
}

#[derive(Default)]
pub(crate) struct Flag(AtomicBool);

impl Flag {
    pub(crate) fn take(&self) -> bool {
        self.0.swap(false, Relaxed)
    }
}

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

pub(crate) struct Rig {
    pub(crate) client: Client<'static>,
    pub(crate) network: Network,
    /// How often the device has woken from sleep.
    pub(crate) wakings: usize,
    driver: Pin<Box<dyn Future<Output = ()>>>,
    /// A superloop polls after its own work; a task is polled only when woken.
    kind: Kind,
}

impl Rig {
    pub(crate) fn new(kind: Kind, config: Config<'static>) -> Self {
        Self::boot(kind, config, BOOT, Network::new())
    }

    pub(crate) fn boot(kind: Kind, config: Config<'static>, boot: Boot, network: Network) -> Self {
        let ((client, mut driver), mut stack) = (start(config, boot), network.clone());
        let driver = Box::pin(async move {
            if let Kind::Runner = kind {
                match Runner::new(&mut driver, &stack).run(sleep).await {}
            }
            let mut poller = Poller::new(driver);
            poll_fn(|cx| {
                if poll_time(now() + u64::from(poller.poll(&mut stack))).is_ready() {
                    cx.waker().wake_by_ref();
                }
                Poll::Pending
            })
            .await
        });
        Self { client, network, wakings: 0, driver, kind }
    }

    /// Runs the driver beside `work`, for at most `limit` milliseconds.
    pub(crate) fn within<T>(&mut self, limit: u64, work: impl Future<Output = T>) -> Option<T> {
        let (end, mut work) = (now() + limit, pin!(work));
        let [for_work, for_driver] = [(); 2].map(|()| Arc::new(Flag(true.into())));
        let mut alarms = [None; 2];
        for _ in 0..5_000_000 {
            let worked = for_work.take();
            if worked {
                let waker = Waker::from(for_work.clone());
                if let Poll::Ready(value) = work.as_mut().poll(&mut Context::from_waker(&waker)) {
                    return Some(value);
                }
                alarms[0] = network::take_alarm();
            }
            if for_driver.take() || worked && matches!(self.kind, Kind::Poller) {
                let waker = Waker::from(for_driver.clone());
                let _ = self.driver.as_mut().poll(&mut Context::from_waker(&waker));
                alarms[1] = network::take_alarm();
            } else if !worked {
                let next = alarms.into_iter().flatten().min().filter(|&next| next <= end);
                network::set_now(next.unwrap_or(end));
                next?;
                self.wakings += 1;
                for (alarm, flag) in alarms.iter().zip([&for_work, &for_driver]) {
                    flag.0.store(*alarm == next, Relaxed);
                }
            }
        }
        panic!("the driver spins");
    }

    pub(crate) fn wait(&mut self, millis: u64) {
        self.within(millis, pending::<()>());
    }

    pub(crate) fn queue(&self, records: &[Vec<u8>]) {
        records.iter().for_each(|record| self.client.try_send(record).unwrap());
    }

    /// Sends and flushes.
    #[track_caller]
    pub(crate) fn deliver(&mut self, records: &[Vec<u8>]) {
        let client = self.client;
        let work = async {
            for record in records {
                client.send(record).await?;
            }
            client.flush().await
        };
        assert_eq!(self.within(120_000, work), Some(Ok(())));
    }

    pub(crate) fn stored(&self, node: usize) -> Vec<Vec<u8>> {
        self.network.server(node).records()
    }
}
