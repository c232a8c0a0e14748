//! Inspects and repairs one group for an operator.

use std::time::Duration;

use crate::entry::EntryId;
use crate::retry::verdict::FailureRecord;
use crate::store::Result;
use crate::store::group::{EntryRef, GroupStore};
use crate::store::keys;
use crate::store::reply::{Flat, command, replies};
use crate::store::script::scripts;

/// How many of the oldest pending entries are checked for being still there.
const SAMPLE: usize = 100;
pub(crate) const BUSIEST_KEYS: usize = 10;

pub(crate) struct GroupFacts {
    /// The dead-letter stream.
    pub(crate) dead: String,
    /// Whether a worker of ours has used the group.
    pub(crate) known: bool,
    pub(crate) owner: Option<String>,
    pub(crate) idle: Option<Duration>,
    pub(crate) paused: bool,
    /// One that also reads the replay stream is listed twice.
    pub(crate) consumers: Vec<ConsumerFacts>,
    /// How many entries are pending, including those that wait for a retry.
    pub(crate) pending: u64,
    pub(crate) oldest_pending: Option<EntryId>,
    pub(crate) deleted: u64,
    pub(crate) replaying: u64,
    pub(crate) has_staged_outputs: bool,
    /// Its keys that hold a value of another type.
    pub(crate) wrong_types: Vec<String>,
    /// Whether [`GroupStore::inspect_gate`] has anything to find.
    pub(crate) has_gate_keys: bool,
}

pub(crate) struct ConsumerFacts {
    pub(crate) name: String,
    pub(crate) pending: u64,
    pub(crate) silence: Duration,
    /// How long its leases last, or zero if that is unknown or it has left.
    pub(crate) idle: Duration,
}

#[derive(Default)]
pub(crate) struct GateFacts {
    /// What is left of the group's throttle, or of its limit's.
    pub(crate) throttled_for: Duration,
    limit_throttle_key: Option<String>,
    /// What a worker has just recorded with [`GroupStore::record_wait`].
    pub(crate) wait_reason: String,
    pub(crate) is_breaker_open: bool,
    pub(crate) set_aside: u64,
    pub(crate) busiest_keys: Vec<(String, u64)>,
}

/// When a waiting entry comes back.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Due {
    In(Duration),
    /// It is set aside until its key's turn.
    InTurn,
}

replies! {
    ConsumerFacts { name, pending, silence, idle }
    GroupFacts {
        dead, idle, paused, known, owner, consumers, pending, oldest_pending, deleted, replaying, wrong_types,
        has_staged_outputs, has_gate_keys
    }
}

scripts! { impl GroupStore;
    fn read_group(sample: usize, default_dead: &str) -> GroupFacts
        = "admin/inspect_group" with pending, group, terms [paused, ownership, staged, throttle, gate, breaker, turns];
    fn read_gate(most_keys: usize) -> (Option<String>, Option<String>, bool, u64, Flat<(String, u64)>)
        = "admin/inspect_gate" with pending, group, turns [gate, breaker];
    fn read_records(entries: &[EntryRef]) -> (i64, Vec<(Option<FailureRecord>, Option<i64>)>)
        = "admin/read_records" with pending, group;
    /// Returns the word that says what it has done.
    pub(crate) fn retry_now(id: EntryId, is_forced: bool) -> String = "admin/retry_now" with pending, group, terms;
}

impl GroupStore {
    pub(crate) async fn inspect(&self) -> Result<GroupFacts> {
        self.read_group(SAMPLE, &self.keys.dead).await
    }

    pub(crate) async fn inspect_gate(&self) -> Result<GateFacts> {
        let (limit, reason, is_breaker_open, set_aside, Flat(busiest_keys)) = self.read_gate(BUSIEST_KEYS).await?;
        let (limit_throttle_key, mut throttled_for) = (limit.filter(|key| !key.is_empty()), Duration::ZERO);
        for key in limit_throttle_key.iter().chain([&self.keys.throttle]) {
            throttled_for = throttled_for.max(self.store.throttle(key, Duration::ZERO).await?);
        }
        let wait_reason = reason.unwrap_or_default();
        Ok(GateFacts { throttled_for, limit_throttle_key, wait_reason, is_breaker_open, set_aside, busiest_keys })
    }

    /// Closes the breaker, and ends the throttle of the group and of its limit.
    pub(crate) async fn open_gate(&self) -> Result<()> {
        let of_limit = self.inspect_gate().await?.limit_throttle_key;
        for key in [&self.keys.throttle, &self.keys.breaker, &self.keys.tried].into_iter().chain(&of_limit) {
            self.store.run(keys::slot(key), command!("DEL", key)).await?;
        }
        Ok(())
    }

    /// The failure record of each entry, and the time until it is due.
    pub(crate) async fn records(
        &self,
        entries: impl IntoIterator<Item = EntryRef>,
    ) -> Result<Vec<(FailureRecord, Option<Due>)>> {
        let (now, records) = self.read_records(&Vec::from_iter(entries)).await?;
        let due = |score: i64| {
            if score < 0 { Due::InTurn } else { Due::In(Duration::from_millis((score - now).max(0) as u64)) }
        };
        Ok(records.into_iter().map(|(record, score)| (record.unwrap_or_default(), score.map(due))).collect())
    }

    pub(crate) async fn set_paused(&self, paused: bool) -> Result<()> {
        self.ask(if paused { command!("SET", &self.keys.paused, 1) } else { command!("DEL", &self.keys.paused) }).await
    }
}
