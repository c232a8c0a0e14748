//! A stream's scheduled messages, and its cron.

use std::collections::VecDeque;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::StreamExt;
use futures_util::future::try_join_all;
use serde::Serialize;

use super::{Admin, Pages, millis, not_found};
use crate::codec::Action;
use crate::entry::Redaction;
use crate::store::partitions::{Partition, names};
use crate::store::{CronRecord, ScheduleStore};
use crate::{Entry, EntryId, Error};

const PAGE: usize = 256;

/// A message that waits for its time.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ScheduledMessage {
    /// The key under which it was scheduled.
    pub key: String,
    /// Its partition, if the stream has any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<u32>,
    /// When it is due.
    #[serde(rename = "due_at_ms", serialize_with = "unix_millis")]
    pub due_at: SystemTime,
    /// The time until then by Redis's clock, which is zero once it is due.
    #[serde(rename = "due_in_ms", serialize_with = "millis")]
    pub due_in: Duration,
}

/// A stream's cron, as its last worker had it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CronStatus {
    /// Its expression.
    pub expression: String,
    /// Its time zone.
    pub zone: String,
    /// The time of its last tick.
    #[serde(rename = "last_ms", serialize_with = "unix_millis")]
    pub last: Option<SystemTime>,
    /// The time of its next tick. It lies in the past while no worker runs.
    #[serde(rename = "next_ms", serialize_with = "unix_millis")]
    pub next: Option<SystemTime>,
    /// Whether that was more than 5 s ago.
    pub overdue: bool,
}

fn time(unix_millis: u64) -> SystemTime {
    UNIX_EPOCH.checked_add(Duration::from_millis(unix_millis)).unwrap_or(UNIX_EPOCH)
}

fn unix_millis<S: serde::Serializer>(time: &(impl Into<Option<SystemTime>> + Copy), to: S) -> Result<S::Ok, S::Error> {
    millis(&(*time).into().and_then(|time: SystemTime| time.duration_since(UNIX_EPOCH).ok()), to)
}

impl CronStatus {
    pub(super) fn new(CronRecord { expression, zone, last, next }: CronRecord, now: u64) -> Self {
        let overdue = next.is_some_and(|next| next.saturating_add(5000) < now);
        Self { expression, zone, overdue, last: last.map(time), next: next.map(time) }
    }
}

/// Operates the scheduled messages of one stream, from [`Admin::scheduled`].
#[derive(Clone)]
pub struct ScheduleAdmin {
    partitions: Vec<ScheduleStore>,
    redaction: Redaction,
}

impl Admin {
    /// Finds the scheduled messages of a stream.
    pub async fn scheduled(&self, stream: &str) -> Result<ScheduleAdmin, Error> {
        let key = self.store.prefix().full(stream);
        let count = self.store.partition_count(&key).await?;
        if count.is_none() {
            self.existing(stream).await?;
        }
        Ok(ScheduleAdmin {
            redaction: self.redaction(stream).await?,
            partitions: names(&key, count).iter().map(|it| ScheduleStore::new(&self.store, it)).collect(),
        })
    }

    /// Adds a tick for the present time to a stream that has a cron, and returns its id. The cron's own ticks go on.
    pub async fn fire_cron(&self, stream: &str) -> Result<EntryId, Error> {
        Ok(self.cron_of(stream).await?.fire(Duration::ZERO).await?.unwrap_or_default())
    }

    /// Forgets the cron of a handler that is gone from the code. A worker that still has it records it again.
    pub async fn remove_cron(&self, stream: &str) -> Result<(), Error> {
        Ok(self.cron_of(stream).await?.remove_cron().await?)
    }

    pub(crate) async fn cron_of(&self, stream: &str) -> Result<ScheduleStore, Error> {
        let facts = self.existing(stream).await?;
        if facts.schedule.cron.is_none() {
            let streams = self.overview().await?.streams.into_iter().filter(|other| other.cron.is_some());
            return Err(not_found(format!("cron on stream {stream:?}"), streams.map(|other| other.stream)));
        }
        Ok(ScheduleStore::new(&self.store, &facts.name))
    }
}

fn partition_of(store: &ScheduleStore) -> Option<u32> {
    Partition::parse(&store.stream).map(|partition| partition.index)
}

fn message(store: &ScheduleStore, key: String, now: u64, due: u64) -> ScheduledMessage {
    let due_in = Duration::from_millis(due.saturating_sub(now));
    ScheduledMessage { key, partition: partition_of(store), due_at: time(due), due_in }
}

/// One partition's part in a listing.
struct Listing {
    store: ScheduleStore,
    fetched: usize,
    ahead: VecDeque<ScheduledMessage>,
    has_more: bool,
}

impl Listing {
    async fn refill(&mut self) -> Result<(), Error> {
        if self.ahead.is_empty() && self.has_more {
            let (rows, now) = tokio::try_join!(self.store.list(self.fetched, PAGE), self.store.now())?;
            (self.fetched, self.has_more) = (self.fetched + rows.len(), rows.len() == PAGE);
            self.ahead.extend(rows.into_iter().map(|(key, due)| message(&self.store, key, now, due)));
        }
        Ok(())
    }
}

/// Merges the partitions until one of them needs its next page.
async fn next_page(mut listings: Vec<Listing>) -> Result<Option<(Vec<ScheduledMessage>, Vec<Listing>)>, Error> {
    try_join_all(Vec::from_iter(listings.iter_mut().map(Listing::refill))).await?;
    let mut page = Vec::new();
    while listings.iter().all(|listing| !listing.ahead.is_empty() || !listing.has_more)
        && let Some(first) = listings.iter_mut().filter(|it| !it.ahead.is_empty()).min_by_key(|it| it.ahead[0].due_at)
    {
        page.extend(first.ahead.pop_front());
    }
    Ok((!page.is_empty()).then_some((page, listings)))
}

impl ScheduleAdmin {
    /// The same on one partition only, from 0. A key is unique only within its partition.
    pub fn partition(&self, partition: u32) -> Result<Self, Error> {
        let Some(store) = self.partitions.iter().find(|store| partition_of(store) == Some(partition)) else {
            let others = self.partitions.iter().filter_map(|store| Some(partition_of(store)?.to_string()));
            return Err(not_found(format!("partition {partition}"), others));
        };
        Ok(Self { partitions: vec![store.clone()], redaction: self.redaction.clone() })
    }

    /// The messages by their due times. While messages are added or moved, a long listing may skip or repeat some.
    pub fn list(&self) -> Pages<ScheduledMessage> {
        self.list_after(0)
    }

    /// Leaves out the first messages of each partition.
    pub(crate) fn list_after(&self, skipped: usize) -> Pages<ScheduledMessage> {
        let begin = |store: &ScheduleStore| Listing {
            store: store.clone(),
            fetched: skipped,
            ahead: VecDeque::new(),
            has_more: true,
        };
        Pages(futures_util::stream::try_unfold(Vec::from_iter(self.partitions.iter().map(begin)), next_page).boxed())
    }

    /// The message with this key, and its fields as an entry that has no id yet.
    ///
    /// This and the methods below refuse a key that occurs in several partitions: name the
    /// [`partition`](Self::partition).
    pub async fn get(&self, key: &str) -> Result<Option<(ScheduledMessage, Entry)>, Error> {
        let found = self.find(key).await?;
        Ok(found
            .map(|(store, (now, due, entry))| (message(store, key.to_owned(), now, due), self.redaction.entry(entry))))
    }

    /// Up to 20 keys that hold this text, each with its partition if the stream has any.
    pub async fn keys_containing(&self, text: &str) -> Result<Vec<(String, Option<u32>)>, Error> {
        let mut found = Vec::new();
        for store in &self.partitions {
            let mut position = Some(0);
            while let Some(from) = position.filter(|_| found.len() < 20) {
                let (keys, next) = store.keys_containing(text.trim(), from).await?;
                found.extend(keys.into_iter().map(|key| (key, partition_of(store))));
                position = next;
            }
        }
        found.sort();
        found.truncate(20);
        Ok(found)
    }

    /// Returns `true` if the message will never be added, and `false` if there is no such message any more.
    pub async fn cancel(&self, key: &str) -> Result<bool, Error> {
        let Some((store, _)) = self.find(key).await? else { return Ok(false) };
        Ok(store.change(&Action::Cancel { key: key.to_owned() }).await.map_err(|(error, _)| error)?)
    }

    /// Adds the message to its stream now, and not again. Returns `false` if there is no such message any more.
    pub async fn send_now(&self, key: &str) -> Result<bool, Error> {
        let Some((store, _)) = self.find(key).await? else { return Ok(false) };
        Ok(store.send_now(key).await?)
    }

    async fn find(&self, key: &str) -> Result<Option<(&ScheduleStore, (u64, u64, Entry))>, Error> {
        let read = try_join_all(Vec::from_iter(self.partitions.iter().map(|store| store.read(key)))).await?;
        let mut found = Vec::from_iter(self.partitions.iter().zip(read).filter_map(|(store, it)| Some((store, it?))));
        if found.len() > 1 {
            let partitions =
                Vec::from_iter(found.iter().filter_map(|(store, _)| Some(partition_of(store)?.to_string())));
            let problem = format!(
                "the key {key:?} occurs in partitions {}; name one, with --partition or `ScheduleAdmin::partition`",
                partitions.join(", ")
            );
            return Err(Error::Partitions { problem });
        }
        Ok(found.pop())
    }
}

crate::support::text::debug_fields!(ScheduleAdmin {});
