//! Which bytes of a file are acknowledged, which are on their way, and where to go on after a
//! failure. No I/O happens here.

use std::collections::VecDeque;

use crate::identity::Point;

/// The account of one source: the content of one file, as one collector stream knows it.
pub(crate) struct Ledger {
    /// Never used for other content. See [`renew`](Self::renew).
    id: u128,
    /// All before it is acknowledged.
    acked: Point,
    /// The ends of consecutive batches after `acked`.
    in_flight: VecDeque<(Point, Fate)>,
    /// The highest mark heard since something went wrong; zero if no mark was given.
    upset: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Awaited,
    Stored,
    Doubtful,
}

impl Ledger {
    /// A source that no collector has heard of.
    pub(crate) fn new(at: Point) -> Self {
        let mut id = [0; 16];
        getrandom::fill(&mut id).expect("the kernel gives random bytes");
        Self::resume(u128::from_le_bytes(id), at)
    }

    pub(crate) fn resume(id: u128, acked: Point) -> Self {
        Self { id, acked, in_flight: VecDeque::new(), upset: None }
    }

    pub(crate) fn id(&self) -> u128 {
        self.id
    }

    pub(crate) fn acked(&self) -> Point {
        self.acked
    }

    /// Where the next batch starts.
    pub(crate) fn sent(&self) -> Point {
        self.in_flight.back().map_or(self.acked, |&(end, _)| end)
    }

    /// Whether nothing is on its way and nothing is left to settle.
    pub(crate) fn is_idle(&self) -> bool {
        self.in_flight.is_empty() && self.upset.is_none()
    }

    /// Whether sending must wait for [`settle`](Self::settle).
    pub(crate) fn is_upset(&self) -> bool {
        self.upset.is_some()
    }

    pub(crate) fn is_awaiting(&self) -> bool {
        self.in_flight.iter().any(|&(_, fate)| fate == Fate::Awaited)
    }

    /// A batch from [`sent`](Self::sent) to `end` has gone to the sender.
    pub(crate) fn handle_sent(&mut self, end: Point) {
        self.in_flight.push_back((end, Fate::Awaited));
    }

    /// The batch that ends at `end` has succeeded or failed, perhaps with the collector's mark.
    /// Says whether it is known to be stored.
    pub(crate) fn handle_outcome(&mut self, end: Point, success: bool, mark: Option<u64>) -> bool {
        let mark = mark.unwrap_or(0);
        // Success with a mark that this run never sent means "I have that already". Whether the
        // collector has these very bytes is not known until the file has been compared.
        let stored = success && (mark <= end.position() || self.sent_end(mark).is_some());
        if let Some((_, fate)) = self.in_flight.iter_mut().find(|(own, _)| *own == end) {
            *fate = if stored { Fate::Stored } else { Fate::Doubtful };
        }
        if !stored {
            self.upset = self.upset.max(Some(mark));
        }
        while let Some(&(end, Fate::Stored)) = self.in_flight.front() {
            self.acked = end;
            self.in_flight.pop_front();
        }
        stored
    }

    /// Once no outcome is awaited: moves to what is known to be stored, and returns a mark
    /// beyond that, if the collector gave one. The caller then compares it with the file, and
    /// calls [`skip_to`](Self::skip_to) or [`renew`](Self::renew).
    pub(crate) fn settle(&mut self) -> Option<u64> {
        let mark = self.upset.take()?;
        self.acked = self.sent_end(mark).unwrap_or(self.acked);
        self.in_flight.clear();
        (mark > self.acked.position()).then_some(mark)
    }

    /// While idle: nothing before `point` needs sending.
    pub(crate) fn skip_to(&mut self, point: Point) {
        self.acked = point;
    }

    /// While idle: goes on under a new id, because the old one's mark stands for other bytes and
    /// would have new lines dropped as repeats.
    pub(crate) fn renew(&mut self) {
        *self = Self::new(self.acked);
    }

    fn sent_end(&self, position: u64) -> Option<Point> {
        self.in_flight.iter().map(|&(end, _)| end).find(|end| end.position() == position)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(offset: u64) -> Point {
        Point::after(b"line\n", offset)
    }

    fn three_in_flight() -> Ledger {
        let mut ledger = Ledger::new(at(0));
        [10, 20, 30].into_iter().for_each(|end| ledger.handle_sent(at(end)));
        ledger
    }

    #[test]
    fn the_position_moves_only_over_an_unbroken_prefix() {
        let mut ledger = three_in_flight();
        ledger.handle_outcome(at(30), true, None);
        assert_eq!(ledger.acked(), at(0));
        ledger.handle_outcome(at(10), true, None);
        ledger.handle_outcome(at(20), false, None);
        assert!(ledger.is_upset() && !ledger.is_awaiting());
        assert_eq!((ledger.settle(), ledger.sent()), (None, at(10)));
    }

    #[test]
    fn a_mark_on_a_failure_recovers_a_lost_acknowledgement() {
        let mut ledger = three_in_flight();
        ledger.handle_outcome(at(10), false, None);
        ledger.handle_outcome(at(20), false, None);
        ledger.handle_outcome(at(30), false, Some(at(20).position()));
        assert_eq!((ledger.settle(), ledger.acked()), (None, at(20)));
    }

    #[test]
    fn a_mark_from_this_run_needs_no_check() {
        let mut ledger = three_in_flight();
        for end in [10, 20, 30] {
            ledger.handle_outcome(at(end), true, Some(at(30).position()));
        }
        assert!(ledger.is_idle());
        assert_eq!(ledger.acked(), at(30));
    }

    #[test]
    fn a_repeat_of_unknown_bytes_is_not_taken_for_stored() {
        let mut ledger = three_in_flight();
        let mark = at(99).position();
        for end in [10, 20, 30] {
            ledger.handle_outcome(at(end), true, Some(mark));
        }
        assert_eq!((ledger.settle(), ledger.acked()), (Some(mark), at(0)));
    }
}
