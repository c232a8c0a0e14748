//! Inspects and repairs one group for an operator.

use std::time::Duration;

use crate::entry::EntryId;
use crate::retry::verdict::FailureRecord;
use crate::store::Result;
use crate::store::group::{EntryRef, GroupStore};
use crate::store::keys::{self, FlowKey};
use crate::store::reply::{Reply, command};
use crate::store::script::lua;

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

impl GroupStore {
    pub(crate) async fn inspect(&self) -> Result<GroupFacts> {
        let mut call = self.prepare(lua!("admin/inspect_group" with "pending", "group", "terms"));
        call.key(&self.keys.info).key(&self.keys.paused).key(&self.keys.ownership).key(&self.keys.staged).arg(SAMPLE);
        call.key(&self.keys.throttle)
            .key(&[FlowKey::Gate, FlowKey::Breaker, FlowKey::Turns].map(|it| self.keys.flow(it)));
        let [settings, consumers, pending, oldest, deleted, replaying, wrong_types, targets, gate_keys] =
            self.run(&call).await?.parts();
        let [dead, idle, paused, known, owner] = settings.parts();
        let consumer = |[name, held, silence, idle]: [Reply; 4]| ConsumerFacts {
            name: name.text(),
            pending: held.count(),
            silence: Duration::from_millis(silence.count()),
            idle: Duration::from_millis(idle.count()),
        };
        Ok(GroupFacts {
            dead: if dead.is_nil() { self.keys.dead.clone() } else { dead.text() },
            idle: idle.number().map(Duration::from_millis),
            known: known.count() == 1,
            owner: (!owner.is_nil()).then(|| owner.text()),
            paused: paused.count() == 1,
            consumers: consumers.items().map(Reply::parts).map(consumer).collect(),
            pending: pending.count(),
            oldest_pending: oldest.id(),
            deleted: deleted.count(),
            replaying: replaying.count(),
            has_staged_outputs: targets.count() > 0,
            wrong_types: wrong_types.items().map(|key| key.text()).collect(),
            has_gate_keys: gate_keys.count() > 0,
        })
    }

    pub(crate) async fn inspect_gate(&self) -> Result<GateFacts> {
        let mut call = self.prepare(lua!("admin/inspect_gate" with "pending", "group", "turns"));
        call.key(&[FlowKey::Turns, FlowKey::Gate, FlowKey::Breaker].map(|key| self.keys.flow(key))).arg(BUSIEST_KEYS);
        let [limit, reason, breaker, set_aside, busiest] = self.run(&call).await?.parts();
        let (limit_throttle_key, mut throttled_for) =
            (Some(limit.text()).filter(|key| !key.is_empty()), Duration::ZERO);
        for key in limit_throttle_key.iter().chain([&self.keys.throttle]) {
            throttled_for = throttled_for.max(self.store.throttle(key, Duration::ZERO).await?);
        }
        Ok(GateFacts {
            throttled_for,
            limit_throttle_key,
            wait_reason: reason.text(),
            is_breaker_open: breaker.count() == 1,
            set_aside: set_aside.count(),
            busiest_keys: busiest.pairs().map(|(key, count)| (key.text(), count.count())).collect(),
        })
    }

    /// Closes the breaker, and ends the throttle of the group and of its limit.
    pub(crate) async fn open_gate(&self) -> Result<()> {
        let own = [self.keys.throttle.clone(), self.keys.flow(FlowKey::Breaker), self.keys.flow(FlowKey::Tried)];
        for key in own.into_iter().chain(self.inspect_gate().await?.limit_throttle_key) {
            self.store.run(keys::slot(&key), command!("DEL", &key)).await?;
        }
        Ok(())
    }

    /// The failure record of each entry, and the time until it is due.
    pub(crate) async fn records(
        &self,
        entry_refs: impl IntoIterator<Item = EntryRef>,
    ) -> Result<Vec<(FailureRecord, Option<Due>)>> {
        let mut call = self.prepare(lua!("admin/read_records" with "pending", "group"));
        entry_refs.into_iter().for_each(|entry_ref| _ = call.arg(entry_ref.to_string()));
        let [now, records] = self.run(&call).await?.parts();
        let due = |score: Reply| match !score.is_nil() && score.number().is_none() {
            true => Some(Due::InTurn),
            false => score.number().map(|due| Due::In(Duration::from_millis(due.saturating_sub(now.count())))),
        };
        let record = |[record, score]: [Reply; 2]| (FailureRecord::parse(record.bytes()), due(score));
        Ok(records.items().map(Reply::parts).map(record).collect())
    }

    /// Returns the word that `retry_now.lua` answers with.
    pub(crate) async fn retry_now(&self, id: EntryId, is_forced: bool) -> Result<String> {
        let mut call = self.prepare(lua!("admin/retry_now" with "pending", "group", "terms"));
        Ok(self.run(call.key(&self.keys.info).arg(id.to_string()).arg(u8::from(is_forced))).await?.text())
    }

    pub(crate) async fn set_paused(&self, paused: bool) -> Result<()> {
        let command = if paused { command!("SET", &self.keys.paused, 1) } else { command!("DEL", &self.keys.paused) };
        self.store.run(self.keys.slot, command).await.map(drop)
    }
}
