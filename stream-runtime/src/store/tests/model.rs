//! Simulated workers take turns at the real scripts, and the promises are checked in Redis after each command.
//!
//! Any command may be sent twice, lose its reply or come late, any worker may die, and any may take any other's
//! entries at any time. A producer trims each entry that has waited. Nothing depends on a clock, so a seed repeats its run.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::prelude::*;
use crate::entry::Entry;
use crate::retry::verdict::{FailureRecord, WaitCause};

const ENTRIES: u64 = 8;
const MAX_RETRIES: u32 = 2;

/// What a worker believes about an entry that it was given.
#[derive(Clone, Copy, Debug)]
struct Held {
    n: u64,
    lease: Lease,
    failures: u32,
}

#[derive(Clone, Debug)]
enum Command {
    Read,
    TakeDue,
    /// The time of each lease in the room runs out.
    EndLeases,
    /// With the rows of an earlier listing.
    Claim(Vec<Pending>),
    Renew(Held),
    Admit(Held),
    Mark(Held),
    Succeed(Held),
    Retry(Held),
    HandBack(Held),
    DeadLetter(Held),
}

#[derive(Default)]
struct Worker {
    name: String,
    held: Vec<Held>,
    listing: Vec<Pending>,
}

/// What Redis has for each pending entry: its owner, its delivery count, its failures, and whether it is in the room.
type Rows = BTreeMap<u64, (String, u64, FailureRecord, bool)>;

struct Model<'a> {
    rig: &'a Rig,
    rng: Rng,
    workers: [Worker; 3],
    /// Commands that are still on their way, each with its sender's name.
    late: Vec<(String, Command)>,
    rows: Rows,
    read: u64,
    succeeded: BTreeSet<u64>,
    dead: Vec<u64>,
    /// The entry that was last allowed to run for each idempotency key.
    key_holders: BTreeMap<String, u64>,
    trace: Vec<String>,
}

/// The last two entries repeat the idempotency keys of the first two.
fn key(n: u64) -> String {
    (n % (ENTRIES - 2)).to_string()
}

fn number(id: &str) -> u64 {
    id.trim_end_matches("-0").parse().unwrap()
}

fn as_held(taken: Taken, is_in_room: bool) -> Vec<Held> {
    let mut held = Vec::from_iter(taken.claimed.iter().map(|claimed| Held {
        n: claimed.entry_ref.id.millis(),
        lease: Lease { role: ConsumerRole::Recovery, deliveries: claimed.deliveries, is_in_room },
        failures: claimed.record.as_ref().map_or(0, |record| record.failures),
    }));
    held.sort_by_key(|held| held.n);
    held
}

impl Model<'_> {
    fn list(&self) -> Vec<Pending> {
        self.rig.go(self.rig.pending(id(0), None, NOW, 99))
    }

    /// Sends a command to Redis, checks the promises, and returns the entries that the sender may go on with.
    fn send(&mut self, name: &str, command: &Command) -> Vec<Held> {
        let (rig, store) =
            (self.rig, GroupStore::new(self.rig.store.clone(), (*self.rig.keys).clone(), name, DEDUPING));
        let record = |failures, marked| FailureRecord { failures, marked, ..FailureRecord::default() };
        let wait = |Held { n, lease, .. }, cause: Option<WaitCause>, record: FailureRecord| {
            let (entry, wait) = (Entry::new(id(n), [("f", "v")]), cause.map(|cause| (NOW, cause)));
            let it =
                WaitingEntry { wait, record: Some(&record), ..WaitingEntry::held(entry_ref(n), lease, Some(&entry)) };
            let is_held = rig.go(store.wait(&[it])) == [LeaseStatus::Held];
            if is_held && n % 2 == 0 {
                rig.ask(&format!("XDEL s {n}"));
            }
            is_held
        };
        self.trace.push(format!(
            "{name}: {}",
            if let Command::Claim(_) = command { "Claim".into() } else { format!("{command:?}") }
        ));
        let mut kept = Vec::new();
        match *command {
            Command::Read if !rig.ask(&format!("XREADGROUP GROUP g {name} COUNT 1 STREAMS s >")).is_empty() => {
                self.read += 1;
                kept.push(Held { n: self.read, lease: Lease::FIRST, failures: 0 });
            }
            Command::Read => {}
            Command::TakeDue => {
                kept = as_held(rig.go(store.take_due(PLENTY, HOUR, 99, Choice::LongestDue, 0.0)).taken, true)
            }
            Command::EndLeases => {
                for lease in rig.go(rig.leases(99)) {
                    rig.ask(&format!("ZADD @retry {} {}", 1_u64 << 44, lease.entry_ref));
                }
            }
            Command::Claim(ref rows) => {
                kept =
                    as_held(rig.go(store.claim(store.name(ConsumerRole::Recovery), 1 << 20, NOW, true, rows)).0, false)
            }
            Command::Renew(held) => {
                kept.extend(
                    (rig.go(store.renew(&[(entry_ref(held.n), held.lease)])) == [LeaseStatus::Held]).then_some(held),
                );
            }
            Command::Admit(held) => {
                self.check_admission(held.n, rig.go(store.check_duplicates(&[(entry_ref(held.n), &key(held.n))]))[0]);
                kept.push(held);
            }
            Command::Mark(held) => {
                let is_held = wait(held, None, record(held.failures, true));
                kept.extend(is_held.then_some(Held { lease: Lease { is_in_room: true, ..held.lease }, ..held }));
            }
            Command::Succeed(Held { n, .. }) => {
                rig.go(store.complete(&[Completion { entry_ref: entry_ref(n), idempotency_key: Some(&key(n)) }]));
                self.succeeded.insert(n);
            }
            Command::Retry(held) => _ = wait(held, Some(WaitCause::Retry), record(held.failures + 1, false)),
            Command::HandBack(held) => _ = wait(held, Some(WaitCause::Surplus), record(held.failures, false)),
            Command::DeadLetter(Held { n, lease, .. }) => {
                let completion = Completion { entry_ref: entry_ref(n), idempotency_key: None };
                rig.go(store.dead_letter(completion, (lease, LastCopy::default()), &letter(n), false));
            }
        }
        self.check(name, command);
        kept
    }

    fn check_admission(&mut self, n: u64, answer: DedupeCheck) {
        assert_eq!(answer == DedupeCheck::Duplicate, self.succeeded.iter().any(|other| key(*other) == key(n)));
        if answer == DedupeCheck::New
            && let Some(other) = self.key_holders.insert(key(n), n)
        {
            assert!(other == n || !self.rows.contains_key(&other), "entries {other} and {n} may both run for one key");
        }
    }

    fn check(&mut self, name: &str, command: &Command) {
        let (rig, listing) = (self.rig, self.list());
        let records = rig.go(rig.records(&Vec::from_iter(listing.iter().map(|row| row.entry_ref))));
        let row = |(row, record): (Pending, Option<crate::store::RoomRecord>)| {
            let in_room = record.map(|it| (it.owner, it.deliveries, it.failures, true));
            assert_eq!(row.owner == WAITING, in_room.is_some(), "{row:?}");
            (row.entry_ref.id.millis(), in_room.unwrap_or((row.owner, row.deliveries, FailureRecord::default(), false)))
        };
        let before = std::mem::replace(&mut self.rows, listing.into_iter().zip(records).map(row).collect());
        let dead = Vec::from_iter(rig.dead().split_whitespace().map(number));
        let dead_before = std::mem::replace(&mut self.dead, dead);

        let leases = match command {
            Command::Renew(held)
            | Command::Mark(held)
            | Command::Retry(held)
            | Command::HandBack(held)
            | Command::DeadLetter(held) => {
                vec![(held.n, rig.consumer(name).name(held.lease.role).to_owned(), held.lease.deliveries)]
            }
            Command::Claim(rows) => {
                rows.iter().map(|row| (row.entry_ref.id.millis(), row.owner.clone(), row.deliveries)).collect()
            }
            _ => Vec::new(),
        };
        for (n, owner, deliveries) in leases {
            let has_lease = before.get(&n).is_some_and(|row| (&row.0, row.1) == (&owner, deliveries));
            let is_unchanged = before.get(&n) == self.rows.get(&n) && dead_before == self.dead;
            assert!(has_lease || is_unchanged, "a command changed entry {n} without its lease");
        }
        for n in 1..=self.read {
            let (row, letters) = (self.rows.get(&n), self.dead.iter().filter(|dead| **dead == n).count());
            assert!(row.is_some() || letters > 0 || self.succeeded.contains(&n), "entry {n} is lost");
            assert!(
                letters + usize::from(row.is_some()) <= 1,
                "entry {n} has two dead letters, or one while it is pending"
            );

            let failures = |rows: &Rows| rows.get(&n).map(|row| row.2.failures);
            assert!(row.is_none() || failures(&before) <= failures(&self.rows), "entry {n} has got an attempt back");
        }
        let in_room =
            Vec::from_iter(self.rows.iter().filter(|(_, row)| row.3).map(|(n, _)| id(*n).to_string())).join(" ");
        assert_eq!(["HKEYS @records", "HKEYS @copies", "ZRANGE @retry 0 -1"].map(|it| rig.sorted(it)), [&*in_room; 3]);
    }

    fn choose(&mut self, worker: usize, has_faults: bool) -> Command {
        let listing = self.list().into_iter().filter(|row| row.owner != WAITING).collect();
        let (Worker { held, listing: earlier, .. }, rng) = (&mut self.workers[worker], &mut self.rng);
        if held.is_empty() || rng.u8(..4) == 0 {
            return match rng.u8(..7) {
                0 | 1 => Command::Read,
                2 | 3 => Command::TakeDue,
                4 => Command::EndLeases,
                _ => Command::Claim(std::mem::replace(earlier, listing)),
            };
        }
        let held = held.remove(rng.usize(..held.len()));
        match rng.u8(..if has_faults { 16 } else { 1 }) {
            0 => Command::Succeed(held),
            1..3 => Command::Renew(held),
            3..6 => Command::Admit(held),
            6..8 => Command::Mark(held),
            8..10 => Command::HandBack(held),
            _ if held.failures < MAX_RETRIES => Command::Retry(held),
            _ => Command::DeadLetter(held),
        }
    }

    fn step(&mut self, has_faults: bool) {
        let (worker, fault) = (self.rng.usize(..3), if has_faults { self.rng.u8(..14) } else { u8::MAX });
        if fault == 0 {
            return self.workers[worker] =
                Worker { name: format!("w{worker}-{}", self.rng.u8(..2)), ..Worker::default() };
        } else if fault < 3 && !self.late.is_empty() {
            let (name, command) = self.late.remove(self.rng.usize(..self.late.len()));
            return drop(self.send(&name, &command));
        }
        let (name, command) = (self.workers[worker].name.clone(), self.choose(worker, has_faults));
        match fault {
            3 => return self.late.push((name, command)),
            4 => return drop(self.send(&name, &command)),
            5 => self.late.push((name.clone(), command.clone())),
            6 => _ = self.send(&name, &command),
            _ => {}
        }
        let kept = self.send(&name, &command);
        self.workers[worker].held.extend(kept);
    }
}

/// Returns every command that reached Redis.
fn run(rig: &Rig, seed: u64) -> Vec<String> {
    rig.ask("FLUSHALL; XGROUP CREATE s g 0 MKSTREAM");
    (1..=ENTRIES).for_each(|n| _ = rig.ask(&format!("XADD s {n} f v")));
    let workers = [0, 1, 2].map(|worker| Worker { name: format!("w{worker}-0"), ..Worker::default() });
    let (late, rows, read, succeeded, dead, key_holders, trace) = Default::default();
    let mut model =
        Model { rig, rng: Rng::with_seed(seed), workers, late, rows, read, succeeded, dead, key_holders, trace };
    let running = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        (0..150).for_each(|_| model.step(true));
        while model.read < ENTRIES || !model.rows.is_empty() {
            assert!(model.trace.len() < 2000, "it does not drain");
            model.step(false);
        }
        assert!(rig.is_room_empty());
    }));
    assert!(running.is_ok(), "seed {seed}, after {:#?}", &model.trace[model.trace.len().saturating_sub(12)..]);
    model.trace
}

#[test]
fn repeated_lost_and_late_commands_and_deaths_lose_nothing_and_change_nothing_without_a_lease() {
    let rig = Rig::empty();
    let traces = Vec::from_iter((0..30).map(|seed| run(&rig, seed)));
    assert!(traces[0] == run(&rig, 0) && traces[0] != traces[1], "a seed must repeat its run");
}
