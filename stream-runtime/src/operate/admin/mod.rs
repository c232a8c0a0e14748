//! Sees what is stuck, and repairs it. `streamctl` is a thin shell around this.
//!
//! The reports are `Serialize`, as `streamctl --json` prints them: durations are milliseconds, in fields that end in
//! `_ms`.

#[cfg(feature = "dashboard")]
pub(crate) mod browse;
mod correction;
mod cursor;
pub(crate) mod dead;
mod doctor;
mod erase;
pub(crate) mod filter;
mod find;
mod group;
mod keys;
mod overview;
mod partitions;
pub(crate) mod pending;
pub(crate) mod progress;
mod scan;

mod schedule;
mod status;
mod steps;
mod tail;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::BoxStream;

pub use self::correction::Correction;
pub use self::cursor::CursorStatus;
pub use self::dead::{ErrorCount, Letter, Progress, Removal};
pub use self::doctor::{Finding, Severity};
pub use self::erase::{Erased, Erasure, Unreached};
pub use self::filter::Filter;
pub use self::find::{EntryState, Fate, Found, Match, ScheduledMatch, Search};
pub use self::group::GroupAdmin;
pub use self::keys::KeyLimit;
pub use self::partitions::PartitionStatus;
pub use self::pending::{IdleSpread, PendingEntry, PendingState, Retried};
use self::progress::Standstills;
use crate::entry::Redaction;

pub use self::schedule::{CronStatus, ScheduleAdmin, ScheduledMessage};
pub use self::status::{ConsumerStatus, GroupStatus, Overview, StagedOutputs, StreamStatus};
pub use self::steps::{Cancelled, StepState, StepStatus};
pub use self::tail::StreamEntry;
use crate::Error;
pub use crate::options::Retention;
pub use crate::store::admin::{KeyCount, KeyWait, Trimmed};
use crate::store::partitions::{Partition, names};
use crate::store::{ConnectOptions, Store, StreamFacts};
use crate::support::text::millis;

const MAX_STREAMS: usize = 5000;

/// Operates streams and groups, also those that other programs consume. Clones share their connections.
///
/// ```no_run
/// use stream_runtime::admin::{Admin, Filter};
///
/// # async fn repair() -> Result<(), stream_runtime::Error> {
/// let workers = Admin::connect("redis://127.0.0.1").await?.group("orders", "workers").await?;
/// let replayed = workers.replay(&Filter::all().error("timed out"), |_| {}).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Admin {
    store: Store,
    standstills: Arc<Mutex<Standstills>>,
    reveals: bool,
}

impl Admin {
    /// Connects, and fails if Redis is out of reach or refuses the password.
    pub async fn connect(to: impl Into<ConnectOptions>) -> Result<Self, Error> {
        let store = Store::new(&to.into(), "admin")?;
        store.check().await?;
        Ok(Self { store, standstills: Arc::default(), reveals: false })
    }

    /// Shows the fields that a handler's `redact` names. By default every entry, letter and message comes with those hidden.
    #[must_use]
    pub fn reveal(self) -> Self {
        Self { reveals: true, ..self }
    }

    #[cfg(feature = "dashboard")]
    pub(crate) fn concealing(self) -> Self {
        Self { reveals: false, ..self }
    }

    async fn redaction(&self, stream: &str) -> Result<Redaction, Error> {
        let key = self.store.prefix().full(stream);
        self.redaction_in(&names(&key, self.store.partition_count(&key).await?), None).await
    }

    /// Every partition has the same on record, so the first that answers will do.
    async fn redaction_in(&self, partitions: &[String], group: Option<&str>) -> Result<Redaction, Error> {
        let mut names = Ok(Vec::new());
        for partition in if self.reveals { &[] } else { partitions } {
            names = self.store.redacted_names(partition, group).await;
            if names.is_ok() {
                break;
            }
        }
        Ok(Redaction::new(names?))
    }

    /// Removes the entries outside a window that no group has pending or unread.
    pub async fn trim(&self, stream: &str, retention: Retention) -> Result<Trimmed, Error> {
        let mut all = Trimmed::default();
        for part in self.parts(stream).await? {
            all.add(self.store.trim_to(&part.name, retention.limits(), "").await?);
        }
        Ok(all)
    }

    /// The stream's partitions, or else the stream.
    async fn parts(&self, stream: &str) -> Result<Vec<StreamFacts>, Error> {
        let key = self.store.prefix().full(stream);
        let Some(count) = self.store.partition_count(&key).await? else {
            return Ok(vec![self.existing(stream).await?]);
        };
        Ok(try_join_all(names(&key, Some(count)).iter().map(|name| self.store.describe(name))).await?)
    }

    async fn existing(&self, stream: &str) -> Result<StreamFacts, Error> {
        let prefix = self.store.prefix();
        match self.store.describe(&prefix.full(stream)).await {
            Ok(facts)
                if facts.last.is_some()
                    || !facts.cursors.is_empty()
                    || facts.schedule.scheduled > 0
                    || facts.schedule.cron.is_some() =>
            {
                return Ok(facts);
            }
            Err(error) if error.code() != "WRONGTYPE" => return Err(error.into()),
            _ => {}
        }
        let names = Vec::from_iter(self.store.streams(MAX_STREAMS).await?.names.iter().map(|key| prefix.short(key)));
        let is_ours = |name: &String| {
            name.contains('}') && (name.ends_with(":dead") || name.ends_with(":replay") || name.contains(":staged="))
        };
        let theirs = names.iter().filter(|name| !is_ours(name));
        let logical =
            BTreeSet::from_iter(theirs.map(|name| Partition::parse(name).map_or(name.as_str(), |it| it.stream)));
        Err(not_found(format!("stream {stream:?}"), logical.into_iter().map(str::to_owned)))
    }
}

crate::support::text::debug_fields!(Admin {});

fn not_found(what: String, others: impl Iterator<Item = String>) -> Error {
    let mut others: Vec<_> = others.take(31).map(|name| format!("{name:?}")).collect();
    others.get_mut(30).into_iter().for_each(|last| *last = "and more".to_owned());
    let others = if others.is_empty() { "none".to_owned() } else { others.join(", ") };
    Error::NotFound { problem: format!("there is no {what}; those that exist: {others}") }
}

/// A list of any length, fetched a page at a time.
pub struct Pages<T>(pub(crate) BoxStream<'static, Result<Vec<T>, Error>>);

impl<T> Pages<T> {
    /// The next page, which may be empty, or `None` at the end.
    pub async fn next_page(&mut self) -> Result<Option<Vec<T>>, Error> {
        self.0.try_next().await
    }
}

crate::support::text::debug_fields!(Pages<T> {});
