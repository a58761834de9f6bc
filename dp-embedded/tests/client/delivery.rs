//! Batching, acknowledgements, nodes and sleep.

use dp_embedded::{AckMode, Code, Error, Poller};

use crate::network::{LATENCY, Network, now, set_now};
use crate::rig::{BOOT, Kind, ONE, Rig, TWO, readings, start};
use crate::server::{Fault, Mode, unix_seconds};

for_both_drivers!(
    batches_end_by_count_size_or_linger,
    each_ack_mode_delivers,
    frames_are_pipelined_only_where_order_is_kept,
    a_standby_takes_over,
    round_robin_goes_on_past_a_dead_node,
    refusals_are_retried_or_reported,
    a_foreign_server_acknowledges_nothing,
    only_bodies_that_shrink_are_compressed,
    an_idle_device_sleeps,
    a_busy_connection_asks_the_time_again,
    random_faults_lose_and_repeat_nothing,
);

fn batch_sizes(rig: &Rig) -> Vec<usize> {
    rig.network.server(0).stored.iter().map(|frame| frame.records.len()).collect()
}

fn batches_end_by_count_size_or_linger(kind: Kind) {
    let mut rig = Rig::new(kind, ONE.batch_records(5).linger(1000));
    rig.wait(100);
    rig.queue(&readings(0..7));
    rig.wait(999);
    assert_eq!(batch_sizes(&rig), [5]);
    rig.wait(1);
    assert_eq!(batch_sizes(&rig), [5, 2]);
    rig.queue(&vec![vec![7; rig.client.max_record_len() / 2 - 4]; 3]);
    rig.wait(100);
    assert_eq!(batch_sizes(&rig), [5, 2, 2]);
    assert_eq!(rig.within(2 * LATENCY, rig.client.flush()), Some(Ok(())));
}

fn each_ack_mode_delivers(kind: Kind) {
    let modes =
        [(AckMode::None, "isAck=false"), (AckMode::Source, ""), (AckMode::Sink, "proxySend=true")];
    for (ack, attr) in modes {
        let mut rig = Rig::new(kind, ONE.ack(ack).attrs(&[("device", "gw-7")]));
        rig.network.world().buffered = matches!(kind, Kind::Runner);
        rig.deliver(&readings(0..2000));
        assert_eq!(rig.stored(0), readings(0..2000));
        let attrs = rig.network.server(0).stored[0].attrs.clone();
        assert!(
            attrs.contains("groupId=g&streamId=s&device=gw-7") && attrs.contains(attr),
            "{attrs}"
        );
        assert_eq!(attrs.contains("isAck") || attrs.contains("proxySend"), !attr.is_empty());
    }
}

fn frames_are_pipelined_only_where_order_is_kept(kind: Kind) {
    for (stock, in_flight) in [(false, 4), (true, 1)] {
        let mut rig = Rig::new(kind, ONE.batch_records(1));
        rig.network.server(0).stock = stock;
        rig.deliver(&readings(0..1));
        rig.queue(&readings(1..10));
        rig.wait(LATENCY - 1);
        assert_eq!(rig.stored(0).len(), 1 + in_flight);
    }
}

fn a_standby_takes_over(kind: Kind) {
    let mut rig = Rig::new(kind, TWO);
    rig.deliver(&readings(0..100));
    assert!(rig.client.is_connected() && rig.network.server(1).connects.is_empty());
    rig.network.server(0).mode = Mode::Refusing;
    rig.deliver(&readings(100..200));
    assert_eq!((rig.stored(0), rig.stored(1)), (readings(0..100), readings(100..200)));
}

fn round_robin_goes_on_past_a_dead_node(kind: Kind) {
    for mode in [Mode::Up, Mode::Unreachable, Mode::Stalled] {
        let mut rig = Rig::new(kind, TWO.round_robin().batch_records(1));
        rig.client.set_time(1);
        rig.network.server(0).mode = mode;
        rig.wait(100);
        rig.queue(&readings(0..100));
        rig.wait(1000);
        let expected = match mode {
            Mode::Up => (50, 50),
            Mode::Stalled => (0, 99),
            _ => (0, 100),
        };
        assert_eq!((rig.stored(0).len(), rig.stored(1).len()), expected);
        rig.deliver(&[]);
        let mut all = [rig.stored(0), rig.stored(1)].concat();
        all.sort();
        assert_eq!(all, readings(0..100));
    }
}

fn refusals_are_retried_or_reported(kind: Kind) {
    for stock in [false, true] {
        let mut rig = Rig::new(kind, ONE.batch_records(2));
        rig.network.server(0).stock = stock;
        let codes = [Code::FULL, Code::NO_TOPIC, Code::BAD_ATTRS];
        rig.network.server(0).faults = codes.map(Fault::Refuse).into();
        rig.queue(&readings(0..6));
        let refused = Some(Err(Error::Refused(Code::BAD_ATTRS)));
        assert_eq!(rig.within(10_000, rig.client.flush()), refused);
        assert_eq!(rig.within(0, rig.client.flush()), Some(Ok(())));
        assert_eq!(rig.stored(0), readings(2..6));
        assert_eq!((rig.client.stats().refused, rig.client.stats().delivered), (2, 4));
    }
}

fn a_foreign_server_acknowledges_nothing(kind: Kind) {
    let mut rig = Rig::new(kind, ONE);
    rig.client.set_time(1);
    rig.network.server(0).mode = Mode::Foreign;
    rig.queue(&readings(0..3));
    assert_eq!(rig.within(20_000, rig.client.flush()), None);
    assert!((10..25).contains(&rig.network.server(0).connects.len()));
    assert_eq!(rig.client.stats().queued(), 3);
}

fn only_bodies_that_shrink_are_compressed(kind: Kind) {
    let mut rig = Rig::new(kind, ONE);
    let (len, mut rng) = (rig.client.max_record_len(), fastrand::Rng::with_seed(1));
    let records = [vec![b'a'; len], (0..len).map(|_| rng.u8(..)).collect()];
    rig.deliver(&records);
    assert_eq!(rig.stored(0), records);
    let compressed: Vec<_> = rig.network.server(0).stored.iter().map(|f| f.compressed).collect();
    assert_eq!(compressed, [true, false]);
}

fn an_idle_device_sleeps(kind: Kind) {
    let mut rig = Rig::new(kind, ONE.heartbeat(None));
    rig.client.set_time(1_000_000);
    rig.deliver(&readings(0..1));
    rig.wakings = 0;
    let days = 120;
    rig.wait(days * 86_400_000);
    assert!(rig.wakings <= 10, "{}", rig.wakings);
    rig.deliver(&readings(1..2));
    assert_eq!(u64::from(rig.network.server(0).stored[1].time_s), 1_000_000 + days * 86_400);
}

fn a_busy_connection_asks_the_time_again(kind: Kind) {
    let mut rig = Rig::new(kind, ONE);
    for reading in readings(0..3 * 120) {
        rig.deliver(&[reading]);
        rig.wait(30_000);
    }
    let server = rig.network.server(0);
    assert!((3..=4).contains(&server.heartbeats.len()), "{:?}", server.heartbeats);
    assert!(server.stored[359].time_s.abs_diff(unix_seconds() - 30) <= 1);
}

fn random_faults_lose_and_repeat_nothing(kind: Kind) {
    for seed in 0..30 {
        let (mut rng, mut rig) = (fastrand::Rng::with_seed(seed), Rig::new(kind, ONE));
        let mut accepted = Vec::new();
        for round in 0..150 {
            for _ in 0..rng.usize(..12) {
                let record = format!("{round} {}", "x".repeat(rng.usize(..280))).into_bytes();
                accepted.extend(rig.client.try_send(&record).is_ok().then_some(record));
            }
            let mut world = rig.network.world();
            world.step = [40, 1000][rng.usize(..2)];
            let modes = [Mode::Refusing, Mode::Unreachable, Mode::Stalled];
            world.servers[0].mode = modes.get(rng.usize(..15)).copied().unwrap_or(Mode::Up);
            match rng.u8(..12) {
                0 => world.resets += 1,
                1 => world.servers[0].faults.push_back(Fault::StoreAndReset),
                2 => world.servers[0].faults.push_back(Fault::Refuse(Code::FULL)),
                _ => {}
            }
            drop(world);
            let scale = rng.u32(..12);
            rig.wait(rng.u64(..1 << scale));
        }
        rig.network.server(0).mode = Mode::Up;
        rig.deliver(&[]);
        assert!(rig.stored(0) == accepted, "seed {seed}");
    }
}

#[test]
fn a_superloop_flushes_and_powers_down() {
    let (mut network, (client, driver)) = (Network::new(), start(ONE, BOOT));
    let mut poller = Poller::new(driver);
    for reading in readings(0..3) {
        client.try_send(&reading).unwrap();
        let deadline = now() + 1000;
        while client.try_flush().is_pending() {
            set_now(now() + u64::from(poller.poll(&mut network).min(1)));
            assert!(now() < deadline);
        }
        poller.disconnect(&mut network);
        assert_eq!((network.world().open, client.is_connected()), (0, false));
        set_now(now() + 3_600_000);
    }
    assert_eq!(network.server(0).records(), readings(0..3));
}
