//! How many slots of its group's `total_concurrency` this process needs, and when to tell Redis before it is time to.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::sync::Notify;

/// Its numbers change only under the lock of their line.
#[derive(Default)]
pub(super) struct Demand {
    /// The most runs that have had or wanted a slot at once, since the last request.
    peak: AtomicUsize,
    /// What Redis knows that we hold, and that we want.
    held: AtomicUsize,
    wanted: AtomicUsize,
    pub(super) changed: Notify,
}

impl Demand {
    pub(super) fn note(&self, (held, wanted): (usize, usize)) {
        let has_grown = self.peak.fetch_max(wanted, Relaxed) < wanted && wanted > self.wanted.load(Relaxed);
        if has_grown || held < self.held.load(Relaxed) {
            self.held.store(held, Relaxed);
            self.changed.notify_one();
        }
    }

    /// Returns how many slots to ask for.
    pub(super) fn begin_request(&self, wanted_now: usize) -> usize {
        let wanted = self.peak.swap(wanted_now, Relaxed).max(wanted_now);
        self.wanted.store(wanted, Relaxed);
        wanted
    }

    pub(super) fn note_held(&self, held: usize) {
        self.held.store(held, Relaxed);
    }
}
