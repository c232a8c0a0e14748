//! The keys of a group: which wait, and limits for single ones.

use std::time::Duration;

use serde::Serialize;

use super::{GroupAdmin, KeyCount, millis};
use crate::{Error, Limit};

/// So many lanes of each partition are looked at.
const SAMPLES: usize = 256;

/// An operator's limit for one key.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct KeyLimit {
    /// The key. One of over 200 bytes is cut short.
    pub key: String,
    /// Its runs at once, in place of `key_concurrency`. With 0 it is paused.
    pub concurrency: Option<usize>,
    /// Its starts in each `period`, in place of `key_rate`.
    pub runs: Option<u32>,
    /// The period of its rate.
    #[serde(rename = "period_ms", serialize_with = "millis")]
    pub period: Option<Duration>,
}

impl GroupAdmin {
    /// Gives one key another concurrency, another rate or both, such as for a larger plan. Either of them 0 pauses the key.
    ///
    /// It replaces the key's earlier limit, holds in every process within about a second, and lasts until it is cleared.
    pub async fn set_key_limit(&self, key: &str, limit: Limit) -> Result<(), Error> {
        let limit = if limit.rate.is_some_and(|rate| rate.runs == 0) { Limit::new().concurrency(0) } else { limit };
        let checked = limit.rate.map_or(Ok(()), |rate| rate.check("rate"));
        checked.map_err(|problem| Error::InvalidSettings { problem })?;
        for store in &self.partitions {
            store.set_key_limit(key, limit).await?;
        }
        Ok(())
    }

    /// Puts a key under the handler's own limits again, ends its throttle, and closes its breaker.
    pub async fn clear_key_limit(&self, key: &str) -> Result<(), Error> {
        self.set_key_limit(key, Limit::new()).await
    }

    /// The limits that operators have set, by key.
    pub async fn key_limits(&self) -> Result<Vec<KeyLimit>, Error> {
        let mut limits = self.partitions[0].key_limits().await?;
        limits.sort_by(|a, b| a.0.cmp(&b.0));
        let limit = |(key, Limit { concurrency, rate })| KeyLimit {
            key,
            concurrency,
            runs: rate.map(|it| it.runs),
            period: rate.map(|it| it.period),
        };
        Ok(limits.into_iter().map(limit).collect())
    }

    /// Which keys have entries waiting, and why, the busiest first. It has all of up to 256 keys in each partition. Of more,
    /// it has a sample with every key that holds at least that share of the entries.
    pub async fn waiting_keys(&self) -> Result<Vec<KeyCount>, Error> {
        let mut keys = Vec::new();
        for store in &self.partitions {
            keys.extend(store.waiting_keys(SAMPLES).await?);
        }
        Ok(merged(keys))
    }
}

/// Adds up the counts of a key that is in several partitions.
pub(super) fn merged(mut keys: Vec<KeyCount>) -> Vec<KeyCount> {
    keys.sort_by(|a, b| a.key.cmp(&b.key));
    keys.dedup_by(|later, first| (later.key == first.key).then(|| first.entries += later.entries).is_some());
    keys.sort_by_key(|count| std::cmp::Reverse(count.entries));
    keys
}
