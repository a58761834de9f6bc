//! Records laid end to end in memory, as a program that has just made them would hold them.

use std::hint::black_box;
use std::ops::Range;

use anyhow::Result;
use dp_benches::corpus::Generator;
use dp_benches::cost::own_cpu;

/// More than a core's caches hold.
const BYTES: usize = 8 << 20;

pub(crate) struct Records {
    bytes: Vec<u8>,
    ranges: Vec<Range<usize>>,
    /// How often a run goes through them.
    laps: usize,
}

impl Records {
    /// A run of about `total` bytes.
    pub(crate) fn new(mut generator: Generator, total: usize) -> Self {
        let (mut bytes, mut ranges) = (Vec::new(), Vec::new());
        while bytes.len() < BYTES.min(total) {
            let start = bytes.len();
            bytes.extend_from_slice(generator.next_record());
            ranges.push(start..bytes.len());
        }
        Self { bytes, ranges, laps: total.div_ceil(BYTES) }
    }

    pub(crate) fn count(&self) -> usize {
        self.ranges.len() * self.laps
    }

    /// Number `part` of `parts` equal shares of a run.
    pub(crate) fn share(&self, part: usize, parts: usize) -> impl Iterator<Item = &[u8]> {
        let edge = |part| self.ranges.len() * part / parts;
        let ranges = &self.ranges[edge(part)..edge(part + 1)];
        (0..self.laps).flat_map(move |_| ranges).map(|range| &self.bytes[range.clone()])
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.share(0, 1)
    }

    /// CPU nanoseconds a record that `snap` alone needs for these bytes.
    pub(crate) fn snap_alone(&self) -> Result<f64> {
        let (mut encoder, mut out) = (snap::raw::Encoder::new(), vec![0; 80 << 10]);
        let start = own_cpu()?;
        for block in (0..self.laps).flat_map(|_| self.bytes.chunks(60 << 10)) {
            black_box(encoder.compress(block, &mut out)?);
        }
        Ok((own_cpu()? - start) * 1e9 / self.count() as f64)
    }
}
