//! Takes over what format 1 has left. Beside this, only `old_records.lua` and a few lines that name it know that format.

use super::group::GroupStore;
use super::script::scripts;
use crate::entry::EntryId;

scripts! {
    impl GroupStore;
    /// Returns how many entries it has moved, and what to give as `after` next, unless that was the last page.
    pub(crate) fn migrate_page(is_cursor: bool, after: EntryId) -> (usize, Option<EntryId>)
        = "migrate/take_over" with pending, room, terms [old_replays, old_failures, old_tickets, old_turns];
}

impl GroupStore {
    pub(crate) async fn migrate(&self, is_cursor: bool) -> super::Result<()> {
        let mut next = Some(EntryId::ZERO);
        while let Some(after) = next {
            (_, next) = self.migrate_page(is_cursor, after).await?;
        }
        Ok(())
    }
}
