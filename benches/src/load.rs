//! Ready-made frames, as the Java SDK writes them, sent at next to no cost to the sender.

use std::hint::black_box;
use std::io::{BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use dp_benches::corpus::{Generator, Kind};
use dp_benches::cost::own_cpu;
use dp_proto::{Attrs, BinaryFrame, Flags, Reply};

/// Plain bytes in one lap: more than a core's caches hold, or its branch predictor learns.
const LAP: usize = 8 << 20;
/// Frames are written together up to this size.
const BURST: usize = 64 << 10;
/// Bursts in flight on a connection.
const WINDOW: usize = 16;
/// The SDK's threshold.
const COMPRESS_FROM: usize = 120;

pub(crate) struct Load {
    frames: Vec<Vec<u8>>,
    /// The bodies that are compressed.
    blocks: Vec<Vec<u8>>,
    /// The same frames, joined, with their number.
    bursts: Vec<(Vec<u8>, usize)>,
    pub(crate) records_per_frame: usize,
}

impl Load {
    pub(crate) fn new(kind: Kind, records_per_frame: usize) -> Result<Self> {
        Self::over_streams(kind, records_per_frame, 1)
    }

    /// Each frame goes to the next stream.
    pub(crate) fn over_streams(
        kind: Kind,
        records_per_frame: usize,
        streams: usize,
    ) -> Result<Self> {
        let (mut generator, mut encoder) = (Generator::new(kind, 1), snap::raw::Encoder::new());
        let (mut frames, mut blocks, mut bytes) = (Vec::new(), Vec::new(), 0);
        while bytes < LAP || frames.len() < streams {
            let mut body = Vec::new();
            for _ in 0..records_per_frame {
                let record = generator.next_record();
                body.extend((record.len() as u32).to_be_bytes());
                body.extend(record);
            }
            bytes += body.len();
            let flags = Flags { compressed: body.len() >= COMPRESS_FROM, ..Flags::default() };
            if flags.compressed {
                body = encoder.compress_vec(&body)?;
                blocks.push(body.clone());
            }
            let stream = frames.len() % streams;
            let attrs =
                format!("groupId=bench&streamId=s{stream:04}&rtms=1700000000200&sdkVersion=2.5.0");
            let mut wire = vec![0; BinaryFrame::OVERHEAD + body.len() + attrs.len()];
            BinaryFrame {
                flags,
                time_s: 1_700_000_000,
                count: records_per_frame.try_into()?,
                uniq: frames.len() as u32,
                body: &body,
                attrs: Attrs(attrs.as_bytes()),
                ..BinaryFrame::default()
            }
            .encode(&mut wire)?;
            frames.push(wire);
        }
        let together = (BURST / frames[0].len()).max(1);
        let bursts = frames.chunks(together).map(|burst| (burst.concat(), burst.len())).collect();
        Ok(Self { frames, blocks, bursts, records_per_frame })
    }

    /// The laps that it takes to send this many frames.
    pub(crate) fn laps_for(&self, frames: usize) -> usize {
        frames.div_ceil(self.frames.len())
    }

    /// Pipelines every frame `laps` times on one connection. Returns how many were acknowledged,
    /// which is all of them.
    pub(crate) fn pipeline(&self, address: SocketAddr, laps: usize) -> Result<usize> {
        let socket = &connect(address)?;
        let (sent, awaited) = mpsc::sync_channel(WINDOW);
        thread::scope(|scope| {
            let writer = scope.spawn(move || {
                for (bytes, frames) in (0..laps).flat_map(|_| &self.bursts) {
                    sent.send(*frames)?;
                    (&*socket).write_all(bytes)?;
                }
                Ok(laps * self.frames.len())
            });
            let (mut replies, mut buffer) = (BufReader::with_capacity(BURST, socket), Vec::new());
            for _ in awaited.into_iter().flat_map(|frames| 0..frames) {
                read_ack(&mut replies, &mut buffer)?;
            }
            writer.join().map_err(|_| anyhow!("the writer panicked"))?
        })
    }

    /// Keeps one frame in flight on each connection, `rounds` times. Returns the frames sent.
    pub(crate) fn lockstep(&self, sockets: &[TcpStream], rounds: usize) -> Result<usize> {
        let (mut frames, mut buffer) = (self.frames.iter().cycle(), Vec::new());
        for round in 0..=rounds {
            for (mut socket, frame) in sockets.iter().zip(&mut frames) {
                if round > 0 {
                    read_ack(&mut socket, &mut buffer)?;
                }
                if round < rounds {
                    socket.write_all(frame)?;
                }
            }
        }
        Ok(sockets.len() * rounds)
    }

    /// Frames per CPU-second when `expand` is given their bodies, and nothing else is done.
    pub(crate) fn expand_alone(
        &self,
        laps: usize,
        expand: fn(&[u8], &mut [u8]) -> Option<usize>,
    ) -> Result<f64> {
        let (mut out, start) = (vec![0; LAP], own_cpu()?);
        for block in (0..laps).flat_map(|_| &self.blocks) {
            black_box(expand(block, &mut out)).context("a block does not expand")?;
        }
        Ok((laps * self.frames.len()) as f64 / (own_cpu()? - start))
    }
}

pub(crate) fn connect(address: SocketAddr) -> Result<TcpStream> {
    let socket = TcpStream::connect(address)?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(Duration::from_secs(60)))?;
    socket.set_write_timeout(Some(Duration::from_secs(60)))?;
    Ok(socket)
}

fn read_ack(from: &mut impl Read, buffer: &mut Vec<u8>) -> Result<()> {
    let mut len = [0; 4];
    from.read_exact(&mut len)?;
    buffer.resize(4 + usize::from(u16::try_from(u32::from_be_bytes(len))?), 0);
    buffer[..4].copy_from_slice(&len);
    from.read_exact(&mut buffer[4..])?;
    match Reply::decode(buffer)? {
        Reply::Binary(reply) if reply.attrs.error().is_none() => Ok(()),
        _ => bail!("a frame was answered with {}", buffer.escape_ascii()),
    }
}
