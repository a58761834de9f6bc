//! How a collector drops repeats and keeps a producer's order.
//!
//! The collector keeps one *mark* for each producer and lane: the highest [`Origin::seq`] that it
//! has stored. A sender names in [`Origin::after`] the latest earlier frame whose fate it does not
//! know yet. The mark therefore never passes a frame that may still be sent, which is what makes it
//! safe to drop anything at or below it. A frame that names no predecessor is always stored, so a
//! forgotten mark can cause a repeat but never a loss.

use dp_proto::{Code, Origin};

/// What to do with a frame that has an origin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Verdict {
    /// Store it, and in the same step set the mark to its `seq`.
    Store,
    /// Acknowledge it without storing, once the first copy is durable.
    Repeat,
    /// Refuse it with [`Code::EARLY`] or [`Code::OVERLAP`].
    Refuse(Code),
}

/// Judges a frame against the mark of its producer and lane, which is 0 when there is none.
#[inline]
pub fn judge(origin: &Origin, mark: u64) -> Verdict {
    if mark >= origin.seq {
        Verdict::Repeat
    } else if origin.from.is_some_and(|from| mark > from) {
        Verdict::Refuse(Code::OVERLAP)
    } else if origin.after.is_some_and(|after| mark < after) {
        Verdict::Refuse(Code::EARLY)
    } else {
        Verdict::Store
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbered_frames_wait_for_their_predecessor() {
        let frame = Origin { seq: 9, after: Some(5), ..Origin::default() };
        let early = Verdict::Refuse(Code::EARLY);
        let expected = [early, early, Verdict::Store, Verdict::Store, Verdict::Repeat];
        assert_eq!([0, 4, 5, 8, 9].map(|mark| judge(&frame, mark)), expected);
        assert_eq!(judge(&Origin { after: None, ..frame }, 0), Verdict::Store);
    }

    #[test]
    fn a_range_that_straddles_the_mark_is_refused() {
        let frame = Origin { seq: 300, from: Some(100), ..Origin::default() };
        let expected =
            [Verdict::Store, Verdict::Store, Verdict::Refuse(Code::OVERLAP), Verdict::Repeat];
        assert_eq!([0, 100, 101, 300].map(|mark| judge(&frame, mark)), expected);
    }
}
