//! Time as a wrapping count of milliseconds.

use core::ops::Add;
use core::time::Duration;

/// A span of time. Spans above [`MAX_MILLIS`] count as that.
pub type Millis = u32;

/// The longest span that an [`Instant`] can look ahead, about 12 days.
pub const MAX_MILLIS: Millis = 1 << 30;

/// A span as the state machines count it. It rounds up, so that no wait is cut short.
pub fn millis(span: Duration) -> Millis {
    span.as_micros().div_ceil(1000).min(MAX_MILLIS.into()) as Millis
}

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

    /// Sets `deadline` to this, unless it holds an earlier time.
    #[inline]
    pub fn advance(self, deadline: &mut Option<Self>) {
        *deadline = Some(deadline.map_or(self, |other| self.earliest(other)));
    }
}

impl Add<Millis> for Instant {
    type Output = Self;

    #[cfg_attr(target_os = "none", inline(never))]
    #[cfg_attr(not(target_os = "none"), inline)]
    fn add(self, span: Millis) -> Self {
        Self(self.0.wrapping_add(span.min(MAX_MILLIS)))
    }
}

/// An `Option<Instant>` in five bytes with no alignment, for the tables that firmware holds.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub(crate) struct Alarm(Option<[u8; 4]>);

impl Alarm {
    pub(crate) const OFF: Self = Self(None);

    #[inline]
    pub(crate) fn new(at: Option<Instant>) -> Self {
        Self(at.map(|at| at.0.to_ne_bytes()))
    }

    #[inline]
    pub(crate) fn get(self) -> Option<Instant> {
        self.0.map(|bytes| Instant(u32::from_ne_bytes(bytes)))
    }

    #[inline]
    pub(crate) fn is_off(self) -> bool {
        self.0.is_none()
    }

    /// Sets it to `at`, unless it is set to an earlier time.
    #[cfg_attr(target_os = "none", inline(never))]
    #[cfg_attr(not(target_os = "none"), inline)]
    pub(crate) fn advance(&mut self, at: Instant) {
        *self = Self::new(Some(self.get().map_or(at, |other| at.earliest(other))));
    }

    /// Turns it off if its time has come, and says whether it had.
    #[cfg_attr(target_os = "none", inline(never))]
    #[cfg_attr(not(target_os = "none"), inline)]
    pub(crate) fn ring(&mut self, now: Instant) -> bool {
        self.0.take_if(|at| now.has_reached(Instant(u32::from_ne_bytes(*at)))).is_some()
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
