//! Runs worker processes under seeded faults, and checks from outside that every promise held.
//!
//! `chaos [seed, or first..last] [entries] [faults] [story]`

mod bank;
mod channel;
mod failovers;
mod long_run;
mod options;
mod pipeline;
mod steps;
mod storm;
mod time;

use std::process::ExitCode;

use serde::{Deserialize, Serialize};
use stream_runtime_suite::journal::Journal;
use stream_runtime_suite::mirror;
use stream_runtime_suite::worker::{self, Process, Setup};

use self::failovers::Redis;
use self::options::Version;

#[derive(Clone, Copy)]
pub struct Plan {
    seed: u64,
    entries: u64,
    faults: u32,
}

/// What a child process is to be.
#[derive(Serialize, Deserialize)]
enum Role {
    Mirror(Setup),
    Pipeline(Setup),
    Steps(Setup),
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
            Self::Bank(setup, database, has_inbox) => bank::play(&setup, &database, has_inbox),
            Self::Pipeline(setup) => worker::serve(pipeline::builder(&setup, &journal)),
            Self::Steps(setup) => worker::serve(steps::builder(&setup, &journal)),
            Self::Time(setup) => worker::serve(time::builder(&setup, &journal)),
            Self::Mirror(setup) => worker::serve(mirror::builder(&setup, &journal)),
        }?)
    }
}

/// Gives the promises that were broken.
type Story = fn(Plan) -> Vec<String>;

/// These stories must fail, so they run only when they are named.
const CONTROLS: [&str; 5] = [
    "bank-without-inbox",
    "pipeline-without-output",
    "options-on-last-release",
    "bank-without-confirmation",
    "pipeline-without-confirmation",
];

/// It needs the last release's worker, so it too runs only when it is named.
const UPGRADE: &str = "upgrade-from-last-release";

const STORIES: &[(&str, Story)] = &[
    ("options", |plan| options::run(plan, Version::Current)),
    (UPGRADE, |plan| options::run(plan, Version::Upgrading)),
    ("channel", channel::run),
    ("bank", |plan| bank::run(plan, true, Redis::WithoutReplicas)),
    ("pipeline", |plan| pipeline::run(plan, true, Redis::WithoutReplicas)),
    ("time", time::run),
    ("bank-failing-over", |plan| bank::run(plan, true, Redis::FailingOver)),
    ("pipeline-failing-over", |plan| pipeline::run(plan, true, Redis::FailingOver)),
    ("steps-failing-over", steps::run),
    (CONTROLS[3], |plan| bank::run(plan, true, Redis::Unconfirmed)),
    (CONTROLS[4], |plan| pipeline::run(plan, true, Redis::Unconfirmed)),
    (CONTROLS[0], |plan| bank::run(plan, false, Redis::WithoutReplicas)),
    (CONTROLS[1], |plan| pipeline::run(plan, false, Redis::WithoutReplicas)),
    (CONTROLS[2], |plan| options::run(plan, Version::Released)),
];

fn main() -> anyhow::Result<ExitCode> {
    if let Some(role) = worker::orders_from_parent::<Role>() {
        return role.play().map(|()| ExitCode::SUCCESS);
    }
    if let Some((first, last)) = std::env::args().nth(1).as_deref().and_then(|seeds| seeds.split_once("..")) {
        return Ok(long_run::run(first.parse()?..=last.parse()?));
    }
    let number = |at, default| std::env::args().nth(at).map_or(Ok(default), |text| text.replace('_', "").parse());
    let plan =
        Plan { seed: number(1, fastrand::u64(..1000))?, entries: number(2, 3000)?, faults: number(3, 25)? as u32 };
    let chosen: Vec<_> = STORIES
        .iter()
        .filter(|(name, _)| {
            std::env::args().nth(4).map_or(!CONTROLS.contains(name) && *name != UPGRADE, |it| it == *name)
        })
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
