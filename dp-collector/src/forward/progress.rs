//! A forwarder's checkpoint.
//!
//! Its data is `version u8 | (position u64 | id u128) to the end`: the eras that are not finished.

use std::io;

use dp_proto::Reader;

use crate::log::{Checkpoint, Hold, Log};

const VERSION: u8 = 1;

pub(super) struct Progress {
    log: Log,
    name: &'static str,
    /// Everything before it is delivered or set aside.
    pub(super) position: u64,
    saved: u64,
    /// Where each era starts, and its id.
    eras: Vec<(u64, u128)>,
}

impl Progress {
    /// Starts a new era at the log's end. A new forwarder starts at the log's oldest entry.
    pub(super) fn open(log: &Log, name: &'static str) -> io::Result<Self> {
        let (position, mut eras) = match log.checkpoints().load(name) {
            None => (log.start(), Vec::new()),
            Some(checkpoint) => decode(&checkpoint).ok_or_else(|| {
                let text = format!("the checkpoint {name:?} is from a newer dp; upgrade this one");
                io::Error::new(io::ErrorKind::Unsupported, text)
            })?,
        };
        let mut id = [0; 16];
        getrandom::fill(&mut id).map_err(io::Error::other)?;
        eras.retain(|&(start, _)| start < log.end());
        eras.push((if eras.is_empty() { 0 } else { log.end() }, u128::from_be_bytes(id)));
        let position = position.min(log.end());
        let mut progress = Self { log: log.clone(), name, position, saved: u64::MAX, eras };
        progress.save()?;
        Ok(progress)
    }

    /// The id of the era that `position` is in, and where that era ends.
    ///
    /// An era is what one run of the collector stored. The relay numbers batches under its id, so
    /// what is sent again after a crash is known for a repeat, and what a copy or a restored backup
    /// of this directory stores next is not.
    #[inline]
    pub(super) fn era(&self, position: u64) -> (u128, u64) {
        let next = self.next_era(position);
        (self.eras[next - 1].1, self.eras.get(next).map_or(u64::MAX, |&(start, _)| start))
    }

    #[inline]
    fn next_era(&self, position: u64) -> usize {
        self.eras.partition_point(|&(start, _)| start <= position).max(1)
    }

    pub(super) fn is_saved(&self) -> bool {
        self.saved == self.position
    }

    pub(super) fn save(&mut self) -> io::Result<()> {
        if self.is_saved() {
            return Ok(());
        }
        self.eras.drain(..self.next_era(self.position) - 1);
        let mut data = vec![VERSION];
        for (start, id) in &self.eras {
            data.extend(start.to_be_bytes());
            data.extend(id.to_be_bytes());
        }
        let checkpoint = Checkpoint { hold: Hold::Position(self.position), data };
        self.log.checkpoints().save(self.name, &checkpoint)?;
        self.saved = self.position;
        Ok(())
    }
}

fn decode(checkpoint: &Checkpoint) -> Option<(u64, Vec<(u64, u128)>)> {
    let Hold::Position(position) = checkpoint.hold else { return None };
    let (mut fields, mut eras) = (Reader(checkpoint.data.strip_prefix(&[VERSION])?), Vec::new());
    while !fields.0.is_empty() {
        eras.push((fields.u64()?, u128::from_be_bytes(fields.array()?)));
    }
    Some((position, eras))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_stays_readable() {
        let data = [&[1][..], &[0, 0, 0, 0, 0, 0, 1, 0], &[0; 15], &[7]].concat();
        let mut checkpoint = Checkpoint { hold: Hold::Position(300), data };
        assert_eq!(decode(&checkpoint), Some((300, vec![(256, 7)])));
        checkpoint.data[0] = 2;
        assert_eq!(decode(&checkpoint), None);
    }
}
