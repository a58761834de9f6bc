//! Measures the stack that a future uses.

use core::future::poll_fn;
use core::hint::black_box;
use core::pin::{Pin, pin};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const PAINT: u32 = 0xC0DE_57AC;

static PEAK: AtomicUsize = AtomicUsize::new(0);

/// Runs `future`, and notes the most stack that any one poll of it takes.
pub async fn watch<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    // Through a pointer that the compiler cannot follow, its frame lies below the mark.
    let mut future: Pin<&mut dyn Future<Output = T>> = future.as_mut();
    poll_fn(|cx| {
        let (result, used) = measure(4096, || black_box(&mut future).as_mut().poll(cx));
        PEAK.fetch_max(used, Relaxed);
        result
    })
    .await
}

/// Calls `job` with interrupts off, and gives how many of the next `reach` bytes of stack it used.
#[inline(never)]
pub fn measure<T>(reach: usize, mut job: impl FnMut() -> T) -> (T, usize) {
    let job: &mut dyn FnMut() -> T = &mut job;
    cortex_m::interrupt::free(|_| {
        let top = cortex_m::register::msp::read() as usize;
        let mut at = top - reach;
        while at < top {
            // SAFETY: with interrupts off, nothing lives below the stack pointer.
            unsafe { (at as *mut u32).write_volatile(PAINT) };
            at += 4;
        }
        let result = black_box(job)();
        at = top - reach;
        // SAFETY: as above.
        while at < top && unsafe { (at as *const u32).read_volatile() } == PAINT {
            at += 4;
        }
        (result, top - at)
    })
}

/// Logs the peak.
pub fn report() {
    defmt::info!("stack: {=usize} bytes", PEAK.load(Relaxed));
}
