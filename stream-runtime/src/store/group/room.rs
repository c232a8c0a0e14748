//! The waiting room: entries enter it, are leased out of it, and are sorted into its lanes.

use std::time::Duration;

use rmp::encode;

use super::{EntryRef, GroupStore, KeyCheck, Lease, LeaseStatus, Pending, SCRIPT_BYTES, SCRIPT_PAGE, Taken};
use crate::entry::Entry;
use crate::retry::verdict::{FailureRecord, WaitCause};
use crate::store::reply::{Flat, Reply, command, replies};
use crate::store::script::{List, Packed, arguments, pack, scripts};
use crate::store::{Result, StoreError, millis};
use crate::support::text;

/// The server copies a larger entry from its stream, so that it need not cross the link again.
const MAX_SENT_BYTES: usize = 16 << 10;
const MAX_KEY_BYTES: usize = 200;
const LEASES_IN_A_PAGE: usize = 2048;

/// The lane of a key.
#[derive(Clone, Copy)]
pub(crate) enum Lane<'a> {
    /// One entry runs at a time, and keeps its place through its retries.
    InOrder(&'a str),
    /// Its entries come back in turn with those of other lanes.
    InTurns(&'a str),
}

impl Lane<'_> {
    /// No name begins with another.
    pub(crate) fn name(self) -> String {
        let (kind, key) = match self {
            Self::InOrder(key) => ('k', key),
            Self::InTurns(key) => ('t', key),
        };
        if key.len() <= MAX_KEY_BYTES {
            return format!("{kind}{}:{key}", key.len());
        }
        let short = format!("{}{}", text::cut(key.to_owned(), MAX_KEY_BYTES), sha1_smol::Sha1::from(key).digest());
        format!("{kind}{}:{short}", short.len())
    }

    pub(in crate::store) fn key_in(name: &str) -> Option<String> {
        Some(name.split_once(':')?.1.to_owned())
    }
}

/// What we know of an entry that may have vanished from both its stream and the pending list.
#[derive(Clone, Copy, Default)]
pub(crate) struct LastCopy {
    /// Nobody can have taken the entry from us, so ours may be the last copy.
    pub(crate) is_surely_ours: bool,
    /// The worker that we took it from may have been only slow, and have settled it since. The same goes for an entry from
    /// the waiting room, which only a settlement removes from there.
    pub(crate) may_be_settled_elsewhere: bool,
    /// A failover may have undone the entry. Its publisher then sends it again, and ours must not count too.
    pub(crate) may_be_undone: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct WaitingEntry<'a> {
    pub(crate) entry_ref: EntryRef,
    pub(crate) lease: Lease,
    /// Without it, the server has to find the entry in its stream.
    pub(crate) entry: Option<&'a Entry>,
    /// Without it, the entry stays ours under a lease in the room.
    pub(crate) wait: Option<(Duration, WaitCause)>,
    /// Without these, it keeps those that it has.
    pub(crate) record: Option<&'a FailureRecord>,
    pub(crate) lane: Option<Lane<'a>>,
    /// Its key, if a newer entry of that supersedes it.
    pub(crate) debounced: Option<&'a str>,
    pub(crate) last_copy: LastCopy,
}

impl<'a> WaitingEntry<'a> {
    /// For an entry that is to stay ours.
    pub(crate) fn held(entry_ref: EntryRef, lease: Lease, entry: Option<&'a Entry>) -> Self {
        Self {
            entry_ref,
            lease,
            entry,
            wait: None,
            record: None,
            lane: None,
            debounced: None,
            last_copy: LastCopy::default(),
        }
    }

    /// What `wait.lua` unpacks. Writing to a `Vec` cannot fail.
    fn packed(&self, owner: &str, must_send_copy: bool) -> Packed {
        let (Self { lease, record, lane, last_copy, .. }, mut to) = (self, Vec::with_capacity(256));
        let copy = self.entry.map(|it| copy_to_send(it, must_send_copy, lease.is_in_room)).unwrap_or_default();
        let (delay, cause) = self.wait.unzip();
        let kept_deliveries = lease.deliveries.saturating_sub(cause.is_some_and(|it| !it.uses_delivery()).into());
        _ = encode::write_str(&mut to, owner);
        for number in [lease.deliveries, kept_deliveries, delay.map_or(0, millis)] {
            _ = encode::write_uint(&mut to, number);
        }
        let [lane, record] = [lane.map(Lane::name), record.map(FailureRecord::stored)].map(Option::unwrap_or_default);
        for text in [cause.map_or("", WaitCause::as_str), &lane, &record] {
            _ = encode::write_str(&mut to, text);
        }
        _ = encode::write_uint(&mut to, self.entry.map_or(0, Entry::size) as u64);
        _ = encode::write_str_len(&mut to, copy.len() as u32);
        to.extend(copy);
        for flag in [last_copy.is_surely_ours, last_copy.may_be_settled_elsewhere, last_copy.may_be_undone] {
            _ = encode::write_bool(&mut to, flag);
        }
        _ = encode::write_str(&mut to, &self.debounced.map(|key| Lane::InTurns(key).name()).unwrap_or_default());
        Packed(to)
    }
}

/// It is empty if the room has a copy already, or the server is to make one.
pub(in crate::store) fn copy_to_send(entry: &Entry, is_needed: bool, is_in_room: bool) -> Vec<u8> {
    let is_sent = is_needed || (!is_in_room && entry.size() <= MAX_SENT_BYTES);
    if is_sent { pack(entry.stored_fields().flat_map(<[_; 2]>::from), entry.size()).0 } else { Vec::new() }
}

/// Which of the entries that are due to take. All but the first take one entry, for a breaker's trial.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Choice {
    LongestDue,
    /// The newest that has not been tried.
    Newest,
    Random,
}

pub(crate) struct TakenDue {
    pub(crate) taken: Taken,
    /// How many of them a worker had left under its lease.
    pub(crate) abandoned: usize,
    pub(crate) next_due_in: Option<Duration>,
    pub(crate) has_old_format: bool,
    /// The entries that have got a slot, each with the lane that is for.
    pub(crate) slots: Flat<(EntryRef, String, KeyCheck)>,
}

pub(crate) struct RoomLoad {
    pub(crate) entries: u64,
    pub(crate) set_aside: u64,
    pub(crate) mean_size: usize,
}

replies! {
    TakenDue { taken, abandoned, next_due_in, has_old_format, slots }
    RoomLoad { entries, set_aside, mean_size }
}

arguments! {
    for Lane<'_>: |it, call, _| call.arg(it.name());
    for Choice: |it, call, _| call.arg(["", "newest", "random"][*it as usize]);
}

scripts! {
    impl GroupStore;
    fn enter(refs: List<'_, EntryRef>, entries: &[Packed]) -> (Vec<LeaseStatus>, u64) = "group/wait" with pending, room, lookup, terms, keys [progress];
    /// `connected_for` is how long Redis has been answering us, and `luck` a random fraction.
    pub(crate) fn take_due(most_bytes: usize, connected_for: Duration, most: usize, choice: Choice, luck: f64) -> TakenDue
        = large "group/take_due" with pending, room, lookup, terms, keys, hand_out, turns [tried];
    fn list_leases(skipped: usize, most: usize) -> Flat<(EntryRef, String, u64, Duration)> = "group/list_leases" with pending, room;
    /// If they are `unused`, their deliveries do not count. Returns how many it has ended.
    pub(crate) fn end_leases(unused: bool, leases: &[Pending]) -> usize = "group/end_leases" with pending, room, terms;
    pub(crate) fn measure_room() -> RoomLoad = "group/measure_room" with pending, room;
    /// Returns where to go on, and whether that is the end.
    pub(crate) fn repair_room(from: &str) -> (String, bool) = "group/repair_room" with pending, room, terms;
    pub(crate) fn reschedule(entries: &[EntryRef]) -> () = "group/reschedule" with pending, room;
    fn hand_out_to_sort(most_bytes: usize, entries: &[EntryRef]) -> (Taken, usize)
        = large "group/read_to_sort" with pending, room, lookup, hand_out;
    fn move_to_lanes(refs: List<'_, EntryRef>, lanes: &[(Option<u64>, Option<Lane<'_>>)]) -> usize = "group/sort_into_lanes" with pending, room;
    /// Returns false if the entry has left the room, or has other failures than these.
    pub(crate) fn swap_failures(entry: EntryRef, before: Option<&FailureRecord>, after: Option<&FailureRecord>) -> bool
        = "group/swap_failures" with pending, room;
    pub(crate) fn note_sorting(program: &str) -> (Option<String>, bool) = "group/note_sorting" with pending, room, ownership;
}

impl GroupStore {
    /// An entry's status is [`LeaseStatus::Trimmed`] only if it has come without its fields.
    pub(crate) async fn wait(&self, entries: &[WaitingEntry<'_>]) -> Result<Vec<LeaseStatus>> {
        Ok(self.wait_and_supersede(entries).await?.0)
    }

    /// Also returns how many entries a newer one of their key has superseded.
    pub(crate) async fn wait_and_supersede(&self, entries: &[WaitingEntry<'_>]) -> Result<(Vec<LeaseStatus>, u64)> {
        let (mut statuses, mut superseded) = self.send_to_room(entries, false).await?;
        let needs_our_copy =
            |at: &usize| statuses.get(*at) == Some(&LeaseStatus::Trimmed) && entries[*at].entry.is_some();
        let trimmed = Vec::from_iter((0..entries.len()).filter(needs_our_copy));
        if !trimmed.is_empty() {
            let again = self.send_to_room(&Vec::from_iter(trimmed.iter().map(|at| entries[*at])), true).await;
            let (again, more) = again.map_err(StoreError::in_doubt)?;
            superseded += more;
            trimmed.into_iter().zip(again).for_each(|(at, status)| statuses[at] = status);
        }
        Ok((statuses, superseded))
    }

    async fn send_to_room(&self, entries: &[WaitingEntry<'_>], with_copies: bool) -> Result<(Vec<LeaseStatus>, u64)> {
        let packed = Vec::from_iter(entries.iter().map(|it| it.packed(self.name(it.lease.role), with_copies)));
        self.enter(List(&Vec::from_iter(entries.iter().map(|it| it.entry_ref))), &packed).await
    }

    /// The leases in the room, up to about `most`. Each is listed as idle for as long as it still lasts.
    pub(crate) async fn leases(&self, most: usize) -> Result<Vec<Pending>> {
        let mut rows = Vec::new();
        loop {
            let Flat(page) = self.list_leases(rows.len(), LEASES_IN_A_PAGE).await?;
            let is_last = page.len() < LEASES_IN_A_PAGE;
            rows.extend(page.into_iter().map(|(entry_ref, owner, deliveries, idle)| Pending {
                entry_ref,
                owner,
                idle,
                deliveries,
            }));
            if is_last || rows.len() >= most {
                return Ok(rows);
            }
        }
    }

    /// A page of the room's entries in no order, and where to go on unless that is the end.
    pub(crate) async fn list_room(&self, from: &str) -> Result<(Vec<EntryRef>, Option<String>)> {
        let scan = command!("HSCAN", &self.keys.records, from, "COUNT", SCRIPT_PAGE);
        let (next, Flat(page)): (String, Flat<(EntryRef, Reply)>) = self.ask(scan).await?;
        Ok((page.into_iter().map(|(entry_ref, _)| entry_ref).collect(), Some(next).filter(|next| next != "0")))
    }

    /// Also returns how many of the entries it got to.
    pub(crate) async fn read_to_sort(&self, entries: &[EntryRef]) -> Result<(Taken, usize)> {
        self.hand_out_to_sort(SCRIPT_BYTES, entries).await
    }

    /// Takes what [`Self::read_to_sort`] has given, with each entry's order key. Returns how many have changed lanes.
    pub(crate) async fn sort_into_lanes(&self, taken: &Taken, keys: &[Option<String>]) -> Result<usize> {
        let lanes =
            taken.claimed.iter().zip(keys).map(|(it, key)| (Some(it.deliveries), key.as_deref().map(Lane::InOrder)));
        self.move_to_lanes(List(&Vec::from_iter(taken.claimed.iter().map(|it| it.entry_ref))), &Vec::from_iter(lanes))
            .await
    }

    pub(crate) async fn sort_into_lane(&self, entry: EntryRef, key: &str) -> Result<()> {
        self.move_to_lanes(List(&[entry]), &[(None, Some(Lane::InOrder(key)))]).await.map(drop)
    }
}
