use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;

use super::{Admin, Retention, Trimmed, not_found};
use crate::Error;
use crate::entry::Redaction;
use crate::store::partitions::names;
use crate::store::{GroupStore, Keys};

/// Operates one group or cursor, from [`Admin::group`].
#[derive(Clone)]
pub struct GroupAdmin {
    /// One for each stream that the group reads.
    pub(super) partitions: Vec<GroupStore>,
    /// The group's `idle`. Only a worker that retries records it in Redis.
    pub(crate) idle: Option<Duration>,
    known: bool,
    pub(super) redaction: Redaction,
}

impl Admin {
    /// Finds a group or a cursor, or the dead letters that it has left.
    pub async fn group(&self, stream: &str, group: &str) -> Result<GroupAdmin, Error> {
        let mut found =
            GroupAdmin { partitions: Vec::new(), idle: None, known: false, redaction: Redaction::default() };
        let (key, mut has_letters, mut errors) = (self.store.prefix().full(stream), false, Vec::new());
        let store_of =
            |name: &str, dead: Option<&str>| GroupStore::for_operator(&self.store, Keys::new(name, group, dead));
        let inspect = |name: String| async move { (store_of(&name, None).inspect().await, name) };
        for (facts, name) in
            join_all(names(&key, self.store.partition_count(&key).await?).into_iter().map(inspect)).await
        {
            found.partitions.push(store_of(&name, facts.as_ref().ok().map(|facts| facts.dead.as_str())));
            match facts {
                Ok(facts) => {
                    has_letters |= !facts.known && store_of(&name, None).count_letters(&facts.dead).await? > 0;
                    (found.idle, found.known) = (found.idle.or(facts.idle), found.known || facts.known);
                }
                Err(error) => errors.push(error),
            }
        }
        // The partitions that answer can be operated while another's node is down.
        if errors.len() == found.partitions.len() {
            return Err(errors.remove(0).into());
        }
        if !found.known && !has_letters {
            let rows =
                self.parts(stream).await?.into_iter().flat_map(|part| part.groups.into_iter().chain(part.cursors));
            let groups = BTreeSet::from_iter(rows.map(|row| row.name));
            if !groups.contains(group) {
                return Err(not_found(format!("group {group:?} of stream {stream:?}"), groups.into_iter()));
            }
        }
        let streams = Vec::from_iter(found.partitions.iter().map(|store| store.keys.stream.clone()));
        Ok(GroupAdmin { redaction: self.redaction_in(&streams, Some(group)).await?, ..found })
    }
}

impl GroupAdmin {
    /// The same group on one partition only, from 0. An id is unique only within its partition.
    pub fn partition(&self, partition: u32) -> Result<Self, Error> {
        let Some(store) = self.partitions.iter().find(|store| store.keys.partition == Some(partition)) else {
            let others = self.partitions.iter().filter_map(|store| Some(store.keys.partition?.to_string()));
            return Err(not_found(format!("partition {partition}"), others));
        };
        Ok(Self { partitions: vec![store.clone()], ..self.clone() })
    }

    #[cfg(feature = "dashboard")]
    pub(crate) fn has_partitions(&self) -> bool {
        self.partitions[0].keys.partition.is_some()
    }

    /// Whether a worker of this runtime has ever used the group. Other programs ignore a pause and a replay.
    pub fn has_had_a_worker(&self) -> bool {
        self.known
    }

    /// Makes every process stop reading and retrying within about a second. Running work finishes.
    pub async fn pause(&self) -> Result<(), Error> {
        self.set_paused(true).await
    }

    /// Ends a pause, closes the group's breaker, and ends its throttle. If it has a `limit`, that ends the throttle for
    /// every handler of the limit.
    pub async fn resume(&self) -> Result<(), Error> {
        self.set_paused(false).await?;
        for store in &self.partitions {
            store.open_gate().await?;
        }
        Ok(())
    }

    /// Forgets the entries that were lost to a trim, once they are repaired. That ends their findings.
    pub async fn clear_losses(&self) -> Result<(), Error> {
        for store in &self.partitions {
            store.clear_losses().await?;
        }
        Ok(())
    }

    async fn set_paused(&self, paused: bool) -> Result<(), Error> {
        for store in &self.partitions {
            store.set_paused(paused).await?;
        }
        Ok(())
    }

    /// Deletes the dead letters outside a window, unless a group that consumes them has them pending or unread.
    pub async fn trim_dead_letters(&self, retention: Retention) -> Result<Trimmed, Error> {
        let mut all = Trimmed::default();
        for store in &self.partitions {
            all.add(store.store.trim_to(&store.keys.dead, retention.limits(), "").await?);
        }
        Ok(all)
    }
}

crate::support::text::debug_fields!(GroupAdmin {});
