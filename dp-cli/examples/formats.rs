//! Sends a file in every format and ack mode, compressed and not, for `interop/run`.
//!
//! `formats MANAGER_URL GROUP FILE ACK...` prints the streams that it sent to, such as
//! `7-lf-source-snappy`. It fails unless everything is delivered.

use std::time::Duration;

use anyhow::{Context, bail};
use dp_uring::{AckMode, Config, Discovery, Format, Manager, Route, Sender};

const FORMATS: [(&str, Format); 4] = [
    ("3", Format::TextLines),
    ("5", Format::Text),
    ("7", Format::Binary),
    ("7-lf", Format::BinaryLines),
];

fn main() -> anyhow::Result<()> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let [manager, group, file, acks @ ..] = &args[..] else {
        bail!("usage: formats MANAGER_URL GROUP FILE none|source|sink...");
    };
    let text = std::fs::read_to_string(file).with_context(|| format!("cannot read {file}"))?;
    for (format_name, format) in FORMATS {
        for (compression, compress_from) in [("plain", None), ("snappy", Some(0))] {
            let discovery = Discovery::Manager(Manager::new(manager, group));
            let sender = Sender::start(Config { format, compress_from, ..Config::new(discovery) })?;
            for ack_name in acks {
                let ack = match ack_name.as_str() {
                    "none" => AckMode::None,
                    "source" => AckMode::Source,
                    "sink" => AckMode::Sink,
                    other => bail!("{other} is no ack mode"),
                };
                let stream = format!("{format_name}-{ack_name}-{compression}");
                sender.producer(Route::new(group, &stream).ack(ack))?.send_all(text.lines())?;
                println!("{stream}");
            }
            sender.close(Duration::from_secs(60))?;
        }
    }
    Ok(())
}
