//! Whether a group gets on with its stream, which only two looks at it can tell. Nothing here does I/O.

use std::collections::HashMap;
use std::time::Duration;

use crate::entry::EntryId;
use crate::store::{GroupRow, Lag, StreamFacts};

/// Where a group stands in its stream. Those of several partitions add up.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Reading {
    /// It changes whenever the group reads.
    position: u128,
    /// How many entries it has ever read or passed over. `None` while entries may be trimmed before it reads them.
    read: Option<u64>,
    /// Redis 6.2 does not count the entries that a stream has had. There this changes with each trim, which spoils `read`.
    first_id: u128,
}

fn as_number(id: EntryId) -> u128 {
    u128::from(id.millis()) * 1_000_003 + u128::from(id.sequence())
}

impl Reading {
    pub(super) fn new(stream: &StreamFacts, row: &GroupRow, lag: &Lag) -> Self {
        let may_lose_unread = lag.entries > 0 && lag.entries >= stream.length && stream.added > Some(stream.length);
        let read = if lag.at_least { row.read } else { stream.added.unwrap_or(stream.length).checked_sub(lag.entries) };
        let first_id = stream.first.filter(|_| stream.added.is_none()).map_or(0, as_number);
        Self { position: as_number(row.position), read: read.filter(|_| !may_lose_unread), first_id }
    }

    pub(super) fn add(&mut self, other: Self) {
        (self.position, self.first_id) = (self.position + other.position, self.first_id + other.first_id);
        self.read = self.read.zip(other.read).map(|(ours, theirs)| ours.saturating_add(theirs));
    }

    /// How many entries the group has read since then, or `None` if trimming hides that.
    #[cfg(feature = "dashboard")]
    pub(crate) fn since(self, earlier: Self) -> Option<u64> {
        if self.position == earlier.position {
            return Some(0);
        }
        self.read?.checked_sub(earlier.read?).filter(|_| [0, self.first_id].contains(&earlier.first_id))
    }
}

/// For each group that has unread entries: its position, and since when it has been there by Redis's clock.
#[derive(Default)]
pub(super) struct Standstills(HashMap<(String, String), (EntryId, u64)>);

impl Standstills {
    /// Returns for how long the group has been seen to have unread entries, and to read none.
    pub(super) fn note(&mut self, stream: &StreamFacts, row: &GroupRow, should_read: bool) -> Duration {
        let name = (stream.name.clone(), row.name.clone());
        let earlier = self.0.remove(&name).filter(|(position, _)| should_read && *position == row.position);
        let since = earlier.map_or(stream.now, |(_, since)| since);
        self.0.extend(should_read.then_some((name, (row.position, since))));
        Duration::from_millis(stream.now.saturating_sub(since))
    }
}
