//! Time as a wrapping count of milliseconds.

use core::ops::Add;

/// A span of time. Spans above [`MAX_MILLIS`] count as that.
pub type Millis = u32;

/// The longest span that an [`Instant`] can look ahead, about 12 days.
pub const MAX_MILLIS: Millis = 1 << 30;

/// A reading of a monotonic millisecond clock with any start, which may wrap.
///
/// Two readings compare correctly while they are under 24 days apart, so there is no `Ord`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Instant(pub u32);

impl Instant {
    /// Whether this is at or past `deadline`.
    #[inline]
    pub const fn has_reached(self, deadline: Self) -> bool {
        self.0.wrapping_sub(deadline.0) as i32 >= 0
    }

    /// The time from `earlier` to this, or 0 if `earlier` is later.
    #[inline]
    pub const fn since(self, earlier: Self) -> Millis {
        if self.has_reached(earlier) { self.0.wrapping_sub(earlier.0) } else { 0 }
    }

    /// Whichever comes first.
    #[inline]
    pub const fn earliest(self, other: Self) -> Self {
        if self.has_reached(other) { other } else { self }
    }

    /// Moves `deadline` forward to this, if it is later or unset.
    #[inline]
    pub fn advance(self, deadline: &mut Option<Self>) {
        *deadline = Some(deadline.map_or(self, |other| self.earliest(other)));
    }
}

impl Add<Millis> for Instant {
    type Output = Self;

    #[inline]
    fn add(self, span: Millis) -> Self {
        Self(self.0.wrapping_add(span.min(MAX_MILLIS)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn order_holds_across_both_wraps() {
        for start in [i32::MAX as u32 - 5, u32::MAX - 5].map(Instant) {
            let later = start + 10;
            assert!(later.has_reached(start) && !start.has_reached(later));
            assert_eq!((later.since(start), start.since(later)), (10, 0));
            assert_eq!(later.earliest(start), start);
            assert!(!start.has_reached(start + Millis::MAX));
        }
    }
}
