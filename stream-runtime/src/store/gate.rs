//! The records that hold runs back in all processes: rates, throttles and breakers.

use std::time::Duration;

use super::group::{EntryRef, GroupStore, Owner, millis};
use super::keys::{self, FlowKey};
use super::reply::command;
use super::script::lua;
use super::{Result, Store};

/// A request for start times under a rate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Reservation {
    pub(crate) interval: Duration,
    pub(crate) count: u32,
    /// The first time is at least this far off, so that it has not passed when the answer arrives.
    pub(crate) least_wait: Duration,
    /// Nothing is reserved if the first time would be further off than this.
    pub(crate) most_wait: Duration,
}

/// The answer to a [`Reservation`]. Its times are by Redis's clock, since 1970.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reserved {
    pub(crate) now: Duration,
    pub(crate) first: Duration,
    pub(crate) is_granted: bool,
}

/// The steps of `breaker.lua`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum BreakerStep {
    Look,
    Open,
    Close,
    AskWithUntried,
    AskWithTried,
    AskWithOnlyTriedLeft,
    Renew,
    Failed,
    Release,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum BreakerAnswer {
    Closed,
    OpenedByUs,
    Open {
        /// The time until the next trial is due.
        wait: Duration,
        failed_trials: u32,
    },
    /// A trial is due, but waits for an entry that has not been tried.
    Skip,
    Granted,
}

/// What a group has left for its breaker to try. The greatest among its partitions stands for them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum EntriesLeft {
    None,
    OnlyTried,
    Untried,
}

impl Store {
    pub(crate) async fn reserve(&self, rate_key: &str, wanted: Reservation) -> Result<Reserved> {
        let mut call = lua!("gate/reserve" with "expiring");
        call.key(rate_key).arg(wanted.interval.as_secs_f64() * 1e6).arg(wanted.count);
        call.arg(wanted.least_wait.as_micros() as u64).arg(wanted.most_wait.as_micros() as u64);
        let [now, first, is_granted] = call.run(self, keys::slot(rate_key)).await?.parts().map(|part| part.count());
        Ok(Reserved {
            now: Duration::from_micros(now),
            first: Duration::from_micros(first),
            is_granted: is_granted == 1,
        })
    }

    /// Makes a throttle last for at least this time, and returns how long it lasts. With zero it only reads.
    pub(crate) async fn throttle(&self, key: &str, at_least: Duration) -> Result<Duration> {
        let mut call = lua!("gate/throttle" with "expiring");
        let left = call.key(key).arg(millis(at_least)).run(self, keys::slot(key)).await?;
        Ok(Duration::from_millis(left.count()))
    }
}

impl GroupStore {
    pub(crate) async fn record_wait(&self, limit_throttle_key: &str, reason: &str) -> Result<()> {
        let mut call = lua!("gate/record_wait" with "expiring");
        self.run(call.key(self.keys.flow(FlowKey::Gate)).arg(limit_throttle_key).arg(reason)).await.map(drop)
    }

    /// A group with partitions has its breaker beside the first.
    pub(crate) async fn step_breaker(&self, step: BreakerStep, trial_lease: Duration) -> Result<BreakerAnswer> {
        let words = ["look", "open", "close", "untried", "tried", "only_tried", "renew", "failed", "release"];
        let mut call = lua!("gate/breaker" with "expiring");
        call.key(self.keys.flow(FlowKey::Breaker)).arg(self.name(Owner::Reader)).arg(millis(trial_lease));
        let [answer, wait, failed_trials] = self.run(call.arg(words[step as usize])).await?.parts();
        Ok(match answer.bytes() {
            b"opened" => BreakerAnswer::OpenedByUs,
            b"open" => BreakerAnswer::Open {
                wait: Duration::from_millis(wait.count()),
                failed_trials: failed_trials.count() as u32,
            },
            b"skip" => BreakerAnswer::Skip,
            b"granted" => BreakerAnswer::Granted,
            _ => BreakerAnswer::Closed,
        })
    }

    pub(crate) async fn entries_left(&self) -> Result<EntriesLeft> {
        let mut call = self.prepare(lua!("gate/find_untried" with "pending", "group"));
        Ok(match self.run(call.key(self.keys.flow(FlowKey::Tried))).await?.bytes() {
            b"none" => EntriesLeft::None,
            b"tried" => EntriesLeft::OnlyTried,
            _ => EntriesLeft::Untried,
        })
    }

    /// How many entries wait, for a due time or behind their order key.
    pub(crate) async fn count_waiting(&self) -> Result<u64> {
        let count = async |key| self.store.run(self.keys.slot, command!("ZCARD", key)).await.map(|count| count.count());
        Ok(count(&self.keys.retry).await?.max(count(&self.keys.order).await?))
    }

    pub(crate) async fn was_tried(&self, entry_ref: EntryRef) -> Result<bool> {
        let score = command!("ZSCORE", self.keys.flow(FlowKey::Tried), entry_ref.to_string());
        Ok(!self.store.run(self.keys.slot, score).await?.is_nil())
    }

    pub(crate) async fn mark_tried(&self, entry_ref: EntryRef) -> Result<()> {
        let mut call = lua!("gate/mark_tried");
        self.run(call.key(self.keys.flow(FlowKey::Tried)).arg(entry_ref.to_string())).await.map(drop)
    }

    pub(crate) async fn forget_tried(&self) -> Result<()> {
        self.store.run(self.keys.slot, command!("DEL", self.keys.flow(FlowKey::Tried))).await.map(drop)
    }
}
