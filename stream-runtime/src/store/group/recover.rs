//! Finds and takes entries that are abandoned in the pending list.

use std::time::Duration;

use super::{EntryRef, GroupStore};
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
    Holder { name, pending, idle }
}

pub(crate) struct PendingSummary {
    pub(crate) settled_up_to: EntryId,
    /// The last id that was delivered.
    pub(crate) position: EntryId,
    /// Whether some entry is marked as waiting, and has nothing in the room.
    pub(crate) has_stray_markers: bool,
    /// Whether some entry in the room lacks its copy or its due time.
    pub(crate) needs_repair: bool,
    pub(crate) holders: Vec<Holder>,
}

/// A consumer that has pending entries .
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Holder {
    /// Empty for the entries that have no owner.
    pub(crate) name: String,
    pub(crate) pending: u64,
    /// How long its leases last.
    pub(crate) idle: Duration,
}

arguments! {
    for Pending: |it, call, store| (it.entry_ref, &it.owner, it.deliveries).add_to(call, store);
    for Holder: |it, call, store| it.name.add_to(call, store);
}

type Summary = (EntryId, Option<EntryId>, bool, bool, Vec<Holder>);

scripts! { impl GroupStore;
    fn summarize() -> Option<Summary> = "group/summarize_pending" with pending, room, terms;
    /// Takes those of `rows` that are unchanged and still idle, until `most_bytes` are used up. Also returns how many
    /// rows it got to.
    pub(crate) fn claim(consumer: &str, most_bytes: usize, min_idle: Duration, is_delivery: bool, rows: &[Pending])
        -> (Taken, usize) = large "group/claim" with pending, room, lookup [old_failures];
}

impl GroupStore {
    /// Returns `None` while the group does not exist.
    pub(crate) async fn summarize_pending(&self) -> Result<Option<PendingSummary>> {
        Ok(self.summarize().await?.map(|(position, oldest, has_stray_markers, needs_repair, holders)| PendingSummary {
            settled_up_to: oldest.map_or(position, EntryId::previous),
            position,
            has_stray_markers,
            needs_repair,
            holders,
        }))
    }

    /// A page of the pending list, of one consumer or of all. A `min_idle` makes Redis scan until the page is full.
    pub(crate) async fn pending(
        &self,
        after: EntryId,
        consumer: Option<&str>,
        min_idle: Duration,
        count: usize,
    ) -> Result<Vec<Pending>> {
        let (idle, start) = ((!min_idle.is_zero()).then(|| ("IDLE", millis(min_idle))), format!("({after}"));
        let list = command!("XPENDING", &self.keys.stream, &self.keys.group, idle, start, "+", count, consumer);
        let rows: Vec<(_, _, i64, _)> = match self.ask(list).await {
            Err(error) if error.code() == "NOGROUP" => Vec::new(),
            rows => rows?,
        };
        // An entry that XNACK has released has the idle time -1.
        let row = |(id, owner, idle, deliveries): (EntryId, _, i64, _)| Pending {
            entry_ref: id.into(),
            owner,
            idle: Duration::from_millis(idle.max(0) as u64),
            deliveries,
        };
        Ok(rows.into_iter().map(row).collect())
    }
}
