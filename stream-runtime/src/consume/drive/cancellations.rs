//! What operators have cancelled: entries of one stream, and the parents of its entries.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, watch};

use crate::entry::Parent;
use crate::handler::Handler;
use crate::store::{EntryRef, GroupStore, Result};
use crate::{DeadReason, Entry, EventKind};

/// For how long children go by the last answer about their parent.
const ANSWER_LASTS: Duration = Duration::from_millis(500);
const MAX_PARENTS: usize = 1024;

#[derive(Default)]
pub(super) struct Cancellations {
    /// The cancelled entries that some worker has, as of the last poll.
    entries: watch::Sender<HashSet<EntryRef>>,
    has_entries: AtomicBool,
    /// By the token of a fan-out: when Redis was asked, and whether it was cancelled.
    parents: Mutex<HashMap<String, (Instant, bool)>>,
}

impl Cancellations {
    /// Takes what a poll has found. A cancelled entry that has gone to wait meanwhile becomes a dead letter here.
    pub(super) async fn refresh(&self, handler: &Handler, store: &GroupStore, has_any: bool) -> Result<()> {
        let (dead, held) = if has_any {
            store.cancel_waiting(handler.reporter.origin.handler, &[]).await?
        } else {
            Default::default()
        };
        dead.into_iter()
            .for_each(|id| handler.reporter.emit(EventKind::DeadLettered { id, reason: DeadReason::Cancelled }));
        if self.has_entries.swap(!held.is_empty(), Relaxed) || !held.is_empty() {
            self.entries.send_replace(held.into_iter().collect());
        }
        Ok(())
    }

    #[inline]
    pub(super) fn has(&self, entry: EntryRef) -> bool {
        self.has_entries.load(Relaxed) && self.entries.borrow().contains(&entry)
    }

    pub(super) async fn until_has(&self, is_wanted: impl Fn(&HashSet<EntryRef>) -> bool) {
        _ = self.entries.subscribe().wait_for(is_wanted).await;
    }

    /// A parent whose node is out of reach, or that an ACL hides, counts as not cancelled.
    pub(super) async fn has_parent_of(&self, child: &Entry, store: &GroupStore) -> bool {
        let Some(parent) = Parent::of(child, &store.keys.group) else { return false };
        let mut parents = self.parents.lock().await;
        if let Some((_, is_cancelled)) = parents.get(&parent.token).filter(|(asked, _)| asked.elapsed() < ANSWER_LASTS)
        {
            return *is_cancelled;
        }
        let asking = tokio::time::timeout(ANSWER_LASTS, store.store.is_cancelled(&parent));
        let is_cancelled = matches!(asking.await, Ok(Ok(true)));
        if parents.len() >= MAX_PARENTS {
            parents.clear();
        }
        parents.insert(parent.token, (Instant::now(), is_cancelled));
        is_cancelled
    }
}
