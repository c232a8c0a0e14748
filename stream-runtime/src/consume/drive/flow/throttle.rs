//! Holds a handler's runs back while a throttle lasts, whether a run here or in another process has asked for it.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::sync::Notify;
use tokio::time::{sleep, sleep_until, timeout};

use crate::consume::drive::outage::until_ok;
use crate::handler::Handler;
use crate::report::GateState;
use crate::store::{GroupStore, Result};
use crate::support::lock;

/// How often a throttled handler asks whether an operator has ended the throttle.
const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// Many runs meet a 429 at about the same time, and one write serves them all.
const MIN_PAUSE: Duration = Duration::from_millis(20);
/// A longer throttle would overflow a clock.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 86_400);

pub(super) struct Throttle {
    /// It changes only under the lock of `unsaved`.
    is_on: AtomicBool,
    /// The end that a run here has asked for, until Redis has it.
    unsaved: Mutex<Option<Instant>>,
    on_change: Box<dyn Fn(bool) + Send + Sync>,
    changed: Notify,
}

impl Throttle {
    pub(super) fn new(on_change: impl Fn(bool) + Send + Sync + 'static) -> Self {
        let (is_on, unsaved, changed) = Default::default();
        Self { is_on, unsaved, on_change: Box::new(on_change), changed }
    }

    #[inline]
    pub(super) fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    /// Holds runs back until Redis says that no throttle is left. `at_least` is the time that a run here has asked for.
    pub(super) fn begin(&self, at_least: Option<Duration>) {
        let mut unsaved = lock(&self.unsaved);
        *unsaved = (*unsaved).max(at_least.map(|time| Instant::now() + time.min(LONGEST)));
        if self.set(true) || at_least.is_some() {
            self.changed.notify_waiters();
        }
    }

    /// Returns whether that was a change.
    fn set(&self, is_on: bool) -> bool {
        (self.is_on.swap(is_on, Relaxed) != is_on).then(|| (self.on_change)(is_on)).is_some()
    }

    /// Takes Redis's answer to a question that had this `saved` end. Returns whether the throttle is over.
    fn handle_answer(&self, saved: Option<Instant>, left: Duration) -> bool {
        let mut unsaved = lock(&self.unsaved);
        unsaved.take_if(|end| Some(*end) == saved);
        let is_over = left.is_zero() && unsaved.is_none();
        if is_over && self.set(false) {
            self.changed.notify_waiters();
        }
        is_over
    }

    pub(super) async fn until(&self, is_on: bool) {
        loop {
            let changed = self.changed.notified();
            if self.is_on() == is_on {
                return;
            }
            changed.await;
        }
    }

    /// Never returns. `limit_key` is that of the throttle of the handler's limit.
    pub(super) async fn follow(&self, handler: &Handler, partitions: &[GroupStore], limit_key: Option<&str>) {
        loop {
            self.until(true).await;
            // Boxed, so that a handler which is never throttled takes little memory.
            Box::pin(self.follow_to_its_end(handler, partitions, limit_key)).await;
            handler.reporter.set_gate(GateState::Throttled, false);
        }
    }

    async fn follow_to_its_end(&self, handler: &Handler, partitions: &[GroupStore], limit_key: Option<&str>) {
        loop {
            let (changed, end) = (self.changed.notified(), *lock(&self.unsaved));
            if end.is_some() {
                handler.reporter.set_gate(GateState::Throttled, true);
            }
            // A throttle that Redis will not record must still end.
            let ended = || async move {
                let Some(end) = end else { return std::future::pending().await };
                sleep_until(end.into()).await;
                Duration::ZERO
            };
            let left = until_ok!(handler, Self::share(end, partitions, limit_key), ended()).await;
            if self.handle_answer(end, left) {
                return;
            }
            handler.reporter.set_gate(GateState::Throttled, true);
            sleep(left.min(MIN_PAUSE)).await;
            _ = timeout(left.min(CHECK_INTERVAL).saturating_sub(MIN_PAUSE), changed).await;
        }
    }

    /// Records our end for the limit, or else beside each partition, where every process polls. Returns the longest time
    /// that is left. A node that is down fails a write, but a read only if no other answers.
    async fn share(end: Option<Instant>, partitions: &[GroupStore], limit_key: Option<&str>) -> Result<Duration> {
        let ours = end.map(|end| end.saturating_duration_since(Instant::now())).unwrap_or_default();
        let of_limit = limit_key.map(|key| (key, ours));
        let for_group = if of_limit.is_some() { Duration::ZERO } else { ours };
        let keys = partitions.iter().map(|partition| (&*partition.keys.throttle, for_group)).chain(of_limit);
        let store = &partitions[0].store;
        let answers = join_all(Vec::from_iter(keys.map(|(key, time)| store.throttle(key, time)))).await;
        let longest = answers.iter().flatten().max().copied();
        match answers.into_iter().find_map(Result::err) {
            Some(error) if longest.is_none() || !ours.is_zero() => Err(error),
            _ => Ok(longest.unwrap_or_default()),
        }
    }
}
