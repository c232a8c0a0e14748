//! Deduplication with one key in each command, for when the server refuses a script with several.
//!
//! It does so while a slot migrates, and if it hashes on a key's last tag and an idempotency key has braces. The steps
//! are in an order that is safe if the process dies between any two.

use std::time::Duration;

use futures_util::future::try_join_all;

use super::{Completion, DedupeCheck, EntryRef, GroupStore};
use crate::store::Result;
use crate::store::reply::command;
use crate::store::script::scripts;

const CONTESTED_WAIT: Duration = Duration::from_millis(500);

scripts! { impl GroupStore;
    /// Makes this entry hold a dedupe record, unless another than `replaceable` does. Returns who holds it then.
    fn hold(record: &str, entry: EntryRef, replaceable: EntryRef) -> EntryRef = "group/hold_dedupe_key" [holders];
}

impl GroupStore {
    /// What `check_duplicates.lua` decides. The record is read last, since a holder writes it before it stops being
    /// pending.
    pub(in crate::store) async fn check_duplicate_stepwise(
        &self,
        entry_ref: EntryRef,
        key: &str,
        window: Duration,
    ) -> Result<DedupeCheck> {
        let mut holder = self.hold(&self.keys.dedupe(key), entry_ref, entry_ref).await?;
        if holder != entry_ref && !self.is_pending(holder).await? {
            holder = self.hold(&self.keys.dedupe(key), entry_ref, holder).await?;
        }
        if self.has_succeeded(key, window).await? {
            self.release_key(key).await?;
            return Ok(DedupeCheck::Duplicate);
        }
        Ok(if holder == entry_ref { DedupeCheck::New } else { DedupeCheck::Contested(CONTESTED_WAIT) })
    }

    async fn release_key(&self, key: &str) -> Result<()> {
        self.ask::<()>(command!("HDEL", &self.keys.holders, self.keys.dedupe(key))).await
    }

    async fn is_pending(&self, EntryRef { replay, id }: EntryRef) -> Result<bool> {
        let id = id.to_string();
        Ok(!self
            .ask::<Vec<()>>(command!("XPENDING", self.stream(replay), &self.keys.group, &id, &id, 1))
            .await?
            .is_empty())
    }

    /// What `complete.lua` does. Only waking the next entry of an order key needs several keys at once.
    pub(super) async fn complete_stepwise(&self, completions: &[Completion<'_>], window: Duration) -> Result<()> {
        try_join_all(completions.iter().map(|completion| self.complete_one(*completion, window))).await?;
        let listed = completions.iter().filter(|completion| completion.ticket.is_some());
        let listed: Vec<_> = listed.map(|completion| Completion { idempotency_key: None, ..*completion }).collect();
        if listed.is_empty() { Ok(()) } else { self.complete_at_once(&listed, window).await }
    }

    async fn complete_one(
        &self,
        Completion { entry_ref, idempotency_key, .. }: Completion<'_>,
        window: Duration,
    ) -> Result<()> {
        if let Some(key) = idempotency_key {
            self.record_successes(&[key], window).await?;
            self.release_key(key).await?;
        }
        self.ask::<()>(command!("XACK", self.stream(entry_ref.replay), &self.keys.group, entry_ref.id.to_string()))
            .await?;
        if entry_ref.replay {
            self.ask::<()>(command!("XDEL", &self.keys.replay, entry_ref.id.to_string())).await?;
        }
        self.ask::<()>(command!("HDEL", &self.keys.errors, entry_ref.to_string())).await
    }
}
