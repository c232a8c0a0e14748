//! Finds and takes entries that are due or abandoned.

use std::time::Duration;

use super::members::settled_up_to;
use super::{EntryRef, GroupStore, Owner, Terms, millis};
use crate::entry::{Entry, EntryId};
use crate::retry::verdict::FailureRecord;
use crate::store::Result;
use crate::store::keys::FlowKey;
use crate::store::reply::{Reply, command};
use crate::store::script::{Call, lua};

/// A row of the pending list.
#[derive(Clone, Debug)]
pub(crate) struct Pending {
    pub(crate) entry_ref: EntryRef,
    pub(crate) owner: String,
    pub(crate) idle: Duration,
    pub(crate) deliveries: u64,
}

pub(crate) struct Claimed {
    pub(crate) entry_ref: EntryRef,
    pub(crate) deliveries: u64,
    pub(crate) record: Option<FailureRecord>,
    pub(crate) entry: Entry,
}

#[derive(Default)]
pub(crate) struct Taken {
    pub(crate) claimed: Vec<Claimed>,
    /// Deleted while they were pending, and now gone from the pending list too.
    pub(crate) lost: Vec<EntryRef>,
}

/// Which of the entries that are due to take. All but the first take one entry, for a breaker's trial.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Choice {
    LongestDue,
    /// The newest that has not been tried.
    Newest,
    Random,
}

pub(crate) struct PendingSummary {
    pub(crate) settled_up_to: EntryId,
    /// The last id that was delivered.
    pub(crate) position: EntryId,
    /// How many entries have a due time.
    pub(crate) scheduled: u64,
    pub(crate) holders: Vec<Holder>,
}

/// A consumer that has pending entries in one of the two streams.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Holder {
    pub(crate) replay: bool,
    /// Empty for the entries that have no owner.
    pub(crate) name: String,
    pub(crate) pending: u64,
    /// How long its leases last.
    pub(crate) idle: Duration,
}

impl GroupStore {
    /// Returns `None` while the group does not exist.
    pub(crate) async fn summarize_pending(&self, terms: Terms) -> Result<Option<PendingSummary>> {
        let mut call = self.prepare_keyed(lua!("group/summarize_pending" with "pending", "group", "keyed", "terms"));
        let reply =
            self.run(call.key(&self.keys.info).arg(u8::from(terms.keeps_order)).arg(millis(terms.idle))).await?;
        if reply.is_nil() {
            return Ok(None);
        }
        let [position, scheduled, main, replayed] = reply.parts();
        let mut survey = PendingSummary {
            settled_up_to: EntryId::ZERO,
            position: position.id().unwrap_or_default(),
            scheduled: scheduled.count(),
            holders: Vec::new(),
        };
        for (replay, [total, oldest, _, consumers]) in [(false, main.parts()), (true, replayed.parts())] {
            let mut ownerless = total.count();
            for [name, count, idle] in consumers.items().map(Reply::parts) {
                ownerless = ownerless.saturating_sub(count.count());
                survey.holders.push(Holder {
                    replay,
                    name: name.text(),
                    pending: count.count(),
                    idle: Duration::from_millis(idle.count()),
                });
            }
            survey.holders.extend((ownerless > 0).then(|| Holder {
                replay,
                name: String::new(),
                pending: ownerless,
                idle: Duration::ZERO,
            }));
            if !replay {
                survey.settled_up_to = settled_up_to(&position, &oldest);
            }
        }
        Ok(Some(survey))
    }

    /// A page of the pending list, of one consumer or of all. A `min_idle` makes Redis scan until the page is full.
    pub(crate) async fn pending(
        &self,
        EntryRef { replay, id: after }: EntryRef,
        consumer: Option<&str>,
        min_idle: Duration,
        count: usize,
    ) -> Result<Vec<Pending>> {
        let idle = (!min_idle.is_zero()).then(|| ("IDLE", millis(min_idle)));
        let list = command!(
            "XPENDING",
            self.stream(replay),
            &self.keys.group,
            idle,
            format!("({after}"),
            "+",
            count,
            consumer
        );
        let rows = match self.store.run(self.keys.slot, list).await {
            Err(error) if error.code() == "NOGROUP" || (replay && error.code() == "WRONGTYPE") => return Ok(Vec::new()),
            rows => rows?.items().map(Reply::parts),
        };
        let row = |[id, owner, idle, deliveries]: [Reply; 4]| {
            Some(Pending {
                entry_ref: EntryRef { replay, id: id.id()? },
                owner: owner.text(),
                idle: Duration::from_millis(idle.count()),
                deliveries: deliveries.count(),
            })
        };
        Ok(rows.filter_map(row).collect())
    }

    /// Takes those of `rows` that are unchanged and still idle, until `bytes` are used up. Also returns how many rows
    /// it got to.
    pub(crate) async fn claim(
        &self,
        (owner, bytes): (Owner, usize),
        rows: &[Pending],
        min_idle: Duration,
        abandoned: bool,
    ) -> Result<(Taken, usize)> {
        let mut call = self.prepare(lua!("group/claim" with "pending", "group", "lookup", "deliver"));
        call.arg(self.name(owner)).arg(bytes).arg(millis(min_idle)).arg(u8::from(abandoned));
        for row in rows {
            call.arg(row.entry_ref.to_string()).arg(&row.owner).arg(row.deliveries);
        }
        let (taken, looked_at) = self.take(&call).await?;
        Ok((taken, looked_at.count() as usize))
    }

    /// Takes entries that are due. Also returns the time until the next is.
    pub(crate) async fn take_due(
        &self,
        count: usize,
        bytes: usize,
        choice: Choice,
    ) -> Result<(Taken, Option<Duration>)> {
        let mut call = self.prepare(lua!("group/take_due" with "pending", "group", "lookup", "deliver"));
        call.arg(self.name(Owner::Recovery)).arg(bytes).arg(count);
        if choice != Choice::LongestDue {
            let word = if choice == Choice::Newest { "newest" } else { "random" };
            call.key(self.keys.flow(FlowKey::Tried)).arg(word).arg(fastrand::f64());
        }
        let (taken, next) = self.take(&call).await?;
        Ok((taken, next.number().map(Duration::from_millis)))
    }

    pub(crate) async fn reschedule(&self, rows: &[Pending]) -> Result<()> {
        let mut call = self.prepare(lua!("group/reschedule" with "pending", "group"));
        rows.iter().for_each(|row| _ = call.arg(row.entry_ref.to_string()));
        self.run(&call).await.map(drop)
    }

    async fn take(&self, call: &Call) -> Result<(Taken, Reply)> {
        let [rows, rest] = call.run(&self.store.for_large_replies(), self.keys.slot).await?.parts();
        Ok((Taken::parse(rows), rest))
    }
}

impl Taken {
    /// Reads the rows of `deliver.lua`.
    pub(super) fn parse(rows: Reply) -> Self {
        let (mut taken, mut items) = (Self::default(), rows.items());
        while let [Some(entry_ref), Some(deliveries), Some(record), Some(fields)] =
            std::array::from_fn(|_| items.next())
        {
            let Some(entry_ref) = EntryRef::parse(&entry_ref) else { continue };
            if fields.is_nil() {
                taken.lost.push(entry_ref);
                continue;
            }
            // An entry whose fields cannot be read stays pending, for a later sweep.
            let Some(entry) = fields.unpack_entry(entry_ref.id) else { continue };
            let record = (!record.is_nil()).then(|| FailureRecord::parse(record.bytes()));
            taken.claimed.push(Claimed { entry_ref, deliveries: deliveries.count(), record, entry });
        }
        taken
    }
}
