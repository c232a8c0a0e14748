//! The one poll: finds out which of the keys that a process waits for exist.
//!
//! The consumers that ask at the same moment share two commands, which show that nothing has changed: one counts the
//! keys that were there last time, and one those that were not. Only a change costs more.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, join_all};

use super::group::GroupStore;
use super::keys::{self, ScheduleKeys};
use super::reply::command;
use super::{MAX_ARGUMENTS, Result, Store, StoreError};
use crate::support::lock;

/// How long a poll waits for the other consumers of its tick.
const GATHERING: Duration = Duration::from_millis(1);
/// Keys among which something has changed are asked about again in this many parts.
const PARTS: usize = 16;

/// What a group or a cursor has to react to.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Polled {
    pub(crate) round_trip: Duration,
    pub(crate) is_paused: bool,
    pub(crate) is_throttled: bool,
    pub(crate) is_breaker_open: bool,
    pub(crate) has_due_times: bool,
    /// Whether format 1 may have left something to take over.
    pub(crate) has_old_format: bool,
    pub(crate) has_staged_outputs: bool,
    /// Whether some key is held back, or has limits of its own.
    pub(crate) has_key_records: bool,
    pub(crate) has_slots: bool,
    pub(crate) has_cancellations: bool,
    /// Whether a process has just joined or left an ordered group.
    pub(crate) is_being_dealt: bool,
    pub(crate) has_scheduled_messages: bool,
    /// Whether one of those is due within a second.
    pub(crate) is_message_due_soon: bool,
}

/// A key, and whether it existed last time.
type Watched = (String, bool);

/// A poll that has not been sent yet.
struct Gathering {
    keys: Vec<Watched>,
    answers: Shared<BoxFuture<'static, Arc<[Result<bool>]>>>,
}

/// By slot, since a Cluster takes several keys in one command only if they share it. Any other server has only slot 0.
#[derive(Default)]
pub(super) struct Polls(Mutex<HashMap<u16, Gathering>>);

impl GroupStore {
    /// `limit_throttle` is the key of the throttle that the handler shares with others.
    pub(crate) async fn poll(&self, limit_throttle: Option<&str>) -> Result<Polled> {
        let (it, schedule, last) = (&self.keys, ScheduleKeys::new(&self.keys.stream), self.polled_keys.load(Relaxed));
        let ScheduleKeys { times, quiet, .. } = &schedule;
        let names = [
            &it.paused,
            &it.throttle,
            &it.breaker,
            &it.times,
            &it.staged,
            &it.dealing,
            &it.old_replays,
            times,
            quiet,
            &it.key_states,
            &it.key_limits,
            &it.slots,
            &it.cancelled,
        ];

        let watched = |(at, name): (usize, &str)| (name.to_owned(), last & (1 << at) != 0);
        let asked = Instant::now();
        let (own, of_limit) = tokio::join!(
            self.store.find_existing(names.iter().map(|name| name.as_str()).enumerate().map(watched).collect()),
            self.store.find_existing(limit_throttle.map(|name| watched((names.len(), name))).into_iter().collect()),
        );
        // The limit's node may be another one, whose outage must not stop this partition.
        let found = [own?, of_limit.unwrap_or_default()].concat();
        self.polled_keys.store(found.iter().rev().fold(0, |bits, exists| bits << 1 | u16::from(*exists)), Relaxed);
        let exists = |name: &String| names.iter().zip(&found).any(|(known, exists)| *known == name && *exists);
        Ok(Polled {
            round_trip: asked.elapsed().saturating_sub(GATHERING),
            is_paused: exists(&it.paused),
            is_throttled: exists(&it.throttle) || found.get(names.len()) == Some(&true),
            is_breaker_open: exists(&it.breaker),
            has_due_times: exists(&it.times),
            has_old_format: exists(&it.old_replays),
            has_staged_outputs: exists(&it.staged),
            has_key_records: exists(&it.key_states) || exists(&it.key_limits),
            has_slots: exists(&it.slots),
            has_cancellations: exists(&it.cancelled),
            is_being_dealt: exists(&it.dealing),
            has_scheduled_messages: exists(times),
            is_message_due_soon: exists(times) && !exists(quiet),
        })
    }
}

impl Store {
    /// The keys must share a slot.
    async fn find_existing(&self, keys: Vec<Watched>) -> Result<Vec<bool>> {
        let Some((first, _)) = keys.first() else { return Ok(Vec::new()) };
        let (slot, count) = (if self.is_cluster() { keys::slot(first) } else { 0 }, keys.len());
        let (from, answers) = {
            let mut polls = lock(&self.polls.0);
            let poll = polls.entry(slot).or_insert_with(|| self.gather(slot));
            poll.keys.extend(keys);
            (poll.keys.len() - count, poll.answers.clone())
        };
        answers.await.iter().skip(from).take(count).cloned().collect()
    }

    fn gather(&self, slot: u16) -> Gathering {
        // A poll that nobody waits for any more must not keep its own list alive.
        let (polls, mut store) = (Arc::downgrade(&self.polls), self.clone());
        store.polls = Arc::default();
        let asking = async move {
            tokio::time::sleep(GATHERING).await;
            let keys = polls.upgrade().and_then(|polls| lock(&polls.0).remove(&slot)).map(|poll| poll.keys);
            store.check_in_parts(slot, &keys.unwrap_or_default(), MAX_ARGUMENTS).await.into()
        };
        Gathering { keys: Vec::new(), answers: asking.boxed().shared() }
    }

    fn check_in_parts<'a>(&'a self, slot: u16, keys: &'a [Watched], size: usize) -> BoxFuture<'a, Vec<Result<bool>>> {
        Box::pin(
            join_all(keys.chunks(size).map(move |part| self.check_part(slot, part))).map(|answers| answers.concat()),
        )
    }

    async fn check_part(&self, slot: u16, keys: &[Watched]) -> Vec<Result<bool>> {
        let is_unchanged = async |existed: bool| {
            let names = Vec::from_iter(keys.iter().filter(|(_, it)| *it == existed).map(|(name, _)| name));
            let expected = if existed { names.len() } else { 0 };
            Ok(names.is_empty() || self.ask::<usize>(slot, command!("EXISTS", names)).await? == expected)
        };
        match (tokio::try_join!(is_unchanged(true), is_unchanged(false)), keys) {
            (Ok((true, true)), _) => keys.iter().map(|(_, existed)| Ok(*existed)).collect(),
            (Ok(_), [(_, existed)]) => vec![Ok(!existed)],
            (Err::<_, StoreError>(error), _) if keys.len() == 1 || !is_about_some_key(&error) => {
                vec![Err(error); keys.len()]
            }
            _ => self.check_in_parts(slot, keys, keys.len().div_ceil(PARTS)).await,
        }
    }
}

/// Whether the server may take fewer keys at once, as while a slot migrates or where an ACL denies one.
fn is_about_some_key(error: &StoreError) -> bool {
    error.wants_one_key() || error.code() == "NOPERM"
}
