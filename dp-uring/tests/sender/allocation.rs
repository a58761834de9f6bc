//! A sender in its steady state allocates nothing, on any thread.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use dp_uring::testing::{Action, TestServer};
use dp_uring::{Config, Format};

use crate::alone::alone;
use crate::rig::*;

static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static IS_SERVER: Cell<bool> = const { Cell::new(false) };
}

struct Counting;

// SAFETY: every call goes to the system's allocator unchanged. The provided `realloc` and
// `alloc_zeroed` call `alloc`, so they count too.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add((!IS_SERVER.get()).into(), Relaxed);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

on_all!(steady_sending_allocates_nothing);

fn steady_sending_allocates_nothing(driver: Driver) {
    alone(|| {
        let server = TestServer::start();
        server.keep_marks();
        server.on_frame(|_| {
            IS_SERVER.set(true);
            Action::Ack
        });
        let sent = records(0..10_050);
        for format in [Format::Binary, Format::TextLines] {
            // Each round has batches that fill, one that lingers, and callers that wait for room.
            let config =
                Config { format, batch_records: 100, memory: 128 << 10, ..config_to(&server) };
            let sender = driver.start(config);
            let producer = sender.stream("a");
            let round = || {
                let (before, delivered) =
                    (ALLOCATIONS.load(Relaxed), sender.stats().delivered_records);
                for record in &sent {
                    producer.send(record).unwrap();
                    sender.send("g", "b", record).unwrap();
                }
                wait_until(|| {
                    sender.stats().delivered_records == delivered + 2 * sent.len() as u64
                });
                ALLOCATIONS.load(Relaxed) - before
            };
            // Buffers and queues grow until they have met their largest load, and when that is
            // depends on the scheduler. Anything paid per record, batch or wake-up shows every time.
            let mut counts = Vec::new();
            while !counts.ends_with(&[0; 3]) {
                assert!(counts.len() < 40, "allocations in each round: {counts:?}");
                counts.push(round());
            }
            assert!(counts[0] > 0, "the allocator counts");
        }
    });
}
