//! The commands and scripts of a consumer group, on one stream and its replay stream.

mod keyed;
mod members;
pub(super) mod outputs;
mod recover;
mod settle;
mod staging;
mod stepwise;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

pub(crate) use self::keyed::{
    Deal, DedupeCheck, OrderAnswer, OrderCheck, OrderQuestion, Ownership, OwnershipRequest, ticket,
};
pub(crate) use self::members::{Polled, Position, Terms};
pub(crate) use self::outputs::{OutputRules, RunStatus, RunWithOutputs};
pub(crate) use self::recover::{Choice, Claimed, Holder, Pending, PendingSummary, Taken};
pub(crate) use self::settle::{Acks, Completion, DeadLetterRules, LeaseStatus, WaitingEntry};
pub(crate) use self::staging::{Staged, StagedTarget};
use super::Store;
use super::keys::Keys;
use super::reply::Reply;
use super::script::Call;
use crate::entry::EntryId;

/// The consumer that owns entries while they wait for their due time.
pub(crate) const WAITING: &str = "_waiting";
/// Follows a process's name in the name of its second consumer.
pub(crate) const RECOVERY: &str = ":recovery";

/// The most entries in one script, so that it holds the server for about 10 ms at most.
pub(crate) const SCRIPT_PAGE: usize = 512;
/// The most bytes of entries that one script copies, beyond its first entry.
pub(crate) const SCRIPT_BYTES: usize = 2 << 20;

/// An entry of the stream or of its replay stream. Ids alone repeat across the two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct EntryRef {
    pub(crate) replay: bool,
    pub(crate) id: EntryId,
}

impl EntryRef {
    pub(super) fn parse(reply: &Reply) -> Option<Self> {
        let replayed = reply.bytes().strip_prefix(b"replay:");
        Some(Self { replay: replayed.is_some(), id: EntryId::from_bytes(replayed.unwrap_or(reply.bytes()))? })
    }
}

impl fmt::Display for EntryRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.replay { "replay:" } else { "" }, self.id)
    }
}

/// The two consumers that one process has in a group.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Owner {
    Reader,
    Recovery,
}

/// What the pending list must say for an entry to be ours.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Lease {
    pub(crate) owner: Owner,
    pub(crate) deliveries: u64,
}

impl Lease {
    /// That of an entry which has just been read.
    pub(crate) const FIRST: Self = Self { owner: Owner::Reader, deliveries: 1 };
}

#[derive(Clone)]
pub(crate) struct GroupStore {
    pub(crate) store: Store,
    pub(crate) keys: Arc<Keys>,
    names: Arc<[String; 2]>,
    /// Whether the last poll has found any of its keys.
    has_polled_keys: Arc<AtomicBool>,
}

impl GroupStore {
    pub(crate) fn new(store: Store, keys: Keys, consumer: &str) -> Self {
        let names = Arc::new([consumer.to_owned(), format!("{consumer}{RECOVERY}")]);
        Self { store, keys: Arc::new(keys), names, has_polled_keys: Arc::default() }
    }

    pub(crate) fn over(&self, store: Store) -> Self {
        Self { store, ..self.clone() }
    }

    pub(crate) fn name(&self, owner: Owner) -> &str {
        &self.names[owner as usize]
    }

    pub(crate) fn stream(&self, replay: bool) -> &str {
        if replay { &self.keys.replay } else { &self.keys.stream }
    }

    /// Gives a script what `pending.lua` and `group.lua` take.
    pub(super) fn prepare(&self, mut call: Call) -> Call {
        let keys = &self.keys;
        call.arg(&keys.group).key(&keys.stream).key(&keys.replay).key(&keys.retry).key(&keys.errors);
        call
    }

    fn add_lease(&self, call: &mut Call, entry_ref: EntryRef, lease: Lease) {
        call.arg(entry_ref.to_string()).arg(self.name(lease.owner)).arg(lease.deliveries);
    }

    pub(super) async fn run(&self, call: &Call) -> super::Result<Reply> {
        call.run(&self.store, self.keys.slot).await
    }
}

/// Whole milliseconds, at most a century's, which Lua still adds exactly.
pub(super) fn millis(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).min(100 * 365 * 86_400_000) as u64
}
