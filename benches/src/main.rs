//! Whole-system measurements: `measure [CASE...]`. `benches/run` builds what they need first.

mod ack_server;
mod cases;
mod collector;
mod delay;
mod keys;
mod lab;
mod load;
mod peers;
mod process;
mod records;

use anyhow::{Context, Result, ensure};

use cases::{CASES, ROLES};

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    if let [flag, role, args @ ..] = &args[..]
        && flag == "--role"
    {
        return ROLES.iter().find(|(name, _)| name == role).context("no such role")?.1(args);
    }
    let names: Vec<_> = CASES.iter().map(|(name, _)| *name).collect();
    for arg in &args {
        ensure!(names.contains(&arg.as_str()), "{arg:?} is not one of: {}", names.join(" "));
    }
    let (lab, mut failed) = (lab::Lab::new()?, Vec::new());
    for (name, run) in CASES {
        if args.is_empty() && *name != "soak" || args.iter().any(|arg| arg == name) {
            if !peers::is_inside() {
                println!("\n## {name}");
            }
            if let Err(error) = run(&lab) {
                println!("FAILED: {error:#}");
                failed.push(*name);
            }
        }
    }
    ensure!(failed.is_empty(), "these cases failed: {}", failed.join(" "));
    Ok(())
}
