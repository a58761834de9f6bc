//! Consumer groups: a seeded simulation, and the rules that a simulation only meets by chance.
//!
//! `DP_SIM_SEEDS` sets how many seeds run, and `DP_SIM_SEED` the first of them.

mod rules;
mod worker;
mod world;

use dp_core::group::Phase;
use world::{Tally, World};

#[test]
fn groups_are_safe_under_faults_and_settle_once_they_stop() {
    let first = setting("DP_SIM_SEED", 0);
    let count = setting("DP_SIM_SEEDS", 200);
    let mut tally = Tally::default();
    for seed in first..first + count {
        let _report = ReportSeed(seed);
        let mut world = World::new(seed, &mut tally);
        world.run_with_faults();
        world.settle();
        if world.phase() == Phase::Live {
            world.check_that_a_join_moves_few();
            world.check_that_a_leave_moves_few();
            world.check_that_a_crash_moves_few();
        }
    }
    if count >= 100 {
        let Tally { handovers, expiries, restarts, refused_checkpoints, seeks } = tally;
        let counts = [handovers, expiries, restarts, refused_checkpoints, seeks];
        assert!(counts.iter().all(|&n| n > 0), "a fault never happened: {counts:?}");
    }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect("a whole number"))
}

struct ReportSeed(u64);

impl Drop for ReportSeed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("seed {0} failed; repeat it with DP_SIM_SEED={0} DP_SIM_SEEDS=1", self.0);
        }
    }
}
