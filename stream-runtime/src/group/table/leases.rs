//! What we know about each lease, and when to ask again.

use std::time::{Duration, Instant};

use super::{Hold, Table};
use crate::contact::safe_time;
use crate::group::job::Place;
use crate::store::group::{Lease, Member, Standing};

impl Hold {
    #[inline]
    fn is_younger_than(&self, age: Duration, now: Instant) -> bool {
        self.confirmed.is_some_and(|confirmed| now.saturating_duration_since(confirmed) < age)
    }
}

impl Table {
    /// Nobody else can have taken it, and there is time to renew it.
    #[inline]
    pub(super) fn may_start(&self, hold: &Hold, now: Instant) -> bool {
        !self.leased || hold.is_younger_than(safe_time(self.idle), now) || hold.standing == Standing::Trimmed
    }

    /// Leases that were last confirmed `age` ago or more. A run past its timeout is left for another to take.
    pub(in crate::group) fn aging(&self, lane: usize, age: Duration, now: Instant) -> Vec<(Member, Lease)> {
        let overdue =
            |hold: &Hold| hold.started.zip(self.timeout).is_some_and(|(started, limit)| now > started + limit);
        let due = |hold: &Hold| hold.standing == Standing::Held && !hold.is_younger_than(age, now) && !overdue(hold);
        let state = self.state();
        let aging = state.held.iter().filter(|(place, hold)| place.lane == lane && due(hold));
        aging.map(|(place, hold)| (place.member, hold.lease)).collect()
    }

    /// Takes what a renewal that was sent at `asked` has found.
    pub(in crate::group) fn renewed(
        &self,
        lane: usize,
        leases: &[(Member, Lease)],
        found: &[Standing],
        asked: Instant,
    ) {
        let state = &mut *self.state();
        for (&(member, lease), &standing) in leases.iter().zip(found) {
            let Some(hold) = state.held.get_mut(&Place { lane, member }) else { continue };
            if hold.lease != lease || hold.confirmed > Some(asked) {
                continue;
            }
            hold.standing = match standing {
                // It was deleted with its stream, unless somebody else had time to finish it.
                Standing::Vanished if hold.is_younger_than(self.idle, Instant::now()) => Standing::Trimmed,
                Standing::Vanished => Standing::Lost,
                standing => standing,
            };
            hold.confirmed = (hold.standing != Standing::Lost).then_some(asked);
        }
    }

    /// Queues the entries that waited for a renewal.
    pub(in crate::group) fn look_again(&self, lane: usize) {
        let state = &mut *self.state();
        for job in std::mem::take(&mut state.unconfirmed).into_iter().rev() {
            if job.place.lane == lane { state.queue.push_front(job) } else { state.unconfirmed.push(job) }
        }
        state.unconfirmed.reverse();
        // Also in case the worker that was to take the queue is stuck in a run.
        if !state.queue.is_empty() {
            self.work.notify_one();
        }
    }

    /// Whether nobody else can have settled this entry, so that if it is gone from Redis, ours is the last copy.
    pub(in crate::group) fn is_undisputed(&self, place: Place) -> bool {
        let undisputed =
            |hold: &Hold| hold.standing == Standing::Trimmed || hold.is_younger_than(self.idle, Instant::now());
        self.state().held.get(&place).is_some_and(undisputed)
    }
}
