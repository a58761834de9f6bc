//! The only source of chance, and the count of what it brought about.

use std::fmt;

macro_rules! cases {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// A fault, or a rare turn of events that the seeds must keep reaching.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Case { $($(#[$doc])* $name,)* }
        const CASES: &[Case] = &[$(Case::$name,)*];
    };
}

cases! {
    ConnectRefused,
    ConnectHangs,
    PartialWrite,
    PartialRead,
    /// The driver learns that a frame is written only after its reply has come.
    LateCompletion,
    WriteStall,
    /// The server reads late, perhaps from a connection that the sender has long replaced.
    ReadStall,
    Reset,
    /// The connection dies and nobody is told.
    BlackHole,
    GarbledReply,
    LostReply,
    ReorderedReply,
    LateReply,
    DuplicateReply,
    Busy,
    UnknownStream,
    Rejected,
    /// The frame is stored, and the reply is an error all the same.
    StoredAndRefused,
    FailedSync,
    Crash,
    Drain,
    ForgottenMarks,
    NodeAdded,
    NodeRetired,
    Repick,
    Cancel,
    ShutDown,
    // The rest are not injected; they follow.
    Stored,
    Repeat,
    Early,
    Overlap,
    Rewind,
    TimedOut,
    TooLarge,
    Abandoned,
    Silent,
    IdWrap,
    ClockWrap,
    WeeksIdle,
}

/// How often each case has happened.
pub(crate) struct Tally([u64; CASES.len()]);

impl Default for Tally {
    fn default() -> Self {
        Self([0; CASES.len()])
    }
}

impl Tally {
    pub(crate) fn never_seen(&self) -> Vec<Case> {
        CASES.iter().copied().filter(|&case| self.0[case as usize] == 0).collect()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        CASES.iter().zip(self.0).try_for_each(|(case, count)| writeln!(f, "{count:>12} {case:?}"))
    }
}

pub(crate) struct Dice<'a> {
    pub(crate) rng: fastrand::Rng,
    /// Out of 256. Each seed leaves many faults out, so that the others are not drowned.
    odds: [u8; CASES.len()],
    struck: [bool; CASES.len()],
    tally: &'a mut Tally,
}

impl<'a> Dice<'a> {
    pub(crate) fn new(seed: u64, tally: &'a mut Tally) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let share = rng.u8(20..200);
        let odds = std::array::from_fn(|_| if rng.u8(..) < share { 2 << rng.u8(..6) } else { 0 });
        Self { rng, odds, struck: [false; CASES.len()], tally }
    }

    /// Whether this fault happens now.
    pub(crate) fn strikes(&mut self, case: Case) -> bool {
        let odds = self.odds[case as usize];
        let strikes = odds > 0 && self.rng.u8(..) < odds;
        if strikes {
            self.note(case);
        }
        strikes
    }

    pub(crate) fn note(&mut self, case: Case) {
        self.tally.0[case as usize] += 1;
        self.struck[case as usize] = true;
    }

    /// Whether it has happened under this seed.
    pub(crate) fn has_struck(&self, case: Case) -> bool {
        self.struck[case as usize]
    }

    /// No fault strikes from now on.
    pub(crate) fn calm(&mut self) {
        self.odds = [0; CASES.len()];
    }

    pub(crate) fn one_in(&mut self, chances: u32) -> bool {
        self.rng.u32(..chances) == 0
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }
}
