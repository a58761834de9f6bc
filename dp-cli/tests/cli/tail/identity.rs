//! Which files are the same, and which only look so.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use dp_uring::testing::wait_until;

use super::{Rig, assert_same, lines, sorted};

#[test]
fn other_content_on_the_same_inode_is_read_from_its_start() {
    let header = lines("header", 0..200);
    for (old, new) in [
        (lines("old", 0..10), lines("new", 0..20)),
        (lines("old", 0..10), lines("new", 0..10)),
        (lines("old", 0..10), lines("old", 0..5)),
        (header.clone() + "old\n", header.clone() + "new\nmore\n"),
        ("old\n".to_owned() + &header, "new\n".to_owned() + &header),
    ] {
        let rig = Rig::new();
        for text in [&old, &new] {
            rig.dir.write("logs/app.log", text);
            rig.once(&["logs/app.log"]);
        }
        assert_same(&rig.stored(), &(old + &new));
    }
}

#[test]
fn files_that_start_alike_are_each_sent_whole() {
    let rig = Rig::new();
    let header = "column,".repeat(300) + "\n";
    let mut expected = String::new();
    let mut add = |name: &str, text: &str| {
        rig.append(name, text);
        expected += text;
    };
    for name in ["a", "b", "c"] {
        add(&format!("logs/{name}.csv"), &(header.clone() + &lines(name, 0..3)));
    }
    add("logs/twin.csv", &lines("twin", 0..200));
    add("logs/other twin.csv", &lines("twin", 0..200));
    add("logs/small.csv", "small\n");
    add("logs/empty.csv", "");
    let agent = rig.follow(&["logs"]);
    rig.wait_for("small\n");
    add("logs/small.csv", &lines("grown", 0..250));
    add("logs/empty.csv", "no longer empty\n");
    add("logs/later twin.csv", &lines("twin", 0..200));
    add("logs/only the header.csv", &header);
    wait_until(|| rig.stored().len() >= expected.len());
    let stored = rig.stored();
    rig.finish(agent, &["logs"], &stored);
    assert_same(&sorted(&stored), &sorted(&expected));
}

#[test]
fn a_neighbour_with_the_same_header_is_not_taken_for_a_copy() {
    let rig = Rig::new();
    rig.append("logs/a.csv", "id,name\n");
    rig.once(&["logs/a.csv"]);
    rig.append("logs/private.csv", "id,name\n1,not for sending\n");
    rig.dir.write("logs/a.csv", "other\n");
    rig.once(&["logs/a.csv"]);
    assert_eq!(rig.stored(), "id,name\nother\n");
}

#[test]
fn a_file_replaced_by_a_longer_version_of_itself_goes_on() {
    let (rig, args) = (Rig::new(), ["logs/app.log"]);
    rig.append("logs/app.log", lines("a", 0..200));
    let agent = rig.follow(&args);
    rig.wait_for("a 199 ");
    rig.append("next", lines("a", 0..210));
    rig.rename("next", "logs/app.log");
    rig.finish(agent, &args, &lines("a", 0..210));
}

#[test]
fn polling_alone_follows_a_file_onto_another_device() {
    let (rig, args) = (Rig::new(), ["mount/app.log", "--no-notify"]);
    let elsewhere = tempfile::tempdir_in("/dev/shm").unwrap();
    symlink("logs", rig.dir.path("mount")).unwrap();
    rig.append("logs/app.log", lines("a", 0..200));
    let agent = rig.follow(&args);
    rig.wait_for("a 199 ");
    rig.append("logs/app.log", lines("a", 200..210));
    rig.finish(agent, &args, &lines("a", 0..210));

    let device = || fs::metadata(rig.dir.path("mount/app.log")).unwrap().dev();
    let before = device();
    fs::write(elsewhere.path().join("app.log"), lines("a", 0..220)).unwrap();
    rig.remove("logs/app.log");
    rig.remove("mount");
    symlink(elsewhere.path(), rig.dir.path("mount")).unwrap();
    assert_ne!(device(), before);
    rig.once(&args);
    assert_same(&rig.stored(), &lines("a", 0..220));
}

#[test]
fn a_directory_that_goes_away_and_returns_repeats_nothing() {
    let rig = Rig::new();
    rig.append("logs/app.log", "one\n");
    rig.once(&["logs/*.log"]);
    rig.rename("logs", ".away");
    rig.once(&["logs/*.log"]);
    rig.rename(".away", "logs");
    rig.append("logs/app.log", "two\n");
    rig.once(&["logs/*.log"]);
    assert_eq!(rig.stored(), "one\ntwo\n");
}

#[test]
fn positions_survive_changed_settings() {
    let rig = Rig::new();
    symlink("logs", rig.dir.path("alias")).unwrap();
    rig.append("other.log", "");
    let settings: [&[&str]; 5] = [
        &["logs/app.log"],
        &["logs", "--max-line", "1KiB"],
        &["other.log"],
        &["alias/*.log", "--stream", "second"],
        &["./logs/../logs/app.log", "--from", "end"],
    ];
    for (number, args) in (0..).zip(settings) {
        rig.append("logs/app.log", lines("a", number..number + 1));
        rig.once(args);
    }
    assert_same(&rig.stored(), &lines("a", 0..5));
    assert_eq!(rig.dir.read("data", &["--stream", "second"]).len(), 2);
}
