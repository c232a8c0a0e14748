//! Runs worker processes under seeded faults, and checks from outside that every promise held.
//!
//! `chaos [seed] [entries] [faults] [story]`

mod bank;
mod channel;
mod cursor;
mod flow;
mod group;
mod ledger;
mod order;
mod pipeline;
mod storm;
mod time;

use std::process::ExitCode;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use stream_runtime_suite::journal::Journal;
use stream_runtime_suite::mirror;
use stream_runtime_suite::worker::{self, Process, Setup};

#[derive(Clone, Copy)]
pub struct Plan {
    seed: u64,
    entries: u64,
    faults: u32,
}

/// What a child process is to be.
#[derive(Serialize, Deserialize)]
enum Role {
    Worker(Setup),
    Mirror(Setup),
    Pipeline(Setup),
    Time(Setup),
    /// With the URL of its database, and whether it has an inbox.
    Bank(Setup, String, bool),
}

impl Role {
    fn spawn(&self, journal: &Journal) -> Process {
        Process::spawn(std::env::current_exe().unwrap(), self, journal)
    }

    fn play(self) -> anyhow::Result<()> {
        let journal = Journal::of_child();
        Ok(match self {
            Self::Worker(setup) => worker::serve(setup.builder(&journal)),
            Self::Bank(setup, database, has_inbox) => bank::play(&setup, &database, has_inbox),
            Self::Pipeline(setup) => worker::serve(pipeline::builder(&setup, &journal)),
            Self::Time(setup) => worker::serve(time::builder(&setup, &journal)),
            Self::Mirror(setup) => worker::serve(mirror::builder(&setup, &journal)),
        }?)
    }
}

/// Gives the promises that were broken.
type Story = fn(Plan) -> Vec<String>;

/// These stories must fail, so they run only when they are named.
const CONTROLS: [&str; 2] = ["bank-without-inbox", "pipeline-without-output"];

const STORIES: &[(&str, Story)] = &[
    ("group", |plan| group::run(plan, |setup| setup)),
    ("dedupe", |plan| group::run(plan, |setup| Setup { dedupe: Some(Duration::from_secs(3600)), ..setup })),
    // So few workers fall behind, and set entries aside. A worker of release 1 knows no `fair_by`, and runs them too.
    ("turns", |plan| group::run(plan, |setup| Setup { fair: true, concurrency: 4, ..setup })),
    ("cursor", cursor::run),
    ("channel", channel::run),
    ("order", order::run),
    ("bank", |plan| bank::run(plan, true)),
    ("pipeline", |plan| pipeline::run(plan, true)),
    ("time", time::run),
    ("flow", flow::run),
    (CONTROLS[0], |plan| bank::run(plan, false)),
    (CONTROLS[1], |plan| pipeline::run(plan, false)),
];

fn main() -> anyhow::Result<ExitCode> {
    if let Some(role) = worker::orders_from_parent::<Role>() {
        return role.play().map(|()| ExitCode::SUCCESS);
    }
    let number = |at, default| std::env::args().nth(at).map_or(Ok(default), |text| text.replace('_', "").parse());
    let plan =
        Plan { seed: number(1, fastrand::u64(..1000))?, entries: number(2, 50_000)?, faults: number(3, 60)? as u32 };
    let chosen: Vec<_> = STORIES
        .iter()
        .filter(|(name, _)| std::env::args().nth(4).map_or(!CONTROLS.contains(name), |it| it == *name))
        .collect();
    anyhow::ensure!(!chosen.is_empty(), "the stories are {:?}", Vec::from_iter(STORIES.iter().map(|(name, _)| name)));
    let mut exit = ExitCode::SUCCESS;
    for (name, story) in chosen {
        println!("== {name}, seed {}", plan.seed);
        let broken = story(plan);
        broken.iter().take(20).for_each(|promise| println!("BROKEN: {promise}"));
        println!("{} promises broken", broken.len());
        if !broken.is_empty() {
            exit = ExitCode::FAILURE;
        }
    }
    Ok(exit)
}
