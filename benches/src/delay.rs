//! A relay for one connection that holds each reply back, as a long link would.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Stdio;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use crate::lab::Lab;
use crate::process::Process;

pub(crate) struct Link {
    pub(crate) address: SocketAddr,
    _process: Process,
}

impl Link {
    pub(crate) fn start(lab: &Lab, to: SocketAddr, delay_ms: u64) -> Result<Self> {
        let mut command = lab.role("delay");
        command.args([to.to_string(), delay_ms.to_string()]).stdout(Stdio::piped());
        let mut process = Process::start(&mut command)?;
        Ok(Self { address: process.read_line()?.parse()?, _process: process })
    }
}

pub(crate) fn relay(args: &[String]) -> Result<()> {
    let [to, delay_ms] = args else { bail!("expected an address and milliseconds") };
    let (delay, listener) =
        (Duration::from_millis(delay_ms.parse()?), TcpListener::bind("127.0.0.1:0")?);
    println!("{}", listener.local_addr()?);
    let (client, server) = (&listener.accept()?.0, &TcpStream::connect(to)?);
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let (hold, held) = mpsc::channel::<(Instant, Vec<u8>)>();
    thread::scope(|scope| {
        scope.spawn(|| io::copy(&mut { client }, &mut { server }));
        scope.spawn(move || {
            let mut buffer = [0; 16 << 10];
            while let Ok(len @ 1..) = { server }.read(&mut buffer) {
                _ = hold.send((Instant::now() + delay, buffer[..len].to_vec()));
            }
        });
        held.into_iter().try_for_each(|(due, bytes)| {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            Ok({ client }.write_all(&bytes)?)
        })
    })
}
