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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_are_set_aside_while_runs_are_slow_and_the_reader_is_behind_or_some_are_set_aside() {
        for (is_full, later, set_aside, are_runs_slow, expected) in [
            (true, BACKLOG_TIME, 0, true, true),
            (true, BACKLOG_TIME / 2, 0, true, false),
            (true, BACKLOG_TIME, 0, false, false),
            (false, BACKLOG_TIME, 0, true, false),
            (false, Duration::ZERO, 1, true, true),
        ] {
            let (mut turns, now) = (Turns::new(2), Instant::now());
            turns.handle_page(1, true, now);
            turns.handle_page(1, is_full, now + later);
            turns.handle_count(1, set_aside);
            assert_eq!(turns.decide(are_runs_slow, now + later), Vec::from_iter((set_aside > 0).then_some(1)));
            assert_eq!([turns.sets_aside(0), turns.sets_aside(1), turns.any_sets_aside()], [false, expected, expected]);
        }
    }

    #[test]
    fn a_partition_is_counted_once_after_due_times_were_seen_and_is_full_at_its_share() {
        let mut turns = Turns::new(2);
        turns.handle_due_times_seen(1);
        assert_eq!([(); 2].map(|()| turns.decide(true, Instant::now())), [vec![1], vec![]]);
        turns.handle_count(1, MAX_SET_ASIDE / 2 - 4);
        let is_full = [1500, 0].map(|size| {
            turns.count_one_more(1, size);
            turns.is_full(1)
        });
        assert_eq!((is_full, weight(1500)), ([false, true], 3));
    }
}
