//! Cancels entries. An operator marks one, and whoever next finds it waiting or running writes its dead letter.

use std::time::Duration;

use futures_util::future::try_join_all;

use super::{Claimed, Completion, EntryRef, GroupStore, LastCopy, SCRIPT_BYTES, Taken};
use crate::entry::{DeadLetter, DeadReason, EVENT_ID, EntryId};
use crate::store::Result;
use crate::store::script::scripts;

/// Has the lease of a cancelled entry until its dead letter is written.
const OWNER: &str = "_cancelling";
const LEASE: Duration = Duration::from_secs(10);

pub(crate) const CANCELLED: &str = "an operator has cancelled it";

scripts! {
    impl GroupStore;
    pub(crate) fn mark_cancelled(id: EntryId) -> Option<(EntryRef, bool)> = "admin/cancel" with pending, room [cancelled, cursors];
    fn take_cancelled(most_bytes: usize, owner: &str, lease: Duration, only: &[EntryRef]) -> (Taken, Vec<EntryRef>)
        = large "group/take_cancelled" with pending, room, lookup, hand_out [cancelled, cursors];
}

impl GroupStore {
    /// Writes the dead letters of the cancelled entries that wait, or of `only` these. Returns their ids, and the cancelled
    /// entries that some worker has.
    pub(crate) async fn cancel_waiting(
        &self,
        handler: &str,
        only: &[EntryRef],
    ) -> Result<(Vec<EntryId>, Vec<EntryRef>)> {
        let (taken, held) = self.take_cancelled(SCRIPT_BYTES, OWNER, LEASE, only).await?;
        let written =
            try_join_all(Vec::from_iter(taken.claimed.into_iter().map(|it| self.write_cancelled(handler, it)))).await?;
        Ok((written.into_iter().flatten().collect(), held))
    }

    async fn write_cancelled(
        &self,
        handler: &str,
        Claimed { entry_ref, deliveries, entry, .. }: Claimed,
    ) -> Result<Option<EntryId>> {
        let earlier = DeadLetter::parse(&entry).filter(|_| entry_ref.replay);
        let event_id = entry.hidden(EVENT_ID).map(|id| String::from_utf8_lossy(id).into_owned());
        let (entry, key) = earlier.map_or((entry, event_id.unwrap_or_default()), |letter| (letter.entry, letter.key));
        let letter = DeadLetter {
            entry,
            stream: self.store.prefix().short(&self.keys.stream),
            group: self.keys.group.clone(),
            handler: handler.to_owned(),
            key,
            reason: Some(DeadReason::Cancelled),
            error: CANCELLED.to_owned(),
            deliveries,
        };
        let (entry, lease) =
            (Completion { entry_ref, idempotency_key: None }, ((OWNER, deliveries), LastCopy::default()));
        Ok(self.dead_letter_as(entry, lease, &letter, true).await?.then_some(letter.entry.id()))
    }
}
