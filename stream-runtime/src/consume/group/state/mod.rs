//! The entries that one handler holds in this process. It does no I/O, takes no lock and reads no clock.
//!
//! Events come in through the `handle_*` methods, with the time if it matters. Work goes out through the `poll_*`
//! methods, and [`State::take_wakeups`] says which duties have something new to poll for.
//!
//! An entry is held from its delivery until Redis has answered its settlement, and is never held twice.

mod admission;
mod catch_up;
mod chain;
mod fairness;
mod gating;
mod intake;
mod leases;
mod order;
mod pace;
mod routing;
mod runs;
mod settling;
mod surplus;
#[cfg(test)]
pub(super) mod tests;
mod turns;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use rustc_hash::{FxHashMap, FxHashSet};

use self::catch_up::CatchUp;
use self::chain::Chain;
use self::fairness::Fairness;
pub(super) use self::gating::TRIED_DELAY;
pub(super) use self::intake::{Grant, Taker};
use self::pace::Pace;
use self::routing::Move;
pub(super) use self::runs::{Finished, NextRun};
pub(super) use self::settling::{Settled, Settlement};
use self::surplus::QueueCheck;
use self::turns::Turns;
use super::gate::{Gate, Passage};
use crate::consume::job::{Job, JobId};
use crate::entry::EntryId;
use crate::handler::Options;
use crate::store::group::{Acks, Lease, LeaseStatus};

/// What a mode of the group means for the entries that it holds.
#[derive(Clone, Copy)]
pub(crate) struct Rules {
    /// Whether entries are pending in Redis while we hold them. False for NOACK.
    pub(super) has_leases: bool,
    /// Whether each partition has one owner, and the entries of one key run one after another.
    pub(super) keeps_order: bool,
    /// What becomes of a queued entry when a pause or a stop begins.
    pub(super) when_halted: Passage,
}

/// Tells the duty that waits for it to poll again. The numbers are partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Wakeup {
    /// One idle worker, of any number.
    Worker,
    Room,
    Suspects,
    /// Entries were released, or a stop's last run has ended.
    Released,
    /// The last held entry was released. It is apart from `Released`, so that the thread which waits for a drain or a
    /// stop is not woken by every acknowledgement.
    Empty,
    Crowded,
    Breaker,
    Admission(usize),
    Acks(usize),
    Settlements(usize),
    Renewal(usize),
    /// The partition was closed, paused or resumed.
    Gate(usize),
}

/// A task that takes entries out of the state, and brings them back with its next event.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Borrower {
    Worker(usize),
    Admission(usize),
    /// The first try of a partition's settlements, or with `retries` every later one.
    Settler {
        partition: usize,
        retries: bool,
    },
}

/// What we know of one held entry, wherever its [`Job`] is.
struct Hold {
    /// The lease of its latest delivery.
    lease: Lease,
    /// Redis's idle time for it began no earlier than this. `None` if the lease may have ended since.
    confirmed: Option<Instant>,
    status: LeaseStatus,
    /// It was taken from another worker, which may have been only slow.
    had_earlier_holder: bool,
    arrived: Instant,
    run_started: Option<Instant>,
    bytes: usize,
    /// A later delivery of the same entry, which came while this one was still here.
    redelivery: Option<Box<Job>>,
    /// The order key whose chain it is in.
    chain: Option<Arc<str>>,
}

#[derive(Default)]
struct PartitionState {
    awaiting_admission: Vec<Job>,
    chains: HashMap<Arc<str>, Chain<Job>>,
    acks: Acks,
    turns: Turns,
    /// Those that wait for their first try, and those that Redis has refused.
    settlements: [Vec<Settlement>; 2],
}

pub(crate) struct State {
    options: Options,
    rules: Rules,
    pub(super) gate: Gate,
    held: FxHashMap<JobId, Hold>,
    partitions: Vec<PartitionState>,
    queue: VecDeque<Job>,
    /// Queued entries whose lease may have run out. They wait for the next renewal.
    unconfirmed: Vec<Job>,
    suspects: VecDeque<Job>,
    /// The suspect that has the process's permit, until it is settled.
    active_suspect: Option<JobId>,
    /// What each [`Borrower`] has now, so that nothing is forgotten if its task dies.
    borrowed: Vec<Vec<JobId>>,
    running: usize,
    unadmitted: usize,
    /// How many entries wait in memory behind an earlier entry of their key.
    followers: usize,
    /// How many entries with an order key have finished since followers last crowded the state.
    finished_while_crowded: usize,
    /// How many entries of the latest page went to wait in Redis behind their keys. Those need no run, so more may be
    /// read at once.
    blocked: usize,
    /// Room that is promised to reads and claims in flight.
    reserved: usize,
    /// The same for reads whose entries will be set aside.
    reserved_for_passing: usize,
    /// Whether `fair_by` reads on in any partition.
    is_reading_on: bool,
    /// The workers that wait for a permit.
    workers_at_gate: FxHashSet<usize>,
    bytes: usize,
    /// How many entries have ever arrived.
    arrivals: u64,
    /// NOACK entries that a stop has cut short.
    dropped: Vec<EntryId>,
    catch_up: CatchUp,
    queue_check: QueueCheck,
    pace: Pace,
    fairness: Fairness,
    later_moves: VecDeque<Move>,
    wakeups: Vec<Wakeup>,
}

impl State {
    pub(super) fn new(options: &Options, rules: Rules, partitions: usize, now: Instant) -> Self {
        Self {
            options: options.clone(),
            rules,
            gate: Gate::new(options, rules.when_halted, partitions),
            held: FxHashMap::default(),
            partitions: (0..partitions).map(|_| PartitionState::default()).collect(),
            queue: VecDeque::new(),
            unconfirmed: Vec::new(),
            suspects: VecDeque::new(),
            active_suspect: None,
            borrowed: vec![Vec::new(); options.concurrency + 3 * partitions],
            running: 0,
            unadmitted: 0,
            followers: 0,
            finished_while_crowded: 0,
            blocked: 0,
            reserved: 0,
            reserved_for_passing: 0,
            is_reading_on: false,
            workers_at_gate: FxHashSet::default(),
            bytes: 0,
            arrivals: 0,
            dropped: Vec::new(),
            catch_up: CatchUp::default(),
            queue_check: QueueCheck::new(now),
            pace: Pace::new(options.concurrency, now),
            fairness: Fairness::new([1.0 - options.sweep_share, options.sweep_share].repeat(partitions)),
            later_moves: VecDeque::new(),
            wakeups: Vec::new(),
        }
    }

    #[inline]
    pub(super) fn take_wakeups(&mut self) -> impl Iterator<Item = Wakeup> {
        self.wakeups.drain(..)
    }

    /// How many entries are held, and how many of those are running.
    pub(super) fn load(&self) -> (usize, usize) {
        (self.held.len(), self.running)
    }

    /// The entries that are held or were dropped, in order.
    pub(super) fn unfinished(&self) -> Vec<EntryId> {
        let mut ids = Vec::from_iter(self.held.keys().map(|id| id.entry_ref.id).chain(self.dropped.iter().copied()));
        ids.sort();
        ids
    }

    /// How many entries have arrived so far, if none is held.
    pub(super) fn poll_empty(&self) -> Option<u64> {
        self.held.is_empty().then_some(self.arrivals)
    }

    pub(super) fn handle_stop(&mut self) {
        self.gate.is_stopping = true;
        if self.rules.keeps_order {
            (0..self.partitions.len()).for_each(|partition| self.handle_close(partition));
        }
        self.pass_gate_again();
    }

    pub(super) fn handle_pause(&mut self, partition: usize, is_paused: bool) {
        if std::mem::replace(&mut self.gate.partitions[partition].is_paused, is_paused) != is_paused {
            self.wakeups.push(Wakeup::Gate(partition));
            self.pass_gate_again();
        }
    }

    /// Releases what an earlier run of this task took with it when it died. Those entries are still pending in Redis.
    pub(super) fn handle_task_start(&mut self, task: Borrower, now: Instant) {
        if let Borrower::Worker(worker) = task {
            self.leave_gate(worker);
        }
        for id in std::mem::take(self.borrowed_by(task)) {
            self.running -= usize::from(matches!(task, Borrower::Worker(_)));
            self.unadmitted -= usize::from(matches!(task, Borrower::Admission(_)));
            // Later entries of its key must not overtake it, so the partition is read again from its oldest entry.
            if self.rules.keeps_order {
                self.handle_close(id.partition);
            }
            self.route(Move::Release { id, is_finished: false });
            self.offer_room(now);
        }
    }

    #[inline]
    fn borrowed_by(&mut self, task: Borrower) -> &mut Vec<JobId> {
        let index = match task {
            Borrower::Worker(worker) => worker,
            Borrower::Admission(partition) => self.options.concurrency + 3 * partition,
            Borrower::Settler { partition, retries } => {
                self.options.concurrency + 3 * partition + 1 + usize::from(retries)
            }
        };
        &mut self.borrowed[index]
    }
}

/// Takes up to `most` items off the front, or `None` if there are none.
fn take_page<T>(list: &mut Vec<T>, most: usize) -> Option<Vec<T>> {
    (!list.is_empty()).then(|| list.drain(..list.len().min(most)).collect())
}
