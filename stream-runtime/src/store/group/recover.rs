//! Finds and takes entries that are due or abandoned.

use std::time::Duration;

use super::{ConsumerRole, EntryRef, GroupStore};
use crate::entry::{Entry, EntryId};
use crate::retry::verdict::FailureRecord;
use crate::store::reply::{Flat, PackedFields, command, replies};
use crate::store::script::{arguments, scripts};
use crate::store::{Result, millis};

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

replies! {
    Taken: |reply| {
        let mut taken = Self::default();
        for (entry_ref, deliveries, record, fields) in reply.read::<Flat<(EntryRef, _, _, Option<PackedFields>)>>()?.0 {
            match fields {
                Some(fields) => taken.claimed.push(Claimed { entry_ref, deliveries, record, entry: fields.with_id(entry_ref.id) }),
                None => taken.lost.push(entry_ref),
            }
        }
        Some(taken)
    };
    Holder { replay, name, pending, idle }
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

arguments! {
    for Pending: |it, call, store| (it.entry_ref, &it.owner, it.deliveries).add_to(call, store);
    for Holder: |it, call, store| (it.replay, &it.name).add_to(call, store);
}

scripts! { impl GroupStore;
    fn summarize() -> Option<(EntryId, Option<EntryId>, u64, Vec<Holder>)>
        = "group/summarize_pending" with pending, group, keyed, terms;
    /// Takes those of `rows` that are unchanged and still idle, until `most_bytes` are used up. Also returns how many
    /// rows it got to.
    pub(crate) fn claim(consumer: &str, most_bytes: usize, min_idle: Duration, is_delivery: bool, rows: &[Pending])
        -> (Taken, usize) = large "group/claim" with pending, group, lookup, deliver;
    fn take_chosen(consumer: &str, most_bytes: usize, most: usize, choice: &str, luck: f64) -> (Taken, Option<Duration>)
        = large "group/take_due" with pending, group, lookup, deliver [tried];
    pub(crate) fn reschedule(entries: &[EntryRef]) -> () = "group/reschedule" with pending, group;
}

impl GroupStore {
    /// Returns `None` while the group does not exist.
    pub(crate) async fn summarize_pending(&self) -> Result<Option<PendingSummary>> {
        Ok(self.summarize().await?.map(|(position, oldest, scheduled, holders)| PendingSummary {
            settled_up_to: oldest.map_or(position, EntryId::previous),
            position,
            scheduled,
            holders,
        }))
    }

    /// A page of the pending list, of one consumer or of all. A `min_idle` makes Redis scan until the page is full.
    pub(crate) async fn pending(
        &self,
        EntryRef { replay, id: after }: EntryRef,
        consumer: Option<&str>,
        min_idle: Duration,
        count: usize,
    ) -> Result<Vec<Pending>> {
        let (idle, start) = ((!min_idle.is_zero()).then(|| ("IDLE", millis(min_idle))), format!("({after}"));
        let list = command!("XPENDING", self.stream(replay), &self.keys.group, idle, start, "+", count, consumer);
        let rows: Vec<(_, _, i64, _)> = match self.ask(list).await {
            Err(error) if error.code() == "NOGROUP" || (replay && error.code() == "WRONGTYPE") => Vec::new(),
            rows => rows?,
        };
        // An entry that XNACK has released has the idle time -1.
        let row = |(id, owner, idle, deliveries): (_, _, i64, _)| Pending {
            entry_ref: EntryRef { replay, id },
            owner,
            idle: Duration::from_millis(idle.max(0) as u64),
            deliveries,
        };
        Ok(rows.into_iter().map(row).collect())
    }

    /// Takes entries that are due. Also returns the time until the next is.
    pub(crate) async fn take_due(
        &self,
        count: usize,
        bytes: usize,
        choice: Choice,
    ) -> Result<(Taken, Option<Duration>)> {
        let choice = match choice {
            Choice::LongestDue => "",
            Choice::Newest => "newest",
            Choice::Random => "random",
        };
        self.take_chosen(self.name(ConsumerRole::Recovery), bytes, count, choice, fastrand::f64()).await
    }
}
