//! QEMU's `mps2-an386`. To move to a real board, replace this module with its embassy HAL.

mod ethernet;
mod time;

use defmt_semihosting as _;
use embassy_executor::Spawner;
use embassy_net::tcp::client::{TcpClient, TcpClientState};
use embassy_net::{Config, Ipv4Address, Ipv4Cidr, Runner, StackResources, StaticConfigV4};
use semihosting::io::Read;
use static_cell::{ConstStaticCell, StaticCell};

use ethernet::Ethernet;

/// Two connections, each with 2 KiB to send from and 512 bytes to receive into.
pub type Network = TcpClient<'static, 2, 2048, 512>;

/// Starts the clock and the network.
#[inline(never)]
pub fn start(spawner: Spawner) -> Network {
    static RESOURCES: StaticCell<StackResources<2>> = StaticCell::new();
    static SOCKETS: StaticCell<TcpClientState<2, 2048, 512>> = StaticCell::new();
    static BUFFERS: ConstStaticCell<ethernet::Buffers> =
        ConstStaticCell::new(ethernet::Buffers::EMPTY);

    time::start(defmt::unwrap!(cortex_m::Peripherals::take()).SYST);
    let config = Config::ipv4_static(StaticConfigV4 {
        address: Ipv4Cidr::new(Ipv4Address::new(10, 0, 2, 15), 24),
        gateway: None,
        dns_servers: Default::default(),
    });
    let (device, resources) =
        (Ethernet::start(BUFFERS.take()), RESOURCES.init_with(StackResources::new));
    let (stack, runner) = embassy_net::new(device, config, resources, u64::from_le_bytes(random()));
    spawner.spawn(defmt::unwrap!(run_network(runner).ok()));
    TcpClient::new(stack, SOCKETS.init_with(TcpClientState::new))
}

#[embassy_executor::task]
async fn run_network(mut runner: Runner<'static, Ethernet>) -> ! {
    runner.run().await
}

/// Fills `bytes` from a true random source. This board has none, so the host's stands in.
pub fn fill_random(bytes: &mut [u8]) {
    let source = semihosting::fs::File::open(c"/dev/urandom");
    defmt::unwrap!(source.and_then(|mut source| source.read_exact(bytes)).ok());
}

/// Bytes from [`fill_random`].
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    fill_random(&mut bytes);
    bytes
}

/// Ends the emulator, with a status that says whether all went well.
pub fn exit(success: bool) -> ! {
    semihosting::process::exit(if success { 0 } else { 1 })
}

// The message is left out, since formatting it would link `core::fmt`.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    defmt::error!("panicked");
    exit(false)
}

#[defmt::panic_handler]
fn defmt_panic() -> ! {
    exit(false)
}

defmt::timestamp!("{=u32:ms}", embassy_time::Instant::now().as_millis() as u32);
