//! What one process knows of its group's breaker. It does no I/O and reads no clock.
//!
//! While the breaker is open, only the entry of a trial may run, and Redis grants one trial at a time.
//!
//! A row of bad entries looks like an outage. So each trial takes an entry from further on in the backlog, and once one
//! has shown that the service works, the breaker lets longer rows of failures pass.

use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use super::job::JobId;
use crate::report::EventKind;
use crate::store::Choice;

/// For how long a success shows that the service works.
const TRUST_TIME: Duration = Duration::from_secs(10);
/// A breaker that opens again within that time takes this many times as many failures next time.
const TOLERANCE_GROWTH: usize = 8;
const FIRST_STRIDE: u64 = 64;
/// Each failed trial makes the stride this many times as long.
const STRIDE_GROWTH: u64 = 16;
/// No entries are passed over while this many wait, so that the pending list stays bounded.
const MAX_WAITING: u64 = 1_000_000;

/// What the end of a run says about the service that the handler calls.
#[derive(Debug, PartialEq)]
pub(crate) enum Evidence {
    Works,
    Fails {
        /// To raise if this opens the breaker.
        alert: Box<EventKind>,
        is_retry: bool,
    },
    /// A permanent error, an undecodable entry, a deferral, or an entry that did not run.
    None,
}

/// What the task of the breaker has to tell or ask Redis next.
#[derive(Debug, PartialEq)]
pub(crate) enum Duty {
    Look,
    Open(Box<EventKind>),
    AskForTrial(JobId),
    RenewTrial,
    EndTrial { evidence: Evidence, uses_attempts: bool },
}

struct Trial {
    id: JobId,
    uses_attempts: bool,
    evidence: Option<Evidence>,
}

/// The search for the entry of the next trial.
struct Search {
    /// How many trials have failed since the breaker opened.
    round: u32,
    /// How many more unread entries to pass over.
    stride: usize,
    /// How many entries waited in Redis when the round began.
    waiting: u64,
    /// Whether the round before has passed over entries. Several processes share that work, so its trial may have gone to one
    /// that had not come to the newest.
    follows_passing: bool,
    /// Whether an entry has come from the waiting room in this round.
    has_had_one: bool,
    /// The entry for which Redis is being asked to grant the trial.
    offered: Option<JobId>,
}

#[derive(Default)]
pub(crate) struct Breaker {
    /// The option `breaker`.
    threshold: Option<usize>,
    /// How many failures in a row open it now.
    tolerance: usize,
    /// The entries that have failed since the last success.
    failed: FxHashSet<JobId>,
    is_open: bool,
    /// The alert of an opening that Redis does not know of yet.
    unsaved_opening: Option<Box<EventKind>>,
    search: Option<Search>,
    trial: Option<Trial>,
    /// When it closed, unless it has stayed closed for [`TRUST_TIME`] since.
    closed_at: Option<Instant>,
    /// Whether it last closed in a round that tried the newest entry.
    was_newest_good: bool,
    /// When a success was last seen, unless that is [`TRUST_TIME`] ago.
    worked_at: Option<Instant>,
    has_just_worked: bool,
}

impl Breaker {
    /// A handler that has a breaker starts nothing until Redis has said that it is closed.
    pub(crate) fn new(threshold: Option<u32>) -> Self {
        let threshold = threshold.map(|failures| failures as usize);
        Self { threshold, tolerance: threshold.unwrap_or(usize::MAX), is_open: threshold.is_some(), ..Self::default() }
    }

    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        self.is_open
    }

    /// The entry of a trial that has not ended.
    pub(crate) fn on_trial(&self) -> Option<JobId> {
        self.trial.as_ref().filter(|trial| trial.evidence.is_none()).map(|trial| trial.id)
    }

    /// Takes the end of a run. Returns whether a failure uses one of the entry's attempts.
    pub(crate) fn note(&mut self, id: JobId, evidence: Evidence) -> bool {
        self.has_just_worked |= evidence == Evidence::Works;
        if let Some(trial) = self.trial.as_mut().filter(|trial| trial.id == id && trial.evidence.is_none()) {
            trial.evidence = Some(evidence);
            return trial.uses_attempts;
        } else if self.is_open {
            return false;
        }
        match evidence {
            Evidence::Works => self.failed.clear(),
            // An entry that fails again while others succeed is at fault itself.
            Evidence::Fails { is_retry: true, .. } if self.has_just_worked || self.worked_at.is_some() => {}
            Evidence::Fails { alert, .. } => {
                self.failed.insert(id);
                if self.failed.len() >= self.tolerance {
                    self.failed.clear();
                    (self.is_open, self.unsaved_opening) = (true, Some(alert));
                }
            }
            Evidence::None => {}
        }
        true
    }

    /// `candidate` is the entry that could be tried now.
    pub(crate) fn poll_duty(&mut self, candidate: Option<JobId>) -> Duty {
        if let Some(alert) = self.unsaved_opening.take() {
            return Duty::Open(alert);
        }
        match self.trial.take_if(|trial| trial.evidence.is_some()) {
            Some(Trial { evidence: Some(evidence), uses_attempts, .. }) => Duty::EndTrial { evidence, uses_attempts },
            _ if self.trial.is_some() => Duty::RenewTrial,
            _ => {
                self.offer(candidate);
                candidate.filter(|_| self.is_open).map_or(Duty::Look, Duty::AskForTrial)
            }
        }
    }

    fn offer(&mut self, candidate: Option<JobId>) {
        if let Some(search) = &mut self.search {
            search.offered = candidate;
        }
    }

    /// Takes what Redis has said. Returns whether that was a change.
    pub(crate) fn set_open(&mut self, is_open: bool, now: Instant) -> bool {
        let is_open = is_open || self.unsaved_opening.is_some();
        let was_open = std::mem::replace(&mut self.is_open, is_open);
        self.offer(None);
        if std::mem::take(&mut self.has_just_worked) {
            self.worked_at = Some(now);
        }
        self.worked_at.take_if(|time| now - *time > TRUST_TIME);
        let choice = self.choice();
        if !is_open && self.search.take().is_some() {
            self.was_newest_good = matches!(choice, Choice::Newest);
            let has_opened_again = self.closed_at.replace(now).is_some();
            self.tolerance = self.tolerance.saturating_mul(if has_opened_again { TOLERANCE_GROWTH } else { 1 });
        } else if !is_open && self.closed_at.take_if(|time| now - *time > TRUST_TIME).is_some() {
            self.tolerance = self.threshold.unwrap_or(usize::MAX);
        }
        if was_open != is_open {
            self.failed.clear();
            self.trial = None;
        }
        was_open != is_open
    }

    pub(crate) fn tolerance(&self) -> usize {
        self.tolerance
    }

    /// It can close and open again between two looks of this process, which would otherwise have to learn all that anew.
    pub(crate) fn learn_tolerance(&mut self, of_opener: usize, now: Instant) {
        if of_opener > self.tolerance {
            (self.tolerance, self.closed_at, self.was_newest_good) = (of_opener, Some(now), true);
        }
    }

    pub(crate) fn begin_trial(&mut self, id: JobId, uses_attempts: bool) {
        self.trial = Some(Trial { id, uses_attempts, evidence: None });
    }

    pub(crate) fn is_in_round(&self, round: u32) -> bool {
        self.search.as_ref().is_some_and(|search| search.round == round)
    }

    /// Begins the search for the next trial, after so many have failed. `waiting` entries wait in Redis already.
    pub(crate) fn begin_round(&mut self, round: u32, waiting: u64) {
        let stride = FIRST_STRIDE.saturating_mul(STRIDE_GROWTH.saturating_pow(round));
        let stride = stride.min(MAX_WAITING.saturating_sub(waiting)) as usize;
        let follows_passing = self.search.as_ref().is_some_and(|before| waiting > before.waiting + FIRST_STRIDE);
        self.search = self.is_open.then_some(Search {
            round,
            stride,
            waiting,
            follows_passing,
            has_had_one: false,
            offered: None,
        });
    }

    /// How many more unread entries to pass over.
    #[inline]
    pub(crate) fn stride(&self) -> usize {
        self.search.as_ref().map_or(0, |search| search.stride)
    }

    pub(crate) fn passed_over(&mut self, entries: usize) {
        if let Some(search) = &mut self.search {
            search.stride = search.stride.saturating_sub(entries);
        }
    }

    /// Notes that an entry has come from the waiting room. Returns true for a round's first, which may have been on its way
    /// when the round began, and so was chosen for the round before.
    pub(crate) fn may_be_stale(&mut self) -> bool {
        self.search.as_mut().is_some_and(|search| !std::mem::replace(&mut search.has_had_one, true))
    }

    /// Whether this queued entry must stay, although a later one has come.
    pub(crate) fn needs(&self, id: JobId) -> bool {
        self.on_trial() == Some(id) || self.search.as_ref().is_none_or(|search| search.offered == Some(id))
    }

    /// Which waiting entry to try if no unread one comes. The newest finds good entries behind bad ones, and a random one
    /// finds them in between. If the breaker has only just closed, they are most likely where it found one, or where it had got to.
    pub(crate) fn choice(&self) -> Choice {
        match &self.search {
            None => Choice::LongestDue,
            Some(it) if self.closed_at.is_some() && it.round == u32::from(self.was_newest_good) => Choice::LongestDue,
            Some(it) if it.round == 0 || it.round % 4 == 2 || it.follows_passing => Choice::Newest,
            Some(_) => Choice::Random,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::entry::EntryId;
    use crate::store::group::EntryRef;

    /// How many different entries fail in a row until it opens, if that is below 1,000.
    fn failures_to_open(breaker: &mut Breaker, is_retry: bool) -> Option<u64> {
        let opens = |n: &u64| {
            let id = JobId { partition: 0, entry_ref: EntryRef { replay: false, id: EntryId::new(*n, 0) } };
            breaker.note(id, Evidence::Fails { alert: Box::new(EventKind::Synced), is_retry });
            breaker.is_open()
        };
        (1..1000).find(opens)
    }

    #[test]
    fn it_tolerates_more_failures_while_it_keeps_opening_right_after_it_has_closed() {
        let (mut breaker, now) = (Breaker::new(Some(5)), Instant::now());
        let mut after_closed_for = |time| {
            breaker.set_open(false, now);
            breaker.set_open(false, now + time);
            let failures = failures_to_open(&mut breaker, false);
            breaker.poll_duty(None);
            breaker.begin_round(0, 0);
            failures.unwrap()
        };
        assert_eq!([0, 0, 0, 0, 11].map(Duration::from_secs).map(&mut after_closed_for), [5, 5, 40, 320, 5]);
    }

    #[test]
    fn retries_that_fail_count_only_once_nothing_has_succeeded_for_a_while() {
        let (mut breaker, now) = (Breaker::new(Some(5)), Instant::now());
        let id = JobId { partition: 0, entry_ref: EntryRef { replay: false, id: EntryId::ZERO } };
        breaker.note(id, Evidence::Works);
        breaker.set_open(false, now);
        assert_eq!(failures_to_open(&mut breaker, true), None);
        breaker.set_open(false, now + 2 * TRUST_TIME);
        assert_eq!(failures_to_open(&mut breaker, true), Some(5));
    }

    #[test]
    fn it_goes_on_from_the_tolerance_of_the_process_that_opened_it() {
        let (mut breaker, now) = (Breaker::new(Some(5)), Instant::now());
        breaker.begin_round(0, 0);
        breaker.learn_tolerance(320, now);
        breaker.set_open(false, now);
        assert_eq!(breaker.tolerance(), 2560);
        breaker.set_open(false, now + 2 * TRUST_TIME);
        assert_eq!(breaker.tolerance(), 5);
    }

    #[test]
    fn strides_grow_until_a_million_entries_wait() {
        let mut breaker = Breaker::new(Some(5));
        let strides = [(0, 0), (1, 0), (3, 0), (99, 999_000), (99, 2_000_000)].map(|(round, waiting)| {
            breaker.begin_round(round, waiting);
            breaker.stride()
        });
        assert_eq!(strides, [64, 1024, 262_144, 1000, 0]);
    }

    #[test]
    fn the_newest_entry_is_tried_after_each_round_that_has_passed_over_entries() {
        let mut breaker = Breaker::new(Some(5));
        let choices = [(2, 4000), (3, 6000), (4, 6064)].map(|(round, waiting)| {
            breaker.begin_round(round, waiting);
            breaker.choice()
        });
        assert!(matches!(choices, [Choice::Newest, Choice::Newest, Choice::Random]));
    }

    #[test]
    fn a_breaker_that_opens_again_at_once_looks_first_where_it_has_found_a_good_entry() {
        let first_choice_after_closing_in = |round| {
            let (mut breaker, now) = (Breaker::new(Some(5)), Instant::now());
            breaker.begin_round(round, 0);
            breaker.set_open(false, now);
            breaker.set_open(true, now);
            breaker.begin_round(0, 0);
            breaker.choice()
        };
        assert!(matches!([2, 3].map(first_choice_after_closing_in), [Choice::Newest, Choice::LongestDue]));
    }

    #[test]
    fn what_it_has_learnt_lasts_for_all_of_the_trust_time() {
        let (mut breaker, now) = (Breaker::new(Some(5)), Instant::now());
        breaker.learn_tolerance(5, now);
        assert!(breaker.closed_at.is_none());
        breaker.learn_tolerance(40, now);
        breaker.note(crate::consume::tests::job(1).id, Evidence::Works);
        [now, now + TRUST_TIME].into_iter().for_each(|time| _ = breaker.set_open(false, time));
        assert_eq!((breaker.tolerance(), failures_to_open(&mut breaker, true)), (40, None));
    }
}
