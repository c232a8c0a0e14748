//! Deduplication with one key in each command, for when the server refuses a script with several.
//!
//! It does so while a slot migrates, and if it hashes on a key's last tag and an idempotency key has braces. The steps
//! are in an order that is safe if the process dies between any two.

use std::time::Duration;

use futures_util::future::try_join_all;

use super::{Completion, DedupeCheck, EntryRef, GroupStore};
use crate::store::Result;
use crate::store::reply::{Reply, command};
use crate::store::script::lua;

const CONTESTED_WAIT: Duration = Duration::from_millis(500);

impl GroupStore {
    async fn step(&self, command: redis::Cmd) -> Result<Reply> {
        self.store.run(self.keys.slot, command).await
    }

    /// What `check_duplicates.lua` decides. The record is read last, since a holder writes it before it stops being
    /// pending.
    pub(in crate::store) async fn check_duplicate_stepwise(
        &self,
        entry_ref: EntryRef,
        key: &str,
        window: Duration,
    ) -> Result<DedupeCheck> {
        let mut holder = self.hold(key, entry_ref, entry_ref).await?;
        if holder != entry_ref && !self.is_pending(holder).await? {
            holder = self.hold(key, entry_ref, holder).await?;
        }
        if self.has_succeeded(key, window).await? {
            self.release_key(key).await?;
            return Ok(DedupeCheck::Duplicate);
        }
        Ok(if holder == entry_ref { DedupeCheck::New } else { DedupeCheck::Contested(CONTESTED_WAIT) })
    }

    /// Makes this entry hold the key, unless another than `replaceable` does. Returns who holds it then.
    async fn hold(&self, key: &str, entry_ref: EntryRef, replaceable: EntryRef) -> Result<EntryRef> {
        let mut call = lua!("group/hold_dedupe_key");
        call.key(&self.keys.holders).arg(self.keys.dedupe(key)).arg(entry_ref.to_string()).arg(replaceable.to_string());
        Ok(EntryRef::parse(&self.run(&call).await?).unwrap_or(entry_ref))
    }

    async fn release_key(&self, key: &str) -> Result<()> {
        self.step(command!("HDEL", &self.keys.holders, self.keys.dedupe(key))).await.map(drop)
    }

    async fn is_pending(&self, EntryRef { replay, id }: EntryRef) -> Result<bool> {
        let id = id.to_string();
        let rows = self.step(command!("XPENDING", self.stream(replay), &self.keys.group, &id, &id, 1)).await?;
        Ok(rows.items().next().is_some())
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
        self.step(command!("XACK", self.stream(entry_ref.replay), &self.keys.group, entry_ref.id.to_string())).await?;
        if entry_ref.replay {
            self.step(command!("XDEL", &self.keys.replay, entry_ref.id.to_string())).await?;
        }
        self.step(command!("HDEL", &self.keys.errors, entry_ref.to_string())).await.map(drop)
    }
}
