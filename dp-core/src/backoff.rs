//! Growing, jittered delays.

use crate::Millis;

/// A small seeded generator for jitter and node choice. Not for keys or ids.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Jitter(u32);

impl Jitter {
    /// Any seed will do; devices that may fail together should differ in it.
    pub const fn new(seed: u32) -> Self {
        Self(seed)
    }

    /// A number in `0..bound`, or 0 for a bound of 0.
    #[cfg_attr(target_os = "none", inline(never))]
    pub(crate) fn below(&mut self, bound: u32) -> u32 {
        // A Weyl sequence through a multiplicative mixer: 32-bit arithmetic only, for firmware.
        self.0 = self.0.wrapping_add(0x9E37_79B9);
        let mixed = (self.0 ^ self.0 >> 16).wrapping_mul(0x85EB_CA6B);
        let mixed = (mixed ^ mixed >> 13).wrapping_mul(0xC2B2_AE35);
        ((u64::from(mixed) * u64::from(bound)) >> 32) as u32
    }

    /// Between half of `span` and all of it.
    pub fn spread(&mut self, span: Millis) -> Millis {
        span - self.below(span / 2)
    }
}

/// A delay that doubles with each failure in a row, up to a cap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Backoff {
    /// The delay after one failure.
    pub first: Millis,
    /// The longest delay.
    pub cap: Millis,
}

impl Backoff {
    /// Counts one more failure and gives the delay to wait, jittered down by up to half.
    #[cfg_attr(target_os = "none", inline(never))]
    pub fn next(self, failures: &mut u8, jitter: &mut Jitter) -> Millis {
        let full = self.first.max(1).saturating_mul(1 << (*failures).min(31));
        *failures = failures.saturating_add(1);
        jitter.spread(full.min(self.cap).max(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_to_the_cap_and_never_reach_zero() {
        let (mut failures, mut jitter) = (0, Jitter::new(1));
        for round in 0..300u32 {
            let full = (50 << round.min(10)).min(2000);
            let delay = Backoff { first: 50, cap: 2000 }.next(&mut failures, &mut jitter);
            assert!((full / 2..=full).contains(&delay), "round {round}: {delay}");
        }
        assert_eq!(Backoff { first: 0, cap: 0 }.next(&mut 0, &mut jitter), 1);
    }
}
