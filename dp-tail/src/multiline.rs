//! Joins lines into records by a pattern for their first line.

use regex::bytes::Regex;

use crate::lines::Line;

/// The record being gathered. `emit` gets each record with the index at which it ends.
#[derive(Default)]
pub(crate) struct Joiner {
    record: Vec<u8>,
}

impl Joiner {
    /// Takes the line that starts at index `start`. A record that would pass `max` bytes ends
    /// early, between two lines.
    pub(crate) fn push(
        &mut self,
        first_line: &Regex,
        max: usize,
        start: usize,
        line: &Line<'_>,
        emit: &mut impl FnMut(&[u8], usize),
    ) {
        if !line.whole
            || self.record.len() + line.text.len() > max
            || first_line.is_match(line.text)
        {
            self.flush(start, emit);
        }
        if line.text.is_empty() && self.record.is_empty() {
            return;
        }
        if !line.whole {
            return emit(line.text, line.end);
        }
        self.record.extend_from_slice(line.text);
        self.record.push(b'\n');
    }

    /// Ends the record at index `end`. Empty lines inside it stay; those after it go.
    pub(crate) fn flush(&mut self, end: usize, emit: &mut impl FnMut(&[u8], usize)) {
        if let Some(last) = self.record.iter().rposition(|&byte| byte != b'\n') {
            emit(&self.record[..=last], end);
        }
        self.record.clear();
    }

    pub(crate) fn is_holding(&self) -> bool {
        !self.record.is_empty()
    }
}
