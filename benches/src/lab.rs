//! What a case is given: the programs to start, room for files, and a way to compare.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::ack_server::AckServer;

/// One side of a comparison: its name, and a function that measures it once.
pub(crate) type Side<'a> = (&'a str, &'a mut dyn FnMut() -> Result<f64>);

pub(crate) struct Lab {
    program: PathBuf,
    pub(crate) rounds: usize,
}

impl Lab {
    pub(crate) fn new() -> Result<Self> {
        let rounds = env::var("ROUNDS").map_or(Ok(5), |text| text.parse()).context("ROUNDS")?;
        Ok(Self { program: env::current_exe()?, rounds: usize::max(rounds, 1) })
    }

    /// The `dp` that was built with this program.
    pub(crate) fn dp(&self) -> Command {
        self.program("dp")
    }

    /// A program that was built with this one.
    pub(crate) fn program(&self, name: &str) -> Command {
        Command::new(self.program.with_file_name(name))
    }

    /// One of [`crate::cases::ROLES`], in a process of its own.
    pub(crate) fn role(&self, name: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.args(["--role", name]);
        command
    }

    /// An empty folder beside the build, since the system's may be in memory, where a sync is free.
    pub(crate) fn folder(&self) -> Result<TempDir> {
        Ok(TempDir::with_prefix_in("measure-", self.program.with_file_name(""))?)
    }

    pub(crate) fn ack_server(&self) -> Result<AckServer> {
        AckServer::start(self, &[])
    }

    /// Measures the sides in turn, round after round. Prints each one's median and range, and the
    /// same for its ratio to the first side within a round.
    pub(crate) fn compare(&self, title: &str, unit: &str, sides: &mut [Side<'_>]) -> Result<()> {
        let mut figures = vec![Vec::new(); sides.len()];
        for _ in 0..self.rounds {
            for ((name, measure), figures) in sides.iter_mut().zip(&mut figures) {
                figures.push(measure().with_context(|| format!("measuring {name}"))?);
            }
        }
        self.table(title, unit, sides.iter().map(|(name, _)| *name).zip(figures));
        Ok(())
    }

    /// Prints as [`compare`](Self::compare) does, for a case that runs its own rounds.
    pub(crate) fn table<'a>(
        &self,
        title: &str,
        unit: &str,
        rows: impl IntoIterator<Item = (&'a str, Vec<f64>)>,
    ) {
        println!("\n{title} ({unit})");
        let mut first: Option<Vec<f64>> = None;
        for (name, figures) in rows {
            let ratios = first.as_ref().map(|first| figures.iter().zip(first).map(|(a, b)| a / b));
            let ratio = ratios.map(|ratios| format!("x {}", spread(ratios.collect())));
            println!("  {name:<40} {:<26} {}", spread(figures.clone()), ratio.unwrap_or_default());
            first.get_or_insert(figures);
        }
    }

    /// Prints a figure that stands alone.
    pub(crate) fn report(&self, title: &str, value: f64, unit: &str) {
        println!("\n{title}: {} {unit}", rounded(value));
    }
}

fn spread(mut figures: Vec<f64>) -> String {
    figures.sort_by(f64::total_cmp);
    let [low, median, high] =
        [0, figures.len() / 2, figures.len() - 1].map(|at| rounded(figures[at]));
    format!("{median} ({low}-{high})")
}

/// To three digits, or to a whole number.
fn rounded(value: f64) -> String {
    let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 6.0) as usize;
    format!("{value:.decimals$}")
}
