//! How many of a primary's replicas must confirm a write. Nothing here does I/O or reads a clock.

use std::time::{Duration, Instant};

/// What a Sentinel or a Cluster says about replicas counts only if we have not counted them ourselves for this long.
const COUNT_LASTS: Duration = Duration::from_secs(5);
/// A replica that has gone is missed for this long. After that it was probably removed on purpose.
const MISSED_FOR: Duration = Duration::from_secs(3600);

/// What a write needs before it is called safe.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(in crate::store) struct Durability {
    /// `None` stands for every replica that the primary had lately.
    pub(in crate::store) replicas: Option<u32>,
    pub(in crate::store) fsync: bool,
}

/// When to go on without a replica that does not answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Patience {
    /// After one wait, since the caller stands still meanwhile.
    Brief,
    /// After a minute, since the caller has a safe copy and goes on meanwhile.
    Long,
}

impl Patience {
    fn time(self) -> Duration {
        match self {
            Self::Brief => Duration::ZERO,
            Self::Long => Duration::from_secs(60),
        }
    }
}

/// What a primary says about itself. An offset is a position in the stream of writes that it sends to its replicas.
pub(super) struct Offsets {
    pub(super) primary: u64,
    pub(super) replicas: Vec<u64>,
}

/// What one process expects of one primary's replicas.
#[derive(Default)]
pub(super) struct Replicas {
    expected: u32,
    /// How many were connected at the last count, if the primary tells.
    connected: Option<u32>,
    counted_at: Option<Instant>,
    /// Since when too few have confirmed.
    short_since: Option<Instant>,
    /// How many there were before we went on without some, and when that was.
    missed: Option<(u32, Instant)>,
    /// The primary's offset at the last count.
    last_offset: Option<u64>,
}

impl Replicas {
    pub(super) fn expected(&self) -> u32 {
        self.expected
    }

    pub(super) fn connected(&self) -> Option<u32> {
        self.connected
    }

    pub(super) fn was_counted_within(&self, time: Duration, now: Instant) -> bool {
        self.counted_at.is_some_and(|at| now - at < time)
    }

    pub(super) fn is_out_of_date(&self, now: Instant) -> bool {
        !self.was_counted_within(COUNT_LASTS, now)
    }

    pub(super) fn are_some_missed(&self, now: Instant) -> bool {
        self.missed.is_some_and(|(_, since)| now - since < MISSED_FOR)
    }

    /// A count never lowers the number, since a replica that has been promoted looks like one that has gone.
    pub(super) fn handle_offsets(&mut self, Offsets { primary, replicas }: Offsets, now: Instant) {
        // One that is frozen is still connected, so after a shortfall a replica counts only once it has caught up.
        let least = if self.missed.is_some() { self.last_offset.unwrap_or(primary) } else { 0 };
        self.handle_count(replicas.iter().filter(|offset| **offset >= least).count() as u32, now);
        (self.connected, self.last_offset) = (Some(replicas.len() as u32), Some(primary));
    }

    pub(super) fn handle_count(&mut self, replicas: u32, now: Instant) {
        self.counted_at = Some(now);
        self.raise(replicas);
    }

    pub(super) fn handle_confirmed(&mut self, replicas: u32) {
        self.short_since = None;
        self.raise(replicas);
    }

    /// Takes a wait that too few have answered, with no failover to explain it. Returns whether to go on with those.
    pub(super) fn handle_shortfall(&mut self, replicas: u32, patience: Patience, now: Instant) -> bool {
        if replicas >= self.expected {
            return true;
        } else if now - *self.short_since.get_or_insert(now) < patience.time() {
            return false;
        }
        let before = self.missed.map_or(0, |(count, _)| count).max(self.expected);
        (self.expected, self.missed, self.short_since, self.last_offset) = (replicas, Some((before, now)), None, None);
        true
    }

    pub(super) fn raise(&mut self, replicas: u32) {
        self.expected = self.expected.max(replicas);
        self.missed.take_if(|(before, _)| self.expected >= *before);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counted(replicas: &mut Replicas, primary: u64, offsets: &[u64], now: Instant) -> u32 {
        replicas.handle_offsets(Offsets { primary, replicas: offsets.to_vec() }, now);
        replicas.expected()
    }

    #[test]
    fn a_replica_is_expected_until_a_wait_falls_short_and_again_once_it_has_caught_up() {
        let (mut it, now) = (Replicas::default(), Instant::now());
        assert_eq!([counted(&mut it, 10, &[0, 0], now), counted(&mut it, 20, &[20], now)], [2, 2]);
        assert!(it.handle_shortfall(1, Patience::Brief, now) && it.are_some_missed(now));

        assert_eq!([counted(&mut it, 30, &[30, 20], now), counted(&mut it, 40, &[35, 20], now)], [1, 1]);
        assert_eq!((counted(&mut it, 50, &[45, 40], now), it.are_some_missed(now)), (2, false));
    }

    #[test]
    fn one_who_has_a_safe_copy_goes_on_without_a_replica_only_after_a_minute_without_it() {
        let (mut it, start) = (Replicas::default(), Instant::now());
        let falls_short =
            |it: &mut Replicas, second| it.handle_shortfall(0, Patience::Long, start + Duration::from_secs(second));
        it.raise(1);
        assert!(!falls_short(&mut it, 0));
        it.handle_confirmed(1);
        assert_eq!([30, 89, 90].map(|second| falls_short(&mut it, second)), [false, false, true]);
        assert_eq!(it.expected(), 0);
    }
}
