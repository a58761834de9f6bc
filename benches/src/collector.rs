//! Starting `dp serve`.

use std::net::SocketAddr;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use serde_json::Value;
use tempfile::TempDir;

use crate::lab::Lab;
use crate::process::Process;

pub(crate) struct Ports {
    pub(crate) listen: SocketAddr,
    pub(crate) http: Option<SocketAddr>,
    pub(crate) admin: Option<SocketAddr>,
}

/// Starts a `dp serve` command, and waits until it listens.
pub(crate) fn serve(command: &mut Command) -> Result<(Process, Ports)> {
    let mut process = Process::start(command.stdout(Stdio::piped()))?;
    let ready: Value = serde_json::from_str(&process.read_line()?)?;
    let [listen, http, admin] =
        ["listen", "http", "admin"].map(|port| ready[port].as_str()?.parse().ok());
    Ok((process, Ports { listen: listen.context("no address")?, http, admin }))
}

/// One with every port open, and a data folder of its own.
pub(crate) struct Collector<'a> {
    pub(crate) process: Process,
    pub(crate) listen: SocketAddr,
    pub(crate) http: SocketAddr,
    pub(crate) admin: SocketAddr,
    lab: &'a Lab,
    pub(crate) data: TempDir,
}

impl<'a> Collector<'a> {
    pub(crate) fn start(lab: &'a Lab, flags: &[&str]) -> Result<Self> {
        let (data, mut command, any) = (lab.folder()?, lab.dp(), "127.0.0.1:0");
        command.args(["serve", "--listen", any, "--http", any, "--admin", any]).args(flags);
        command.arg("--data").arg(data.path()).env("DP_LOG", "warn");
        let (process, Ports { listen, http, admin }) = serve(&mut command)?;
        let (http, admin) = http.zip(admin).context("a port is off")?;
        Ok(Self { process, listen, http, admin, lab, data })
    }

    /// How many records it has stored.
    pub(crate) fn stored(&self) -> Result<u64> {
        let mut command = self.lab.dp();
        command.args(["status", "--format", "json", "--from", &self.admin.to_string()]);
        let status: Value = serde_json::from_slice(&command.output()?.stdout)?;
        let streams = status["streams"].as_array().context("no streams")?;
        Ok(streams.iter().filter_map(|stream| stream["records"].as_u64()).sum())
    }
}
