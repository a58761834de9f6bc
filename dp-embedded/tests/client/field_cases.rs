//! Failures that users of other firmware clients have met.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use dp_embedded::{Backoff, Boot, Runner};
use embassy_futures::select::{Either, select};

use crate::network::{LATENCY, Network, now, set_now, sleep, take_alarm};
use crate::rig::{BOOT, Kind, ONE, Rig, readings, start};
use crate::server::{Fault, Mode, unix_seconds};

for_both_drivers!(
    f1_three_bytes_at_a_time,
    f2_a_silent_peer,
    f2_a_reset_during_a_write,
    f3_the_clock_wraps,
    f4_no_calendar_at_boot,
    a_reboot_whose_random_source_repeats,
);

fn gaps(times: &[u64]) -> Vec<u64> {
    times.windows(2).map(|pair| pair[1] - pair[0]).collect()
}

fn f1_three_bytes_at_a_time(kind: Kind) {
    for stock in [false, true] {
        let mut rig = Rig::new(kind, ONE);
        rig.network.world().step = 3;
        rig.network.server(0).stock = stock;
        rig.deliver(&readings(0..300));
        assert_eq!(rig.stored(0), readings(0..300));
        assert_eq!(rig.network.server(0).connects.len(), 1);
    }
}

/// Run number `cut` drops the sending, flushing and running futures after that many polls.
#[test]
fn f1_every_future_is_dropped_at_every_await() {
    let records = readings(0..7);
    for cut in 1.. {
        let network = Network::new();
        network.world().step = 3;
        // With no id, a lost acknowledgement would show as a repeat.
        let (client, mut driver) = start(ONE.batch_records(3), Boot::default());
        let mut runner = Runner::new(&mut driver, &network);
        let mut attempt = |polls| {
            let work = async {
                for record in &records[client.stats().accepted as usize..] {
                    client.send(record).await?;
                    embassy_futures::yield_now().await;
                }
                client.flush().await
            };
            let mut both = pin!(select(work, runner.run(sleep)));
            (0..polls).any(|_| {
                let ended = both.as_mut().poll(&mut Context::from_waker(Waker::noop()));
                set_now(now() + 1);
                matches!(ended, Poll::Ready(Either::First(Ok(()))))
            })
        };
        let uncut = attempt(cut);
        assert!(attempt(100_000), "cut at {cut}");
        drop(runner);
        let server = network.server(0);
        assert_eq!((server.records(), server.torn), (records.clone(), 0), "cut at {cut}");
        assert_eq!((server.heartbeats.len(), client.stats().delivered), (1, 7), "cut at {cut}");
        if uncut {
            assert!(cut > 300, "only {cut} points were tried");
            break;
        }
    }
    take_alarm();
}

#[test]
fn f1_a_send_that_is_dropped_has_queued_nothing() {
    let mut rig = Rig::new(Kind::Runner, ONE);
    rig.network.server(0).mode = Mode::Refusing;
    let client = rig.client;
    let queued = readings(0..5000).iter().take_while(|r| client.try_send(r).is_ok()).count();
    assert_eq!(rig.within(1000, client.send(b"dropped while waiting")), None);
    rig.network.server(0).mode = Mode::Up;
    rig.deliver(&[]);
    assert_eq!(rig.stored(0), readings(0..queued));
}

#[test]
fn f1_a_runner_dropped_in_mid_frame_leaves_its_records_to_the_next() {
    let (network, (client, mut driver)) = (Network::new(), start(ONE, BOOT));
    let mut rig = Rig::new(Kind::Runner, ONE.heartbeat(None));
    network.world().window = 60;
    client.try_send(b"kept").unwrap();
    let mut run = |rig: &mut Rig| {
        rig.within(5000, select(client.flush(), Runner::new(&mut driver, &network).run(sleep)))
    };
    assert!(run(&mut rig).is_none());
    assert_eq!(network.world().open, 0);
    network.world().window = usize::MAX;
    assert!(matches!(run(&mut rig), Some(Either::First(Ok(())))));
    let server = network.server(0);
    assert_eq!((server.records(), server.torn), (vec![b"kept".to_vec()], 1));
}

fn f2_a_silent_peer(kind: Kind) {
    for mode in [Mode::Silent, Mode::Stalled, Mode::Unreachable] {
        let mut rig = Rig::new(kind, ONE.reply_timeout(3000).connect_timeout(3000));
        rig.deliver(&readings(0..10));
        rig.network.server(0).mode = mode;
        rig.network.world().resets += usize::from(mode == Mode::Unreachable);
        rig.queue(&readings(10..200));
        assert_eq!(rig.within(40_000, rig.client.flush()), None);

        let pauses = gaps(&rig.network.server(0).connects[1..]);
        assert!(pauses.iter().all(|pause| (3000..=5000 + LATENCY).contains(pause)), "{pauses:?}");
        assert!(pauses[0] < 3200 && pauses[pauses.len() - 1] >= 4000, "{pauses:?}");
        assert!(rig.network.world().open <= 1);

        rig.network.server(0).mode = Mode::Up;
        rig.deliver(&readings(200..210));
        assert_eq!(rig.stored(0), readings(0..210));
    }
}

fn f2_a_reset_during_a_write(kind: Kind) {
    for written in (1..600).step_by(7) {
        let mut rig = Rig::new(kind, ONE);
        rig.deliver(&readings(0..1));
        rig.network.world().window = written;
        rig.queue(&readings(1..100));
        assert_eq!(rig.within(1000, rig.client.flush()), None);
        rig.network.world().resets += 1;
        rig.network.world().window = usize::MAX;
        assert_eq!(rig.within(1000, rig.client.flush()), Some(Ok(())));
        assert_eq!(rig.stored(0), readings(0..100));
    }
}

fn f3_the_clock_wraps(kind: Kind) {
    let timeline = |start: u64, mode: Mode| {
        set_now(start);
        let backoff = Backoff { first: 1000, cap: 8000 };
        let mut rig = Rig::new(kind, ONE.heartbeat(Some(120_000)).backoff(backoff));
        rig.client.set_time(1_700_000_000);
        rig.deliver(&readings(0..1));
        rig.network.server(0).mode = mode;
        rig.queue(&readings(1..2));
        rig.wait(9000);
        rig.network.server(0).mode = Mode::Up;
        rig.wait(500_000);
        assert_eq!(rig.stored(0), readings(0..2));
        let server = rig.network.server(0);
        let since_start = |times: &[u64]| times.iter().map(|time| time - start).collect::<Vec<_>>();
        let stamps: Vec<_> = server.stored.iter().map(|frame| frame.time_s).collect();
        (since_start(&server.connects), since_start(&server.heartbeats), stamps, rig.wakings)
    };
    // The boundary comes while idle, while waiting for an acknowledgement, and during a backoff.
    for mode in [Mode::Up, Mode::Silent, Mode::Refusing] {
        let plain = timeline(1000, mode);
        let (connects, heartbeats, ..) = &plain;
        assert!(connects.len() <= 6, "{connects:?}");
        assert_eq!(gaps(&heartbeats[heartbeats.len() - 4..]), [120_000 + LATENCY; 3]);
        for boundary in [1 << 31, 1 << 32] {
            assert_eq!(timeline(boundary - 5000, mode), plain);
        }
    }
}

fn f4_no_calendar_at_boot(kind: Kind) {
    for stock in [false, true] {
        let mut rig = Rig::new(kind, ONE);
        rig.network.server(0).mode = Mode::Unreachable;
        rig.network.server(0).stock = stock;
        let mut taken = Vec::new();
        for reading in readings(0..600) {
            taken.push(unix_seconds());
            rig.queue(&[reading]);
            rig.wait(1000);
        }
        rig.network.server(0).mode = Mode::Up;
        rig.deliver(&[]);
        assert_eq!(rig.stored(0), readings(0..600));
        let stamps = |rig: &Rig| -> Vec<u32> {
            let server = rig.network.server(0);
            server.stored.iter().flat_map(|frame| vec![frame.time_s; frame.records.len()]).collect()
        };
        for (stamp, taken) in stamps(&rig).into_iter().zip(taken) {
            assert!((taken - 11..=taken + 1).contains(&stamp), "{stamp} for {taken}");
        }

        let before = rig.network.server(0).heartbeats.len();
        for time in [1_900_000_000, 1_900_000_000 - 3600] {
            rig.client.set_time(time);
            rig.deliver(&readings(0..1));
            assert_eq!(stamps(&rig).last(), Some(&time));
            rig.wait(125_000);
        }
        let heartbeats = rig.network.server(0).heartbeats[before..].to_vec();
        assert_eq!(heartbeats.len(), 4);
        assert!(gaps(&heartbeats).iter().all(|gap| (60_000..66_000).contains(gap)));
    }
}

fn a_reboot_whose_random_source_repeats(kind: Kind) {
    for ids in [[None, None], [Some(1), Some(2)]] {
        let network = Network::new();
        for (boot, id) in ids.into_iter().enumerate() {
            let mut rig = Rig::boot(kind, ONE, Boot { id, seed: 4 }, network.clone());
            rig.deliver(&readings(boot * 100..boot * 100 + 100));
        }
        let server = network.server(0);
        assert_eq!(server.records(), readings(0..200));
        let numbered = server.stored.iter().any(|frame| frame.attrs.contains("dpProducer"));
        assert_eq!(numbered, ids[0].is_some());
    }
    // Only with an id is a batch whose acknowledgement was lost stored once.
    for (id, copies) in [(None, 2), (Some(1), 1)] {
        let mut rig = Rig::boot(kind, ONE, Boot { id, seed: 4 }, Network::new());
        rig.network.server(0).faults.push_back(Fault::StoreAndReset);
        rig.deliver(&readings(0..1));
        assert_eq!(rig.stored(0).len(), copies);
    }
}
