//! Moves staged outputs to their targets. Each step may be repeated, by any worker and at any later time.

use std::time::Duration;

use tokio::task::JoinHandle;

use super::GroupStore;
use crate::entry::{Entry, EntryId};
use crate::store::keys::{self, ScheduleKeys, StreamKeys};
use crate::store::publish::fitting_a_script;
use crate::store::reply::command;
use crate::store::script::{Key, Packed, scripts};
use crate::store::{Patience, Result};
use crate::support::text;

/// A report covers this many targets.
const MAX_INSPECTED: usize = 1000;
/// Inspecting copies each target's oldest output.
const INSPECTED_AT_ONCE: usize = 50;

/// A target whose staged outputs this process is to forward.
#[derive(Clone, Debug)]
pub(crate) struct StagedTarget {
    pub(crate) key: String,
    pub(crate) epoch: String,
    /// The server's clock, in Unix milliseconds.
    pub(crate) taken_at: u64,
}

/// What waits for one target.
pub(crate) struct Staged {
    pub(crate) target: String,
    pub(crate) count: u64,
    pub(crate) oldest: Option<EntryId>,
    /// Why the last try at forwarding failed.
    pub(crate) error: Option<String>,
}

scripts! { impl GroupStore;
    fn take_targets(most: usize, time: Duration, new_epoch: &str) -> (u64, Vec<(String, String)>)
        = "staging/take" [staged, staging];
    fn add_staged(marks: Key<String>, target: Key<&[&str]>, epoch: &str, after: EntryId, outputs: &[(EntryId, Packed)]) -> EntryId
        = "staging/forward" with schedule, signals;
    fn check_source(queue: Key<String>, target: (&str, &str), id: EntryId) -> bool = "staging/check_source" [staging];
    fn read_mark(marks: Key<String>, epoch: &str) -> Option<EntryId> = "staging/read_mark";
    fn confirm(queue: Key<String>, target: (&str, &str), mark: Option<EntryId>, new_epoch: &str, time: Duration, error: &str)
        -> (bool, bool) = "staging/confirm" [staged, staging];
    fn inspect_targets(targets: &[(Key<String>, &String)]) -> Vec<(u64, Option<EntryId>, Option<String>)>
        = "staging/inspect" [staging];
}

impl GroupStore {
    /// Takes up to `most` targets that are due, and keeps other workers off them for `time`.
    pub(crate) async fn take_staged(&self, most: usize, time: Duration) -> Result<Vec<StagedTarget>> {
        let (taken_at, targets) = self.take_targets(most, time, &text::random_id()).await?;
        Ok(targets.into_iter().map(|(key, epoch)| StagedTarget { key, epoch, taken_at }).collect())
    }

    /// The outputs that are staged for a target after an id, and no more than one script takes.
    pub(crate) async fn read_staged(&self, target: &StagedTarget, after: EntryId, count: usize) -> Result<Vec<Entry>> {
        let (queue, start) = (self.keys.staging_stream(&target.key), format!("({after}"));
        let mut page =
            self.store.page(&queue, count, |count| command!("XRANGE", &queue, &start, "+", "COUNT", count)).await?;
        page.truncate(fitting_a_script(page.iter().map(Entry::size)));
        Ok(page)
    }

    /// The same, once this node's replicas have them. Otherwise its failover would run their entries again, and so double
    /// them. Returns `None` if they have been lost in one.
    pub(crate) async fn read_confirmed(
        &self,
        target: &StagedTarget,
        after: EntryId,
        count: usize,
    ) -> Result<Option<Vec<Entry>>> {
        let source = self.over(self.store.confirming(Patience::Brief));

        let (page, queue) = (self.read_staged(target, after, count).await?, self.keys.staging_stream(&target.key));
        // Also without replicas: a new primary may have none, and may have staged these under another epoch.
        let Some(last) = page.last() else { return Ok(Some(page)) };
        Ok(source.check_source(Key(queue), (&target.key, &target.epoch), last.id()).await?.then_some(page))
    }

    /// Whether a target's replicas have to confirm its outputs before we may delete ours.
    pub(crate) async fn needs_confirming(&self, target: &StagedTarget) -> Result<bool> {
        self.store.confirming(Patience::Long).has_to_confirm(keys::slot(&target.key)).await
    }

    /// Begins to wait for a target's replicas. It gives the id of the last staged output that they have.
    pub(crate) fn begin_confirming(&self, target: &StagedTarget) -> JoinHandle<Result<Option<EntryId>>> {
        let (store, target) = (self.over(self.store.confirming(Patience::Long)), target.clone());
        tokio::spawn(async move { store.read_mark(Key(StreamKeys::new(&target.key).forwarded), &target.epoch).await })
    }

    /// Adds the page that follows `after` to its target. Returns the id of the last staged output that the target has.
    pub(crate) async fn forward(&self, target: &StagedTarget, after: EntryId, page: &[Entry]) -> Result<EntryId> {
        let changes_schedule = page.first().is_some_and(|first| first.get("change").is_some());
        let scheduling = ScheduleKeys::stream_of(&target.key).filter(|_| changes_schedule);
        self.store.check_partition_count(scheduling.unwrap_or(&target.key)).await?;
        let schedule = scheduling.map(ScheduleKeys::new);
        let signals = page.first().and_then(|first| first.get("signal")).map(|_| keys::signal_keys(&target.key));
        let keys = match (&schedule, &signals) {
            (Some(schedule), _) => schedule.for_script().into(),
            (_, Some(signals)) => signals.iter().map(String::as_str).collect(),
            _ => vec![&*target.key],
        };
        let output = |entry: &Entry| (entry.id(), Packed(entry.fields().next().unwrap_or_default().1.to_vec()));
        let (marks, outputs) = (StreamKeys::new(&target.key).forwarded, Vec::from_iter(page.iter().map(output)));
        self.add_staged(Key(marks), Key(&keys), &target.epoch, after, &outputs).await
    }

    /// Deletes the staged outputs up to the target's mark, or records its error, and keeps other workers off the rest
    /// for `time`. Returns whether there is more to forward, and whether the error is a new one.
    pub(crate) async fn confirm_forwarded(
        &self,
        target: &StagedTarget,
        answer: &std::result::Result<Option<EntryId>, String>,
        time: Duration,
    ) -> Result<(bool, bool)> {
        let (mark, error) = (answer.clone().unwrap_or_default(), answer.as_ref().err().map_or("", String::as_str));
        let queue = Key(self.keys.staging_stream(&target.key));
        self.confirm(queue, (&target.key, &target.epoch), mark, &text::random_id(), time, error).await
    }

    /// What waits for each of the first 1,000 targets.
    pub(crate) async fn staged(&self) -> Result<Vec<Staged>> {
        let targets: Vec<String> = self.ask(command!("ZRANGE", &self.keys.staged, 0, MAX_INSPECTED - 1)).await?;
        let mut all = Vec::new();
        for page in targets.chunks(INSPECTED_AT_ONCE) {
            let queues = Vec::from_iter(page.iter().map(|target| (Key(self.keys.staging_stream(target)), target)));
            for (target, (count, oldest, error)) in page.iter().zip(self.inspect_targets(&queues).await?) {
                all.push(Staged { target: self.store.prefix().short(target), count, oldest, error });
            }
        }
        Ok(all)
    }
}
