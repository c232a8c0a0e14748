use std::fmt;
use std::time::Duration;

use super::{Admin, Retention, Trimmed, not_found};
use crate::Error;
use crate::store::group::GroupStore;
use crate::store::keys::Keys;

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
        let lane = |dead| GroupStore::new(self.store.clone(), Keys::new(stream, group, dead), "");
        let facts = lane(None).inspect().await?;
        let lane = lane(Some(&facts.dead));
        if !facts.known && lane.count_letters(&facts.dead).await? == 0 {
            let found = self.existing(stream).await?;
            let names = found.groups.into_iter().chain(found.cursors).map(|row| row.name);
            if !names.clone().any(|name| name == group) {
                return Err(not_found(format!("group {group:?} of stream {stream:?}"), names));
            }
        }
        Ok(GroupAdmin { lanes: vec![lane], idle: facts.idle, known: facts.known })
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
