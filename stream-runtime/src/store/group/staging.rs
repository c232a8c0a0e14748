//! Moves staged outputs to their targets. Each step may be repeated, by any worker and at any later time.

use std::time::Duration;

use super::GroupStore;
use crate::entry::{Entry, EntryId};
use crate::store::Result;
use crate::store::keys::{ScheduleKeys, StreamKeys};
use crate::store::publish::fitting_a_script;
use crate::store::reply::command;
use crate::store::script::{Key, Packed, scripts};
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
    fn add_staged(marks: Key<String>, target: Key<&[&str]>, epoch: &str, outputs: &[(EntryId, Packed)]) -> EntryId
        = "staging/forward" with schedule;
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

    /// The oldest outputs that are staged for a target, and no more than one script takes.
    pub(crate) async fn read_staged(&self, target: &StagedTarget, count: usize) -> Result<Vec<Entry>> {
        let queue = self.keys.staging_stream(&target.key);
        let mut page =
            self.store.page(&queue, count, |count| command!("XRANGE", &queue, "-", "+", "COUNT", count)).await?;
        page.truncate(fitting_a_script(page.iter().map(Entry::size)));
        Ok(page)
    }

    /// Adds a page that is not empty to its target. Returns the id of the last staged output that the target has.
    pub(crate) async fn forward(&self, target: &StagedTarget, page: &[Entry]) -> Result<Option<EntryId>> {
        let changes_schedule = page.first().is_some_and(|first| first.get("change").is_some());
        let scheduling = ScheduleKeys::stream_of(&target.key).filter(|_| changes_schedule);
        self.store.check_partition_count(scheduling.unwrap_or(&target.key)).await?;
        let schedule = scheduling.map(ScheduleKeys::new);
        let keys = schedule.as_ref().map_or(vec![&*target.key], |schedule| schedule.for_script().into());
        let output = |entry: &Entry| (entry.id(), Packed(entry.fields().next().unwrap_or_default().1.to_vec()));
        let (marks, outputs) = (StreamKeys::new(&target.key).forwarded, Vec::from_iter(page.iter().map(output)));
        self.add_staged(Key(marks), Key(&keys), &target.epoch, &outputs).await.map(Some)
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
