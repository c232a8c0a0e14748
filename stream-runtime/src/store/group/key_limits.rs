//! The limits of each key: slots, rates, throttles, breakers and debouncing.

use std::time::Duration;

use futures_util::future::try_join_all;

use super::{EntryRef, GroupStore, Lane, SCRIPT_PAGE};
use crate::limit::Rate;
use crate::store::Result;
use crate::store::reply::replies;
use crate::store::script::{List, arguments, scripts};

/// How many lanes `unpark()` wakes at once.
const UNPARKED_AT_ONCE: u64 = 1000;

/// What a handler's options say about each key.
#[derive(Clone, Copy, Default)]
pub(crate) struct KeyTerms {
    pub(crate) concurrency: Option<usize>,
    pub(crate) rate: Option<Rate>,
    pub(crate) has_breaker: bool,
    /// The quiet time, and the longest wait.
    pub(crate) debounce: Option<(Duration, Duration)>,
    pub(crate) expire: Option<Duration>,
}

/// What an entry that has a slot may do.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Slot {
    /// Each of its runs must first reserve a start under its key's rate.
    pub(crate) has_rate: bool,
    /// Its key's breaker is open, and its run shows whether that can close.
    pub(crate) is_trial: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum KeyCheck {
    Granted(Slot),
    /// It is to wait in its lane. If that keeps order, for this long.
    NoRoom(Duration),
    Superseded,
    Expired,
}

/// What a run has found out about its key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum KeyNews {
    Throttled(Duration),
    BreakerOpens,
    TrialFailed,
    TrialSucceeded,
}

replies! {
    KeyCheck: |reply| Some(match reply.number::<i64>()? {
        -1 => Self::Superseded,
        ..0 => Self::Expired,
        flags @ 0..4 => Self::Granted(Slot { has_rate: flags & 1 != 0, is_trial: flags & 2 != 0 }),
        wait => Self::NoRoom(Duration::from_millis(wait as u64 - 4)),
    });
}

/// The time between two starts, and how early one may be, in ms. With as much again for a start that is late, any period
/// has at most a twentieth more starts than the rate, and one.
pub(in crate::store) fn spacing(rate: Option<Rate>) -> (Option<f64>, Option<f64>) {
    rate.map(|Rate { runs, period }| (period.as_secs_f64() * 1e3 / f64::from(runs), period.as_secs_f64() * 1e3 / 40.0))
        .unzip()
}

arguments! {
    for KeyTerms: |it, call, store| ((it.concurrency, spacing(it.rate)), it.has_breaker, it.debounce.unzip(), it.expire).add_to(call, store);
    for KeyNews: |it, call, store| match *it {
        Self::Throttled(time) => ("throttle", time),
        Self::BreakerOpens => ("open", Duration::ZERO),
        Self::TrialFailed => ("failed", Duration::ZERO),
        Self::TrialSucceeded => ("close", Duration::ZERO),
    }.add_to(call, store);
}

scripts! {
    impl GroupStore;
    fn take_page_of_slots(keeps_order: bool, are_new: bool, entries: List<'_, EntryRef>, keys: &[Lane<'_>]) -> Vec<KeyCheck> = "keys/take_slots" with pending, room, keys;
    /// Returns the time until the start, unless that is too far off to wait for.
    pub(crate) fn reserve_key_start(key: Lane<'_>) -> Option<Duration> = "keys/reserve_start" with pending, room, keys;
    pub(crate) fn tell_keys(news: &[(Lane<'_>, KeyNews)]) -> () = "keys/tell" with pending, room, keys;
    fn forget_page_of_keys() -> bool = "keys/forget" with pending, room, keys;
    fn unpark_page(is_last: bool) -> u64 = "keys/unpark" with pending, room, terms, keys, turns;
}

impl GroupStore {
    /// Entries that `are_new` come straight from their stream.
    pub(crate) async fn take_slots(&self, entries: &[(EntryRef, &str)], are_new: bool) -> Result<Vec<KeyCheck>> {
        let take = async |page: &[(EntryRef, &str)]| {
            let (refs, keys): (Vec<_>, Vec<_>) = page.iter().map(|&(entry, key)| (entry, Lane::InTurns(key))).unzip();
            self.take_page_of_slots(self.terms.keeps_order, are_new, List(&refs), &keys).await
        };
        Ok(try_join_all(Vec::from_iter(entries.chunks(SCRIPT_PAGE).map(&take))).await?.concat())
    }

    /// Forgets the keys that have come to rest, and the slots of entries that have no lease.
    pub(crate) async fn forget_keys(&self) -> Result<()> {
        while self.forget_page_of_keys().await? {}
        Ok(())
    }

    /// Wakes the lanes that were parked under other limits. Workers park them again meanwhile, so this counts its pages.
    pub(crate) async fn unpark_after_deploy(&self) -> Result<()> {
        for pages_left in (0..self.unpark_page(false).await?.div_ceil(UNPARKED_AT_ONCE)).rev() {
            self.unpark_page(pages_left == 0).await?;
        }
        Ok(())
    }
}
