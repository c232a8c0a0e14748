//! The entries that wait for a slot of their key, and what this process knows of failing keys.
//!
//! Only Redis gives slots. A key's breaker opens by the failures that one process has seen, as the group's does.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::agenda::{Agenda, Wakeup};
use super::followers::Followers;
use super::job::{Job, JobId};
use crate::options::Options;
use crate::store::KeyNews;

/// More failing keys than these are forgotten, which only makes their breakers open later.
const MAX_FAILING: usize = 32_768;
/// A row of bad entries looks like an outage. So a breaker that keeps opening within this time takes more failures each time.
const TRUST_TIME: Duration = Duration::from_secs(10);
const TOLERANCE_GROWTH: usize = 8;

/// How a run has ended, as far as its key is concerned.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum KeyEvidence {
    Works,
    Fails,
    Throttled(Duration),
}

#[derive(Default)]
struct Failures {
    /// The entries that have failed since the key's last success.
    entries: Vec<JobId>,
    is_open: bool,
    /// When the breaker last opened, and how often in quick succession.
    opened: Option<(Instant, u32)>,
}

#[derive(Default)]
pub(crate) struct KeyGate {
    has_key: bool,
    has_limits: bool,
    /// The option `key_concurrency`.
    slots: Option<usize>,
    pub(crate) followers: Followers,
    keeps_order: bool,
    /// The option `key_breaker`.
    threshold: usize,
    /// For each partition: whether Redis has throttles or an operator's limits there, and what waits to be checked.
    partitions: Vec<(bool, Vec<Job>)>,
    /// How many entries wait to be checked, or are being checked.
    unchecked: usize,
    /// How many of the latest page have found no room.
    pub(super) blocked: usize,
    /// The keys that are to be held back and of which Redis has not been told yet, each with the entry that will tell it.
    suspended: HashMap<Arc<str>, JobId>,
    suspending: HashMap<JobId, Arc<str>>,
    failing: HashMap<Arc<str>, Failures>,
}

impl KeyGate {
    pub(super) fn new(options: &Options, partitions: usize) -> Self {
        Self {
            has_key: options.has_key(),
            slots: options.key_concurrency,
            has_limits: options.limit_for_keys().is_some(),
            keeps_order: options.keeps_order(),
            threshold: options.key_breaker.map_or(usize::MAX, |failures| failures as usize),
            partitions: (0..partitions).map(|_| Default::default()).collect(),
            ..Self::default()
        }
    }

    /// Whether this partition's entries need slots.
    #[inline]
    pub(super) fn applies_to(&self, partition: usize) -> bool {
        self.has_key && (self.has_limits || self.partitions[partition].0)
    }

    #[inline]
    pub(super) fn unchecked(&self) -> usize {
        self.unchecked
    }

    pub(crate) fn handle_poll(&mut self, partition: usize, has_key_records: bool) {
        self.partitions[partition].0 = has_key_records || !self.suspended.is_empty();
    }

    pub(super) fn is_suspended(&self, job: &Job) -> bool {
        !self.suspended.is_empty() && job.key().is_some_and(|key| self.suspended.contains_key(key))
    }

    pub(super) fn await_check(&mut self, job: Job, are_runs_quick: bool, agenda: &mut Agenda) {
        let (partition, had_followers) = (job.id.partition, !self.followers.is_empty());
        self.unchecked += 1;
        match self.slots.filter(|_| are_runs_quick) {
            None => self.ask(job, agenda),
            Some(slots) => match self.followers.join(job, slots) {
                Some(job) => self.ask(job, agenda),
                None if !had_followers => agenda.wake(Wakeup::Slots(partition)),
                None => {}
            },
        }
    }

    fn ask(&mut self, job: Job, agenda: &mut Agenda) {
        let (_, awaiting) = &mut self.partitions[job.id.partition];
        if awaiting.is_empty() {
            agenda.wake(Wakeup::Slots(job.id.partition));
        }
        awaiting.push(job);
    }

    /// For followers whose keys have turned out to be slow.
    pub(super) fn ask_for_all(&mut self, agenda: &mut Agenda) {
        self.followers.take_all().into_iter().for_each(|job| self.ask(job, agenda));
    }

    pub(super) fn take_page(&mut self, partition: usize, most: usize) -> Option<Vec<Job>> {
        let (_, awaiting) = &mut self.partitions[partition];
        (!awaiting.is_empty()).then(|| awaiting.drain(..awaiting.len().min(most)).collect())
    }

    /// For entries that have got their answer, or have died with their task.
    pub(super) fn end_check(&mut self, entries: usize) {
        self.unchecked -= entries;
    }

    /// A slot that is not for a trial shows that the key's breaker is closed.
    #[inline]
    pub(super) fn note_checked(&mut self, job: &Job) {
        if !self.failing.is_empty()
            && job.slot().is_some_and(|slot| !slot.is_trial)
            && !self.is_suspended(job)
            && let Some(failures) = job.key().and_then(|key| self.failing.get_mut(key))
        {
            failures.is_open = false;
        }
    }

    /// Takes the end of a run. Returns what to tell Redis, and whether a failure uses an attempt.
    pub(super) fn weigh(&mut self, job: &Job, evidence: KeyEvidence, now: Instant) -> (Option<KeyNews>, bool) {
        let (Some(key), is_trial) = (job.key(), job.slot().is_some_and(|slot| slot.is_trial)) else {
            return (None, true);
        };
        let (news, uses_attempt) = match evidence {
            KeyEvidence::Throttled(time) => (Some(KeyNews::Throttled(time)), false),
            KeyEvidence::Fails if is_trial => return (Some(KeyNews::TrialFailed), false),
            KeyEvidence::Fails => self.count_failure(key, job.id, now),
            KeyEvidence::Works => {
                match self.failing.get_mut(key) {
                    Some(it) if it.opened.is_some_and(|(at, _)| now - at < TRUST_TIME) => it.entries.clear(),
                    _ => _ = self.failing.remove(key),
                }
                return (is_trial.then_some(KeyNews::TrialSucceeded), true);
            }
        };
        if news.is_some() && !self.suspended.contains_key(key) {
            self.suspended.insert(Arc::clone(key), job.id);
            self.suspending.insert(job.id, Arc::clone(key));
            self.partitions[job.id.partition].0 = true;
        }
        (news, uses_attempt)
    }

    fn count_failure(&mut self, key: &Arc<str>, id: JobId, now: Instant) -> (Option<KeyNews>, bool) {
        if self.failing.len() >= MAX_FAILING {
            self.failing.clear();
        }
        let it = self.failing.entry(Arc::clone(key)).or_default();
        if it.is_open {
            return (None, false);
        }
        // In a key that keeps order, only one entry can fail until it has died.
        if self.keeps_order || !it.entries.contains(&id) {
            it.entries.push(id);
        }
        let openings = it.opened.filter(|(at, _)| now - *at < TRUST_TIME).map_or(0, |(_, count)| count);
        if it.entries.len() < self.threshold.saturating_mul(TOLERANCE_GROWTH.saturating_pow(openings.saturating_sub(1)))
        {
            return (None, true);
        }
        *it = Failures { entries: Vec::new(), is_open: true, opened: Some((now, openings + 1)) };
        // That entry has had all of these failures, and must live to be tried again.
        (Some(KeyNews::BreakerOpens), !self.keeps_order)
    }

    #[inline]
    pub(super) fn note_released(&mut self, id: JobId, is_finished: bool, agenda: &mut Agenda) {
        if !self.has_key {
            return;
        }
        self.followers.leave(id, is_finished).into_iter().for_each(|job| self.ask(job, agenda));
        if !self.suspending.is_empty()
            && let Some(key) = self.suspending.remove(&id)
        {
            self.suspended.remove(&key);
        }
    }
}
