//! A server that validates, counts and acknowledges, in a process of its own.

use std::ffi::OsStr;
use std::io;
use std::net::SocketAddr;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Result, bail};
use dp_uring::ServerTls;
use dp_uring::server::{Ack, Config, Incoming, Outcome, Server, Sink};

use crate::keys;
use crate::lab::Lab;
use crate::process::Process;

pub(crate) struct AckServer {
    pub(crate) address: SocketAddr,
    pub(crate) process: Process,
}

impl AckServer {
    /// `args` are none, or `marks`, or `decrypt` or `tls` and a folder of [`keys`].
    pub(crate) fn start(lab: &Lab, args: &[&OsStr]) -> Result<Self> {
        Self::of(lab.role("ack-server").args(args))
    }

    /// Runs a program that speaks as [`serve`] does.
    pub(crate) fn of(command: &mut Command) -> Result<Self> {
        let mut process = Process::start(command.stdin(Stdio::piped()).stdout(Stdio::piped()))?;
        Ok(Self { address: process.read_line()?.parse()?, process })
    }

    /// The records that have arrived since the last call.
    pub(crate) fn records(&mut self) -> Result<u64> {
        Ok(self.process.ask("")?.parse()?)
    }
}

#[derive(Clone, Default)]
struct Count {
    records: Arc<AtomicU64>,
    /// Whether to answer with marks as a collector does, which lets ordered frames be pipelined.
    marks: bool,
}

impl Sink for Count {
    fn store(&mut self, batch: Incoming<'_>, ack: Ack) {
        self.records.fetch_add(batch.count.into(), Relaxed);
        ack.finish(match batch.head.origin.filter(|_| self.marks) {
            Some(origin) => Outcome::stored().with_mark(origin.seq),
            None => Outcome::stored(),
        });
    }
}

/// Prints its address, then a count for each line of input.
pub(crate) fn serve(args: &[String]) -> Result<()> {
    let mut count = Count::default();
    let mut config = Config { threads: 1, ..Config::new("127.0.0.1:0".parse()?) };
    let identity = |folder: &str| keys::made_in(folder.as_ref()).identity;
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => {}
        ["marks"] => count.marks = true,
        ["decrypt", folder] => config.decrypt_keys.push(identity(folder).key),
        ["tls", folder] => {
            config.tls = Some(ServerTls { identity: identity(folder), client_ca: None })
        }
        _ => bail!("unexpected arguments {args:?}"),
    }
    let server = Server::start(config, count.clone())?;
    println!("{}", server.local_addr());
    for _ in io::stdin().lines().map_while(Result::ok) {
        println!("{}", count.records.swap(0, Relaxed));
    }
    Ok(())
}
