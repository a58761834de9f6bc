//! Processors, checkpoints, policies and limits.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};

use dp_collector::group::{
    Batch, BoxError, Channel, Checkpoints, CloseReason, Config, DeadLetter, Gap, Kind, Processor,
    Seek, Status, Target, Worker,
};
use tempfile::TempDir;

use crate::{DEADLINE, MS, Rig, listener, next, text, wait_until};

/// Tells the test of every call.
struct Diary(Sender<String>);

impl Processor for Diary {
    fn process(&mut self, batch: &Batch<'_>) -> Result<(), BoxError> {
        Ok(self.0.send(text(batch))?)
    }

    fn gap(&mut self, gap: &Gap) {
        self.0.send(format!("gap {:?}", gap.offsets)).unwrap();
    }

    fn shutdown(&mut self, reason: CloseReason) -> Result<(), BoxError> {
        Ok(self.0.send(format!("{reason:?}"))?)
    }
}

fn diarist(config: Config) -> (Worker, Receiver<String>, Receiver<Channel>) {
    let ((sender, entries), (opened, channels)) = (mpsc::channel(), mpsc::channel());
    let worker = Worker::with_factory(config, move |channel| {
        let _ = opened.send(channel.clone());
        Ok(Diary(sender.clone()))
    });
    (worker.unwrap(), entries, channels)
}

#[test]
fn each_ownership_has_its_own_processor_and_ends_with_the_hook() {
    let rig = Rig::new();
    rig.put("s", "old");
    let (worker, entries, channels) = diarist(rig.config());
    assert_eq!([next(&entries), next(&entries)], ["old", "Finished"]);
    rig.put("s", "new");
    assert_eq!((next(&entries).as_str(), worker.status()), ("new", Status::Started));
    rig.groups().seek("n", &Seek::all(Target::Offset(1))).unwrap();
    assert_eq!([next(&entries), next(&entries)], ["Moved", "new"]);
    drop(worker);
    assert_eq!(Vec::from_iter(entries), ["Shutdown"]);
    assert_eq!(channels.iter().map(|it| it.place().to_string()).collect::<Vec<_>>(), ["g/s/0"; 3]);
    assert_eq!((rig.checkpoints(), rig.show().workers.len()), (vec![2], 0));
}

#[test]
fn a_signal_runs_the_hook_and_frees_the_channels() {
    let rig = Rig::new();
    rig.groups().create("n", Kind::Live, &[]).unwrap();
    rig.put("s", "one");
    let (worker, entries, _) = diarist(rig.config());
    assert_eq!(next(&entries), "one");
    let running = std::thread::spawn(|| worker.run());
    // The thread that listens has a name, and starts once the handlers are in place.
    wait_until(|| {
        let mut tasks = std::fs::read_dir("/proc/self/task").unwrap().flatten();
        tasks.any(|it| std::fs::read(it.path().join("comm")).is_ok_and(|it| it == b"dp-signals\n"))
    });
    signal_hook::low_level::raise(signal_hook::consts::SIGTERM).unwrap();
    running.join().unwrap().unwrap();
    assert_eq!(Vec::from_iter(entries), ["Shutdown"]);
    assert_eq!((rig.checkpoints(), rig.show().workers.len()), (vec![1], 0));
}

#[test]
fn checkpoints_by_hand_are_durable_on_return_and_fenced() {
    let rig = Rig::new();
    rig.groups().create("n", Kind::Live, &[]).unwrap();
    ["a", "b", "c"].into_iter().for_each(|record| rig.put("s", record));
    let mut config = rig.config();
    config.checkpoints = Checkpoints::ByHand;
    let (worker, entries, channels) = diarist(config);
    let channel = next(&channels);
    assert_eq!([(); 3].map(|()| next(&entries)), ["a", "b", "c"]);
    assert_eq!(rig.checkpoints(), [0]);
    for offset in [2, 1] {
        channel.checkpoint(offset).unwrap();
        assert_eq!(rig.checkpoints(), [2]);
    }
    assert!(channel.checkpoint(4).unwrap_err().to_string().contains("4 is not finished"));

    rig.groups().seek("n", &Seek::all(Target::Offset(1))).unwrap();
    assert!(channel.checkpoint(3).is_err());
    assert_eq!([(); 3].map(|()| next(&entries)), ["Moved", "b", "c"]);
    assert!(channel.checkpoint(3).is_err());
    worker.shutdown().unwrap();
    assert!(next(&channels).checkpoint(3).is_err());
    assert_eq!(rig.checkpoints(), [1]);
}

#[test]
fn a_callback_can_checkpoint_its_own_batch_and_history_ends_without_one() {
    let rig = Rig::new();
    ["a", "b"].into_iter().for_each(|record| rig.put("s", record));
    let (mut config, groups, (sender, stored)) = (rig.config(), rig.groups(), mpsc::channel());
    (config.checkpoints, config.kind) = (Checkpoints::ByHand, Some(Kind::History));
    let worker = Worker::start(config, move |batch| {
        if text(batch) == "a" {
            batch.checkpoint()?;
        }
        Ok(sender.send(groups.show("n")?.channels[0].checkpoint)?)
    });
    worker.unwrap().wait().unwrap();
    assert_eq!((Vec::from_iter(stored), rig.checkpoints()), (vec![1, 1], vec![2]));
}

#[test]
fn a_batch_is_passed_only_once_the_dead_letter_handler_has_taken_it() {
    let rig = Rig::new();
    ["good", "bad", "fine"].into_iter().for_each(|record| rig.put("s", record));
    let (mut config, (sender, calls), full) =
        (rig.config(), mpsc::channel(), AtomicBool::new(true));
    let handler = sender.clone();
    config.kind = Some(Kind::History);
    config.dead_letter = Some(DeadLetter::after(2, move |batch, error| {
        handler.send(format!("{}: {error}", text(batch)))?;
        if full.swap(false, SeqCst) { Err("no room".into()) } else { Ok(()) }
    }));
    let worker = Worker::start(config, move |batch| {
        sender.send(text(batch))?;
        if text(batch) == "bad" { Err("no".into()) } else { Ok(()) }
    });
    worker.unwrap().wait().unwrap();
    assert_eq!(Vec::from_iter(calls), ["good", "bad", "bad", "bad: no", "bad", "bad: no", "fine"]);
    assert_eq!(rig.checkpoints(), [3]);
}

#[test]
fn a_failing_factory_is_called_again() {
    let rig = Rig::new();
    rig.put("s", "one");
    let (attempts, (sender, entries)) = (AtomicUsize::new(0), mpsc::channel());
    let worker = Worker::with_factory(rig.config(), move |_| match attempts.fetch_add(1, SeqCst) {
        0 => Err("not yet".into()),
        1 => panic!("on purpose"),
        _ => Ok(Diary(sender.clone())),
    });
    assert_eq!(next(&entries), "one");
    worker.unwrap().shutdown().unwrap();
}

#[test]
fn a_gap_holds_its_channel_alone_until_the_group_is_moved() {
    let rig = Rig::with(TempDir::new().unwrap(), |config| {
        (config.log.segment_size, config.log.retention.hard_cap) = (1024, Some(2048));
    });
    rig.groups().create("n", Kind::Live, &[]).unwrap();
    rig.put("s", [b'x'; 3000]);
    rig.put("s", "after");
    wait_until(|| rig.show().channels[0].lost == 1);
    let (_worker, entries, _) = diarist(rig.config());
    assert_eq!(next(&entries), "gap 0..1");
    rig.put("t", "other");
    assert_eq!(next(&entries), "other");
    wait_until(|| rig.checkpoints() == [0, 1]);
    let mut seek = Seek::all(Target::Start);
    seek.streams.stream = Some("s".into());
    rig.groups().seek("n", &seek).unwrap();
    assert_eq!([next(&entries), next(&entries)], ["Moved", "after"]);
}

#[test]
fn no_more_channels_run_at_once_than_allowed_and_a_tiny_byte_cap_loses_nothing() {
    let rig = Rig::new();
    (0..60).for_each(|number| rig.put(&format!("s{}", number % 20), format!("{number:4000}")));
    let mut config = rig.config();
    (config.max_parallel, config.max_bytes, config.kind) = (3, 1, Some(Kind::History));
    let measure = |config| {
        let (running, (sender, calls)) = (AtomicUsize::new(0), mpsc::channel());
        let worker = Worker::start(config, move |batch| {
            sender.send((running.fetch_add(1, SeqCst) + 1, text(batch)))?;
            std::thread::sleep(10 * MS);
            running.fetch_sub(1, SeqCst);
            Ok(())
        });
        worker.unwrap().wait().unwrap();
        let (counts, texts): (Vec<_>, BTreeSet<_>) = calls.into_iter().unzip();
        assert_eq!((counts.len(), texts.len()), (60, 60));
        counts.into_iter().max().unwrap()
    };
    assert_eq!(measure(config.clone()), 1, "one entry fills the cap on bytes");
    (config.name, config.max_bytes) = ("wide".into(), 1 << 20);
    assert!((2..=3).contains(&measure(config)));
}

#[test]
fn new_partitions_and_streams_are_shared_out_and_keep_each_key_in_order() {
    let rig = Rig::with(TempDir::new().unwrap(), |config| config.log.partitions = 4);
    let seen = Arc::new(Mutex::new(Vec::new()));
    let workers = [0, 1].map(|worker| {
        // No heartbeat is due during the test, so only the collector's nudges can bring the news.
        let (mut config, seen) = (rig.config(), seen.clone());
        (config.heartbeat_interval, config.heartbeat_timeout) = (2 * DEADLINE, 6 * DEADLINE);
        config.checkpoints = Checkpoints::Every(2 * DEADLINE);
        Worker::start(config, move |batch| {
            seen.lock().unwrap().push((worker, text(batch)));
            Ok(())
        })
    });
    wait_until(|| rig.groups().show("n").is_ok_and(|it| it.workers.len() == 2));
    for (round, key) in (0..3).flat_map(|round| (0..40).map(move |key| (round, key))) {
        let (stream, record) = (["s", "t"][key % 2], format!("{key} {round}"));
        rig.put_keyed(stream, Some(&key.to_string()), record.as_bytes());
    }
    wait_until(|| seen.lock().unwrap().len() == 120);
    assert_eq!(rig.show().channels.len(), 8);
    drop(workers);
    let seen = seen.lock().unwrap();
    assert_eq!(seen.iter().map(|call| call.0).collect::<BTreeSet<_>>().len(), 2);
    for key in 0..40 {
        let rounds = seen.iter().filter_map(|call| call.1.strip_prefix(&format!("{key} ")));
        assert!(rounds.eq(["0", "1", "2"]));
    }
}

#[test]
fn a_worker_whose_lease_ran_out_during_a_restart_starts_again_by_itself() {
    let rig = Rig::new();
    let mut config = rig.config();
    config.heartbeat_timeout = 2000 * MS;
    let (worker, texts) = listener(config);
    rig.put("s", "before");
    assert_eq!(next(&texts), "before");
    wait_until(|| rig.checkpoints() == [1]);

    let (address, Rig { collector, dir, .. }) = (rig.collector.admin_addr(), rig);
    collector.shutdown().unwrap();
    wait_until(|| worker.status() == Status::Ended);
    let rig = Rig::with(dir, |config| config.admin.listen = address);
    rig.put("s", "after");
    assert_eq!((next(&texts).as_str(), worker.status()), ("after", Status::Started));
}
