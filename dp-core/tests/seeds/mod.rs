//! Runs a simulation once for each seed, and names the seed that fails.
//!
//! `DP_SIM_SEEDS` sets how many seeds run, and `DP_SIM_SEED` the first of them.

/// Calls `simulate` with `default_count` seeds, unless told otherwise, and gives how many ran.
pub(crate) fn run(default_count: u64, mut simulate: impl FnMut(u64)) -> u64 {
    let (first, count) = (setting("DP_SIM_SEED", 0), setting("DP_SIM_SEEDS", default_count));
    for seed in (0..count).map(|step| first.wrapping_add(step)) {
        let _report = Report(seed);
        simulate(seed);
    }
    count
}

fn setting(name: &str, default: u64) -> u64 {
    let Ok(text) = std::env::var(name) else { return default };
    text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}"))
}

struct Report(u64);

impl Drop for Report {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("seed {0} failed; repeat it with DP_SIM_SEED={0} DP_SIM_SEEDS=1", self.0);
        }
    }
}
