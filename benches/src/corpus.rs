//! Seeded records to measure with. The same kind and seed always give the same bytes.

mod template;

use std::io::{self, Write};

use fastrand::Rng;
use template::System;

/// How many records one system writes before the next takes over. A batch from a real sender
/// mostly holds one source's lines.
const RUN: usize = 2000;

/// What the records hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Lines in the styles of ten systems, about 150 bytes each.
    Logs,
    /// Lines in four other styles. Never tune on these: they show whether a gain carries over.
    HeldOutLogs,
    /// One JSON event a record.
    Json,
    /// Packed sensor samples: counters, floats, flags and padding.
    Binary,
    /// Random bytes, which do not compress.
    Noise,
}

impl Kind {
    /// Every kind.
    pub const ALL: [Self; 5] =
        [Self::Logs, Self::HeldOutLogs, Self::Json, Self::Binary, Self::Noise];
}

/// An endless source of records. None is empty or holds a CR or LF.
pub struct Generator {
    kind: Kind,
    rng: Rng,
    systems: Vec<System>,
    size: Option<usize>,
    count: usize,
    record: Vec<u8>,
}

impl Generator {
    /// Starts the sequence that `seed` selects.
    pub fn new(kind: Kind, seed: u64) -> Self {
        let systems = template::parse(match kind {
            Kind::Logs => include_str!("corpus/logs.txt"),
            Kind::HeldOutLogs => include_str!("corpus/held-out.txt"),
            Kind::Json => include_str!("corpus/json.txt"),
            Kind::Binary | Kind::Noise => "",
        });
        Self { kind, rng: Rng::with_seed(seed), systems, size: None, count: 0, record: Vec::new() }
    }

    /// Makes every record `size` bytes long (at least 1), by joining and cutting natural ones.
    #[must_use]
    pub fn record_size(self, size: usize) -> Self {
        Self { size: Some(size.max(1)), ..self }
    }

    /// The next record.
    pub fn next_record(&mut self) -> &[u8] {
        self.record.clear();
        while self.record.len() < self.size.unwrap_or(1) {
            self.append();
        }
        self.record.truncate(self.size.unwrap_or(usize::MAX));
        &self.record
    }

    /// The next records, until they hold at least `bytes`.
    pub fn records(&mut self, bytes: usize) -> Vec<Vec<u8>> {
        let (mut records, mut total) = (Vec::new(), 0);
        while total < bytes {
            let record = self.next_record();
            total += record.len();
            records.push(record.to_vec());
        }
        records
    }

    /// A frame body of about `bytes`: the next records, each after its big-endian `u32` length.
    pub fn body(&mut self, bytes: usize) -> Vec<u8> {
        let mut body = Vec::new();
        while body.len() < bytes {
            let record = self.next_record();
            body.extend((record.len() as u32).to_be_bytes());
            body.extend(record);
        }
        body
    }

    /// Writes one record a line until at least `bytes` are written, and returns the line count.
    pub fn write_lines(&mut self, mut out: impl Write, bytes: u64) -> io::Result<u64> {
        let (mut lines, mut total) = (0, 0);
        while total < bytes {
            let record = self.next_record();
            out.write_all(record)?;
            out.write_all(b"\n")?;
            total += record.len() as u64 + 1;
            lines += 1;
        }
        out.flush()?;
        Ok(lines)
    }

    fn append(&mut self) {
        let (rng, record) = (&mut self.rng, &mut self.record);
        let start = record.len();
        match self.kind {
            Kind::Logs | Kind::HeldOutLogs | Kind::Json => {
                let turn = self.count / RUN % self.systems.len();
                self.systems[turn].write_line(rng, record);
            }
            Kind::Binary => {
                record.extend((1_800_000_000_000 + self.count as u64 * 250).to_le_bytes());
                record.extend(rng.u32(7000..7040).to_le_bytes());
                for channel in 0..12u16 {
                    let level = f32::from(channel) * 12.5 + f32::from(rng.u8(..24)) / 8.0;
                    record.extend(channel.to_le_bytes());
                    record.extend(u16::from(rng.u8(..) < 8).to_le_bytes());
                    record.extend(level.to_le_bytes());
                }
                record.extend([0; 16]);
                record.extend(rng.u32(..).to_le_bytes());
            }
            Kind::Noise => record.extend((0..150).map(|_| rng.u8(..))),
        }
        for byte in record[start..].iter_mut().filter(|byte| matches!(byte, b'\r' | b'\n')) {
            *byte |= 0x80;
        }
        self.count += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logs_have_the_size_and_ratio_of_real_ones() {
        let records = Generator::new(Kind::Logs, 1).records(3 << 20);
        let average = records.iter().map(Vec::len).sum::<usize>() / records.len();
        assert!((140..=160).contains(&average), "{average} bytes a line");

        let body = Generator::new(Kind::Logs, 1).body(3 << 20);
        let packed = snap::raw::Encoder::new().compress_vec(&body).unwrap();
        let ratio = body.len() as f64 / packed.len() as f64;
        assert!((5.0..6.0).contains(&ratio), "ratio {ratio}");
    }

    #[test]
    fn a_seed_fixes_the_lines_and_a_size_their_length() {
        for kind in Kind::ALL {
            let file = |seed| {
                let mut file = Vec::new();
                let mut generator = Generator::new(kind, seed).record_size(999);
                assert_eq!(generator.write_lines(&mut file, 20_000).unwrap(), 20);
                file
            };
            assert_eq!(file(1), file(1));
            assert_ne!(file(1), file(2));
            assert!(file(1).split_inclusive(|&byte| byte == b'\n').all(|line| line.len() == 1000));
        }
    }
}
