//! The group itself, and its consumers.

use std::time::Duration;

use super::{GroupStore, KeyTerms};
use crate::entry::EntryId;
use crate::store::reply::command;
use crate::store::script::{Argument, Call, scripts};
use crate::store::{Result, StoreError, millis};

/// Where to create a group that does not exist.
#[derive(Clone, Copy)]
pub(crate) enum Position {
    Latest,
    After(EntryId),
    /// For a group that has vanished: after this id, or at the beginning if the stream now ends before it.
    Again(EntryId),
}

impl<S> Argument<S> for Position {
    fn add_to(&self, call: &mut Call, store: &S) {
        match self {
            Self::Latest => ("$", false).add_to(call, store),
            Self::After(id) => (id, false).add_to(call, store),
            Self::Again(id) => (id, true).add_to(call, store),
        }
    }
}

/// What a process promises about the entries that it holds, and by which other processes judge its leases.
#[derive(Clone, Copy, Default)]
pub(crate) struct Terms {
    pub(crate) idle: Duration,
    /// Whether entries are pending in Redis while it holds them. False for NOACK.
    pub(crate) has_leases: bool,
    /// Whether it runs entries only while it owns their partition, and those of one key one after another.
    pub(crate) keeps_order: bool,
    /// For how long it remembers the idempotency key of a success. With zero, an entry only holds its key while it is at work.
    pub(crate) dedupe: Option<Duration>,
    pub(crate) keys: KeyTerms,
}

impl Terms {
    pub(in crate::store) fn mode(self) -> &'static str {
        match (self.has_leases, self.keeps_order) {
            (false, _) => "",
            (true, false) => "plain",
            (true, true) => "ordered",
        }
    }
}

/// The names and values that operating tools find in the info hash. NOACK leaves them to any reliable consumer.
pub(in crate::store) struct Settings<'a>(pub(in crate::store) &'a GroupStore);

impl<S> Argument<S> for Settings<'_> {
    fn add_to(&self, call: &mut Call, _: &S) {
        let GroupStore { keys, terms, notes, .. } = self.0;
        call.arg(("format", 2))
            .arg(&notes[..])
            .arg(terms.dedupe.map(|window| ("dedupe", millis(window))))
            .arg(terms.has_leases.then(|| ("dead", &keys.dead, "idle", millis(terms.idle))));
    }
}

pub(crate) struct Joined {
    pub(crate) created: bool,

    pub(crate) settled_up_to: EntryId,
}

scripts! { impl GroupStore;
    fn create_missing(start: Position, settings: Settings<'_>) -> (bool, EntryId, Option<EntryId>)
        = "group/join" with pending, room, terms;
    pub(crate) fn remove_stale_consumers() -> () = "group/remove_stale_consumers" with pending, room, terms [holders, shares];
    pub(crate) fn leave() -> () = "group/leave" with pending, room, terms;
    pub(crate) fn is_drained(is_noack: bool) -> bool = "group/is_drained" with pending, room [staged, old_replays];
    fn list_denied(keeps_order: bool) -> Vec<String> = "group/check_access" with pending, room, old_records, dedupe;
}

impl GroupStore {
    /// Creates what is missing, and records the settings that operating tools need.
    pub(crate) async fn join(&self, start: Position) -> Result<Joined> {
        self.store.check_partition_count(&self.keys.stream).await?;
        let (created, position, oldest_pending) = self.create_missing(start, Settings(self)).await?;
        let settled_up_to = oldest_pending.filter(|_| self.terms.has_leases).map_or(position, EntryId::previous);
        Ok(Joined { created, settled_up_to })
    }

    /// Fails if an ACL denies a command of the waiting room, which would otherwise show only at the first retry.
    pub(crate) async fn check_access(&self) -> Result<()> {
        let denied = self.list_denied(self.terms.keeps_order).await?;
        if denied.is_empty() {
            return Ok(());
        }
        let problem = format!("NOPERM this user lacks +{}", denied.join(" +"));
        Err(StoreError::from_reply(&self.store.primary(self.keys.slot).await?, &problem))
    }

    pub(crate) async fn ping(&self) -> Result<()> {
        self.ask(command!("EXISTS", &self.keys.stream)).await
    }
}
