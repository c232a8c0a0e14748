//! Inspects and repairs one group for an operator.

use std::time::Duration;

use super::keys::KeyCount;
use crate::entry::{Entry, EntryId};
use crate::retry::verdict::FailureRecord;
use crate::store::Result;
use crate::store::group::{EntryRef, GroupStore, Lane};
use crate::store::keys;
use crate::store::reply::{PackedFields, command, replies};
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

    pub(crate) consumers: Vec<ConsumerFacts>,
    /// How many entries a consumer holds or has abandoned.
    pub(crate) pending: u64,
    pub(crate) waiting: u64,
    pub(crate) set_aside: u64,
    /// About how many of the waiting ones sleep, or wait for a signal or for children.
    pub(crate) sleeping: u64,
    /// How many of the pending ones are in the room.
    pub(crate) leased: u64,
    pub(crate) oldest_pending: Option<EntryId>,
    /// How many of a sample of the pending entries are gone, and have no copy.
    pub(crate) deleted: u64,
    pub(crate) lost_unread: u64,
    pub(crate) lost_pending: u64,
    pub(crate) replaying: u64,
    pub(crate) has_staged_outputs: bool,
    /// Its keys that hold a value of another type.
    pub(crate) wrong_types: Vec<String>,
    /// Whether [`GroupStore::inspect_gate`] has anything to find.
    pub(crate) has_gate_keys: bool,
    /// How many entries of the room are due, have a turn, or have outlived their lease.
    pub(crate) runnable: u64,
    /// How many of the latest entries that have run wait after a failure, and how many were looked at.
    pub(crate) failing: (u64, u64),
    /// The oldest entry that a live worker has read and not settled.
    pub(crate) oldest_held: Option<EntryId>,
    /// How many unread entries were erased, and the id below the stream's first entry after that.
    pub(crate) erased: (u64, Option<EntryId>),
    /// As its last worker had them. They are empty if it had none, and `None` if it was of an earlier version.
    pub(crate) rate: Option<String>,
    pub(crate) cron: Option<String>,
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
    pub(crate) busiest_keys: Vec<KeyCount>,
}

/// What the waiting room has about an entry.
pub(crate) struct RoomRecord {
    pub(crate) deliveries: u64,
    /// Empty unless it is leased.
    pub(crate) owner: String,
    pub(crate) cause: String,
    lane: String,
    pub(crate) failures: FailureRecord,
    /// `None` while it is leased, set aside or behind its key.
    pub(crate) due_in: Option<Duration>,
}

impl RoomRecord {
    pub(crate) fn key(&self) -> Option<String> {
        Lane::key_in(&self.lane)
    }
}

replies! {
    ConsumerFacts { name, pending, silence, idle }
    RoomRecord { deliveries, owner, cause, lane, failures, due_in }
    GroupFacts {
        dead, idle, paused, known, owner, consumers, pending, waiting, set_aside, sleeping, leased, oldest_pending, deleted,
        lost_unread, lost_pending, replaying, wrong_types, has_staged_outputs, has_gate_keys,
        runnable, failing, oldest_held, erased, rate, cron
    }
}

scripts! { impl GroupStore;
    fn read_group(sample: usize, default_dead: &str) -> GroupFacts
        = "admin/inspect_group" with pending, room, terms [paused, ownership, staged, old_replays, progress, key_states, key_limits, throttle, gate, breaker, lanes];
    fn read_gate() -> (Option<String>, Option<String>, bool) = "admin/inspect_gate" [gate, breaker];
    pub(crate) fn records(entries: &[EntryRef]) -> Vec<Option<RoomRecord>> = "admin/read_records" with pending, room [old_failures];
    /// Returns the word that says what it has done.
    pub(crate) fn retry_now(id: EntryId, is_forced: bool) -> String = "admin/retry_now" with pending, room, terms;
}

impl GroupStore {
    pub(crate) async fn inspect(&self) -> Result<GroupFacts> {
        self.read_group(SAMPLE, &self.keys.dead).await
    }

    pub(crate) async fn inspect_gate(&self) -> Result<GateFacts> {
        let ((limit, reason, is_breaker_open), mut busiest_keys) =
            tokio::try_join!(self.read_gate(), self.waiting_keys(64))?;
        busiest_keys.truncate(BUSIEST_KEYS);
        let (limit_throttle_key, mut throttled_for) = (limit.filter(|key| !key.is_empty()), Duration::ZERO);
        for key in limit_throttle_key.iter().chain([&self.keys.throttle]) {
            throttled_for = throttled_for.max(self.store.throttle(key, Duration::ZERO).await?);
        }
        let wait_reason = reason.unwrap_or_default();
        Ok(GateFacts { throttled_for, limit_throttle_key, wait_reason, is_breaker_open, busiest_keys })
    }

    /// Closes the breaker, and ends the throttle of the group and of its limit.
    pub(crate) async fn open_gate(&self) -> Result<()> {
        let of_limit = self.inspect_gate().await?.limit_throttle_key;
        for key in [&self.keys.throttle, &self.keys.breaker, &self.keys.tried].into_iter().chain(&of_limit) {
            self.store.run(keys::slot(key), command!("DEL", key)).await?;
        }
        Ok(())
    }

    /// The entries in the room that have no marker in the pending list, after this one and of its kind.
    pub(crate) async fn unlisted(&self, after: EntryRef, count: usize) -> Result<Vec<EntryRef>> {
        let sortable = |number: u64| format!("{}{number}", char::from(b'@' + number.to_string().len() as u8));
        let (start, end) = if after.replay { ("replay:", "+") } else { ("", "(r") };
        let from = format!("({start}{}-{}", sortable(after.id.millis()), sortable(after.id.sequence()));
        let members: Vec<String> =
            self.ask(command!("ZRANGE", &self.keys.unlisted, from, end, "BYLEX", "LIMIT", 0, count)).await?;
        let id = |member: &String| {
            member.replace(|letter: char| letter.is_ascii_alphabetic() || letter == ':', "").parse().ok()
        };
        Ok(members.iter().filter_map(id).map(|id| EntryRef { id, ..after }).collect())
    }

    /// An entry's copy in the room.
    pub(crate) async fn copy_of(&self, entry_ref: EntryRef) -> Result<Option<Entry>> {
        let copy = command!("HMGET", &self.keys.copies, entry_ref.to_string());
        let mut copies: Vec<Option<PackedFields>> = self.store.for_large_replies().ask(self.keys.slot, copy).await?;
        Ok(copies.pop().flatten().map(|fields| fields.with_id(entry_ref.id)))
    }

    pub(crate) async fn clear_losses(&self) -> Result<()> {
        self.ask(command!("HDEL", &self.keys.losses, "unread", "pending")).await
    }

    pub(crate) async fn set_paused(&self, paused: bool) -> Result<()> {
        self.ask(if paused { command!("SET", &self.keys.paused, 1) } else { command!("DEL", &self.keys.paused) }).await
    }
}
