//! As much of a LAN9118 driver as QEMU's model of it needs.

use core::cell::Cell;
use core::task::{Context, Waker};

use cortex_m::interrupt::InterruptNumber;
use cortex_m::peripheral::NVIC;
use cortex_m_rt::exception;
use critical_section::Mutex;
use embassy_net::driver::{self, Capabilities, HardwareAddress, LinkState};

const MAC_ADDRESS: [u8; 6] = [0x52, 0x54, 0x00, 0x12, 0x34, 0x56];
const MTU: usize = 1514;
const CRC_LEN: usize = 4;

static WAKER: Mutex<Cell<Option<Waker>>> = Mutex::new(Cell::new(None));

#[derive(Clone, Copy)]
enum Register {
    RxData = 0x00,
    TxData = 0x20,
    RxStatus = 0x40,
    IrqConfig = 0x54,
    IntStatus = 0x58,
    IntEnable = 0x5C,
    TxConfig = 0x70,
    RxFifoInfo = 0x7C,
    MacCommand = 0xA4,
    MacData = 0xA8,
}

/// The bit of `IntStatus` and `IntEnable` for a received frame.
const RECEIVED: u32 = 8;

impl Register {
    fn address(self) -> *mut u32 {
        (0x4020_0000 + self as usize) as *mut u32
    }

    fn read(self) -> u32 {
        // SAFETY: an aligned register of this board, which no Rust value overlaps.
        unsafe { self.address().read_volatile() }
    }

    fn write(self, value: u32) {
        // SAFETY: as in `read`. The chip has no DMA.
        unsafe { self.address().write_volatile(value) }
    }
}

fn write_mac_register(index: u32, value: u32) {
    Register::MacData.write(value);
    Register::MacCommand.write(1 << 31 | index);
}

#[derive(Clone, Copy)]
struct Interrupt;

// SAFETY: the number never changes, and is the chip's on this board.
unsafe impl InterruptNumber for Interrupt {
    fn number(self) -> u16 {
        13
    }
}

// SAFETY: the only interrupt that is unmasked is the chip's, and it uses a critical section.
#[exception]
unsafe fn DefaultHandler(_: i16) {
    Register::IntStatus.write(RECEIVED);
    if let Some(waker) = critical_section::with(|cs| WAKER.borrow(cs).take()) {
        waker.wake();
    }
}

type Words = [[u8; 4]; (MTU + CRC_LEN).div_ceil(4)];

pub(super) struct Buffers {
    rx: Words,
    tx: Words,
}

impl Buffers {
    pub(super) const EMPTY: Self = Self { rx: [[0; 4]; _], tx: [[0; 4]; _] };
}

pub(super) struct Ethernet(&'static mut Buffers);

impl Ethernet {
    pub(super) fn start(buffers: &'static mut Buffers) -> Self {
        let [a, b, c, d, e, f] = MAC_ADDRESS;
        write_mac_register(3, u32::from_le_bytes([a, b, c, d]));
        write_mac_register(2, u32::from_le_bytes([e, f, 0, 0]));
        // The transmitter on, with overruns of its status queue allowed; then both directions.
        Register::TxConfig.write(6);
        write_mac_register(1, 0xC);
        Register::IntEnable.write(RECEIVED);
        Register::IrqConfig.write(0x111);
        // SAFETY: no critical section here works by masking this interrupt.
        unsafe { NVIC::unmask(Interrupt) };
        Self(buffers)
    }
}

impl driver::Driver for Ethernet {
    type RxToken<'a> = Token<'a>;
    type TxToken<'a> = Token<'a>;

    fn receive(&mut self, cx: &mut Context<'_>) -> Option<(Token<'_>, Token<'_>)> {
        critical_section::with(|cs| WAKER.borrow(cs).set(Some(cx.waker().clone())));
        let waiting = Register::RxFifoInfo.read() >> 16 & 0xFF;
        (waiting > 0).then_some((Token(&mut self.0.rx), Token(&mut self.0.tx)))
    }

    fn transmit(&mut self, _: &mut Context<'_>) -> Option<Token<'_>> {
        Some(Token(&mut self.0.tx))
    }

    fn link_state(&mut self, _: &mut Context<'_>) -> LinkState {
        LinkState::Up
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::default();
        capabilities.max_transmission_unit = MTU;
        capabilities
    }

    fn hardware_address(&self) -> HardwareAddress {
        HardwareAddress::Ethernet(MAC_ADDRESS)
    }
}

pub(super) struct Token<'a>(&'a mut Words);

impl driver::RxToken for Token<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, take: F) -> R {
        let len = (Register::RxStatus.read() >> 16 & 0x3FFF) as usize;
        for index in 0..len.div_ceil(4) {
            let word = Register::RxData.read().to_le_bytes();
            if let Some(place) = self.0.get_mut(index) {
                *place = word;
            }
        }
        take(&mut self.0.as_flattened_mut()[..len.saturating_sub(CRC_LEN).min(MTU)])
    }
}

impl driver::TxToken for Token<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, fill: F) -> R {
        let result = fill(&mut self.0.as_flattened_mut()[..len]);
        // One buffer that is both the first and the last of its frame.
        Register::TxData.write(0x3000 | len as u32);
        Register::TxData.write(len as u32);
        for word in &self.0[..len.div_ceil(4)] {
            Register::TxData.write(u32::from_le_bytes(*word));
        }
        result
    }
}
