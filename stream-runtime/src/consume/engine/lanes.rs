//! Entries that wait for admission, and entries that wait in memory behind an earlier one of their order key.

use std::collections::BTreeMap;
use std::sync::Arc;

use rapidhash::RapidHashMap;

use super::admission::Page;
use super::agenda::{Agenda, Move, Wakeup};
use super::catch_up::CatchUp;
use super::chain::Chain;
use super::job::{Job, JobId};
use crate::options::Options;
use crate::retry::verdict::{Verdict, WaitCause};
use crate::store::{OrderQuestion, SCRIPT_PAGE};

/// Followers beyond these take room from new entries.
pub(super) const MAX_FOLLOWERS: usize = 2048;
/// Entries that come back from Redis stay below the limit at which followers are moved there again.
const MAX_RETURNED: usize = MAX_FOLLOWERS * 3 / 4;
const MIN_SHARE: usize = 16;
/// A key that finishes fewer entries than this between two spills is served as quickly from Redis.
const FAST_KEY: usize = 100;
/// While all keys together finish this many in that time, a spill would only slow the reader down.
const FAST_GROUP: usize = 500;

#[derive(Default)]
struct PartitionLanes {
    awaiting_admission: Vec<Job>,
    chains: RapidHashMap<Arc<str>, Chain<Job>>,
}

#[derive(Default)]
pub(super) struct Lanes {
    partitions: Vec<PartitionLanes>,
    /// How many entries wait for admission, or are being asked about.
    unadmitted: usize,
    /// How many entries wait in memory behind an earlier entry of their key.
    followers: usize,
    /// How many entries with an order key have finished since followers last crowded the engine.
    finished_while_crowded: usize,
    /// How many entries of the latest page went to wait in Redis behind their keys.
    blocked: usize,
    catch_up: CatchUp,
    /// Followers crowd the engine from this many on, or once it holds more than these bytes.
    crowded_at: (usize, usize),
}

/// In an order that does not depend on a hash, so that a seeded test repeats.
fn in_id_order(jobs: impl Iterator<Item = Job>) -> Vec<Job> {
    let mut jobs = Vec::from_iter(jobs);
    jobs.sort_unstable_by_key(|job| (job.id.partition, job.id.entry_ref));
    jobs
}

impl Lanes {
    pub(super) fn new(options: &Options, partitions: usize) -> Self {
        let most_followers = options.read_ahead.map_or(MAX_FOLLOWERS, |entries| entries.div_ceil(2).min(MAX_FOLLOWERS));
        let partitions = (0..partitions).map(|_| PartitionLanes::default()).collect();
        Self { partitions, crowded_at: (most_followers, options.read_ahead_bytes / 2), ..Self::default() }
    }

    #[inline]
    pub(super) fn unadmitted(&self) -> usize {
        self.unadmitted
    }

    #[inline]
    pub(super) fn followers(&self) -> usize {
        self.followers
    }

    #[inline]
    pub(super) fn blocked(&self) -> usize {
        self.blocked
    }

    pub(super) fn holds_reader(&self) -> bool {
        self.catch_up.holds_reader()
    }

    pub(super) fn await_admission(&mut self, job: Job, agenda: &mut Agenda) {
        let awaiting = &mut self.partitions[job.id.partition].awaiting_admission;
        if awaiting.is_empty() {
            agenda.wake(Wakeup::Admission(job.id.partition));
        }
        awaiting.push(job);
        self.unadmitted += 1;
    }

    pub(super) fn take_page(&mut self, partition: usize, most: usize) -> Option<Page> {
        let awaiting = &mut self.partitions[partition].awaiting_admission;
        (!awaiting.is_empty())
            .then(|| Page(awaiting.drain(..awaiting.len().min(most)).map(|job| (job, None)).collect()))
    }

    /// For entries that have left admission, with an answer or with its task.
    pub(super) fn end_admission(&mut self, entries: usize) {
        self.unadmitted -= entries;
    }

    /// Puts an entry in its key's chain before Redis is asked about it. If an earlier entry of the key goes to wait in
    /// Redis meanwhile, the chain then knows that the answer is out of date.
    pub(super) fn join_chain(&mut self, job: &Job, came_with_answer: bool) {
        self.unadmitted += usize::from(came_with_answer);
        if let Some(key) = job.lane() {
            let (chain, id) =
                (self.partitions[job.id.partition].chains.entry(Arc::clone(key)).or_default(), job.id.entry_ref.id);
            if came_with_answer { chain.insert_answered(id) } else { chain.insert(id) }
        }
    }

    /// One question for each order key of the page. At most `room` entries may come back, and `of_one_key` of each key.
    pub(super) fn questions(
        &mut self,
        partition: usize,
        page: &Page,
        room: usize,
        of_one_key: usize,
    ) -> Vec<OrderQuestion> {
        let mut by_key = BTreeMap::<&Arc<str>, Vec<&Job>>::new();
        for (job, key) in page.jobs().filter_map(|job| Some((job, job.lane()?))) {
            by_key.entry(key).or_default().push(job);
        }
        let mut left = MAX_RETURNED.saturating_sub(self.followers).min(SCRIPT_PAGE).min(room);
        let (chains, share) = (&mut self.partitions[partition].chains, (left / by_key.len().max(1)).max(1));
        let chain_length = of_one_key.min((MAX_RETURNED / chains.len().max(1)).max(MIN_SHARE));
        let mut questions = Vec::with_capacity(by_key.len());
        for (key, jobs) in by_key {
            let Some(chain) = chains.get_mut(key) else { continue };
            let mut ids = Vec::from_iter(jobs.iter().map(|job| job.id.entry_ref.id));
            ids.sort_unstable();
            // A retry may well fail again, and its followers would then have come back for nothing.
            let wanted = if jobs.iter().any(|job| job.record.is_some()) { 0 } else { chain_length };
            let most_followers = wanted.saturating_sub(chain.len() - ids.len()).min(share).min(left);
            left -= most_followers;
            questions.push(OrderQuestion {
                key: Arc::clone(key),
                after: chain.begin_question(ids[0]),
                ids,
                most_followers,
            });
        }
        questions
    }

    /// Where an entry goes that Redis has admitted, unless it follows an earlier one of its key.
    pub(super) fn admit(&mut self, job: Job) -> Option<Move> {
        let Some(chain) = job.lane().and_then(|key| self.partitions[job.id.partition].chains.get_mut(key)) else {
            return Some(Move::Queue(job));
        };
        match chain.admit(job.id.entry_ref.id, job) {
            Ok(first) => {
                self.followers += usize::from(first.is_none());
                first.map(Move::Queue)
            }
            Err(overtaken) => Some(Move::Settle(overtaken, Verdict::hand_back(WaitCause::BehindKey))),
        }
    }

    /// So many entries of a page have gone to wait in Redis, while this process holds `held`.
    pub(super) fn count_blocked(&mut self, entries: usize, held: usize) {
        self.catch_up.blocked(entries);
        self.blocked = if held < MAX_FOLLOWERS { entries } else { 0 };
    }

    /// An entry that had waited in Redis has succeeded.
    pub(super) fn count_caught_up(&mut self, agenda: &mut Agenda) {
        let was_holding = self.catch_up.holds_reader();
        self.catch_up.finished();
        if was_holding && !self.catch_up.holds_reader() {
            agenda.wake(Wakeup::Room);
        }
    }

    /// Lets the next entry of the key run if this one has finished, and sends them all to wait in Redis if not.
    pub(super) fn leave_chain(&mut self, id: JobId, key: &str, is_finished: bool, agenda: &mut Agenda) {
        let chains = &mut self.partitions[id.partition].chains;
        let Some(chain) = chains.get_mut(key) else { return };
        let (evicted, next) = (chain.remove(id.entry_ref.id, is_finished), chain.start_first());
        if chain.len() == 0 {
            chains.remove(key);
        }
        self.finished_while_crowded += usize::from(is_finished);
        self.followers -= evicted.len() + usize::from(next.is_some());
        agenda.hand_back(evicted, WaitCause::BehindKey);
        if let Some(next) = next {
            agenda.push(Move::Queue(next));
            agenda.wake(Wakeup::Worker);
        }
    }

    fn is_crowded(&self, held_bytes: usize) -> bool {
        let (most_followers, most_bytes) = self.crowded_at;
        self.followers >= most_followers || (self.followers > 0 && held_bytes > most_bytes)
    }

    /// Whether some keys hold up all others.
    pub(super) fn needs_spill(&self, held_bytes: usize) -> bool {
        self.is_crowded(held_bytes) || self.catch_up.holds_reader()
    }

    /// Counts each key's progress from now until the spill.
    pub(super) fn prepare_spill(&mut self) {
        self.catch_up.begin_check();
        self.finished_while_crowded = 0;
        self.partitions.iter_mut().flat_map(|it| it.chains.values_mut()).for_each(|chain| chain.finished = 0);
    }

    /// Hands back the followers of slow keys, if a worker is idle for lack of other entries. Each key keeps one follower,
    /// which would otherwise be due at once and come straight back.
    pub(super) fn spill(&mut self, held_bytes: usize, has_idle_worker: bool, agenda: &mut Agenda) {
        self.catch_up.end_check();
        if self.is_crowded(held_bytes) && has_idle_worker && self.finished_while_crowded < FAST_GROUP {
            let chains = self.partitions.iter_mut().flat_map(|partition| partition.chains.values_mut());
            let slow = chains.filter(|chain| chain.len() > 2 && chain.finished < FAST_KEY);
            let spilled = in_id_order(slow.flat_map(|chain| chain.evict_from(2)));
            self.followers -= spilled.len();
            agenda.hand_back(spilled, WaitCause::BehindKey);
        }
    }

    /// Takes out every entry of a partition.
    pub(super) fn drain(&mut self, partition: usize) -> impl Iterator<Item = Job> {
        let PartitionLanes { awaiting_admission, chains } = &mut self.partitions[partition];
        let followers = in_id_order(chains.drain().flat_map(|(_, mut chain)| chain.evict_from(0)));
        self.followers -= followers.len();
        self.unadmitted -= awaiting_admission.len();
        followers.into_iter().chain(awaiting_admission.drain(..))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Lanes {
        pub(in crate::consume::engine) fn awaiting(&self) -> impl Iterator<Item = JobId> {
            self.partitions.iter().flat_map(|partition| &partition.awaiting_admission).map(|job| job.id)
        }
    }
}
