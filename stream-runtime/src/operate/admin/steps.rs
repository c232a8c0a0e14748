//! The steps of one entry, and cancelling it.

use std::time::Duration;

use serde::Serialize;

use super::{GroupAdmin, millis};
use crate::steps::log::{Log, Record};
use crate::store::LoadedSteps;
use crate::{EntryId, Error, Tally};

/// One step of an entry.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StepStatus {
    /// Its name.
    pub name: String,
    /// How far it has come.
    pub state: StepState,
    /// The longest that it still waits.
    #[serde(rename = "wait_ms", serialize_with = "millis")]
    pub wait: Option<Duration>,
    /// Its last error.
    pub error: Option<String>,
    /// How far the children of a fan-out have come.
    pub children: Option<Tally>,
}

/// How far a step has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StepState {
    /// It never runs again.
    Finished,
    /// It has failed, and is tried again.
    Retrying,
    /// It has failed for good.
    Failed,
    /// It sleeps.
    Sleeping,
    /// It waits for the signal of its name.
    AwaitingSignal,
    /// Its signal has not come in time.
    TimedOut,
    /// It waits for its children.
    AwaitingChildren,
}

impl std::fmt::Display for StepState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(
            [
                "finished",
                "is retried",
                "failed for good",
                "sleeps",
                "waits for its signal",
                "timed out",
                "waits for its children",
            ][*self as usize],
        )
    }
}

/// What [`GroupAdmin::cancel`] did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cancelled {
    /// The entry was waiting, and is a dead letter now.
    Dead,
    /// A worker has the entry, and ends its run within 2 s, unless that succeeds first.
    Requested,
    /// No such entry is pending.
    NotPending,
}

/// What follows the entry's id in a sentence.
impl std::fmt::Display for Cancelled {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Dead => "is cancelled, and is a dead letter now",
            Self::Requested => "is with a worker, which makes it a dead letter unless it succeeds first",
            Self::NotPending => "is not pending: it is unread, done or dead",
        })
    }
}

impl GroupAdmin {
    /// Makes an entry a dead letter with the reason `cancelled`. Its children that have not started never run.
    ///
    /// It refuses an id that is pending in several partitions: name the [`partition`](Self::partition).
    pub async fn cancel(&self, id: EntryId) -> Result<Cancelled, Error> {
        let Some(store) = self.partition_that_has(id).await? else { return Ok(Cancelled::NotPending) };
        let Some((entry, was_waiting)) = store.mark_cancelled(id).await? else { return Ok(Cancelled::NotPending) };
        let (dead, _) = store.cancel_waiting("", &[entry]).await?;
        // A worker's poll may have come first, and written the letter of a waiting entry.
        Ok(if was_waiting || !dead.is_empty() { Cancelled::Dead } else { Cancelled::Requested })
    }

    /// What the steps of a pending entry have recorded, in the order in which they began. Their results are left out.
    pub async fn steps(&self, id: EntryId) -> Result<Vec<StepStatus>, Error> {
        let Some(store) = self.partition_that_has(id).await? else { return Ok(Vec::new()) };
        let Some(row) = super::pending::rows_of(store, id).await?.into_iter().next() else { return Ok(Vec::new()) };
        let (LoadedSteps { now, records, .. }, mut steps) = (store.load_steps(row.entry_ref, None).await?, Vec::new());
        for (name, record) in Log::parse(&records).states() {
            let (state, until, error, children) = match record.clone() {
                Record::Failed(_, error) => (StepState::Retrying, None, Some(error), None),
                Record::FailedForGood(_, error) => (StepState::Failed, None, Some(error), None),
                Record::Sleeps(until) if until > now => (StepState::Sleeping, Some(until), None, None),
                Record::AwaitsSignal(until) => (StepState::AwaitingSignal, Some(until), None, None),
                Record::TimedOut => (StepState::TimedOut, None, None, None),
                Record::FansOut { token, children, deadline, .. } => {
                    let found = store.read_tally(&token).await?;
                    let tally =
                        Tally::new(found.succeeded, found.dead, children.saturating_sub(found.succeeded + found.dead));
                    (StepState::AwaitingChildren, Some(deadline), None, Some(tally))
                }
                Record::ChildrenEnded(tally) => (StepState::Finished, None, None, Some(tally)),
                Record::Finished(_) | Record::Sleeps(_) | Record::Page(_) | Record::PageSent => {
                    (StepState::Finished, None, None, None)
                }
            };
            let wait = until.map(|until| Duration::from_millis(until.saturating_sub(now)));
            steps.push(StepStatus { name: name.to_owned(), state, wait, error, children });
        }
        Ok(steps)
    }
}
