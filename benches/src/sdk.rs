//! Our sender, behaving as the programs in `interop/` do: `measure-sdk ADDRESS FILE [MEMORY]`.
//!
//! Like them it is a program of its own, so that its memory is the sender's and not the harness's.

use std::{env, fs, io};

use anyhow::{Result, bail};
use dp_benches::cost::{own_cpu, peak_rss_of};
use dp_uring::{Config, Route, Sender};
use nix::unistd::Pid;

fn main() -> Result<()> {
    let [_, address, file, memory @ ..] = &env::args().collect::<Vec<_>>()[..] else {
        bail!("expected an address and a file");
    };
    let mut config = Config::to(address);
    config.memory = memory.first().map_or(Ok(config.memory), |bytes| bytes.parse())?;
    let (text, sender) = (fs::read(file)?, Sender::start(config)?);
    let lines: Vec<_> = text.split(|&byte| byte == b'\n').filter(|line| !line.is_empty()).collect();
    let producer = sender.producer(Route::new("default", "default"))?;
    for count in io::stdin().lines() {
        let start = own_cpu()?;
        for line in lines.iter().cycle().take(count?.parse()?) {
            producer.send(line)?;
        }
        sender.flush()?;
        let (cpu, rss) = (own_cpu()? - start, peak_rss_of(Pid::this())?);
        println!("{}", serde_json::json!({ "cpu_seconds": cpu, "peak_rss_bytes": rss }));
    }
    Ok(())
}
