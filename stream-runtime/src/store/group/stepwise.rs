//! Deduplication with one key in each command, since the server refuses a script with several while their slot migrates.
//!
//! The steps are in an order that is safe if the process dies between any two.

use std::time::Duration;

use futures_util::future::try_join_all;

use super::{Completion, DedupeCheck, EntryRef, GroupStore};
use crate::store::reply::command;
use crate::store::script::scripts;
use crate::store::{Result, StoreError};
use crate::support::text::escape_colons;

const CONTESTED_WAIT: Duration = Duration::from_millis(500);

scripts! { impl GroupStore;
    /// Makes this entry hold a dedupe record, unless another than `replaceable` does. Returns who holds it then.
    fn hold(record: &str, entry: EntryRef, replaceable: EntryRef) -> EntryRef = "group/hold_dedupe_key" [holders];
}

impl GroupStore {
    /// What `check_duplicates.lua` decides. The record is read last, since a holder writes it before it is settled.
    pub(in crate::store) async fn check_duplicate_stepwise(
        &self,
        entry_ref: EntryRef,
        key: &str,
    ) -> Result<DedupeCheck> {
        let mut holder = self.hold(&self.holder_field(key), entry_ref, entry_ref).await?;
        if holder != entry_ref && !self.is_pending(holder.id).await? && !self.is_in_room(holder).await? {
            holder = self.hold(&self.holder_field(key), entry_ref, holder).await?;
        }
        if self.have_succeeded(&[key]).await?.contains(&true) {
            self.release_key(key).await?;
            return Ok(DedupeCheck::Duplicate);
        }
        Ok(if holder == entry_ref { DedupeCheck::New } else { DedupeCheck::Contested(CONTESTED_WAIT) })
    }

    fn holder_field(&self, key: &str) -> String {
        self.keys.old_dedupe.clone() + &escape_colons(key)
    }

    async fn release_key(&self, key: &str) -> Result<()> {
        self.ask(command!("HDEL", &self.keys.holders, self.holder_field(key))).await
    }

    async fn is_pending(&self, id: crate::EntryId) -> Result<bool> {
        let row = command!("XPENDING", &self.keys.stream, &self.keys.group, id.to_string(), id.to_string(), 1);
        Ok(!self.ask::<Vec<()>>(row).await?.is_empty())
    }

    async fn is_in_room(&self, entry_ref: EntryRef) -> Result<bool> {
        self.ask(command!("HEXISTS", &self.keys.records, entry_ref.to_string())).await
    }

    /// What `complete.lua` does. Leaving the room takes several keys at once, so that fails with `refusal`.
    pub(super) async fn complete_stepwise(&self, completions: &[Completion<'_>], refusal: StoreError) -> Result<()> {
        let complete = async |&Completion { entry_ref, idempotency_key }: &Completion<'_>| {
            if self.is_in_room(entry_ref).await? || entry_ref.replay {
                return Err(refusal.clone());
            }
            if let Some(key) = idempotency_key {
                self.record_successes(&[key]).await?;
                self.release_key(key).await?;
            }
            self.ack(&[entry_ref.id]).await
        };
        try_join_all(Vec::from_iter(completions.iter().map(&complete))).await.map(drop)
    }
}
