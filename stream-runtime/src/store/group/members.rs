//! The group itself, and its consumers.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{GroupStore, Owner, millis};
use crate::entry::EntryId;
use crate::store::Result;
use crate::store::keys::ScheduleKeys;
use crate::store::reply::{Reply, command};
use crate::store::schedule::Scheduled;
use crate::store::script::{Call, lua};

/// Where to create a group that does not exist.
#[derive(Clone, Copy)]
pub(crate) enum Position {
    Latest,
    After(EntryId),
    /// For a group that has vanished: after this id, or at the beginning if the stream now ends before it.
    Again(EntryId),
}

/// What a process promises about the entries that it holds, and by which other processes judge its leases.
#[derive(Clone, Copy)]
pub(crate) struct Terms {
    pub(crate) idle: Duration,
    /// False for NOACK, which has no replay stream, and leaves the settings to any reliable consumer.
    pub(crate) has_leases: bool,
    /// Whether it runs entries only while it owns their partition.
    pub(crate) keeps_order: bool,
}

pub(crate) struct Joined {
    pub(crate) created: bool,
    pub(crate) has_replay: bool,
    pub(crate) settled_up_to: EntryId,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Polled {
    pub(crate) is_paused: bool,
    pub(crate) is_throttled: bool,
    pub(crate) has_due_times: bool,
    pub(crate) has_staged_outputs: bool,
    pub(crate) scheduled: Scheduled,
}

/// The id up to which a group has settled everything.
pub(super) fn settled_up_to(position: &Reply, oldest_pending: &Reply) -> EntryId {
    oldest_pending.id().map(EntryId::previous).or(position.id()).unwrap_or_default()
}

impl GroupStore {
    /// Creates what is missing, and records the settings that operating tools need.
    pub(crate) async fn join(&self, position: Position, terms: Terms) -> Result<Joined> {
        self.store.check_partition_count(&self.keys.stream).await?;
        let (mut call, idle) =
            (self.prepare(lua!("group/join" with "pending", "group", "terms")), terms.has_leases.then_some(terms.idle));
        self.add_terms(&mut call, terms);
        self.add_start_and_settings(&mut call, position, idle);
        let [created, has_replay, position, oldest] = self.run(&call).await?.parts();
        let settled_up_to = settled_up_to(&position, if idle.is_some() { &oldest } else { &Reply::NIL });
        Ok(Joined { created: created.count() == 1, has_replay: has_replay.count() == 1, settled_up_to })
    }

    fn add_terms(&self, call: &mut Call, Terms { idle, has_leases, keeps_order }: Terms) {
        let mode = match (has_leases, keeps_order) {
            (false, _) => "",
            (true, false) => "plain",
            (true, true) => "ordered",
        };
        call.arg(self.name(Owner::Reader)).arg(mode).arg(millis(idle));
    }

    pub(in crate::store) fn add_start_and_settings(&self, call: &mut Call, position: Position, idle: Option<Duration>) {
        match position {
            Position::Latest => call.arg("$").arg(0),
            Position::After(id) => call.arg(id.to_string()).arg(0),
            Position::Again(id) => call.arg(id.to_string()).arg(1),
        };
        call.key(&self.keys.info)
            .arg(("format", 1))
            .arg(idle.map(|idle| ("dead", &self.keys.dead, "idle", millis(idle))));
    }

    /// It is one plain command as a rule, since it is most of what an idle handler costs.
    pub(crate) async fn poll(&self) -> Result<Polled> {
        let keys = &self.keys;
        let found = match self.count_polled_keys().await {
            // While the slot migrates, what is due or staged cannot be taken anyway.
            Err(error) if error.wants_one_key() => {
                let exists = |key| self.store.run(keys.slot, command!("EXISTS", key));
                2 * exists(&keys.paused).await?.count() + 8 * exists(&keys.throttle).await?.count()
            }
            found => found?,
        };
        let [has_due_times, is_paused, has_staged_outputs, is_throttled] = [1, 2, 4, 8].map(|bit| found & bit > 0);
        let scheduled = Scheduled::from_count(found / 16);
        Ok(Polled { has_due_times, is_paused, is_throttled, has_staged_outputs, scheduled })
    }

    /// EXISTS counts a key as often as it is named, so the sum tells which keys are there. That command is long, and is
    /// sent only once a short one has found any.
    async fn count_polled_keys(&self) -> Result<u64> {
        let (keys, schedule) = (&self.keys, ScheduleKeys::new(&self.keys.stream));
        let count = async |is_weighted: bool| {
            let of_group = [(&keys.retry, 1), (&keys.paused, 2), (&keys.staged, 4), (&keys.throttle, 8)];
            let mut exists = command!("EXISTS");
            for (key, weight) in [(&schedule.times, 16), (&schedule.quiet, 16)].into_iter().chain(of_group) {
                (0..if is_weighted { weight } else { 1 }).for_each(|_| _ = exists.arg(key));
            }
            self.store.run(keys.slot, exists).await.map(|reply| reply.count())
        };
        let mut is_weighted = self.has_polled_keys.load(Relaxed);
        loop {
            let found = count(is_weighted).await?;
            if is_weighted || found == 0 {
                self.has_polled_keys.store(found > 0, Relaxed);
                return Ok(found);
            }
            is_weighted = true;
        }
    }

    pub(crate) async fn ping(&self) -> Result<()> {
        self.store.run(self.keys.slot, command!("EXISTS", &self.keys.stream)).await.map(drop)
    }

    pub(crate) async fn remove_stale_consumers(&self, terms: Terms) -> Result<()> {
        let mut call =
            self.prepare_keyed(lua!("group/remove_stale_consumers" with "pending", "group", "keyed", "terms"));
        self.add_terms(call.key(&self.keys.info), terms);
        self.run(&call).await.map(drop)
    }

    pub(crate) async fn leave(&self) -> Result<()> {
        let mut call = self.prepare(lua!("group/leave" with "pending", "group", "terms"));
        self.run(call.key(&self.keys.info).arg(&self.names[..])).await.map(drop)
    }

    pub(crate) async fn is_drained(&self, noack: bool) -> Result<bool> {
        let mut call = self.prepare(lua!("group/is_drained" with "pending", "group"));
        Ok(self.run(call.key(&self.keys.staged).arg(u8::from(noack))).await?.count() == 1)
    }
}
