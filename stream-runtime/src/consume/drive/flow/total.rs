//! `total_concurrency`: Redis deals the group's slots out to its processes, and each has its share under a lease.
//!
//! A process that has its share starts runs without asking, and one with nothing to run asks nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant, UNIX_EPOCH};

use tokio::time::timeout;

use super::limiter::Limiter;
use crate::Limit;
use crate::consume::drive::outage::until_ok;
use crate::consume::engine::{ConnectedSince, safe_time};
use crate::handler::Handler;
use crate::store::{GroupStore, Result, SlotRequest};

/// How soon a process hears that another wants some of its slots, or has given some up.
const INTERVAL: Duration = Duration::from_millis(200);

pub(super) struct Total {
    pub(super) limiter: Arc<Limiter>,
    store: GroupStore,
    slots: usize,
    sequence: AtomicU64,
}

impl Total {
    /// `store` is that of the first partition.
    pub(super) fn new(slots: usize, store: GroupStore) -> Self {
        // A later process under the same name begins with higher numbers.
        let sequence = AtomicU64::new(UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64);
        Self { limiter: Limiter::new(Limit::new().concurrency(0), String::new(), None), store, slots, sequence }
    }

    /// Never returns.
    pub(super) async fn keep_share(&self, handler: &Handler) {
        let (idle, mut connected) = (self.store.terms.idle, ConnectedSince::default());
        loop {
            let mut ask = async || {
                let answer = self.ask(connected.connected_for(idle, Instant::now())).await;
                connected.note(answer.is_ok(), idle, Instant::now());
                answer
            };
            let pause = if until_ok!(handler, ask()).await { INTERVAL.min(idle / 8) } else { Duration::MAX };
            _ = timeout(pause, self.limiter.demand.changed.notified()).await;
        }
    }

    /// Returns whether this process has or wants any slot.
    async fn ask(&self, connected_for: Duration) -> Result<bool> {
        let (Self { limiter, store, .. }, asked) = (self, Instant::now());
        let request = limiter.with(|line| {
            let wanted = limiter.demand.begin_request(line.usage().1);
            line.set_slots(line.slots().min(wanted), None);
            limiter.demand.note_held(line.usage().0);
            SlotRequest { sequence: self.sequence.fetch_add(1, Relaxed), held: line.usage().0, wanted }
        });
        let granted =
            store.share_slots((store.process(), store.terms.idle), self.slots, connected_for, request).await?;
        limiter.with(|line| {
            line.set_slots(granted, Some(asked + safe_time(store.terms.idle)));
            limiter.demand.note_held(request.held.max(granted));
        });
        Ok(request.held + request.wanted > 0)
    }

    /// For a process whose runs have ended.
    pub(super) async fn leave(&self) {
        self.limiter.with(|line| self.limiter.demand.begin_request(line.usage().1));
        _ = self.ask(Duration::ZERO).await;
    }
}
