//! Sends 10,000 readings to a collector, or to its standby, and ends once they are all stored.

#![no_std]
#![no_main]

use dp_embedded::{Boot, Client, Config, Error, Runner, Storage};
use embassy_executor::Spawner;
use embassy_futures::select::{Either, select};
use embassy_time::{Instant, Timer};
use gateway::{NODES, READINGS, board, read_sensor};
use static_cell::ConstStaticCell;

const SNAPPY_TABLE: usize = if cfg!(feature = "snappy") { 256 } else { 0 };

/// Two nodes, four batches in flight, 16 KiB of readings, frames of 2 KiB.
static STORAGE: ConstStaticCell<Storage<2, 4, 16_384, 2048, SNAPPY_TABLE>> =
    ConstStaticCell::new(Storage::new());

static CONFIG: Config =
    Config::new(&NODES, "plant", "boiler", || Instant::now().as_millis() as u32);

#[embassy_executor::main]
async fn main(spawner: Spawner) {
    let network = board::start(spawner);
    // With no true random source, join the chip's serial number to a boot counter instead.
    let boot = Boot {
        id: Some(u128::from_le_bytes(board::random())),
        seed: u32::from_le_bytes(board::random()),
    };
    let (client, mut driver) = defmt::unwrap!(STORAGE.take().start(config(), boot).ok());
    let mut runner = Runner::new(&mut driver, &network);

    let work = select(report(client), runner.run(|millis| Timer::after_millis(millis.into())));
    #[cfg(feature = "gauge")]
    let work = gateway::gauge::watch(work);
    let Either::First(result) = work.await;

    #[cfg(feature = "gauge")]
    gateway::gauge::report();
    board::exit(result.is_ok())
}

async fn report(client: Client<'_>) -> Result<(), Error> {
    for number in 0..READINGS {
        let reading = read_sensor(number).await;
        // This waits while the queue is full. `try_send` would say so instead.
        client.send(&reading).await?;
        if number % 2000 == 1999 {
            defmt::info!("{=u32} readings taken", number + 1);
        }
    }
    client.flush().await?;
    defmt::info!("{=u32} readings delivered", client.stats().delivered);
    Ok(())
}

#[cfg(not(feature = "encrypt"))]
fn config() -> &'static Config<'static> {
    &CONFIG
}

/// `RSA_MODULUS` names a file with the modulus of the collector's key, in big-endian bytes.
#[cfg(feature = "encrypt")]
#[inline(never)]
fn config() -> &'static Config<'static> {
    use dp_embedded::Encryption;
    use static_cell::StaticCell;

    static ENCRYPTION: StaticCell<Encryption> = StaticCell::new();
    static ENCRYPTED: StaticCell<Config> = StaticCell::new();
    let wrap =
        || Encryption::new("gateway", "1", include_bytes!(env!("RSA_MODULUS")), board::fill_random);
    #[cfg(feature = "gauge")]
    defmt::info!("key wrap: {=usize} bytes", gateway::gauge::measure(32_768, wrap).1);
    ENCRYPTED.init(CONFIG.encrypt(ENCRYPTION.init(defmt::unwrap!(wrap()))))
}
