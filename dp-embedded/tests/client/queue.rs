//! What the client takes, and what it does when it is full.

use dp_embedded::{AttrError, Config, ConfigError, Error, Storage};

use crate::rig::{BOOT, Kind, ONE, QUEUE, Rig, TWO, leak, readings};
use crate::server::Mode;

for_both_drivers!(a_full_queue_says_so, the_oldest_are_dropped_and_counted_on_request);

fn a_full_queue_says_so(kind: Kind) {
    let mut rig = Rig::new(kind, ONE);
    rig.network.server(0).mode = Mode::Refusing;
    let queued = readings(0..5000).iter().take_while(|r| rig.client.try_send(r).is_ok()).count();
    assert!(queued * 17 > QUEUE * 95 / 100, "{queued}");
    rig.wait(60_000);
    assert_eq!(rig.client.try_send(b"one more reading"), Err(Error::Full));
    rig.network.server(0).mode = Mode::Up;
    rig.deliver(&readings(queued..5000));
    assert_eq!((rig.stored(0), rig.client.stats().dropped), (readings(0..5000), 0));
}

fn the_oldest_are_dropped_and_counted_on_request(kind: Kind) {
    for mode in [Mode::Refusing, Mode::Silent, Mode::Stalled] {
        let mut rig = Rig::new(kind, ONE.drop_oldest());
        rig.deliver(&readings(0..1));
        rig.network.server(0).mode = mode;
        for chunk in readings(1..5000).chunks(100) {
            rig.queue(chunk);
            rig.wait(100);
        }
        rig.network.server(0).mode = Mode::Up;
        rig.deliver(&[]);
        let (stats, stored) = (rig.client.stats(), rig.stored(0));
        assert!(stats.delivered > 900 && stats.delivered + stats.dropped == 5000, "{stats:?}");
        assert!(stored.ends_with(&readings(stats.dropped as usize + 1..5000)));
        assert!(stored.is_sorted_by(|earlier, later| earlier < later));
    }
}

#[test]
fn records_that_cannot_travel_are_refused_at_once() {
    let rig = Rig::new(Kind::Runner, ONE.drop_oldest());
    assert_eq!(rig.client.try_send(b""), Err(Error::Empty));
    assert_eq!(rig.client.try_send(&vec![1; rig.client.max_record_len() + 1]), Err(Error::TooLong));
    assert_eq!(rig.client.stats().accepted, 0);
}

#[test]
fn a_queue_smaller_than_a_frame_limits_the_record() {
    let storage = leak(Storage::<1, 1, 64, 512>::new());
    let (client, _) = storage.start(leak(ONE.drop_oldest()), BOOT).unwrap();
    assert_eq!(client.max_record_len(), 50);
    for len in (1..=50).chain([50, 1, 50, 24, 24, 24]) {
        assert_eq!(client.try_send(&vec![1; len]), Ok(()));
    }
    assert_eq!(client.stats().queued(), 1);
}

#[test]
fn a_bad_configuration_names_its_fault() {
    let named = |group| Config::new(leak([([127, 0, 0, 1], 1).into()]), group, "s", || 0);
    let cases = [
        (TWO, ConfigError::Nodes),
        (Config::new(&[], "g", "s", || 0), ConfigError::Nodes),
        (named(""), AttrError::Empty.into()),
        (named("a&b"), AttrError::Separator.into()),
        (named("plant "), AttrError::Padded.into()),
        (named("größe"), ConfigError::NotAscii),
        (named("g".repeat(400).leak()), ConfigError::FrameTooSmall),
        (ONE.attrs(&[("isAck", "false")]), AttrError::Reserved.into()),
        (ONE.attrs(&[("a", "1"), ("a", "2")]), AttrError::RepeatedKey.into()),
    ];
    for (config, error) in cases {
        let started = leak(Storage::<1, 1, 512, 512>::new()).start(leak(config), BOOT);
        assert_eq!(started.err(), Some(error));
    }
}
