use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use super::{Admin, Retention, Trimmed, not_found};
use crate::Error;
use crate::store::group::GroupStore;
use crate::store::keys::Keys;
use crate::store::partitions::names;

/// Operates one group or cursor, from [`Admin::group`].
#[derive(Clone)]
pub struct GroupAdmin {
    /// One for each stream that the group reads.
    pub(super) lanes: Vec<GroupStore>,
    pub(super) idle: Option<Duration>,
    known: bool,
}

impl Admin {
    /// Finds a group or a cursor, or the dead letters that it has left.
    pub async fn group(&self, stream: &str, group: &str) -> Result<GroupAdmin, Error> {
        let mut found = GroupAdmin { lanes: Vec::new(), idle: None, known: false };
        let mut has_letters = false;
        for name in names(stream, self.store.partition_count(stream).await?) {
            let lane = |dead| GroupStore::new(self.store.clone(), Keys::new(&name, group, dead), "");
            let facts = lane(None).inspect().await?;
            has_letters |= !facts.known && lane(None).count_letters(&facts.dead).await? > 0;
            (found.idle, found.known) = (found.idle.or(facts.idle), found.known || facts.known);
            found.lanes.push(lane(Some(&facts.dead)));
        }
        if !found.known && !has_letters {
            let rows =
                self.parts(stream).await?.into_iter().flat_map(|part| part.groups.into_iter().chain(part.cursors));
            let groups = BTreeSet::from_iter(rows.map(|row| row.name));
            if !groups.contains(group) {
                return Err(not_found(format!("group {group:?} of stream {stream:?}"), groups.into_iter()));
            }
        }
        Ok(found)
    }
}

impl GroupAdmin {
    /// Whether a worker of this runtime has ever used the group. Other programs ignore a pause, a retry and a replay.
    pub fn has_had_a_worker(&self) -> bool {
        self.known
    }

    /// Makes every process stop reading and retrying within about a second. Running work finishes.
    pub async fn pause(&self) -> Result<(), Error> {
        self.set_paused(true).await
    }

    /// Ends a pause.
    pub async fn resume(&self) -> Result<(), Error> {
        self.set_paused(false).await
    }

    async fn set_paused(&self, paused: bool) -> Result<(), Error> {
        for lane in &self.lanes {
            lane.set_paused(paused).await?;
        }
        Ok(())
    }

    /// Deletes the dead letters outside a window, unless a group that consumes them has them pending or unread.
    pub async fn trim_dead_letters(&self, retention: Retention) -> Result<Trimmed, Error> {
        let mut all = Trimmed::default();
        for lane in &self.lanes {
            all.add(retention.apply(&lane.store, &lane.keys.dead, "").await?);
        }
        Ok(all)
    }
}

impl fmt::Debug for GroupAdmin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GroupAdmin").finish_non_exhaustive()
    }
}
