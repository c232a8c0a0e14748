//! The pending list of a group.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};
use serde::Serialize;

use super::status::process_of;
use super::{GroupAdmin, Pages, Progress, millis};

use crate::entry::Redaction;
use crate::store::{CursorStore, EntryRef, GroupStore, Pending, RoomRecord, WAITING};
use crate::{DeadLetter, Entry, EntryId, Error};

const PAGE: usize = 256;
/// A search for one state gives up for now after this many entries in other states.
const MAX_PASSED_OVER: usize = 2048;
/// With more consumers than this, reading the whole pending list is quicker than reading each one's.
const MAX_LISTED_CONSUMERS: usize = 64;
const MAX_LISTED_LEASES: usize = 2048;

/// A partition, or 0, and an entry in it. The pending list is read in this order.
pub(crate) type PendingPosition = (u32, EntryRef);

/// What a [`PendingEntry`] waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum PendingState {
    /// A consumer holds it, or has abandoned it.
    Held,
    /// It waits for a retry, for a worker, or behind an earlier entry of its `order_by` key.
    Waiting,
    /// Its handler has deferred it. That is no failure.
    Deferred,
    /// It is set aside until its key has its turn, and room under its limits.
    SetAside,
}

impl PendingState {
    #[cfg(feature = "dashboard")]
    pub(crate) const ALL: [Self; 4] = [Self::Held, Self::Waiting, Self::Deferred, Self::SetAside];
}

impl std::fmt::Display for PendingState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(["held", "waiting", "deferred", "set aside"][*self as usize])
    }
}

/// An entry that has been delivered and not settled.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PendingEntry {
    /// The stream that holds it, or the dead-letter stream for a replayed entry.
    pub stream: String,
    /// Its id there.
    pub id: EntryId,
    /// Its partition, if the stream has any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<u32>,
    /// The consumer that holds it, or `_waiting`.
    pub owner: String,
    /// The time since it was delivered or renewed.
    #[serde(rename = "idle_ms", serialize_with = "millis")]
    pub idle: Duration,
    /// How often Redis has delivered it.
    pub deliveries: u64,
    /// How often it has failed.
    pub failures: u32,
    /// Its last error.
    pub last_error: Option<String>,
    /// What it waits for.
    pub state: PendingState,
    /// Why it waits: `retry`, `deferred`, `replay`, `turn`, `key_limit`, `behind_key`, `behind_copy`, `breaker`, `halted`, `interrupted`,
    /// `surplus`, `outage`, or for its steps `step_retry`, `sleep`, `signal` or `children`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// The key in whose lane it waits. One of over 200 bytes is cut short.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(skip)]
    pub(crate) is_replayed: bool,
    /// The time until it runs again.
    #[serde(rename = "due_in_ms", serialize_with = "millis")]
    pub due_in: Option<Duration>,
}

/// How many of one consumer's entries have been idle for how long.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct IdleSpread {
    /// Its name.
    pub consumer: String,
    /// Idle for less than 1 s.
    pub under_1s: u64,
    /// From 1 s to 10 s.
    pub under_10s: u64,
    /// From 10 s to a minute.
    pub under_1m: u64,
    /// From 1 to 10 minutes.
    pub under_10m: u64,
    /// 10 minutes or more.
    pub longer: u64,
}

/// What [`GroupAdmin::retry`] did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Retried {
    /// The entry is due now.
    Due,
    /// A live consumer holds it.
    Held,
    /// It waits for an earlier entry, and has no due time of its own.
    Blocked,
    /// It has been deleted from its stream.
    Deleted,
    /// No such entry is pending.
    NotPending,
    /// The group is another program's, which would never take the entry from where retries wait.
    NoWorker,
}

/// What follows the entry's id in a sentence.
impl std::fmt::Display for Retried {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Due => "is due now",
            Self::Held => "is held by a live consumer; `streamctl retry --force` takes it, and it may then run twice",
            Self::Blocked => "waits for an earlier entry; retry that one",
            Self::Deleted => "has been deleted from its stream, and cannot run",
            Self::NotPending => "is not pending; if it is a dead letter, replay it",
            Self::NoWorker => {
                "is left alone: no stream-runtime worker has retried in this group, so nobody would run it"
            }
        })
    }
}

impl PendingEntry {
    pub(crate) fn position(&self) -> PendingPosition {
        (self.partition.unwrap_or(0), EntryRef { replay: self.is_replayed, id: self.id })
    }
}

pub(super) async fn describe(
    store: &GroupStore,
    redaction: &Redaction,
    rows: Vec<Pending>,
) -> Result<Vec<PendingEntry>, Error> {
    if rows.is_empty() {
        return Ok(Vec::new());
    }
    let records = store.records(&Vec::from_iter(rows.iter().map(|row| row.entry_ref))).await?;
    let entry = |(row, record): (Pending, Option<RoomRecord>)| {
        let failures = record.as_ref().map(|it| it.failures.clone()).unwrap_or_default();
        let in_room = record.filter(|_| row.owner == WAITING);
        let owner = in_room.as_ref().map(|it| &it.owner).filter(|owner| !owner.is_empty()).unwrap_or(&row.owner);
        let cause = in_room.as_ref().filter(|_| owner == WAITING).map(|it| it.cause.clone());
        PendingEntry {
            stream: store.store.prefix().short(if row.entry_ref.replay {
                &store.keys.dead
            } else {
                &store.keys.stream
            }),
            state: match cause.as_deref() {
                _ if owner != WAITING => PendingState::Held,
                Some("turn" | "key_limit") => PendingState::SetAside,
                Some("sleep" | "signal" | "children") => PendingState::Waiting,
                _ if failures.deferred => PendingState::Deferred,
                _ => PendingState::Waiting,
            },
            is_replayed: row.entry_ref.replay,
            id: row.entry_ref.id,
            partition: store.keys.partition,
            owner: process_of(owner).to_owned(),
            idle: row.idle,
            deliveries: in_room.as_ref().map_or(row.deliveries, |it| it.deliveries).max(failures.failures.into()),
            failures: failures.failures,
            last_error: Some(failures.error).filter(|error| !error.is_empty()),
            due_in: in_room.as_ref().and_then(|it| it.due_in),
            key: in_room.as_ref().and_then(RoomRecord::key),
            cause,
        }
    };
    let mut entries = Vec::from_iter(rows.into_iter().zip(records).map(entry));
    for it in entries.iter_mut().filter(|it| !redaction.is_empty() && (it.last_error.is_some() || it.key.is_some())) {
        if let Some(fields) = fields_of(store, it.position().1).await? {
            it.last_error = it.last_error.take().map(|error| redaction.text(&fields, error));
            it.key = it.key.take().map(|key| redaction.text(&fields, key));
        }
    }
    Ok(entries)
}

async fn fields_of(store: &GroupStore, entry_ref: EntryRef) -> Result<Option<Entry>, Error> {
    let stored = match store.copy_of(entry_ref).await? {
        None if !entry_ref.replay => store.store.entry(&store.keys.stream, entry_ref.id).await?,
        copy => copy,
    };
    let replayed = stored.as_ref().filter(|_| entry_ref.replay).and_then(DeadLetter::parse);
    Ok(replayed.map(|letter| letter.entry).or(stored))
}

/// The next rows of the stream's entries or of the replayed ones. It leaves out the consumers that cannot have an entry in
/// this state.
async fn rows_after(
    store: &GroupStore,
    after: EntryRef,
    state: Option<PendingState>,
    count: usize,
) -> Result<Vec<Pending>, Error> {
    let consumers = match state {
        _ if after.replay => Vec::new(),
        None => vec![None],
        Some(PendingState::Held) => {
            let holders = store
                .summarize_pending()
                .await?
                .into_iter()
                .flat_map(|summary| summary.holders)
                .filter(|it| it.name != WAITING);
            let names = Vec::from_iter(holders.map(|holder| Some(holder.name).filter(|name| !name.is_empty())));
            if names.len() > MAX_LISTED_CONSUMERS || names.contains(&None) { vec![None] } else { names }
        }
        Some(_) => vec![Some(WAITING.to_owned())],
    };
    let in_room = |entry_ref| Pending { entry_ref, owner: WAITING.to_owned(), idle: Duration::ZERO, deliveries: 0 };
    let mut rows = Vec::new();
    if state.is_none_or(|state| state == PendingState::Held) {
        // A marker is idle since its entry first waited, which says nothing about a lease in the room.
        let leased = store.leases(MAX_LISTED_LEASES).await?.into_iter().map(|lease| lease.entry_ref);
        rows.extend(leased.filter(|it| *it > after && it.replay == after.replay).map(in_room));
    }
    let lists = consumers.iter().map(|consumer| store.pending(after.id, consumer.as_deref(), Duration::ZERO, count));
    rows.extend(try_join_all(Vec::from_iter(lists)).await?.into_iter().flatten());
    rows.extend(store.unlisted(after, count).await?.into_iter().map(in_room));
    if rows.is_empty() && after == EntryId::ZERO.into() {
        rows.extend(CursorStore(store.clone()).inspect().await?.waiting.filter(|it| !it.replay).map(in_room));
    }
    rows.sort_by_key(|row| row.entry_ref);
    rows.dedup_by_key(|row| row.entry_ref);
    rows.truncate(count);
    Ok(rows)
}

impl GroupAdmin {
    /// Up to `count` entries after a position, and the position to go on from. Its cost does not grow with the list.
    pub(crate) async fn pending_page(
        &self,
        after: Option<PendingPosition>,
        state: Option<PendingState>,
        count: usize,
    ) -> Result<(Vec<PendingEntry>, Option<PendingPosition>), Error> {
        let (mut entries, mut passed_over) = (Vec::<PendingEntry>::new(), 0);
        for (store, replay) in Vec::from_iter(self.partitions.iter().flat_map(|store| [(store, false), (store, true)]))
        {
            let start = (store.keys.partition.unwrap_or(0), EntryRef { replay, id: EntryId::ZERO });
            let mut at = after.map_or(start, |after| after.max(start));
            while (at.0, at.1.replay) == (start.0, replay) {
                let wanted = if state.is_some() { PAGE } else { PAGE.min(count + 1 - entries.len()) };
                let page = describe(store, &self.redaction, rows_after(store, at.1, state, wanted).await?).await?;
                let is_last = page.len() < wanted;
                for entry in page {
                    if entries.len() == count || passed_over == MAX_PASSED_OVER {
                        let last =
                            if entries.len() == count { entries.last().map(PendingEntry::position) } else { None };
                        return Ok((entries, last.or(Some(at))));
                    }
                    at = entry.position();
                    if state.is_none_or(|state| state == entry.state) { entries.push(entry) } else { passed_over += 1 }
                }
                if is_last {
                    break;
                }
            }
        }
        Ok((entries, None))
    }

    /// The entries of [`pending`](Self::pending) that are in this state.
    pub fn pending_in(&self, state: PendingState) -> Pages<PendingEntry> {
        self.pages_of(Some(state))
    }

    fn pages_of(&self, state: Option<PendingState>) -> Pages<PendingEntry> {
        let next = move |(group, after): (Self, Option<Option<PendingPosition>>)| async move {
            let Some(after) = after else { return Ok(None) };
            let (entries, rest) = group.pending_page(after, state, PAGE).await?;
            Ok(Some((entries, (group, rest.map(Some)))))
        };
        Pages(stream::try_unfold((self.clone(), Some(None)), next).boxed())
    }

    /// One pending or waiting entry, with its fields unless it has no copy and has been deleted from its stream.
    ///
    /// It refuses an id that is pending in several partitions: name the [`partition`](Self::partition).
    pub async fn pending_entry(&self, id: EntryId) -> Result<Option<(PendingEntry, Option<Entry>)>, Error> {
        let Some(store) = self.partition_that_has(id).await? else { return Ok(None) };
        let Some(pending) = describe(store, &self.redaction, rows_of(store, id).await?).await?.into_iter().next()
        else {
            return Ok(None);
        };
        let fields = fields_of(store, pending.position().1).await?;
        Ok(Some((pending, fields.map(|entry| self.redaction.entry(entry)))))
    }

    pub(super) async fn partition_that_has(&self, id: EntryId) -> Result<Option<&GroupStore>, Error> {
        let mut partitions = Vec::new();
        for store in &self.partitions {
            partitions.extend((self.partitions.len() == 1 || !rows_of(store, id).await?.is_empty()).then_some(store));
        }
        match partitions[..] {
            [] | [_] => Ok(partitions.pop()),
            _ => {
                Err(Error::Ambiguous { id, partitions: partitions.iter().filter_map(|it| it.keys.partition).collect() })
            }
        }
    }

    /// Every pending and waiting entry, oldest first. Looking changes nothing.
    pub fn pending(&self) -> Pages<PendingEntry> {
        self.pages_of(None)
    }

    /// The idle times of each consumer's entries, among about the oldest `sample`. Waiting entries are left out.
    pub async fn idle_spread(&self, sample: u64, mut progress: impl FnMut(Progress)) -> Result<Vec<IdleSpread>, Error> {
        let mut total = 0;
        for store in &self.partitions {
            let facts = store.inspect().await?;
            total += facts.pending + facts.waiting + facts.set_aside;
        }
        let (mut pages, mut spreads, mut seen) = (self.pending(), BTreeMap::<_, IdleSpread>::new(), 0);
        while seen < sample
            && let Some(rows) = pages.next_page().await?
        {
            seen += rows.len() as u64;
            progress(Progress { seen, total: total.min(sample).max(seen), removed: 0, spared: 0 });
            for row in rows.iter().filter(|row| row.owner != WAITING) {
                let spread = spreads.entry(row.owner.clone()).or_default();
                *match row.idle.as_secs() {
                    0 => &mut spread.under_1s,
                    1..10 => &mut spread.under_10s,
                    10..60 => &mut spread.under_1m,
                    60..600 => &mut spread.under_10m,
                    _ => &mut spread.longer,
                } += 1;
            }
        }
        Ok(spreads.into_iter().map(|(consumer, spread)| IdleSpread { consumer, ..spread }).collect())
    }

    /// Makes a waiting or abandoned entry due now. With `force` it is also taken from a live consumer, whose run goes
    /// on.
    ///
    /// It refuses an id that is pending in several partitions: name the [`partition`](Self::partition).
    pub async fn retry(&self, id: EntryId, force: bool) -> Result<Retried, Error> {
        let Some(store) = self.partition_that_has(id).await? else { return Ok(Retried::NotPending) };
        // A worker may have joined since this handle was made.
        let idle = if self.idle.is_some() { self.idle } else { store.inspect().await?.idle };
        if idle.is_none() {
            return Ok(Retried::NoWorker);
        }
        Ok(match store.retry_now(id, force).await?.as_str() {
            "due" => Retried::Due,
            "held" => Retried::Held,
            "blocked" => Retried::Blocked,
            "deleted" => Retried::Deleted,
            _ => Retried::NotPending,
        })
    }
}

/// The rows with this id, of an entry of the stream and of a replayed one.
pub(super) async fn rows_of(store: &GroupStore, id: EntryId) -> Result<Vec<Pending>, Error> {
    let (own, replayed) = tokio::try_join!(row_of(store, id.into()), row_of(store, EntryRef { replay: true, id }))?;
    Ok(own.into_iter().chain(replayed).collect())
}

pub(super) async fn row_of(store: &GroupStore, entry_ref: EntryRef) -> Result<Option<Pending>, Error> {
    let first = rows_after(store, EntryRef { id: entry_ref.id.previous(), ..entry_ref }, None, 1).await?.pop();
    Ok(first.filter(|row| row.entry_ref == entry_ref))
}
