//! `fair_by`: when to read on through a backlog, and set its entries aside in Redis until their key's turn.

use std::time::{Duration, Instant};

use super::{Grant, Move, State, Wakeup};
use crate::consume::job::Job;
use crate::retry::verdict::Verdict;

/// A reader that has found only full pages for this long has a backlog.
const BACKLOG_TIME: Duration = Duration::from_millis(250);
/// A process that finishes more entries than this in a second gets through a backlog about as fast as it could set it
/// aside.
const FAST: usize = 20_000;
/// For the whole group. Reading on stops here, so that the pending list stays bounded.
const MAX_SET_ASIDE: u64 = 1_000_000;
/// The most entries and bytes that are on their way to being set aside.
const MAX_PASSING: usize = 2048;
const MAX_PASSING_BYTES: usize = 4 << 20;

#[derive(Clone, Default)]
pub(super) struct Turns {
    behind_since: Option<Instant>,
    /// How many entries Redis had set aside when it was last asked, and those that we have added since.
    set_aside: u64,
    /// Whether another process may have set entries aside.
    needs_count: bool,
    pub(super) is_reading_on: bool,
}

impl State {
    /// Takes whether the reader's last page was full.
    pub(crate) fn handle_page(&mut self, partition: usize, is_full: bool, now: Instant) {
        let since = &mut self.partitions[partition].turns.behind_since;
        *since = is_full.then(|| since.unwrap_or(now));
    }

    pub(crate) fn handle_due_times_seen(&mut self, partition: usize) {
        self.partitions[partition].turns.needs_count = true;
    }

    /// Decides anew where to read on, and returns the partitions whose entries Redis should count.
    pub(crate) fn poll_turns(&mut self, now: Instant) -> Vec<usize> {
        let is_slow = self.pace.ended_a_second(now) < FAST && (self.gate.needs_permits || !self.pace.are_runs_tiny());
        let mut to_count = Vec::new();
        for (partition, turns) in self.partitions.iter_mut().map(|partition| &mut partition.turns).enumerate() {
            // While any entry is set aside, a new one of its key must not pass it by.
            let has_backlog =
                turns.set_aside > 0 || turns.behind_since.is_some_and(|since| now - since >= BACKLOG_TIME);
            turns.is_reading_on = is_slow && has_backlog;
            to_count.extend((std::mem::take(&mut turns.needs_count) || turns.set_aside > 0).then_some(partition));
        }
        self.is_reading_on = self.partitions.iter().any(|partition| partition.turns.is_reading_on);
        self.wakeups.push(Wakeup::Room);
        to_count
    }

    pub(crate) fn handle_set_aside_count(&mut self, partition: usize, count: u64) {
        self.partitions[partition].turns.set_aside = count;
    }

    /// Free room for entries that only pass through this process, or 0 if there is too little to be worth a round trip.
    pub(super) fn room_for_passing(&self) -> usize {
        let by_bytes = self.pace.for_distance(MAX_PASSING_BYTES).min(self.options.read_ahead_bytes / 2);
        let most = self.pace.for_distance(MAX_PASSING).min(by_bytes / self.pace.entry_size());
        let most = most.min(self.options.read_ahead.map_or(usize::MAX, |entries| entries / 2)).max(1);
        let to_run = if self.gate.breaker.is_open() { 0 } else { self.unadmitted };
        let settling = self.held.len().saturating_sub(to_run + self.queue.len() + self.running);
        let free = most.saturating_sub(settling + self.reserved_for_passing).min(self.room_within_read_ahead());
        if free < most / 4 { 0 } else { free }
    }

    pub(super) fn poll_room_to_read_on(&mut self, partition: usize, most: usize) -> Option<Grant> {
        let is_full = self.partitions[partition].turns.set_aside >= MAX_SET_ASIDE / self.partitions.len() as u64;
        let most = if self.gate.breaker.is_open() { most.min(self.gate.breaker.stride()) } else { most };
        let entries = Some(self.room_for_passing().min(most)).filter(|entries| *entries > 0 && !is_full)?;
        self.reserved_for_passing += entries;
        Some(Grant { entries, bytes: self.options.read_ahead_bytes, reads_on: true })
    }

    /// Takes entries that were read on, each with its key. One runs at once only if a worker would otherwise be idle, or
    /// if it is the last and so may be an open breaker's next trial.
    pub(crate) fn handle_read_on(&mut self, jobs: Vec<(Box<str>, Job)>, asked: Instant, now: Instant) {
        self.pace.arrived(jobs.len(), jobs.iter().map(|(_, job)| job.entry.size()).sum());
        self.gate.breaker.passed_over(jobs.len());
        let last = jobs.last().map(|(_, job)| job.id);
        for (key, job) in jobs {
            let Some(job) = self.hold(job, asked, now) else { continue };
            let busy = self.unadmitted + self.queue.len() + self.running;
            let can_start = busy < self.options.concurrency && !self.gate.holds_runs_back();
            let may_be_tried = self.gate.breaker.is_open() && Some(job.id) == last;
            if can_start || may_be_tried || !self.options.is_fair {
                self.route(Move::Queue(job));
            } else {
                self.partitions[job.id.partition].turns.set_aside += 1;
                self.route(Move::Settle(job, Verdict::SetAside(key)));
            }
        }
        if !self.queue.is_empty() {
            self.wakeups.push(Wakeup::Worker);
        }
    }
}
