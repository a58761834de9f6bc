//! `dp serve --config`.

use std::io::{Read, Write};
use std::time::Duration;

use dp_collector::Config;
use dp_collector::log::AckAfter;

use crate::harness::{Scratch, Server};
use crate::wire::{Connection, NAMES, frame};

#[test]
fn an_error_names_its_key_and_line_and_quotes_no_secret() {
    let scratch = Scratch::new();
    for (text, expected) in [
        ("\n[server]\nlisen = 1", "line 3: `server.lisen`: unknown field `lisen`, expected one of"),
        ("[Server]", "line 1: `Server`: unknown field"),
        ("[server]\n\nlisten = \"here\"", "line 3: `server.listen`: invalid socket address"),
        ("[server]\nallow = [\n\"::1\",\n\"10/8\"]", "line 2: `server.allow[1]`: \"10/8\" is not"),
        ("[limits]\nframe = \"big\"", "line 2: `limits.frame`: expected a size"),
        ("[limits]\nbody = \"1MB\"\nframe = 10", "line 3: `limits.frame`: the frame limit"),
        ("[limits]\nbody = \"1GB\"", "line 2: `limits.body`: the log takes"),
        ("[limits]\nidle = 30", "line 2: `limits.idle`: expected a time"),
        ("[log]\nmax_marks = 5\npartitions = 0", "line 3: `log.partitions`: partitions is 0"),
        ("[log]\npartitions = -1", "line 2: `log.partitions`: invalid value"),
        ("#\n[admin]\nlisten = \"[::]:1\"", "line 3: `admin.listen`: the admin port can read data"),
        ("[admin.tls]\nkey = \"k\"", "line 1: `admin.tls`: missing field `certificate`"),
        ("[admin]\ntoken = 987654", "line 2: `admin.token`: expected text"),
        ("[admin]\ntoken = \"987654", "line 2: "),
        ("[[server.users]]\nname = \"u\"\nsecret = 987654", "line 3: `server.users[0].secret`"),
    ] {
        scratch.write("dp.toml", text);
        let run = scratch.run(&["serve", "--config", "dp.toml", "--data", "data", "--dry-run"]);
        assert!(!run.failure(2, &format!("dp.toml, {expected}")).stderr.contains("987654"));
    }
    scratch.write("dp.toml", "");
    scratch.run(&["serve", "--config", "dp.toml"]).failure(2, "no data directory");
    scratch.run(&["serve", "--config", "none.toml"]).failure(2, "cannot read none.toml");
    scratch.run(&["serve", "--data", "data", "--partitions", "0"]).failure(2, "1 to 1024");
    assert!(!scratch.path("data").exists());
}

#[test]
fn a_file_as_windows_saves_it_takes_effect_and_flags_override_it() {
    let scratch = Scratch::new();
    let text = "\u{feff}data = \"kept\"\n[server]\nlisten = \"192.0.2.1:1\"\n[http]\nlisten = \"Off\"\n\
                [admin]\nlisten = \"off\"\n[log]\nack_after = \"Write\"\nmax_streams = 1";
    scratch.write("etc/dp.toml", text.replace('\n', "\r\n"));
    let process = scratch.spawn(&["serve", "--config", "etc/dp.toml", "--listen", "127.0.0.1:0"]);
    let server = Server::ready(process, "etc/kept");
    assert_eq!([&server.http, &server.admin], ["off"; 2]);
    let mut connection = Connection::to(&server.listen);
    connection.put("stored");
    assert!(connection.ask("groupId=second&sdkVersion=dp", &["refused"]).is_some());
    assert_eq!(scratch.read("etc/kept", &[]), ["stored"]);
}

#[test]
fn a_denied_address_gets_no_answer() {
    let scratch = Scratch::new();
    scratch.write("dp.toml", "server.deny = [\"127.0.0.0/8\"]");
    let server = scratch.serve("data", &["--config", "dp.toml"]);
    let report = b"GET /dataproxy/message?groupId=g&streamId=s&dt=1&body=x HTTP/1.0\r\n\r\n";
    for (port, request) in [(&server.listen, &frame(NAMES, &["x"])[..]), (&server.http, report)] {
        let Connection(mut socket) = Connection::to(port);
        // The server may have closed already.
        let _ = socket.write_all(request);
        assert_eq!(socket.read(&mut [0]).unwrap_or(0), 0);
    }
    assert_eq!(scratch.read("data", &[]), [""; 0]);
}

#[test]
fn the_file_in_the_manual_reaches_every_setting() {
    let manual = include_str!("../../../docs/collector.md");
    let scratch = Scratch::new();
    scratch.write("dp.toml", manual.split("```").find_map(|s| s.strip_prefix("toml")).unwrap());
    let Config { data, server, log, admin, drain, .. } =
        Config::load(scratch.path("dp.toml"), |_| {}).unwrap();
    assert_eq!((data.to_str(), drain.as_secs()), (Some("/var/lib/dp"), 20));
    assert_eq!((server.listen.to_string(), server.threads), ("0.0.0.0:46801".to_owned(), 2));
    assert_eq!(server.decrypt_keys, [scratch.path("rsa.pem")]);
    assert_eq!(server.socket.receive_buffer, Some(4 << 20));
    assert_eq!((server.ids[0].stream_num, &*server.secrets[0].user), (2, "agent"));
    let permits = |address: &str| server.access.permits(address.parse().unwrap());
    assert_eq!(["10.1.1.1", "10.9.0.1", "192.0.2.1"].map(permits), [true, false, false]);
    assert_eq!((server.limits.memory, server.limits.idle.as_secs()), (512 << 20, 3600));
    assert_eq!((log.partitions, log.ack_after, log.min_free), (8, AckAfter::Sync, Some(1 << 30)));
    assert_eq!(log.retention.size, Some(100_000_000_000));
    assert_eq!(log.retention.age, Some(Duration::from_secs(7 * 86_400)));
    assert_eq!(admin.tls.unwrap().identity.key, scratch.path("admin.key"));
}
