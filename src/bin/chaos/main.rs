//! Runs worker processes under seeded faults, and checks from outside that every promise held.
//!
//! `chaos [seed] [entries] [faults]`

mod group;
mod ledger;
mod storm;

use std::process::ExitCode;

use stream_runtime_suite::journal::Journal;
use stream_runtime_suite::worker::{self, Setup};

#[derive(Clone, Copy)]
pub struct Plan {
    seed: u64,
    entries: u64,
    faults: u32,
}

fn main() -> anyhow::Result<ExitCode> {
    if let Some(setup) = worker::orders_from_parent::<Setup>() {
        worker::serve(setup.builder(&Journal::of_child()))?;
        return Ok(ExitCode::SUCCESS);
    }
    let number = |at, default| std::env::args().nth(at).map_or(Ok(default), |text| text.replace('_', "").parse());
    let plan =
        Plan { seed: number(1, fastrand::u64(..1000))?, entries: number(2, 50_000)?, faults: number(3, 60)? as u32 };
    println!("seed {}", plan.seed);
    let broken = group::run(plan);
    broken.iter().take(20).for_each(|promise| println!("BROKEN: {promise}"));
    println!("{} promises broken", broken.len());
    Ok(if broken.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
