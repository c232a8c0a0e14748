//! A stream's scheduled messages, its cron, and the server's clock that decides both.

use std::time::Duration;

use super::group::{SCRIPT_BYTES, SCRIPT_PAGE};
use super::keys::{self, ScheduleKeys};
use super::publish::patiently;
use super::reply::{Flat, FromReply, PackedFields, command, replies};
use super::script::{Key, scripts};
use super::{Patience, Result, Store, StoreError};
use crate::codec::Action;
use crate::entry::{Entry, EntryId};

/// Every consumer of a stream moves a message within about a second.
const OVERDUE_AFTER: Duration = Duration::from_secs(5);

/// A cron as Redis has recorded it. Times are Unix milliseconds.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct CronRecord {
    pub(crate) expression: String,
    pub(crate) zone: String,
    /// For an operator: the time of the last tick. For a worker: the time up to which no more ticks are to be added.
    pub(crate) last: Option<u64>,
    pub(crate) next: Option<u64>,
}

#[derive(Default)]
pub(crate) struct ScheduleFacts {
    pub(crate) scheduled: u64,
    pub(crate) overdue: u64,
    pub(crate) cron: Option<CronRecord>,
}

replies! {
    CronRecord { expression, zone, last, next }
    ScheduleFacts { scheduled, overdue, cron }
}

#[derive(Clone)]
pub(crate) struct ScheduleStore {
    pub(crate) store: Store,
    pub(crate) stream: String,
    keys: ScheduleKeys,
}

impl AsRef<Store> for ScheduleStore {
    fn as_ref(&self) -> &Store {
        &self.store
    }
}

scripts! { impl ScheduleStore;
    fn apply(action: &Action) -> bool = "schedule/change" with schedule [times, messages, quiet];
    fn move_messages(stream: Key<&str>, most: usize, most_bytes: usize, takes_all: bool, only: &[&str])
        -> (u64, Option<Duration>) = "schedule/move" with schedule [times, messages, quiet];
    fn count(overdue_after: Duration) -> ScheduleFacts = "schedule/inspect" [times, cron];
    fn add_tick(stream: Key<&str>, least_gap: Duration) -> Option<EntryId> = "schedule/fire" [cron];
    fn read_packed(key: &str) -> (u64, Option<u64>, Option<PackedFields>) = "schedule/read" [times, messages];
    #[cfg(feature = "cron")]
    fn record_tick(stream: Key<&str>, expected: Option<u64>, record: (Option<u64>, &str, &str, Option<u64>), tick: &[(u64, u64)])
        -> bool = "schedule/tick" [cron];
}

impl ScheduleStore {
    pub(crate) fn new(store: &Store, stream: &str) -> Self {
        Self { store: store.clone(), stream: stream.to_owned(), keys: ScheduleKeys::new(stream) }
    }

    async fn ask<R: FromReply>(&self, command: redis::Cmd) -> Result<R> {
        self.store.ask(keys::slot(&self.stream), command).await
    }

    /// The clock of the stream's node, in Unix milliseconds.
    pub(crate) async fn now(&self) -> Result<u64> {
        let (seconds, micros): (u64, u64) = self.ask(command!("TIME")).await?;
        Ok(seconds.saturating_mul(1000).saturating_add(micros / 1000))
    }

    /// Returns whether a message was cancelled. An error comes with whether the change may have been made.
    ///
    /// It is not sent again after a lost reply, since its message may have been added or replaced by then.
    pub(crate) async fn change(&self, action: &Action) -> std::result::Result<bool, (StoreError, bool)> {
        self.store.check_partition_count_patiently(&self.stream).await.map_err(|error| (error, false))?;
        let confirming = Self { store: self.store.confirming(Patience::Brief), ..self.clone() };
        patiently(Duration::ZERO, || confirming.apply(action)).await
    }

    /// Adds a page of the messages that are due, or with `takes_all` of any. Returns how many, and the time until the
    /// next is due.
    pub(crate) async fn move_due(&self, takes_all: bool) -> Result<(u64, Option<Duration>)> {
        self.move_messages(Key(&self.stream), SCRIPT_PAGE, SCRIPT_BYTES, takes_all, &[]).await
    }

    /// Returns whether there was such a message.
    pub(crate) async fn send_now(&self, key: &str) -> Result<bool> {
        Ok(self.move_messages(Key(&self.stream), 1, SCRIPT_BYTES, true, &[key]).await?.0 == 1)
    }

    pub(crate) async fn inspect(&self) -> Result<ScheduleFacts> {
        self.count(OVERDUE_AFTER).await
    }

    /// The keys and due times of `count` messages, after the first `skipped`.
    pub(crate) async fn list(&self, skipped: usize, count: usize) -> Result<Vec<(String, u64)>> {
        Ok(self
            .ask::<Flat<_>>(command!("ZRANGE", &self.keys.times, skipped, skipped + count - 1, "WITHSCORES"))
            .await?
            .0)
    }

    /// The server's time, and a message's due time and fields.
    pub(crate) async fn read(&self, key: &str) -> Result<Option<(u64, u64, Entry)>> {
        let (now, due, fields) = self.read_packed(key).await?;
        Ok(due.zip(fields).map(|(due, fields)| (now, due, fields.with_id(EntryId::ZERO))))
    }

    /// Adds a tick that is none of the cron's own, unless such a one is younger than `least_gap`.
    pub(crate) async fn fire(&self, least_gap: Duration) -> Result<Option<EntryId>> {
        self.add_tick(Key(&self.stream), least_gap).await
    }

    pub(crate) async fn remove_cron(&self) -> Result<()> {
        self.ask(command!("DEL", &self.keys.cron)).await
    }

    /// The keys that hold this text among a page of them, and where the next page begins.
    pub(crate) async fn keys_containing(&self, text: &str, from: u64) -> Result<(Vec<String>, Option<u64>)> {
        let pattern = String::from_iter(text.chars().flat_map(|letter| ['\\', letter]));
        let scan = command!("ZSCAN", &self.keys.times, from, "MATCH", format!("*{pattern}*"), "COUNT", 2000);
        let (next, Flat(rows)): (u64, Flat<(String, ())>) = self.ask(scan).await?;
        Ok((rows.into_iter().map(|(key, ())| key).collect(), Some(next).filter(|next| *next != 0)))
    }

    #[cfg(feature = "cron")]
    pub(crate) async fn read_cron(&self) -> Result<Option<CronRecord>> {
        let (expression, zone, last, next): (Option<_>, Option<_>, Option<String>, Option<String>) =
            self.ask(command!("HMGET", &self.keys.cron, "expression", "zone", "reached", "next")).await?;
        let [last, next] = [last, next].map(|time| time?.parse().ok());
        Ok(expression.zip(zone).map(|(expression, zone)| CronRecord { expression, zone, last, next }))
    }

    /// Writes the record, and adds a tick with this time and count of missed ones, if the cron is still at `earlier`.
    #[cfg(feature = "cron")]
    pub(crate) async fn tick(&self, earlier: Option<u64>, it: &CronRecord, tick: Option<(u64, u64)>) -> Result<bool> {
        self.record_tick(Key(&self.stream), earlier, (it.last, &it.expression, &it.zone, it.next), tick.as_slice())
            .await
    }
}
