//! What a seed decides: the workers' options, how deploys change them, and the entries.

use std::time::Duration;

use fastrand::Rng;
use stream_runtime_suite::wait::{SECOND, ms};
use stream_runtime_suite::worker::Setup;

pub const MAX_RETRIES: u32 = 4;
const HOUR: Duration = Duration::from_secs(3600);

fn sometimes<T>(rng: &mut Rng, one_in: u8, value: T) -> Option<T> {
    (rng.u8(..one_in) == 0).then_some(value)
}

/// Each draws one option anew. `runs` is a rate at which the workers just keep up.
const CHANGES: [fn(&mut Setup, &mut Rng, u32); 15] = [
    |it, rng, _| (it.ordered, it.fair) = [(false, false), (true, false), (true, false), (false, true)][rng.usize(..4)],
    |it, rng, _| it.dedupe = sometimes(rng, 2, HOUR),
    |it, rng, _| it.idle = SECOND * [1, 1, 5][rng.usize(..3)],
    |it, rng, runs| it.rate = sometimes(rng, 3, runs),
    |it, rng, runs| it.limit = sometimes(rng, 3, 2 * runs),
    |it, rng, _| it.breaker = sometimes(rng, 3, 5),
    |it, rng, _| it.concurrency = [4, 16, 64][rng.usize(..3)],
    |it, rng, _| it.batch = sometimes(rng, 4, 10),
    |it, rng, _| it.read_ahead = sometimes(rng, 5, 40),
    |it, rng, _| it.expire = sometimes(rng, 3, 1_000_000 * HOUR),
    |it, rng, _| it.key_concurrency = sometimes(rng, 2, 2),
    |it, rng, runs| it.key_rate = sometimes(rng, 3, runs / 5),
    |it, rng, _| it.key_breaker = sometimes(rng, 3, 3),
    |it, rng, _| it.debounce = sometimes(rng, 6, ms(100)),
    |it, rng, _| it.total_concurrency = sometimes(rng, 4, 12),
];

/// A combination of options that `build` accepts. What no deploy may change is drawn only here.
pub fn first_options(rng: &mut Rng, runs: u32) -> Setup {
    let mode = rng.u8(..10);
    let mut setup = Setup {
        cursor: mode < 2,
        noack: mode == 2,
        has_output: rng.u8(..3) == 0,
        partitions: sometimes(rng, 3, 3),
        keep: sometimes(rng, 2, 100),
        max_retries: MAX_RETRIES,
        delay: ms(150),
        ..Setup::new(String::new(), "")
    };
    CHANGES.iter().for_each(|change| change(&mut setup, rng, runs));
    without_conflicts(setup)
}

/// The options after a deploy. Those that decide who may run an entry change most often.
pub fn next_options(mut setup: Setup, rng: &mut Rng, runs: u32) -> Setup {
    for choices in [4, CHANGES.len()] {
        CHANGES[rng.usize(..choices)](&mut setup, rng, runs);
    }
    without_conflicts(setup)
}

pub fn without_limits(setup: Setup) -> Setup {
    Setup { key_concurrency: None, key_rate: None, key_breaker: None, debounce: None, total_concurrency: None, ..setup }
}

fn without_conflicts(mut setup: Setup) -> Setup {
    if setup.cursor || setup.noack {
        (setup.ordered, setup.fair, setup.breaker) = (false, false, None);
    }
    if !setup.ordered && !setup.fair {
        setup = Setup { total_concurrency: setup.total_concurrency.filter(|_| !setup.cursor), ..without_limits(setup) };
    }
    setup.key_concurrency = setup.key_concurrency.filter(|_| setup.debounce.is_none());
    if setup.cursor {
        (setup.partitions, setup.batch, setup.concurrency, setup.delay) = (None, None, 1, ms(20));
    }
    if setup.noack {
        (setup.dedupe, setup.expire, setup.has_output, setup.batch) = (None, None, false, None);
    }
    Setup { batch: setup.batch.filter(|_| !setup.fair), ..setup }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// It succeeds unless the service that it calls is down.
    Good,
    SucceedsAfter(u32),
    Hopeless,
    Malformed,
    /// It defers itself, or throttles its group, until a moment after it was added.
    Defers(&'static str),
    /// Each run of it kills its process.
    Poison,
}

/// One entry. Its id is `1-<its position>`, and the copies of an event differ in nothing else.
#[derive(Clone, Copy, Debug)]
pub struct Planned {
    pub event: u64,
    pub key: u32,
    pub fate: Fate,
    pub sleep: u64,
}

pub fn entries(rng: &mut Rng, count: u64, may_have_poison: bool) -> Vec<Planned> {
    let keys = [10, 50, 1000][rng.usize(..3)];
    let poison = (may_have_poison && rng.u8(..3) == 0).then(|| rng.u64(count / 4..=count / 2));
    let mut entries = Vec::<Planned>::new();
    for event in 0..count {
        // A copy comes at once, or while its original may be waiting.
        let distance = [1, rng.usize(1..400)][rng.usize(..2)];
        let original = entries.len().checked_sub(distance).map(|at| entries[at]);
        if let Some(original) = original.filter(|it| it.fate != Fate::Poison && rng.u8(..5) == 0) {
            entries.push(original);
            continue;
        }
        let fate = match rng.u16(..1000) {
            _ if poison == Some(event) => Fate::Poison,
            0..3 => Fate::Malformed,
            3..7 => Fate::Hopeless,
            7..40 => Fate::SucceedsAfter(1),
            40..50 => Fate::SucceedsAfter(2),
            50..60 => Fate::Defers("defer"),
            60 => Fate::Defers("throttle"),
            61..64 => Fate::Defers("throttlekey"),
            _ => Fate::Good,
        };
        let sleep = match rng.u16(..1000) {
            // Entries and their copies then arrive during a retry.
            0..400 if matches!(fate, Fate::SucceedsAfter(_)) => 200,
            _ if fate != Fate::Good => 0,
            0..3 => 1800,
            3..120 => 10,
            _ => 0,
        };
        entries.push(Planned { event, key: rng.u32(..keys), fate, sleep });
    }
    entries
}

impl Planned {
    /// `service` is the file that exists while the service is up, and `later` one that will exist in a moment.
    pub fn fields(&self, service: &str, later: &str) -> String {
        let (Self { event, key, fate, sleep }, always) = (self, u32::MAX);
        let failure = match fate {
            Fate::Good => format!("{always} mend {service}"),
            Fate::SucceedsAfter(failures) => failures.to_string(),
            Fate::Hopeless => always.to_string(),
            Fate::Malformed => "often".to_owned(),
            Fate::Defers(how) => format!("{always} mend {later} how {how} delay 200"),
            Fate::Poison => format!("{always} how abort"),
        };
        let sleep = if *sleep > 0 { format!(" sleep {sleep}") } else { String::new() };
        format!("n {event} _event_id {event} key {key} to next fail {failure}{sleep}")
    }
}
