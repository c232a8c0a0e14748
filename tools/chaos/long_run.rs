//! Runs many seeds, each in a process of its own, and adds up the rare branches that they reach.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::process::{Command, ExitCode};
use std::sync::Mutex;

use crate::options::RARE_BRANCHES;

/// So many seeds must reach every rare branch between them.
const ENOUGH_SEEDS: usize = 100;

pub fn run(seeds: RangeInclusive<u64>) -> ExitCode {
    let (count, left) = (seeds.clone().count(), Mutex::new(seeds));
    let (failed, reached) = (Mutex::new(Vec::new()), Mutex::new(BTreeMap::<String, u64>::new()));
    let work = || {
        while let Some(seed) = { left.lock().unwrap().next() } {
            let mut command = Command::new(std::env::current_exe().unwrap());
            let output = command.arg(seed.to_string()).args(std::env::args().skip(2)).output().unwrap();
            let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
            for (branch, times) in text.lines().filter_map(|line| line.strip_prefix("reached ")?.split_once(": ")) {
                *reached.lock().unwrap().entry(branch.to_owned()).or_default() += times.parse::<u64>().unwrap();
            }
            if !output.status.success() {
                failed.lock().unwrap().push(seed);
                print!("{text}");
            }
        }
    };
    // A story mostly waits, but one that gets too little of the processor loses leases with no fault to explain it.
    let at_once = std::thread::available_parallelism().map_or(1, usize::from) + 1;
    std::thread::scope(|scope| (0..at_once).for_each(|_| _ = scope.spawn(work)));

    let (failed, reached) = (failed.into_inner().unwrap(), reached.into_inner().unwrap());
    println!("{count} seeds reached {reached:?}\nThese have broken a promise: {failed:?}");
    let is_missed = |branch: &&str| count >= ENOUGH_SEEDS && reached.get(*branch).is_none_or(|times| *times == 0);
    let missed = Vec::from_iter(RARE_BRANCHES.iter().map(|(branch, _)| *branch).filter(is_missed));
    missed.iter().for_each(|branch| println!("BROKEN: no seed has reached {branch}"));
    if failed.is_empty() && missed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
