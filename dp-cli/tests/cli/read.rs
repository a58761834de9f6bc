//! `dp read` and `dp check`.

use std::io::Read;
use std::process::Stdio;

use dp_uring::testing::wait_until;
use rustix::pipe::{fcntl_getpipe_size, fcntl_setpipe_size};
use serde_json::{Value, json};

use crate::harness::Scratch;
use crate::wire::Connection;

#[test]
fn json_gives_each_record_its_place_and_filters_pick_by_name() {
    let scratch = Scratch::new();
    let server = scratch.serve("data", &[]);
    let mut connection = Connection::to(&server.listen);
    let records: [&[u8]; 3] = [b"say \"hi\"\\\n\x01", "温度".as_bytes(), b"\xff\0"];
    assert_eq!(connection.ask("groupId=../g&streamId=a\"b&unit=C", &records), None);
    assert_eq!(connection.ask("groupId=other&streamId=s", &["elsewhere"]), None);

    let printed = scratch.read("data", &["--group", "../g", "--format", "JSON"]);
    let printed: Vec<Value> = printed.iter().map(|l| serde_json::from_str(l).unwrap()).collect();
    let object = |offset: u64, key: &str, record: &str| {
        json!({
            "group": "../g", "stream": "a\"b", "partition": 0, "offset": offset,
            "time_ms": 1_700_000_000_000_u64,
            "attrs": { "groupId": "../g", "streamId": "a\"b", "unit": "C" }, key: record,
        })
    };
    let expected = [
        object(0, "record", "say \"hi\"\\\n\x01"),
        object(1, "record", "温度"),
        object(2, "record_base64", "/wA="),
    ];
    assert_eq!(printed, expected);
    assert_eq!(scratch.read("data", &["--stream", "s"]), ["elsewhere"]);
    let none = scratch.run(&["read", "--data", "data", "--stream", "S"]).success();
    assert!(none.stdout.is_empty() && none.stderr.contains("no record matches"));
}

#[test]
fn a_follower_goes_on_through_new_segments_and_a_restart() {
    let (scratch, flags) = (Scratch::new(), ["--segment-size", "1KiB"]);
    let mut server = scratch.serve("data", &flags);
    let mut follower = scratch.spawn(&["read", "--data", "data", "--follow"]);
    let mut expected = String::new();
    for number in 0..8 {
        let record = format!("{number:600}");
        Connection::to(&server.listen).put(&record);
        expected += &(record + "\n");
        wait_until(|| follower.stdout() == expected.as_bytes());
        if number == 4 {
            server = scratch.restart(server, &flags);
        }
    }
    assert_eq!(follower.terminate().success().text(), expected);
}

#[test]
fn a_closed_pipe_ends_reading_quietly_even_with_nothing_more_to_print() {
    let scratch = Scratch::new();
    let server = scratch.serve("data", &[]);
    let mut connection = Connection::to(&server.listen);
    connection.put("short");
    for (flags, record) in [(&["--follow"][..], None), (&[], Some("long".repeat(100_000)))] {
        record.inspect(|record| connection.put(record));
        let mut command = scratch.command(&[&["read", "--data", "data"], flags].concat());
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0; 6]).unwrap();
        wait_until(|| child.try_wait().unwrap().is_some());
        let output = child.wait_with_output().unwrap();
        assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]));
    }
}

#[test]
fn a_pipe_is_widened_and_never_narrowed() {
    let scratch = Scratch::new();
    scratch.run_with_input(&["send", "--local", "data"], "one\n").success();
    for (before, after) in [(64 << 10, 256 << 10), (512 << 10, 512 << 10)] {
        let (reader, writer) = std::io::pipe().unwrap();
        fcntl_setpipe_size(&writer, before).unwrap();
        let status = scratch.command(&["read", "--data", "data"]).stdout(writer).status().unwrap();
        assert!(status.success());
        assert_eq!(fcntl_getpipe_size(&reader).unwrap(), after);
    }
}

#[test]
fn a_directory_without_a_log_is_an_error_and_is_not_created() {
    let scratch = Scratch::new();
    for command in ["read", "check"] {
        scratch.run(&[command, "--data", "nowhere"]).failure(1, "there is no log in nowhere");
    }
    assert!(!scratch.path("nowhere").exists());
}

#[test]
fn check_counts_what_is_intact() {
    let scratch = Scratch::new();
    let server = scratch.serve("data", &[]);
    assert_eq!(Connection::to(&server.listen).ask("groupId=g", &["a", "b"]), None);
    let report = scratch.run(&["check", "--data", "data", "--format", "json"]).success().stdout;
    let report: Value = serde_json::from_slice(&report).unwrap();
    assert_eq!([&report["entries"], &report["records"]], [1, 2]);
    assert_eq!(report["damage"], json!([]));
}
