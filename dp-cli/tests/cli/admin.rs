//! The admin port and `dp status`.

use std::thread;

use dp_collector::log::{Checkpoint, Hold, Log, Options};
use dp_uring::testing::wait_until;
use serde_json::{Value, json};

use crate::harness::{Process, Scratch};
use crate::pki::Authority;
use crate::wire::{Connection, NAMES, get};

#[test]
fn metrics_and_status_count_by_stream_and_keep_names_as_text() {
    let scratch = Scratch::new();
    let log = Log::open(scratch.path("data"), Options::default()).unwrap();
    let checkpoint = Checkpoint { hold: Hold::Position(0), data: Vec::new() };
    log.checkpoints().save("archive", &checkpoint).unwrap();
    drop(log);
    let server = scratch.serve("data", &[]);
    let mut connection = Connection::to(&server.listen);
    assert_eq!(connection.ask(NAMES, &["a", "b", "c"]), None);
    assert_eq!(connection.ask("groupId=a\"}\\\x1b[2J&streamId=x\ty", &["d"]), None);

    assert_eq!(get(&server.admin, "/health", ""), (200, "ok\n".to_owned()));
    let metrics = || get(&server.admin, "/metrics", "").1;
    wait_until(|| metrics().contains("\ndp_connections 1\n"));
    for line in [
        "dp_healthy 1",
        r#"dp_stored_records_total{group="g",stream="s"} 3"#,
        "dp_stored_records_total{group=\"a\\\"}\\\\\x1b[2J\",stream=\"x\ty\"} 1",
        r#"dp_lag_records{reader="archive",group="g",stream="s"} 3"#,
    ] {
        assert!(metrics().lines().any(|found| found == line), "no {line} in {}", metrics());
    }

    let text = scratch.run(&["status", "--from", &server.admin, "--interval=1ms"]).success().text();
    let has_row = |row: &str| text.lines().any(|line| line.split_whitespace().eq(row.split(' ')));
    assert!(has_row("g s 0 0 B 3 3") && has_row("archive 4") && !text.contains('\x1b'), "{text}");
    assert!(text.contains("1 open") && text.contains("free of"), "{text}");
    let status = scratch.run(&["status", "--from", &server.admin, "--format=json"]).success();
    let status: Value = serde_json::from_slice(&status.stdout).unwrap();
    assert_eq!(status["streams"][1]["lag"], json!({ "archive": 3 }));
}

#[test]
fn status_shows_a_rate_while_records_arrive() {
    let scratch = Scratch::new();
    let server = scratch.serve("data", &[]);
    let mut connection = Connection::to(&server.listen);
    wait_until(|| {
        thread::scope(|scope| {
            let status =
                scope.spawn(|| scratch.run(&["status", "--from", &server.admin]).success().text());
            (0..100_000).take_while(|_| !status.is_finished()).for_each(|_| connection.put("x"));
            !status.join().unwrap().contains(" 0 records/s")
        })
    });
}

#[test]
fn status_takes_nothing_else_for_an_admin_port_or_an_agent() {
    let scratch = Scratch::new();
    let server = scratch.serve("data", &[]);
    scratch.run(&["status", "--from", &server.http]).failure(1, "admin port");
    scratch.run(&["status", "--state", "data"]).failure(1, "cannot find an agent's positions");
}

#[test]
fn beyond_loopback_the_port_does_not_open_without_a_token() {
    let scratch = Scratch::new();
    let args = ["serve", "--data", "data", "--admin", "0.0.0.0:46803", "--dry-run"];
    scratch.run(&args).failure(2, "needs a token");
    let mut command = scratch.command(&args);
    command.env("DP_ADMIN_TOKEN", "sesame");
    Process::spawn(command).wait().success();
    scratch.write("empty", "\n");
    scratch.run(&[&args[..], &["--admin-token-file", "empty"]].concat()).failure(1, "is empty");
}

#[test]
fn a_token_guards_all_but_health() {
    let scratch = Scratch::new();
    scratch.write("token", "\u{feff}sesame\r\n");
    let mut server = scratch.serve("data", &["--admin-token-file", "token", "--log-level=trace"]);
    assert_eq!(get(&server.admin, "/health", "").0, 200);
    for path in ["/metrics", "/status", "/v1/groups"] {
        for header in ["", "Authorization: Bearer sesam\r\n", "Authorization: Basic sesame\r\n"] {
            assert_eq!(get(&server.admin, path, header).0, 401, "{path} {header}");
        }
    }
    assert_eq!(get(&server.admin, "/metrics", "authorization: bearer sesame\r\n").0, 200);
    let status = ["status", "--from", &server.admin, "--format=json"];
    scratch.run(&status).failure(1, "token is missing or wrong");
    let flags = ["--token-file", "token", "--log-level=trace"];
    assert_eq!(scratch.run(&[&status[..], &flags].concat()).success().stderr, "");
    assert!(!server.process.terminate().success().stderr.contains("sesame"));
}

#[test]
fn without_a_token_a_web_page_is_kept_out() {
    let scratch = Scratch::new();
    let server = scratch.serve("data", &[]);
    for (header, status) in [
        ("Host: localhost:46803\r\n", 200),
        ("Host: [::1]:46803\r\n", 200),
        ("Host: page.example\r\n", 403),
        ("Host: 127.0.0.1\r\nOrigin: http://page.example\r\n", 403),
    ] {
        assert_eq!(get(&server.admin, "/status", header).0, status, "{header}");
    }
}

#[test]
fn tls_proves_the_port_and_its_client() {
    let (scratch, authority, stranger) = (Scratch::new(), Authority::new(), Authority::new());
    let (own, client) = (authority.issue("127.0.0.1"), authority.issue("client"));
    let paths = [authority.certificate(), stranger.certificate(), client.certificate, client.key];
    let [ca, other_ca, certificate, key] = paths.each_ref().map(|path| path.to_str().unwrap());
    let table = format!("certificate = {:?}\nkey = {:?}", own.certificate, own.key);
    scratch.write("dp.toml", format!("[admin.tls]\n{table}\nclient_ca = {ca:?}"));
    let server = scratch.serve("data", &["--config", "dp.toml"]);
    let _silent = Connection::to(&server.admin);

    let status = |flags: &[&str]| {
        scratch.run(&[&["status", "--from", &server.admin, "--format=json"], flags].concat())
    };
    status(&["--tls-ca", ca, "--tls-cert", certificate, "--tls-key", key]).success();
    status(&["--tls-ca", other_ca, "--tls-cert", certificate, "--tls-key", key])
        .failure(1, "certificate");
    status(&["--tls-ca", ca]).failure(1, "no answer from https://");
    status(&[]).failure(1, "no answer from http://");
}
