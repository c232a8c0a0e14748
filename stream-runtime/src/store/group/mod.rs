//! The commands and scripts of a consumer group, on one stream.

mod cancel;
pub(super) mod key_limits;
mod keyed;
mod members;
pub(super) mod outputs;
mod recover;
mod room;
mod settle;
mod staging;
mod steps;
mod stepwise;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU16;

pub(crate) use self::cancel::CANCELLED;
pub(crate) use self::key_limits::{KeyCheck, KeyNews, KeyTerms, Slot};
pub(crate) use self::keyed::{DedupeCheck, OrderAnswer, OrderCheck, OrderQuestion, Ownership, OwnershipRequest};
pub(super) use self::members::Settings;
pub(crate) use self::members::{Position, Terms};
pub(crate) use self::outputs::{OutputRules, RunStatus, RunWithOutputs};
pub(crate) use self::recover::{Claimed, Holder, Pending, PendingSummary, Taken};
pub(super) use self::room::copy_to_send;
pub(crate) use self::room::{Choice, Lane, LastCopy, TakenDue, WaitingEntry};
pub(super) use self::settle::IdempotencyKey;
pub(crate) use self::settle::{Completion, LeaseStatus};
pub(crate) use self::staging::{Staged, StagedTarget};
pub(crate) use self::steps::{LoadedSteps, StepEffects, StepRecord};
use super::Store;
use super::keys::Keys;
use super::reply::{FromReply, replies};
use super::script::arguments;
use crate::entry::EntryId;

/// The consumer under which entries are pending while they are in the waiting room.
pub(crate) const WAITING: &str = "_waiting";
/// Follows a process's name in the name of its second consumer.
pub(crate) const RECOVERY: &str = ":recovery";
/// The most entries in one script, so that it holds the server for about 10 ms at most.
pub(crate) const SCRIPT_PAGE: usize = 512;
/// The most bytes of entries that one script copies, beyond its first entry.
pub(crate) const SCRIPT_BYTES: usize = 2 << 20;

/// An entry of the stream, or a replayed letter under the id that it had as a letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct EntryRef {
    pub(crate) replay: bool,
    pub(crate) id: EntryId,
}

impl From<EntryId> for EntryRef {
    fn from(id: EntryId) -> Self {
        Self { replay: false, id }
    }
}

replies! {
    EntryRef: |reply| {
        let replayed = reply.bytes()?.strip_prefix(b"replay:");
        Some(Self { replay: replayed.is_some(), id: EntryId::from_bytes(replayed.or(reply.bytes())?)? })
    };
}

impl fmt::Display for EntryRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.replay { "replay:" } else { "" }, self.id)
    }
}

arguments! {
    for EntryRef: |it, call, _| if it.replay { call.arg(it.to_string()); } else { it.id.add_to(call, &()) };
    for Lease, in GroupStore: |it, call, store| call.arg(store.name(it.role)).arg(it.deliveries);
}

/// The two consumers that one process has in a group.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ConsumerRole {
    Reader,
    Recovery,
}

/// What the pending list or the waiting room must say for an entry to be ours.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Lease {
    pub(crate) role: ConsumerRole,
    pub(crate) deliveries: u64,
    pub(crate) is_in_room: bool,
}

impl Lease {
    /// That of an entry which has just been read.
    pub(crate) const FIRST: Self = Self { role: ConsumerRole::Reader, deliveries: 1, is_in_room: false };
    /// That of an entry which has just been taken from the waiting room.
    pub(crate) const FROM_ROOM: Self = Self { role: ConsumerRole::Recovery, deliveries: 1, is_in_room: true };
}

/// One group on one stream, as one process sees it.
#[derive(Clone)]
pub(crate) struct GroupStore {
    pub(crate) store: Store,
    pub(crate) keys: Arc<Keys>,
    pub(crate) terms: Terms,
    /// What operating tools are to know of the handler, as names and values. An empty value stands for none.
    pub(crate) notes: Arc<[(&'static str, String)]>,
    names: Arc<[String; 2]>,
    /// A bit for each key that the last poll has found.
    pub(super) polled_keys: Arc<AtomicU16>,
}

impl GroupStore {
    pub(crate) fn new(store: Store, keys: Keys, process: &str, terms: Terms) -> Self {
        let names = Arc::new([process.to_owned(), format!("{process}{RECOVERY}")]);
        Self { store, keys: Arc::new(keys), terms, notes: Arc::default(), names, polled_keys: Arc::default() }
    }

    /// For one who holds no entries.
    pub(crate) fn for_operator(store: &Store, keys: Keys) -> Self {
        Self::new(store.clone(), keys, "", Terms::default())
    }

    pub(crate) fn over(&self, store: Store) -> Self {
        Self { store, ..self.clone() }
    }

    pub(crate) fn name(&self, role: ConsumerRole) -> &str {
        &self.names[role as usize]
    }

    pub(crate) fn process(&self) -> &str {
        self.name(ConsumerRole::Reader)
    }

    pub(super) async fn ask<R: FromReply>(&self, command: redis::Cmd) -> super::Result<R> {
        self.store.ask(self.keys.slot, command).await
    }
}

impl AsRef<Store> for GroupStore {
    fn as_ref(&self) -> &Store {
        &self.store
    }
}
