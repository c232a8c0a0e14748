//! A group's keys, as an operator sees and limits them.

use std::time::Duration;

use serde::Serialize;

use crate::limit::{Limit, Rate};
use crate::store::Result;
use crate::store::group::key_limits::spacing;
use crate::store::group::{GroupStore, Lane};
use crate::store::reply::replies;
use crate::store::script::scripts;

/// How many entries of one key wait, and why.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct KeyCount {
    /// The key. One of over 200 bytes is cut short.
    pub key: String,
    /// How many entries.
    pub entries: u64,
    /// What they wait for.
    pub reason: KeyWait,
    /// The time until that ends, or until its breaker's next trial.
    #[serde(rename = "wait_ms", serialize_with = "crate::support::text::millis")]
    pub wait: Option<Duration>,
}

/// What the entries of a key wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum KeyWait {
    /// Its turn, and a free worker.
    Turn,
    /// An earlier entry of its `order_by` key.
    Order,
    /// A slot of its `key_concurrency`.
    AtConcurrency,
    /// A start under its `key_rate`.
    AtRate,
    /// The end of a `throttle_key`.
    Throttled,
    /// A success that closes its `key_breaker`.
    BreakerOpen,
    /// The end of its `debounce`.
    Debounce,
    /// An operator, who has set its limit to 0.
    Paused,
}

impl std::fmt::Display for KeyWait {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Turn => "waits for its turn",
            Self::Order => "waits for an earlier entry",
            Self::AtConcurrency => "at its concurrency",
            Self::AtRate => "at its rate",
            Self::Throttled => "throttled",
            Self::BreakerOpen => "breaker open",
            Self::Debounce => "debounced",
            Self::Paused => "paused",
        })
    }
}

replies! {
    KeyCount { key, entries, reason, wait }
    KeyWait [b"turn" => Turn, b"order" => Order, b"at_concurrency" => AtConcurrency, b"at_rate" => AtRate, b"throttled" => Throttled,
        b"breaker_open" => BreakerOpen, b"debounce" => Debounce, b"paused" => Paused]
}

/// A lane, its concurrency, and the [`spacing`] of its rate.
type StoredLimit = (String, Option<usize>, Option<String>, Option<String>);

scripts! {
    impl GroupStore;
    fn read_lanes(samples: usize) -> Vec<KeyCount> = "admin/inspect_keys" with pending, room, keys;
    fn write_key_limit(key: Lane<'_>, concurrency: Option<usize>, spacing: (Option<f64>, Option<f64>)) -> () = "admin/set_key_limit" with pending, room, keys;
    fn read_key_limits(from: &str) -> (String, Vec<StoredLimit>) = "admin/list_key_limits" [key_limits];
}

impl GroupStore {
    /// The busiest first. It finds the first `samples` keys, and each that has more than that share of the entries.
    pub(crate) async fn waiting_keys(&self, samples: usize) -> Result<Vec<KeyCount>> {
        let mut keys = self.read_lanes(samples).await?;
        keys.iter_mut().for_each(|it| it.key = Lane::key_in(&it.key).unwrap_or_default());
        keys.sort_by_key(|it| std::cmp::Reverse(it.entries));
        Ok(keys)
    }

    /// A limit with nothing in it clears the key's own, and ends its throttle and its open breaker.
    pub(crate) async fn set_key_limit(&self, key: &str, limit: Limit) -> Result<()> {
        self.write_key_limit(Lane::InTurns(key), limit.concurrency, spacing(limit.rate)).await
    }

    pub(crate) async fn key_limits(&self) -> Result<Vec<(String, Limit)>> {
        let (mut limits, mut from) = (Vec::new(), Some("0".to_owned()));
        while let Some(position) = from {
            let (next, page) = self.read_key_limits(&position).await?;
            for (lane, concurrency, interval, burst) in page {
                let [interval, burst] = [interval, burst].map(|millis| millis?.parse::<f64>().ok());
                let rate = interval.zip(burst).map(|(interval, burst)| Rate {
                    runs: (40.0 * burst / interval).round() as u32,
                    period: Duration::from_millis((40.0 * burst).round() as u64),
                });
                limits.push((Lane::key_in(&lane).unwrap_or_default(), Limit { concurrency, rate }));
            }
            from = Some(next).filter(|next| next != "0");
        }
        Ok(limits)
    }
}
