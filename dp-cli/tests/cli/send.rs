//! `dp send`, against a real collector and against scripted servers.

use std::fs;
use std::io::{Read, Write};
use std::process::Command;

use dp_uring::testing::{Action, Mode, TestServer, wait_until};
use dp_uring::{Code, ServerTls};
use rustix::process::Signal;

use crate::harness::{Process, Scratch};
use crate::pki::Authority;
use crate::vectors;

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/sample.log");

/// Lines that compress badly.
pub(crate) fn noise(seed: u64, lines: usize, len: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(seed);
    let line = |_| (0..len).map(|_| rng.alphanumeric()).chain(['\n']).collect::<String>();
    (0..lines).map(line).collect()
}

/// What a scripted server has stored, one record to a line.
pub(crate) fn stored(server: &TestServer) -> String {
    server.stored().into_iter().map(|record| String::from_utf8(record).unwrap() + "\n").collect()
}

fn spawn(dir: &Scratch, server: &TestServer, args: &[&str]) -> Process {
    dir.spawn(&[&["send", "--to", &server.address().to_string()], args].concat())
}

#[test]
fn the_sample_goes_into_a_local_log_and_comes_back() {
    let dir = Scratch::new();
    let sent = dir.run(&["send", "--local", "dp data", SAMPLE]).success();
    assert!(sent.stdout.is_empty());
    assert!(sent.stderr.starts_with("sent 400 records ("), "{}", sent.stderr);
    assert!(sent.stderr.ends_with("B/s\nto read them back: dp read --data 'dp data'\n"));
    assert_eq!(dir.run(&["read", "--data", "dp data"]).stdout, fs::read(SAMPLE).unwrap());
}

#[test]
fn files_and_standard_input_reach_another_process_in_order() {
    let dir = Scratch::new();
    let server = dir.serve("data", &[]);
    let large = noise(1, 40_000, 100);
    dir.write("a.log", &large);
    dir.write("b.log", "no newline");
    let args = ["send", "--to", &server.listen, "--group", "shop", "--stream", "web"];
    let rest = ["--memory", "256KiB", "a.log", "b.log", "-", "b.log"];
    dir.run_with_input(&[&args[..], &rest].concat(), "piped\n").success();
    let read = dir.run(&["read", "--data", "data", "--group", "shop", "--stream", "web"]);
    assert!(read.text() == large + "no newline\npiped\nno newline\n");
}

#[test]
fn the_way_a_file_was_saved_makes_no_difference() {
    let utf16: Vec<u8> =
        "\u{FEFF}one\r\n上\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let inputs: [(&[u8], &[&str], &str); 5] = [
        ("\u{FEFF}one\r\n上".as_bytes(), &[], "/s\n"),
        ("\none\n\r\n上\n\n".as_bytes(), &[], "; 3 empty lines skipped\n"),
        (&utf16, &[], "/s\n"),
        (b"one\n\xC9\xCF\n", &["--encoding", "GBK"], "/s\n"),
        ("one\n上\n".as_bytes(), &["--log-level", "warn"], ""),
    ];
    for (input, args, ending) in inputs {
        let server = TestServer::start();
        let mut send = spawn(&Scratch::new(), &server, args);
        send.stdin().write_all(input).unwrap();
        let said = send.wait().success().stderr;
        assert!(said.ends_with(ending) && said.is_empty() == ending.is_empty(), "{said}");
        assert_eq!(stored(&server), "one\n上\n");
    }
}

#[test]
fn lines_that_end_in_cr_alone_are_pointed_out() {
    let dir = Scratch::new();
    let sent = dir.run_with_input(&["send", "--local", "data"], "one\rtwo\r").success();
    assert!(sent.stderr.contains("1 line with CR and no LF"), "{}", sent.stderr);
    assert_eq!(dir.read("data", &[]), ["one\rtwo"]);
}

#[test]
fn a_line_over_the_limit_is_split_or_cut() {
    let dir = Scratch::new();
    dir.write("long.log", format!("a\n{}\nb\n", "上".repeat(100_000)));
    let (first, second) = ("上".repeat(87_381), "上".repeat(12_619));
    for (mode, expected) in
        [("split", vec!["a", &first, &second, "b"]), ("cut", vec!["a", &first, "b"])]
    {
        let sent = dir.run(&["send", "--local", mode, "--long-lines", mode, "long.log"]).success();
        assert!(sent.stderr.contains(&format!("1 long line {mode}")), "{}", sent.stderr);
        assert!(dir.read(mode, &[]) == expected);
    }
}

#[test]
fn a_line_too_large_for_the_server_is_divided_in_its_place() {
    let (dir, server) = (Scratch::new(), TestServer::start_with(|c| c.limits.frame = 64 << 10));
    let text = format!("first\n{}last\n", noise(2, 2, 200_000));
    dir.write("long.log", &text);
    let said = spawn(&dir, &server, &["long.log"]).wait().success().stderr;
    assert!(said.contains("2 long lines split"), "{said}");
    assert_eq!(server.stored().len(), 10);
    assert!(server.stored().concat() == text.replace('\n', "").as_bytes());
}

#[test]
fn a_slow_pipes_lines_do_not_wait_for_more() {
    let (dir, server) = (Scratch::new(), TestServer::start());
    let mut send = spawn(&dir, &server, &[]);
    for (written, expected) in [("one\ntw", "one\n"), ("o\n", "one\ntwo\n")] {
        send.stdin().write_all(written.as_bytes()).unwrap();
        server.wait_until(|server| stored(server) == expected);
    }
    send.wait().success();
}

#[test]
fn a_signal_flushes_first() {
    for signal in [Signal::INT, Signal::TERM] {
        let (dir, server) = (Scratch::new(), TestServer::start());
        let mut send = spawn(&dir, &server, &["--linger", "1h"]);
        // Once a full batch has arrived, the handlers are in place.
        let text = noise(3, 1000, 100);
        send.stdin().write_all(text.as_bytes()).unwrap();
        server.wait_until(|server| !server.stored().is_empty());
        send.stdin().write_all(b"half a line").unwrap();
        send.signal(signal);
        wait_until(|| !send.is_running());
        send.wait().success();
        assert!(stored(&server) == text + "half a line\n");
    }
}

#[test]
fn a_file_that_is_interrupted_is_a_failure_and_ends_with_a_whole_line() {
    let (dir, server) = (Scratch::new(), TestServer::start());
    let text = noise(4, 50_000, 100);
    dir.write("a.log", &text);
    server.set_paused(true);
    let mut send = spawn(&dir, &server, &["--memory", "256KiB", "a.log"]);
    let threads = format!("/proc/{}/task", send.pid());
    let waits_for_a_signal = || {
        let name = |thread: fs::DirEntry| fs::read_to_string(thread.path().join("comm")).ok();
        fs::read_dir(&threads)
            .unwrap()
            .flatten()
            .filter_map(name)
            .any(|name| name == "dp-signals\n")
    };
    wait_until(waits_for_a_signal);
    send.signal(Signal::TERM);
    send.wait_for_stderr("a second signal");
    server.set_paused(false);
    let delivered = format!("stopped with {} delivered", {
        wait_until(|| !send.is_running());
        server.stored().len()
    });
    send.wait().failure(1, &delivered).failure(1, "the rest of the input was not read");
    assert!(text.starts_with(&stored(&server)));
}

#[test]
fn an_absent_server_is_said_at_once_and_waited_for() {
    let (dir, mut server) = (Scratch::new(), TestServer::start());
    server.set_mode(Mode::Down);
    let mut send = spawn(&dir, &server, &[SAMPLE]);
    send.wait_for_stderr(&format!("cannot send to {}", server.address()));
    server.set_mode(Mode::Serve);
    send.wait().success();
    assert_eq!(stored(&server), fs::read_to_string(SAMPLE).unwrap());
}

#[test]
fn at_the_timeout_it_counts_what_was_not_delivered() {
    let (dir, mut server) = (Scratch::new(), TestServer::start());
    server.set_mode(Mode::Down);
    dir.write("a.log", noise(5, 20_000, 100));
    let args = ["--timeout", "200ms", "--memory", "256KiB", "a.log", SAMPLE];
    spawn(&dir, &server, &args).wait().failure(1, "20400 records were not delivered");

    // A pipe that stays open does not keep it waiting.
    let mut send = spawn(&dir, &server, &["--timeout", "200ms"]);
    send.stdin().write_all(b"one\ntwo\n").unwrap();
    wait_until(|| !send.is_running());
    send.wait().failure(1, "2 records were not delivered").failure(1, "was not read");
}

#[test]
fn a_refusal_is_final_or_waited_out_as_its_code_says() {
    let (dir, server) = (Scratch::new(), TestServer::start());
    server.script([Action::Refuse(Code::NOT_ALLOWED, "go away".into())]);
    dir.write("a.log", "one\n");
    spawn(&dir, &server, &["a.log"]).wait().failure(1, "1 record was not").failure(1, "go away");

    let text = noise(6, 10_000, 100);
    dir.write("a.log", &text);
    server.script([Action::Refuse(Code::UNCONFIGURED_ID, "not yet".into())]);
    spawn(&dir, &server, &["--ordered", "--memory", "1MiB", "a.log"]).wait().success();
    assert!(stored(&server) == text);
}

#[test]
fn options_reach_the_frame() {
    let (dir, server) = (Scratch::new(), TestServer::start());
    let args = [
        "--key",
        "k",
        "--attr",
        "zone=a",
        "--no-compress",
        "--ack",
        "sink",
        "--batch-size",
        "8KiB",
    ];
    spawn(&dir, &server, &[&args[..], &[SAMPLE]].concat()).wait().success();
    let arrivals = server.arrivals();
    assert!(arrivals.len() > 4);
    for frame in arrivals {
        assert!(frame.attrs.contains("zone=a&") && frame.attrs.contains("partitionKey=k"));
        assert_eq!((frame.compressed, frame.ack), (false, dp_uring::AckMode::Sink));
    }
}

#[test]
fn a_bad_file_is_named_before_anything_is_sent() {
    let (dir, server) = (Scratch::new(), TestServer::start());
    dir.write("logs/a.gz", b"\x1F\x8B\x08\0\n");
    for (files, text) in [
        ([SAMPLE, "missing.log"], "cannot read missing.log"),
        ([SAMPLE, "logs"], "it is a directory"),
        (["logs/a.gz", SAMPLE], "gzip"),
    ] {
        spawn(&dir, &server, &files).wait().failure(1, text);
    }
    assert_eq!(stored(&server), "");
}

#[test]
fn wrong_flags_are_usage_errors() {
    let dir = Scratch::new();
    for (args, text) in [
        (&[][..], "--local"),
        (&["--to", "127.0.0.1:1", "--local", "data"], "cannot be used with"),
        (&["--to", "127.0.0.1"], "not an address"),
        (&["--to", "http://127.0.0.1:1"], "a URL goes with --manager"),
        (&["--local", SAMPLE], "this is a file"),
        (&["--local", "data", "--encrypt-key", "a.pem"], "cannot be used with"),
        (&["--local", "data", "--group", "a&b"], "groupId"),
        (&["--local", "data", "--attr", "zone"], "KEY=VALUE"),
        (&["--local", "data", "--max-line", "1"], "line limit"),
        (&["--local", "data", "--tls-ca", "ca.pem"], "cannot be used with"),
        (&["--to", "127.0.0.1:1", "--tls-cert", "a.pem"], "--tls-key"),
        (&["--manager", "http://127.0.0.1:1", "--manager-user", "u"], "DP_MANAGER_SECRET"),
    ] {
        dir.run(&[&["send"], args].concat()).failure(2, text);
    }
}

#[test]
fn a_terminal_gets_a_progress_bar() {
    use rustix::pty::{self, OpenptFlags};
    let (dir, server) = (Scratch::new(), TestServer::start());
    let screen =
        pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    pty::unlockpt(&screen).unwrap();
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let terminal = pty::ioctl_tiocgptpeer(&screen, flags).unwrap();
    let mut command: Command =
        dir.command(&["send", "--to", &server.address().to_string(), SAMPLE]);
    assert!(
        command
            .env("TERM", "xterm")
            .env_remove("NO_COLOR")
            .stderr(terminal)
            .status()
            .unwrap()
            .success()
    );
    drop(command);
    let mut shown = Vec::new();
    // With the other end closed, reading ends with an error.
    _ = fs::File::from(screen).read_to_end(&mut shown);
    let shown = String::from_utf8(shown).unwrap();
    assert!(shown.contains("100% ") && shown.contains("sent 400 records"), "{shown:?}");
}

#[test]
fn tls_is_verified_on_both_sides() {
    let (dir, authority) = (Scratch::new(), Authority::new());
    let server = TestServer::start_with(|config| {
        let identity = authority.issue("collector.test");
        config.tls = Some(ServerTls { identity, client_ca: Some(authority.certificate()) });
    });
    let (ca, client) = (authority.certificate(), authority.issue("agent.test"));
    let [ca, certificate, key] =
        [&ca, &client.certificate, &client.key].map(|p| p.to_str().unwrap());
    dir.write("a.log", "secret\n");
    let trusting = ["a.log", "--tls-ca", ca, "--tls-cert", certificate, "--tls-key", key];
    let mut wrong_name = spawn(&dir, &server, &trusting);
    wrong_name.wait_for_stderr("certificate");
    wrong_name.kill();
    let named = [&trusting[..], &["--tls-server-name", "collector.test"]].concat();
    spawn(&dir, &server, &named).wait().success();
    assert_eq!(stored(&server), "secret\n");
}

#[test]
fn a_manager_names_the_node_and_bodies_can_be_encrypted() {
    let (dir, keys) = (Scratch::new(), vectors::load("test-keys", 2));
    for (label, field) in [("PUBLIC", "public_spki_base64"), ("PRIVATE", "private_pkcs8_base64")] {
        let base64 = vectors::text(&keys[0][field]).as_bytes();
        let lines: Vec<_> = base64.chunks(64).map(String::from_utf8_lossy).collect();
        let body = lines.join("\n");
        dir.write(
            label,
            format!("-----BEGIN {label} KEY-----\n{body}\n-----END {label} KEY-----\n"),
        );
    }
    let (keyless, server) =
        (dir.serve("other", &[]), dir.serve("data", &["--decrypt-key", "PRIVATE"]));
    let send = |http: &str| {
        let args = ["send", "--manager", &format!("http://{http}"), "--encrypt-key", "PUBLIC"];
        dir.run_with_input(&args, "secret\n")
    };
    send(&keyless.http).failure(1, "refused");
    send(&server.http).success();
    assert_eq!(dir.read("data", &[]), ["secret"]);
}
