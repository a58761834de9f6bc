//! The gateway without the client, to subtract from its size.
//!
//! It takes the same readings and makes the same calls on the same two sockets, so that the
//! network stack is linked in whole, but it speaks no protocol and keeps nothing.

#![no_std]
#![no_main]

use core::hint::black_box;
use core::net::SocketAddr;

use embassy_executor::Spawner;
use embassy_futures::select::{select, select_array};
use embedded_io_async::{Read, Write};
use embedded_nal_async::TcpConnect;
use gateway::{NODES, READINGS, board, read_sensor};

#[embassy_executor::main]
async fn main(spawner: Spawner) {
    let network = board::start(spawner);
    black_box(board::random::<20>());
    select(report(), select_array(NODES.each_ref().map(|node| echo(&network, node)))).await;
    board::exit(true)
}

async fn report() {
    for number in 0..READINGS {
        // The reading is held while the task waits, as it is in a send.
        let reading = read_sensor(number).await;
        embassy_futures::yield_now().await;
        black_box(&reading);
        if number % 2000 == 1999 {
            defmt::info!("{=u32} readings taken", number + 1);
        }
    }
}

async fn echo(network: &board::Network, node: &SocketAddr) -> Option<()> {
    let mut connection = network.connect(*node).await.ok()?;
    let mut byte = [0];
    loop {
        connection.read(&mut byte).await.ok()?;
        connection.write(&byte).await.ok()?;
        connection.flush().await.ok()?;
    }
}
