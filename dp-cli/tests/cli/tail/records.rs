//! What a line becomes.

use std::fs;

use dp_uring::testing::wait_until;

use super::{Rig, assert_same, json};

const APP: [&str; 1] = ["logs/app.log"];

#[test]
fn half_a_line_waits_for_its_rest_across_a_restart() {
    let rig = Rig::new();
    rig.append("logs/app.log", "whole\nfirst half, ");
    let mut agent = rig.follow(&APP);
    rig.wait_for("whole");
    agent.terminate().success();
    let agent = rig.follow(&APP);
    rig.append("logs/app.log", "second half\n");
    rig.finish(agent, &APP, "whole\nfirst half, second half\n");
}

#[test]
fn an_idle_flush_sends_a_last_line_once() {
    let rig = Rig::new();
    rig.append("logs/app.log", "no newline");
    let agent = rig.follow(&["logs/app.log", "--idle-flush", "100ms"]);
    rig.wait_for("no newline");
    rig.append("logs/app.log", "\nnext\n");
    rig.finish(agent, &APP, "no newline\nnext\n");
}

#[test]
fn a_single_run_sends_a_last_line_unless_its_writer_is_still_there() {
    let rig = Rig::new();
    rig.append("logs/app.log", "whole\nlast");
    let writer = rig.open("logs/app.log");
    assert!(rig.once(&APP).stderr.contains("4 bytes are left"));
    assert_eq!(rig.stored(), "whole\n");
    drop(writer);
    rig.once(&APP);
    rig.once(&APP);
    assert_eq!(rig.stored(), "whole\nlast\n");
}

#[test]
fn a_huge_line_is_split_or_cut_in_bounded_memory() {
    let huge = "上a😀é".repeat(10 << 20);
    for mode in ["split", "cut"] {
        let rig = Rig::new();
        for part in ["before\n", &huge, "\nafter\n"] {
            rig.append("logs/app.log", part);
        }
        let mut agent = rig.follow(&["logs/app.log", "--long-lines", mode]);
        wait_until(|| {
            let status = rig.status();
            status["files"] == 1 && status["backlog"][0].is_null()
        });
        let memory = fs::read_to_string(format!("/proc/{}/status", agent.pid())).unwrap();
        let peak = memory.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap();
        assert!(peak.parse::<u32>().unwrap() < 64 << 10, "{peak} KiB");
        assert!(agent.terminate().success().stderr.contains(&format!("1 long line {mode}")));

        let stored = rig.stored();
        let pieces = stored.strip_prefix("before\n").unwrap().strip_suffix("\nafter\n").unwrap();
        let pieces: Vec<&str> = pieces.split('\n').collect();
        assert!(pieces.iter().all(|piece| piece.len() <= 256 << 10));
        let kept = if mode == "cut" { huge.floor_char_boundary(256 << 10) } else { huge.len() };
        assert!(pieces.concat() == huge[..kept]);
    }
}

#[test]
fn a_stack_trace_is_one_record_whatever_interrupts_it() {
    let frames = |numbers: std::ops::Range<u32>| -> String {
        numbers.map(|number| format!("\n\tat shop.Cart.add(Cart.java:{number})")).collect()
    };
    let (first, second) = ("2027 failure".to_owned() + &frames(1..20), frames(20..40));
    let args =
        |timeout| ["logs/app.log", "--multiline", r"^\d{4} ", "--multiline-timeout", timeout];
    for signal in ["none", "term", "kill"] {
        let rig = Rig::new();
        rig.append("logs/app.log", format!("2027 start\n{first}\n"));
        let mut agent = rig.follow(&args("1h"));
        rig.wait_for("2027 start");
        rig.append("logs/app.log", format!("{}\n", &second[1..]));
        match signal {
            "none" => rig.append("logs/app.log", "2027 next\n"),
            "term" => _ = agent.terminate().success(),
            _ => agent.kill(),
        }
        if signal != "none" {
            agent = rig.follow(&args("100ms"));
        }
        rig.wait_for("Cart.java:39");
        agent.terminate().success();
        assert_eq!(rig.records(), ["2027 start".to_owned(), first.clone() + &second]);
    }
}

#[test]
fn a_long_multiline_record_is_divided_between_lines() {
    let rig = Rig::new();
    let long = "x".repeat(30);
    rig.append("logs/app.log", format!("stray\n\nA 1\n\n 2\n 3456789\n 4567890\n{long}\nA 2\n\n"));
    rig.once(&["logs/app.log", "--multiline", "^A", "--max-line", "20"]);
    let expected = ["stray", "A 1\n\n 2\n 3456789", " 4567890", &long[..20], &long[20..], "A 2"];
    assert_eq!(rig.records(), expected);
}

#[test]
fn marks_and_carriage_returns_stay_out_of_records() {
    let rig = Rig::new();
    rig.append("logs/app.log", "\u{FEFF}one\r\ntwo\r");
    let agent = rig.follow(&APP);
    rig.wait_for("one");
    rig.append("logs/app.log", "\nmid\rline\r\n\r\n");
    rig.finish(agent, &APP, "one\ntwo\nmid\rline\n");
    assert_eq!(rig.records(), ["one", "two", "mid\rline"]);
    assert!(rig.status()["backlog"][0].is_null());
}

#[test]
fn other_encodings_become_utf8_across_a_restart() {
    let utf16: Vec<u8> = "\u{FEFF}上\r\n海😀\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let gbk = b"\xC9\xCF\n\xBA\xA3\xCD\xE2\n";
    for (bytes, cuts, encoding, expected) in [
        (&utf16[..], [9, 12], "utf-16le", "上\n海😀\n"),
        (&utf16[..], [9, 13], "gbk", "上\n海😀\n"),
        (&gbk[..], [4, 6], "gbk", "上\n海外\n"),
    ] {
        let (rig, args) = (Rig::new(), ["logs/app.log", "--encoding", encoding]);
        rig.append("logs/app.log", &bytes[..cuts[0]]);
        let mut agent = rig.follow(&args);
        rig.wait_for("上");
        rig.append("logs/app.log", &bytes[cuts[0]..cuts[1]]);
        agent.kill();
        let agent = rig.follow(&args);
        rig.append("logs/app.log", &bytes[cuts[1]..]);
        rig.finish(agent, &args, expected);
        let state = json(&fs::read_to_string(rig.dir.path("state/positions.json")).unwrap());
        assert_eq!(state["files"][0]["acked"]["offset"], bytes.len());
    }

    let rig = Rig::new();
    rig.append("logs/app.log", gbk);
    rig.once(&APP);
    assert_eq!(rig.dir.run(&["read", "--data", "data"]).stdout, gbk);
}

#[test]
fn json_says_where_a_line_came_from() {
    let rig = Rig::new();
    rig.append("logs/shop/app.log", "Cart|add|INFO|said \"hi\"\ntoo|few\n{\"ready\":true}\n");
    let options = ["--format", "json", "--pass-json", "--fields", "class|method|level"];
    let run = rig.once(&[&["logs"], &options[..]].concat());
    assert!(run.stderr.contains("1 line with too few fields"), "{}", run.stderr);

    let stored = rig.stored();
    let [full, short, passed] = stored.lines().collect::<Vec<_>>()[..] else { panic!("{stored}") };
    let (full, short) = (json(full), json(short));
    let path = rig.dir.path("logs/shop/app.log").canonicalize().unwrap();
    assert_eq!(full["context"], "Cart|add|INFO|said \"hi\"");
    assert_eq!([&full["class"], &full["method"], &full["level"]], ["Cart", "add", "INFO"]);
    assert_eq!([&full["filepath"], &full["contextType"]], [path.to_str().unwrap(); 2]);
    assert_eq!(full["domain"], "shop");
    assert!(full["created"].as_u64() > Some(1_700_000_000_000));
    let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    assert_eq!(full["localHostName"], host.trim());
    full["localHostIp"].as_str().unwrap().parse::<std::net::IpAddr>().unwrap();
    assert_eq!((&short["context"], short.get("class")), (&"too|few".into(), None));
    assert_same(passed, "{\"ready\":true}");
}
