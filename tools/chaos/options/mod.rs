//! The story of one handler whose options are drawn from the seed, and change in deploys while entries wait.

mod checker;
mod draw;
mod excuses;
mod site;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fastrand::Rng;
use stream_runtime_suite::wait::{SECOND, ms};
use stream_runtime_suite::worker::{Process, Setup};

use self::checker::{Ledger, Trimming};
use self::draw::{Fate, Planned};
use self::site::Site;
use crate::Plan;
use crate::storm::{BEAT, Kind, Storm};

/// Branches that only some runs reach, each with the text that shows it in the journal.
pub const RARE_BRANCHES: [(&str, &str); 11] = [
    ("an open breaker of a key", "the breaker of its key has opened"),
    ("a superseded entry", "Superseded {"),
    ("a takeover", "Claimed {"),
    ("a lost lease", "LeaseLost {"),
    ("a suspect that crashed", "kind: Crash"),
    ("a script sent twice", crate::storm::REPLY_LOST),
    ("a duplicate", "Duplicate {"),
    ("an open breaker", "the breaker has opened"),
    ("a throttle", "state: Throttled"),
    ("a failed batch", "BatchFailed {"),
    ("outputs of a late run", "OutputsDropped {"),
];

/// The first entries come while the workers are held back.
const FIRST_BURST: usize = 200;
/// Of one core. A worker that spins takes all of one, or its share of a busy machine's.
const MOST_LOAD_AT_REST: f64 = 0.15;

/// Which program the workers are.
#[derive(Clone, Copy, PartialEq)]
pub enum Version {
    Current,
    /// The last release, which `./dev` has built. Its worker has no setting for some of the options.
    Released,
    /// The last release, until one deploy replaces it under load.
    Upgrading,
}

fn program(version: Version, has_deployed: bool) -> PathBuf {
    if version == Version::Current || (version == Version::Upgrading && has_deployed) {
        return std::env::current_exe().unwrap().with_file_name("worker");
    }
    std::env::var_os("RELEASED_WORKER").expect("run this story with ./dev chaos").into()
}

pub fn run(plan: Plan, version: Version) -> Vec<String> {
    let (mut rng, rig) = (Rng::with_seed(plan.seed), Storm::server());
    let rate = (3 * plan.entries / 2 / (BEAT * plan.faults).as_secs().max(1)).max(200) as u32;
    let known = move |it: Setup| match version {
        Version::Current => it,
        Version::Released => Setup { noack: false, has_output: false, batch: None, ..draw::without_limits(it) },
        Version::Upgrading => {
            let (ordered, dedupe) = (plan.seed & 1 == 1 && !it.cursor, (plan.seed & 2 == 2).then_some(3600 * SECOND));
            Setup {
                noack: false,
                has_output: false,
                batch: None,
                ordered,
                fair: it.fair && !ordered,
                dedupe,
                ..draw::without_limits(it)
            }
        }
    };
    let (options, site) = (known(draw::first_options(&mut rng, rate)), Site::new(&rig.raw, rng.u8(..3) == 0));
    // A cursor runs one entry at a time, and waits out each retry.
    let count = if options.cursor { plan.entries / 4 } else { plan.entries };
    let mut entries = draw::entries(&mut rng, count.max(2 * FIRST_BURST as u64), !options.noack);
    let is_new = |entry: &&mut Planned| version != Version::Current && entry.fate == Fate::Defers("throttlekey");
    entries.iter_mut().filter(is_new).for_each(|entry| entry.fate = Fate::Good);
    let is_upgrade = version == Version::Upgrading;
    let held_back = if is_upgrade { options.clone() } else { hold_back(&mut rng, &options, &mut entries) };
    let trims = plan.seed.is_multiple_of(4) && !is_upgrade && !options.cursor && !options.noack;
    println!("{} {}", if site.cluster.is_some() { "Cluster" } else { "server" }, options.summary());

    let deploys = Arc::new(Mutex::new(vec![held_back]));
    let (journal, service, partitions) = (rig.journal.clone(), PathBuf::from(rig.gate("service")), options.partitions);
    let (deployed, cluster_url) = (Arc::clone(&deploys), site.cluster.as_ref().map(|cluster| cluster.url()));
    let mut storm = Storm::gather(rig, plan.seed, move |url, name| {
        let (url, name) = (cluster_url.clone().unwrap_or(url), name.to_owned());
        let deployed = deployed.lock().unwrap();
        let setup = Setup { url, name, ..deployed.last().unwrap().clone() };
        Process::spawn(program(version, deployed.len() > 1), &setup, &journal)
    });
    let streams = site.streams(partitions);
    // With no fault that could explain a repeat, an upgrade must run everything exactly once.
    if is_upgrade && plan.seed & 4 == 0 {
        storm.only(&[Kind::SlowLink, Kind::Terminate]);
    }
    // The last release's records of `dedupe` do not outlast an eviction.
    add_faults(&mut storm, &site, &streams[0], version == Version::Current);
    storm.may_be_killed_by(entries.iter().find(|entry| entry.fate == Fate::Poison).map(|entry| entry.event));

    let producer =
        Producer { site: &site, streams, entries: &entries, service: &service, had_waited: trims.then(Mutex::default) };
    std::fs::write(&service, "").unwrap();
    producer.add(0, FIRST_BURST);
    std::thread::sleep(SECOND);
    let mut broken = Vec::from_iter((!is_upgrade).then(|| check_rest(&storm, "is held back")).flatten());

    let (deployed, mut next) = (Arc::clone(&deploys), options);
    let mut deploy = move || {
        println!("deploy {}", next.summary());
        deployed.lock().unwrap().push(next.clone());
        next = known(draw::next_options(next.clone(), &mut rng, rate));
    };
    deploy();
    // Some promises hold only while their option is on, so one story in three keeps its options from here on.
    storm.roll_out((!plan.seed.is_multiple_of(3) && !is_upgrade).then_some(deploy));
    std::thread::scope(|scope| {
        scope.spawn(|| producer.add_the_rest(BEAT * plan.faults));
        storm.rage(plan.faults);
    });

    let journal = storm.rig.journal.clone();
    let has_settled = storm.wait_until(
        || journal.successes().len(),
        || {
            site.close_key_breakers();
            site.is_drained(partitions)
        },
    );
    if !has_settled {
        site.print_state();
        broken.push("it has not settled".to_owned());
    }
    broken.extend(check_rest(&storm, "is idle"));
    if has_settled && !storm.wait_until(|| 0, || site.leftovers().is_empty()) {
        site.print_state();
        broken.push(format!("these keys are left in Redis: {:?}", site.leftovers()));
    }
    storm.disperse();
    for (branch, text) in RARE_BRANCHES {
        println!("reached {branch}: {}", journal.lines(text).len());
    }
    let (deploys, faults) = (&deploys.lock().unwrap(), &storm.faults);
    let (letters, outputs) = (site.letters(), site.outputs());
    let trimming = producer
        .had_waited
        .map(|it| Trimming { had_waited: it.into_inner().unwrap(), counted: site.losses(partitions) });
    broken.extend(Ledger { deploys, entries: &entries, faults, journal: &journal, letters, outputs, trimming }.check());
    if !broken.is_empty() {
        faults.iter().for_each(|fault| println!("{fault:?}"));
    }
    broken
}

/// Gives options or an entry under which the first burst waits: for a low rate, for a low limit, or for a throttle.
fn hold_back(rng: &mut Rng, options: &Setup, entries: &mut [Planned]) -> Setup {
    match rng.u8(..3) {
        0 => Setup { rate: Some(10), ..options.clone() },
        1 => Setup { limit: Some(10), ..options.clone() },
        _ => {
            let event = entries[FIRST_BURST / 2].event;
            entries.iter_mut().filter(|it| it.event == event).for_each(|it| it.fate = Fate::Defers("throttle"));
            options.clone()
        }
    }
}

/// On a Cluster the workers have no proxy, and the slot of a stream migrates.
fn add_faults(storm: &mut Storm, site: &Site, stream: &str, evicts: bool) {
    let Some(cluster) = site.cluster.clone() else { return storm.without((!evicts).then_some(Kind::Eviction)) };
    let (stream, mut home) = (stream.to_owned(), cluster.home(stream));
    storm.only(&[Kind::Kill, Kind::Stop, Kind::Terminate]);
    storm.also(move || {
        cluster.migrate(&stream, home, (home + 1) % 3, || {});
        home = (home + 1) % 3;
        cluster.nodes.iter().filter(|_| evicts).for_each(|node| crate::storm::evict(&node.raw));
    });
}

/// A worker may still be finishing something, so it has three chances.
fn check_rest(storm: &Storm, situation: &str) -> Option<String> {
    let load = (0..3).map(|_| storm.highest_load(SECOND)).take_while(|load| *load > MOST_LOAD_AT_REST).nth(2)?;
    Some(format!("a worker that {situation} takes {:.0} % of a core", 100.0 * load))
}

struct Producer<'a> {
    site: &'a Site,
    streams: Vec<String>,
    entries: &'a [Planned],
    /// The file that exists while the service is up.
    service: &'a Path,
    /// If it trims: the id of each entry that it has seen waiting.
    had_waited: Option<Mutex<HashSet<String>>>,
}

impl Producer<'_> {
    /// The file whose creation ends the deferrals of the burst that begins there.
    fn end_of_deferrals(&self, from: usize) -> PathBuf {
        self.service.with_file_name(from.to_string())
    }

    fn add(&self, from: usize, to: usize) {
        let (service, later) = (self.service.display().to_string(), self.end_of_deferrals(from).display().to_string());
        for (partition, stream) in self.streams.iter().enumerate() {
            if let Some(had_waited) = &self.had_waited {
                had_waited.lock().unwrap().extend(self.site.trim(stream));
            }
            let its_own = (from..to).filter(|at| self.entries[*at].key as usize % self.streams.len() == partition);
            let entry = |at: usize| format!("1-{at} {}", self.entries[at].fields(&service, &later));
            self.site.add(stream, &Vec::from_iter(its_own.map(entry)));
        }
    }

    /// Adds bursts over this time, so that workers have queues. Now and then the service is down for two of them.
    fn add_the_rest(&self, time: Duration) {
        let (started, pause, mut last) = (Instant::now(), ms(300), 0);
        let size = (self.entries.len() - FIRST_BURST).div_ceil(time.div_duration_f64(pause) as usize + 1);
        for (burst, from) in (FIRST_BURST..self.entries.len()).step_by(size).enumerate() {
            match burst % 40 {
                10 => std::fs::remove_file(self.service).unwrap(),
                12 => std::fs::write(self.service, "").unwrap(),
                _ => {}
            }
            self.add(from, self.entries.len().min(from + size));
            std::fs::write(self.end_of_deferrals(std::mem::replace(&mut last, from)), "").unwrap();
            std::thread::sleep((pause * (burst as u32 + 1)).saturating_sub(started.elapsed()));
        }
        [self.service, &self.end_of_deferrals(last)].iter().for_each(|file| std::fs::write(file, "").unwrap());
    }
}
