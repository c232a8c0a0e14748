//! For a handler with a key: when to read on through a backlog, and set its entries aside in Redis until their key's turn.

use std::time::{Duration, Instant};

/// A reader that has found only full pages for this long has a backlog.
const BACKLOG_TIME: Duration = Duration::from_millis(250);
/// For the whole group. Reading on stops at this many entries or bytes, so that the waiting room stays bounded.
const MAX_SET_ASIDE: u64 = 1_000_000;
const MAX_BYTES_SET_ASIDE: u64 = 512 << 20;

/// How many small entries one of this size counts as, so that one limit covers both.
pub(crate) fn weight(size: usize) -> u64 {
    (size as u64).div_ceil(MAX_BYTES_SET_ASIDE / MAX_SET_ASIDE).max(1)
}

#[derive(Clone, Default)]
struct PartitionTurns {
    behind_since: Option<Instant>,
    /// The [`weight`] of what Redis had set aside when it was last asked, and those that we have added since.
    set_aside: u64,
    /// Whether another process may have set entries aside.
    needs_count: bool,
    sets_aside: bool,
}

pub(crate) struct Turns {
    partitions: Vec<PartitionTurns>,
    any_sets_aside: bool,
}

impl Turns {
    pub(super) fn new(partitions: usize) -> Self {
        Self { partitions: vec![PartitionTurns::default(); partitions], any_sets_aside: false }
    }

    #[inline]
    pub(super) fn any_sets_aside(&self) -> bool {
        self.any_sets_aside
    }

    pub(super) fn sets_aside(&self, partition: usize) -> bool {
        self.partitions[partition].sets_aside
    }

    pub(super) fn is_full(&self, partition: usize) -> bool {
        self.partitions[partition].set_aside >= MAX_SET_ASIDE / self.partitions.len() as u64
    }

    pub(super) fn count_one_more(&mut self, partition: usize, size: usize) {
        self.partitions[partition].set_aside += weight(size);
    }

    pub(crate) fn handle_count(&mut self, partition: usize, set_aside: u64) {
        self.partitions[partition].set_aside = set_aside;
    }

    pub(crate) fn handle_due_times_seen(&mut self, partition: usize) {
        self.partitions[partition].needs_count = true;
    }

    /// Takes whether the reader's last page was full.
    pub(crate) fn handle_page(&mut self, partition: usize, is_full: bool, now: Instant) {
        let since = &mut self.partitions[partition].behind_since;
        *since = is_full.then(|| since.unwrap_or(now));
    }

    /// Decides anew where to set entries aside, and returns the partitions whose entries Redis should count.
    pub(super) fn decide(&mut self, are_runs_slow: bool, now: Instant) -> Vec<usize> {
        let mut to_count = Vec::new();
        for (partition, turns) in self.partitions.iter_mut().enumerate() {
            // While any entry is set aside, a new one of its key must not pass it by.
            let has_backlog =
                turns.set_aside > 0 || turns.behind_since.is_some_and(|since| now - since >= BACKLOG_TIME);
            turns.sets_aside = are_runs_slow && has_backlog;
            if std::mem::take(&mut turns.needs_count) || turns.set_aside > 0 {
                to_count.push(partition);
            }
        }
        self.any_sets_aside = self.partitions.iter().any(|turns| turns.sets_aside);
        to_count
    }
}
