//! What is on its way to a target, and what must go again. It does no I/O.
//!
//! A *piece* is a run of one entry's records, and a *flight* is one sending of a piece. A *round*
//! lasts until nothing is in flight. After a failure the round is let run out, and the next ones
//! send the backlog in log order before anything new.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::ops::Range;

/// Under librdkafka's own limit of 100,000, with room for one more entry's records.
const MAX_FLIGHTS: usize = 1 << 16;
const MAX_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Piece {
    /// Where its entry starts in the log.
    pub(super) position: u64,
    /// Counted from the entry's first record.
    pub(super) records: Range<u32>,
}

/// Why a flight failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    /// The same piece may pass later.
    Transient(String),
    /// Its halves may pass.
    TooLarge(String),
    /// It is too large, or was sent together with others that made it so.
    BatchTooLarge(String),
    /// It will not pass until someone changes a setting.
    Refused(String),
}

/// A piece that is to be set aside.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Refused {
    pub(super) piece: Piece,
    pub(super) reason: String,
    pub(super) too_large: bool,
}

#[derive(Debug, Default)]
pub(super) struct Round {
    flights: usize,
    failed: bool,
    crowded: bool,
    pub(super) delivered: bool,
    pub(super) transient: Option<String>,
}

#[derive(Default)]
pub(super) struct Window {
    /// In log order, with their sizes. One that has landed stays as `None` until it is first.
    flights: VecDeque<Option<(Piece, usize)>>,
    /// The ticket of the first.
    first: usize,
    bytes: usize,
    /// The end of each piece, by its position and start.
    backlog: BTreeMap<(u64, u32), u32>,
    refused: Vec<Refused>,
    round: Round,
    /// How many flights a round takes from the backlog, less one.
    width: usize,
}

impl Window {
    /// Gives the ticket to [`land`](Self::land) it with.
    #[inline]
    pub(super) fn launch(&mut self, piece: Piece, size: usize) -> usize {
        self.bytes += size;
        self.round.flights += 1;
        self.flights.push_back(Some((piece, size)));
        self.next_ticket() - 1
    }

    #[inline]
    pub(super) fn next_ticket(&self) -> usize {
        self.first + self.flights.len()
    }

    /// Gives the number of records that this delivered.
    #[inline]
    pub(super) fn land(&mut self, ticket: usize, result: Result<(), Fault>) -> u64 {
        let flight = self.flights.get_mut(ticket.wrapping_sub(self.first)).and_then(Option::take);
        let Some((piece, size)) = flight else { return 0 };
        self.bytes -= size;
        while self.flights.pop_front_if(|flight| flight.is_none()).is_some() {
            self.first += 1;
        }
        if let Err(fault) = result {
            self.fail(piece, fault);
            return 0;
        }
        self.round.delivered = true;
        piece.records.len() as u64
    }

    /// Also for a piece that could not be launched.
    pub(super) fn fail(&mut self, piece: Piece, fault: Fault) {
        let Piece { position, records: Range { start, mut end } } = piece;
        match fault {
            Fault::Refused(reason) => return self.refuse(piece, reason, false),
            Fault::Transient(reason) => self.round.transient = Some(reason),
            Fault::BatchTooLarge(_) if self.round.flights > 1 => self.round.crowded = true,
            Fault::TooLarge(reason) | Fault::BatchTooLarge(reason) => {
                if end - start <= 1 {
                    return self.refuse(piece, reason, true);
                }
                let middle = start.midpoint(end);
                self.backlog.insert((position, middle), mem::replace(&mut end, middle));
            }
        }
        self.backlog.insert((position, start), end);
        self.round.failed = true;
    }

    fn refuse(&mut self, piece: Piece, reason: String, too_large: bool) {
        match self.refused.last_mut() {
            Some(last)
                if last.piece.position == piece.position
                    && last.piece.records.end == piece.records.start
                    && last.reason == reason =>
            {
                last.piece.records.end = piece.records.end;
            }
            _ => self.refused.push(Refused { piece, reason, too_large }),
        }
    }

    /// These hold back [`unfinished`](Self::unfinished) until they are
    /// [forgotten](Self::forget_refused).
    pub(super) fn refused(&self) -> &[Refused] {
        &self.refused
    }

    pub(super) fn forget_refused(&mut self, count: usize) {
        self.refused.drain(..count);
    }

    /// Ends the round, if nothing is in flight and nothing waits to be set aside.
    pub(super) fn end_round(&mut self) -> Option<Round> {
        if !self.flights.is_empty() || !self.refused.is_empty() {
            return None;
        }
        let round = mem::take(&mut self.round);
        self.width = match round.crowded {
            true => round.flights / 2 - 1,
            false => self.width.max(2 * round.flights).min(MAX_FLIGHTS),
        };
        Some(round)
    }

    /// The next piece to send again, if the round has room for it.
    pub(super) fn next_again(&mut self) -> Option<Piece> {
        if !self.has_room() || self.round.flights > self.width {
            return None;
        }
        let ((position, start), end) = self.backlog.pop_first()?;
        Some(Piece { position, records: start..end })
    }

    /// Whether to read another entry.
    #[inline]
    pub(super) fn takes_new(&self) -> bool {
        self.backlog.is_empty() && self.has_room()
    }

    #[inline]
    fn has_room(&self) -> bool {
        !self.round.failed
            && self.bytes < MAX_BYTES
            && self.flights.len() + self.refused.len() < MAX_FLIGHTS
    }

    pub(super) fn is_flying(&self) -> bool {
        !self.flights.is_empty()
    }

    /// The position of the first entry that is not wholly delivered or set aside.
    pub(super) fn unfinished(&self) -> Option<u64> {
        let flying = self.flights.front().and_then(Option::as_ref).map(|(piece, _)| piece.position);
        let waiting = self.backlog.first_key_value().map(|(&(position, _), _)| position);
        let refused = self.refused.iter().map(|refused| refused.piece.position);
        refused.chain(flying).chain(waiting).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends entries of these record sizes to a broker that fails a whole round over `limit` bytes,
    /// and one round in five for no reason. Gives the records delivered and those refused.
    fn forward(entries: &[Vec<usize>], limit: usize, seed: u64) -> [Vec<(u64, u32)>; 2] {
        let (mut window, mut random) = (Window::default(), fastrand::Rng::with_seed(seed));
        let (mut next, mut delivered, mut refused) = (0, Vec::new(), Vec::new());
        let records = |piece: &Piece| {
            let position = piece.position;
            piece.records.clone().map(move |record| (position, record))
        };
        let size = |(entry, record): (u64, u32)| entries[entry as usize][record as usize];
        for _ in 0..100_000 {
            let mut round = Vec::new();
            while let Some(piece) = window.next_again() {
                round.push((window.launch(piece.clone(), 0), piece));
            }
            while window.takes_new() && next < entries.len() && random.u8(..8) > 0 {
                let piece = Piece { position: next as u64, records: 0..entries[next].len() as u32 };
                round.push((window.launch(piece.clone(), 0), piece));
                next += 1;
            }
            let bytes: usize = round.iter().flat_map(|(_, piece)| records(piece)).map(size).sum();
            let result = match random.u8(..5) {
                0 => Err(Fault::Transient("away".into())),
                _ if bytes > limit => Err(Fault::BatchTooLarge("too large".into())),
                _ => Ok(()),
            };
            if result.is_ok() {
                delivered.extend(round.iter().flat_map(|(_, piece)| records(piece)));
            }
            random.shuffle(&mut round);
            round.into_iter().for_each(|(ticket, _)| _ = window.land(ticket, result.clone()));
            refused.extend(window.refused().iter().flat_map(|refused| records(&refused.piece)));
            window.forget_refused(window.refused().len());
            window.end_round().unwrap();

            let finished = window.unfinished().unwrap_or(next as u64);
            let before = delivered.iter().chain(&refused).filter(|(entry, _)| *entry < finished);
            assert_eq!(before.count(), entries[..finished as usize].concat().len(), "seed {seed}");
            if finished == entries.len() as u64 {
                return [delivered, refused];
            }
        }
        panic!("seed {seed} made no progress");
    }

    #[test]
    fn only_records_over_the_limit_are_refused_and_the_rest_keep_their_order() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(!seed);
            let mut entry = || {
                let count = random.usize(1..12);
                (0..count).map(|_| if random.u8(..40) == 0 { 101 } else { 20 }).collect()
            };
            let entries: Vec<Vec<usize>> = (0..30).map(|_| entry()).collect();
            let of_size = |wanted| -> Vec<_> {
                let all = (0..).zip(&entries).flat_map(|(entry, sizes)| {
                    (0..).zip(sizes).map(move |(record, &size)| ((entry, record), size))
                });
                all.filter(|&(_, size)| size == wanted).map(|(id, _)| id).collect()
            };
            assert_eq!(forward(&entries, 100, seed), [of_size(20), of_size(101)], "seed {seed}");
        }
    }

    #[test]
    fn a_later_delivery_does_not_pass_an_earlier_flight() {
        let mut window = Window::default();
        let [first, second] = [10, 20]
            .map(|position| window.launch(Piece { position, records: 0..3 }, MAX_BYTES / 2));
        assert!(!window.takes_new());
        assert_eq!(window.land(second, Ok(())), 3);
        assert_eq!((window.unfinished(), window.takes_new()), (Some(10), true));
        window.land(first, Err(Fault::Refused("no".into())));
        assert_eq!(window.unfinished(), Some(10), "until it has been set aside");
        window.forget_refused(1);
        assert_eq!(window.unfinished(), None);
    }
}
