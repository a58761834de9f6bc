//! embassy-time's driver, on a SysTick of 1 kHz.

use core::cell::RefCell;
use core::task::Waker;

use cortex_m::peripheral::{SYST, syst::SystClkSource};
use cortex_m_rt::exception;
use critical_section::Mutex;
use embassy_time_queue_utils::Queue;

const CORE_HZ: u32 = 25_000_000;

struct Ticks(Mutex<RefCell<(u64, Queue)>>);

embassy_time_driver::time_driver_impl!(
    static TICKS: Ticks = Ticks(Mutex::new(RefCell::new((0, Queue::new()))))
);

impl embassy_time_driver::Driver for Ticks {
    fn now(&self) -> u64 {
        critical_section::with(|cs| self.0.borrow_ref(cs).0)
    }

    fn schedule_wake(&self, at: u64, waker: &Waker) {
        critical_section::with(|cs| self.0.borrow_ref_mut(cs).1.schedule_wake(at, waker));
    }
}

pub(super) fn start(mut systick: SYST) {
    systick.set_clock_source(SystClkSource::Core);
    systick.set_reload(CORE_HZ / 1000 - 1);
    systick.clear_current();
    systick.enable_interrupt();
    systick.enable_counter();
}

#[exception]
fn SysTick() {
    critical_section::with(|cs| {
        let (now, queue) = &mut *TICKS.0.borrow_ref_mut(cs);
        *now += 1;
        queue.next_expiration(*now);
    });
}
