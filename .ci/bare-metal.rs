//! Links the client and both its drivers, with compression and encryption. It is never run.

#![no_std]
#![no_main]

use core::hint::black_box;
use core::net::SocketAddr;
use core::pin::pin;
use core::task::{Context, Waker};

use dp_embedded::embedded_io_async::{ErrorKind, ErrorType, Read, Write};
use dp_embedded::embedded_nal::{TcpClientStack, TcpError, TcpErrorKind, nb};
use dp_embedded::embedded_nal_async::TcpConnect;
use dp_embedded::{Boot, Config, Encryption, Poller, Runner, Storage};

#[unsafe(no_mangle)]
extern "C" fn _start() {
    let Ok(key) = Encryption::new("u", "1", black_box(&[]), |bytes| bytes.fill(1)) else { return };
    let config = Config::new(black_box(&[]), "g", "s", || black_box(0)).encrypt(&key);
    let mut storage = Storage::<2, 4, 1024, 1024, 256>::new();
    let Ok((client, mut driver)) = storage.start(&config, Boot::default()) else { return };
    let _ = client.try_send(black_box(b"21.5"));
    let mut cx = Context::from_waker(Waker::noop());
    let _ = pin!(Runner::new(&mut driver, &Network).run(|_| client.flush())).poll(&mut cx);
    Poller::new(driver).poll(&mut Network);
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {}
}

#[derive(Debug)]
struct Network;

impl TcpConnect for Network {
    type Error = ErrorKind;
    type Connection<'a> = Self;

    async fn connect(&self, _: SocketAddr) -> Result<Self, ErrorKind> {
        black_box(Ok(Self))
    }
}

impl ErrorType for Network {
    type Error = ErrorKind;
}

impl Read for Network {
    async fn read(&mut self, _: &mut [u8]) -> Result<usize, ErrorKind> {
        black_box(Ok(0))
    }
}

impl Write for Network {
    async fn write(&mut self, _: &[u8]) -> Result<usize, ErrorKind> {
        black_box(Ok(0))
    }

    async fn flush(&mut self) -> Result<(), ErrorKind> {
        black_box(Ok(()))
    }
}

impl TcpError for Network {
    fn kind(&self) -> TcpErrorKind {
        TcpErrorKind::Other
    }
}

impl TcpClientStack for Network {
    type TcpSocket = ();
    type Error = Self;

    fn socket(&mut self) -> Result<(), Self> {
        black_box(Ok(()))
    }

    fn connect(&mut self, (): &mut (), _: SocketAddr) -> nb::Result<(), Self> {
        black_box(Ok(()))
    }

    fn send(&mut self, (): &mut (), _: &[u8]) -> nb::Result<usize, Self> {
        black_box(Ok(0))
    }

    fn receive(&mut self, (): &mut (), _: &mut [u8]) -> nb::Result<usize, Self> {
        black_box(Ok(0))
    }

    fn close(&mut self, (): ()) -> Result<(), Self> {
        Ok(())
    }
}
