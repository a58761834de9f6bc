//! The real sender joined to real server sessions, byte for byte, under seeded faults.
//!
//! Each seed draws a [`scenario`], runs it through a storm of faults and then through a calm. The
//! [`ledger`] watches from outside and holds the sender to its promises. `DP_SIM_SEEDS` sets how
//! many seeds run, `DP_SIM_SEED` the first of them, and `DP_SIM_TRACE=1` prints every step.

mod app;
mod dice;
mod ledger;
mod scenario;
#[path = "../seeds/mod.rs"]
mod seeds;
mod server;
mod wire;
mod world;

use dice::Tally;

#[test]
fn the_sender_keeps_its_promises_under_faults() {
    let trace = std::env::var_os("DP_SIM_TRACE").is_some();
    let mut tally = Tally::default();
    let count = seeds::run(2_000, |seed| world::simulate(seed, trace, &mut tally));
    println!("{count} seeds\n{tally}");
    if count >= 2_000 {
        assert_eq!(tally.never_seen(), [], "the seeds no longer reach these cases");
    }
}
