//! Forwards the outputs that a group or a cursor has staged beside one stream.
//!
//! Every group and cursor has one, so that nothing is stranded when a handler no longer takes an `Output`. It sends
//! nothing until it is told that something is staged.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::outage::until_ok;
use super::supervisor::Task;
use crate::handler::Handler;
use crate::store::{GroupStore, Result, SCRIPT_BYTES, StagedTarget};
use crate::support::lock;
use crate::{Entry, EntryId, EventKind};

const MAX_TARGETS_AT_ONCE: usize = 16;
/// After this many pages a target gives way to others that are due.
const PAGES_IN_A_TURN: usize = 32;
/// Pages grow while outputs are small. The largest holds the target's server for about 10 ms.
const PAGE_SIZES: [usize; 2] = [64, 2048];
/// How long other workers leave a target to one that is silent.
const MAX_TURN_SILENCE: Duration = Duration::from_secs(5);
/// A target that refuses is tried again after a quarter of its oldest output's age, within these bounds.
const PAUSES: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(5)];
/// A target whose replicas take longer than this gets its next outputs meanwhile.
const CONFIRMING_TIME: Duration = Duration::from_millis(50);
const STOP_TIME: Duration = Duration::from_secs(2);

pub(super) struct Forwarder {
    handler: Arc<Handler>,
    store: GroupStore,
    wakeup: Notify,
    was_woken: AtomicBool,
    /// The waits for replicas that have outlasted their turns, by target and epoch.
    confirmations: Mutex<HashMap<(String, String), Confirmation>>,
}

type Confirmation = JoinHandle<Result<Option<EntryId>>>;

impl Forwarder {
    pub(super) fn new(handler: &Arc<Handler>, store: &GroupStore) -> Arc<Self> {
        let (wakeup, was_woken, confirmations) = Default::default();
        Arc::new(Self { handler: Arc::clone(handler), store: store.clone(), wakeup, was_woken, confirmations })
    }

    pub(super) fn task(self: &Arc<Self>) -> Task {
        Task::new("forwarder", self, Self::run)
    }

    /// Each poll that finds staged outputs calls this too, which is what tries a target again after a pause.
    pub(super) fn wake_if(&self, has_staged_outputs: bool) {
        if has_staged_outputs {
            self.was_woken.store(true, Relaxed);
            self.wakeup.notify_one();
        }
    }

    async fn run(self: Arc<Self>) {
        loop {
            self.wakeup.notified().await;
            Box::pin(self.forward_all_that_is_due()).await;
        }
    }

    /// Targets are served side by side, so that one which is slow or down holds up no other.
    async fn forward_all_that_is_due(&self) {
        let (mut turns, mut busy) = (FuturesUnordered::new(), Busy::default());
        loop {
            let room = MAX_TARGETS_AT_ONCE - turns.len();
            let mut taking = pin!(until_ok!(self.handler, self.store.take_staged(room, self.turn_silence())));
            // The turns must go on meanwhile, since one may be opening the connection that this needs.
            let due = loop {
                tokio::select! {
                    due = &mut taking => break due,
                    Some(key) = turns.next() => {
                        turns.extend(busy.end_turn(key).map(|it| self.take_turn(it)));
                        self.wake_if(true);
                    }
                }
            };
            turns.extend(due.into_iter().filter_map(|it| busy.begin_turn(it)).map(|it| self.take_turn(it)));
            if turns.is_empty() {
                // Another worker has the targets now.
                return lock(&self.confirmations).clear();
            }
            tokio::select! {
                Some(key) = turns.next() => turns.extend(busy.end_turn(key).map(|it| self.take_turn(it))),
                () = self.wakeup.notified(), if turns.len() < MAX_TARGETS_AT_ONCE => {}
            }
        }
    }

    fn turn_silence(&self) -> Duration {
        self.handler.options.idle.min(MAX_TURN_SILENCE)
    }

    /// Returns the target's key.
    async fn take_turn(&self, target: StagedTarget) -> String {
        let (Self { handler, store, .. }, mut page_size) = (self, PAGE_SIZES[0]);
        let mut sent = EntryId::ZERO;
        for pages_left in (0..PAGES_IN_A_TURN).rev() {
            let Some(page) = until_ok!(handler, store.read_confirmed(&target, sent, page_size)).await else {
                _ = store.confirm_forwarded(&target, &Ok(None), Duration::ZERO).await;
                break;
            };
            let answer = self.forward(&target, &mut sent, &page).await;
            let pages_left = if page.is_empty() { 0 } else { pages_left };
            let time = match (&answer, page.first()) {
                (Err(_), Some(oldest)) => {
                    let age = Duration::from_millis(target.taken_at.saturating_sub(oldest.id().millis()));
                    (age / 4).clamp(PAUSES[0], PAUSES[1])
                }
                _ if pages_left == 0 => Duration::ZERO,
                _ => self.turn_silence(),
            };
            let answer = answer.map_err(|error| error.to_string());
            let (has_more, is_new_error) = until_ok!(handler, store.confirm_forwarded(&target, &answer, time)).await;
            if let (Err(error), true) = (&answer, is_new_error) {
                let stream = store.store.prefix().short(&target.key);
                handler.reporter.emit(EventKind::OutputsStuck { stream, error: error.clone() });
            }
            if !has_more || answer.is_err() || pages_left == 0 {
                break;
            }
            let fitting = page.len() * SCRIPT_BYTES / page.iter().map(Entry::size).sum::<usize>().max(1);
            page_size = fitting.min(8 * page_size).clamp(1, PAGE_SIZES[1]);
        }
        target.key
    }

    /// Adds the page that follows `sent`, and moves that on. Returns up to which output the target's replicas have them, if
    /// they have answered.
    async fn forward(&self, target: &StagedTarget, sent: &mut EntryId, page: &[Entry]) -> Result<Option<EntryId>> {
        // This comes first, since a new primary may have no replicas, and may lack what the old one has taken.
        let needs_confirming = self.store.needs_confirming(target).await?;
        if !page.is_empty() {
            *sent = self.store.forward(target, *sent, page).await?;
        }
        if *sent == EntryId::ZERO || !needs_confirming {
            // Without a page, `sent` may be from before a failover.
            return Ok((!page.is_empty()).then_some(*sent));
        }
        let subject = (target.key.clone(), target.epoch.clone());
        let earlier = lock(&self.confirmations).remove(&subject);
        let mut confirmation = earlier.unwrap_or_else(|| self.store.begin_confirming(target));
        match timeout(CONFIRMING_TIME, &mut confirmation).await {
            Ok(Ok(Err(error))) if !error.is_transient() => Err(error),
            Ok(Ok(Ok(mark))) => Ok(mark),
            Ok(_) => {
                sleep(CONFIRMING_TIME).await;
                Ok(None)
            }
            Err(_) => {
                lock(&self.confirmations).insert(subject, confirmation);
                Ok(None)
            }
        }
    }

    /// For a stop: forwards for a moment longer, unless every target refuses. Returns how many outputs are left.
    pub(super) async fn finish(&self) -> u64 {
        let mut left = 0;
        let finishing = async {
            while self.was_woken.load(Relaxed) {
                self.wakeup.notify_one();
                let staged = until_ok!(self.handler, self.store.staged()).await;
                left = staged.iter().map(|target| target.count).sum();
                if staged.iter().all(|target| target.error.is_some()) {
                    return;
                }
                sleep(STOP_TIME / 100).await;
            }
        };
        _ = timeout(STOP_TIME, finishing).await;
        left
    }
}

/// The targets that have a turn, each with its next one if it was taken again meanwhile. That happens when a turn is
/// just ending. The next one must not be dropped, since Redis keeps every worker off the target for it.
#[derive(Default)]
struct Busy(HashMap<String, Option<StagedTarget>>);

impl Busy {
    /// Returns the target if its turn can begin now.
    fn begin_turn(&mut self, target: StagedTarget) -> Option<StagedTarget> {
        if let Some(next) = self.0.get_mut(&target.key) {
            *next = Some(target);
            return None;
        }
        self.0.insert(target.key.clone(), None);
        Some(target)
    }

    /// Returns the target if it has another turn.
    fn end_turn(&mut self, key: String) -> Option<StagedTarget> {
        let next = self.0.remove(&key).flatten()?;
        self.begin_turn(next)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_that_is_taken_during_its_turn_gets_the_next_one() {
        let mut busy = Busy::default();
        let target = |taken_at| StagedTarget { key: "t".into(), epoch: "e".into(), taken_at };
        let begun = [1, 2].map(|time| busy.begin_turn(target(time)).map(|it| it.taken_at));
        let next = [(); 2].map(|()| busy.end_turn("t".into()).map(|it| it.taken_at));
        assert_eq!([begun, next], [[Some(1), None], [Some(2), None]]);
        assert!(busy.begin_turn(target(3)).is_some());
    }
}
