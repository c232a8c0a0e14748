//! The records that hold runs back in all processes: rates, throttles and breakers.

use std::time::Duration;

use super::group::{EntryRef, GroupStore};
use super::reply::{command, replies};
use super::script::{Key, arguments, scripts};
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

/// What a process needs of its group's `total_concurrency`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct SlotRequest {
    /// It grows with each request.
    pub(crate) sequence: u64,
    /// The most that it uses until the answer comes.
    pub(crate) held: usize,
    pub(crate) wanted: usize,
}

arguments! {
    for SlotRequest: |it, call, store| (it.sequence, it.held, it.wanted).add_to(call, store);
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
        /// After how many failures in a row it has opened.
        tolerance: usize,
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

replies! {
    EntriesLeft [b"none" => None, b"tried" => OnlyTried, b"untried" => Untried]
    BreakerAnswer: |reply| {
        let (answer, wait, failed_trials, tolerance) = reply.read::<(String, _, Option<u32>, Option<usize>)>()?;
        let open = Self::Open { wait, failed_trials: failed_trials.unwrap_or(0), tolerance: tolerance.unwrap_or(0) };
        let answers = [("closed", Self::Closed), ("opened", Self::OpenedByUs), ("open", open), ("skip", Self::Skip), ("granted", Self::Granted)];
        answers.into_iter().find_map(|(word, meaning)| (word == answer).then_some(meaning))
    };
}

scripts! { impl Store;
    /// Its times are in microseconds.
    fn reserve_starts(rate: Key<&str>, interval: f64, count: u64, least_wait: u64, most_wait: u64) -> (u64, u64, bool)
        = "gate/reserve" with expiring;
    fn extend_throttle(throttle: Key<&str>, at_least: Duration) -> Duration = "gate/throttle" with expiring;
}

scripts! { impl GroupStore;
    pub(crate) fn record_wait(limit_throttle_key: &str, reason: &str) -> () = "gate/record_wait" with expiring [gate];
    fn step(process: &str, trial_lease: Duration, tolerance: usize, step: &str) -> BreakerAnswer = "gate/breaker" with expiring [breaker];
    pub(crate) fn entries_left() -> EntriesLeft = "gate/find_untried" with pending, room [tried];
    /// Returns how many of `total` slots this process may use.
    pub(crate) fn share_slots(ours: (&str, Duration), total: usize, connected_for: Duration, request: SlotRequest) -> usize = "gate/share_slots" [shares];
    pub(crate) fn mark_tried(entry: EntryRef) -> () = "gate/mark_tried" [tried];
}

impl Store {
    pub(crate) async fn reserve(&self, rate_key: &str, wanted: Reservation) -> Result<Reserved> {
        let [least_wait, most_wait] = [wanted.least_wait, wanted.most_wait].map(|wait| wait.as_micros() as u64);
        let interval = wanted.interval.as_secs_f64() * 1e6;
        let (now, first, is_granted) =
            self.reserve_starts(Key(rate_key), interval, wanted.count.into(), least_wait, most_wait).await?;
        Ok(Reserved { now: Duration::from_micros(now), first: Duration::from_micros(first), is_granted })
    }

    /// Makes a throttle last for at least this time, and returns how long it lasts. With zero it only reads.
    pub(crate) async fn throttle(&self, key: &str, at_least: Duration) -> Result<Duration> {
        self.extend_throttle(Key(key), at_least).await
    }
}

impl GroupStore {
    /// A group with partitions has its breaker beside the first.
    pub(crate) async fn step_breaker(
        &self,
        step: BreakerStep,
        trial_lease: Duration,
        tolerance: usize,
    ) -> Result<BreakerAnswer> {
        let words = ["look", "open", "close", "untried", "tried", "only_tried", "renew", "failed", "release"];
        self.step(self.process(), trial_lease, tolerance, words[step as usize]).await
    }

    pub(crate) async fn was_tried(&self, entry_ref: EntryRef) -> Result<bool> {
        Ok(self.ask::<Option<()>>(command!("ZSCORE", &self.keys.tried, entry_ref.to_string())).await?.is_some())
    }

    pub(crate) async fn forget_tried(&self) -> Result<()> {
        self.ask(command!("DEL", &self.keys.tried)).await
    }
}
