//! The parts of the gateway that have nothing to do with dp: the board, and a made-up sensor.

#![no_std]

pub mod board;
#[cfg(feature = "gauge")]
pub mod gauge;

use core::net::{IpAddr, Ipv4Addr, SocketAddr};

use embassy_time::Timer;

/// The collector and its standby. These addresses exist only inside QEMU.
pub const NODES: [SocketAddr; 2] = [
    SocketAddr::new(IpAddr::V4(Ipv4Addr::new(10, 0, 2, 100)), 46801),
    SocketAddr::new(IpAddr::V4(Ipv4Addr::new(10, 0, 2, 101)), 46801),
];

/// How many readings to take.
pub const READINGS: u32 = 10_000;

/// Waits for the next reading, which comes about twice a millisecond.
pub async fn read_sensor(number: u32) -> [u8; 44] {
    if number.is_multiple_of(4) {
        Timer::after_millis(2).await;
    }
    let mut text = *br#"{"reading":"00000","sensor":"t1","deciC":00}"#;
    write_digits(&mut text[12..17], number);
    write_digits(&mut text[41..43], 50 + number / 100 % 40);
    text
}

fn write_digits(digits: &mut [u8], mut value: u32) {
    for digit in digits.iter_mut().rev() {
        *digit = b'0' + (value % 10) as u8;
        value /= 10;
    }
}
