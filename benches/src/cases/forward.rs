//! HTTP reports and the relay, each beside plain collecting.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use dp_benches::corpus::{Generator, Kind};

use crate::ack_server::AckServer;
use crate::collector::Collector;
use crate::lab::Lab;
use crate::load::{Load, connect};

const CONNECTIONS: usize = 64;

pub(super) fn http(lab: &Lab) -> Result<()> {
    for (records, rounds) in [(1, 500), (50, 300), (400, 60)] {
        let (load, requests) = (Load::new(Kind::Logs, records)?, requests(records));
        let cost = |drive: &dyn Fn(&Collector) -> Result<usize>| {
            let collector = Collector::start(lab, &[])?;
            let before = collector.process.cpu()?;
            let sent = (drive(&collector)? * records) as u64;
            let cpu = collector.process.cpu()? - before;
            ensure!(collector.stored()? == sent, "records are missing");
            Ok(cpu * 1e9 / sent as f64)
        };
        let sockets =
            |address| (0..CONNECTIONS).map(|_| connect(address)).collect::<Result<Vec<_>>>();
        lab.compare(
            &format!("{records} to a request, one in flight on each of {CONNECTIONS} connections"),
            "collector CPU ns a record",
            &mut [
                ("TCP, compressed", &mut || {
                    cost(&|to| load.lockstep(&sockets(to.listen)?, rounds))
                }),
                ("HTTP", &mut || cost(&|to| report(to.http, &requests, rounds))),
            ],
        )?;
    }
    Ok(())
}

/// Forms as the Java SDK writes them.
fn requests(records: usize) -> Vec<Vec<u8>> {
    let mut generator = Generator::new(Kind::Logs, 1);
    let mut request = || {
        let lines: Vec<_> = (0..records).map(|_| generator.next_record().to_vec()).collect();
        let body: String = form_urlencoded::byte_serialize(&lines.join(&b'\n')).collect();
        let form =
            format!("groupId=bench&streamId=bench&dt=1700000000123&body={body}&cnt={records}");
        let head = "Host: bench\r\nContent-Type: application/x-www-form-urlencoded";
        format!(
            "POST /dataproxy/message HTTP/1.1\r\n{head}\r\nContent-Length: {}\r\n\r\n{form}",
            form.len()
        )
    };
    (0..50_000 / records).map(|_| request().into_bytes()).collect()
}

/// As [`Load::lockstep`].
fn report(address: SocketAddr, requests: &[Vec<u8>], rounds: usize) -> Result<usize> {
    let sockets = (0..CONNECTIONS).map(|_| connect(address)).collect::<Result<Vec<_>>>()?;
    let (mut requests, mut reply) = (requests.iter().cycle(), [0; 512]);
    for round in 0..=rounds {
        for (mut socket, request) in sockets.iter().zip(&mut requests) {
            if round > 0 {
                let len = socket.read(&mut reply)?;
                ensure!(reply[..len].ends_with(br#""Ok"}"#), "{}", reply[..len].escape_ascii());
            }
            if round < rounds {
                socket.write_all(request)?;
            }
        }
    }
    Ok(CONNECTIONS * rounds)
}

pub(super) fn relay(lab: &Lab) -> Result<()> {
    let mut upstream = AckServer::start(lab, &["marks".as_ref()])?;
    let to = upstream.address.to_string();
    for (records, laps) in [(1, 3), (50, 30), (400, 50)] {
        let load = Load::new(Kind::Logs, records)?;
        let cost = |flags: &[&str], wait: &mut dyn FnMut(u64) -> Result<()>| {
            let collector = Collector::start(lab, flags)?;
            let before = collector.process.cpu()?;
            let sent = (load.pipeline(collector.listen, laps)? * records) as u64;
            wait(sent)?;
            Ok((collector.process.cpu()? - before) * 1e9 / sent as f64)
        };
        let mut relayed = |sent| {
            let (start, mut arrived) = (Instant::now(), 0);
            while arrived < sent && start.elapsed() < Duration::from_secs(60) {
                thread::sleep(Duration::from_millis(10));
                arrived += upstream.records()?;
            }
            ensure!(arrived == sent, "{arrived} of {sent} records arrived");
            Ok(())
        };
        lab.compare(
            &format!("{records} to a frame, pipelined on one connection"),
            "collector CPU ns a record",
            &mut [
                ("stored", &mut || cost(&[], &mut |_| Ok(()))),
                ("stored and relayed", &mut || cost(&["--relay", &to], &mut relayed)),
            ],
        )?;
    }
    Ok(())
}
