//! The records of an entry's steps, its signals, and the tallies of its children.

use std::sync::Arc;

use bytes::Bytes;
use rmp::encode;

use super::outputs::{OutputList, Targets};
use super::{EntryRef, GroupStore, IdempotencyKey, Lease, SCRIPT_BYTES};
use crate::codec::{Action, Outputs};
use crate::entry::Parent;
use crate::store::keys::{self, Keys, StreamKeys};
use crate::store::publish::patiently;
use crate::store::reply::{command, replies};
use crate::store::script::{Argument, Call, Key, List, Packed, scripts};
use crate::store::{Patience, Result, Store, StoreError};

/// A record on its way to Redis, with what is to happen in the same step.
pub(crate) struct StepRecord {
    pub(crate) entry_ref: EntryRef,
    pub(crate) lease: Lease,
    pub(crate) idempotency_key: Arc<str>,
    /// Its place among the entry's records, from 1.
    pub(crate) position: usize,
    pub(crate) stored: Vec<u8>,
    pub(crate) effects: StepEffects,
}

#[derive(Default)]
pub(crate) struct StepEffects {
    pub(crate) outputs: Outputs,
    /// The position of the page of children that these outputs are. It is not needed any more.
    pub(crate) sent_page: usize,
    /// The token of a fan-out that begins, and how many children it has.
    pub(crate) tally: Option<(String, u64)>,
}

pub(crate) struct LoadedSteps {
    pub(crate) now: u64,
    pub(crate) records: Vec<Bytes>,
    /// If not, another worker may have finished the entry, and its records are gone with it.
    pub(crate) is_ours: bool,
}

pub(crate) struct FoundSignal {
    pub(crate) now: u64,
    pub(crate) arrived: Option<u64>,
    pub(crate) json: Option<Bytes>,
}

pub(crate) struct FoundTally {
    pub(crate) now: u64,
    pub(crate) succeeded: u64,
    pub(crate) dead: u64,
    pub(crate) settled: u64,
}

replies! {
    FoundSignal { now, arrived, json }
    FoundTally { now, succeeded, dead, settled }
}

struct Records<'a>(&'a Targets<'a>, &'a [StepRecord]);

impl Argument<GroupStore> for Records<'_> {
    /// Writing to a `Vec` cannot fail.
    fn add_to(&self, call: &mut Call, store: &GroupStore) {
        for StepRecord { lease, idempotency_key, position, stored, effects, .. } in self.1 {
            let (mut to, has_outputs) = (Vec::with_capacity(128), !effects.outputs.messages.is_empty());
            _ = encode::write_str(&mut to, store.name(lease.role));
            [lease.deliveries, *position as u64].into_iter().for_each(|number| _ = encode::write_uint(&mut to, number));
            _ = encode::write_str(&mut to, idempotency_key);
            _ = encode::write_bool(&mut to, has_outputs);
            match effects.sent_page {
                0 => _ = encode::write_nil(&mut to),
                position => _ = encode::write_uint(&mut to, position as u64),
            }
            if let Some((token, children)) = &effects.tally {
                _ = encode::write_str(&mut to, token);
                _ = encode::write_uint(&mut to, *children);
            }
            Packed(to).add_to(call.arg(&stored[..]), store);
            if has_outputs {
                OutputList(self.0, &[&effects.outputs]).add_to(call, store);
            }
        }
    }
}

scripts! {
    impl GroupStore;
    fn append(targets: &Targets<'_>, entries: List<'_, EntryRef>, records: Records<'_>) -> (Vec<bool>, bool)
        = "steps/record" with pending, room, lookup, progress, schedule, signals, outputs;
    fn load_page(entry: EntryRef, after: usize, most_bytes: usize, lease: (&str, u64)) -> (u64, usize, Vec<Bytes>, bool) = large "steps/load" with pending, room, progress;
    fn read_signal(key: IdempotencyKey<'_>, name: &str) -> FoundSignal = "steps/find_signal" [signals];
    pub(crate) fn read_tally(token: &str) -> FoundTally = "steps/read_tally" [tallies];
    fn forget_page_of_steps() -> bool = "steps/forget" with pending, room, old_records, holders, progress [dead];
}

scripts! {
    impl Store;
    fn deliver_signal(keys: Key<&[String]>, partitions: Key<&str>, signal: &Action) -> () = "steps/signal" with signals;
}

impl GroupStore {
    /// Returns once the replicas have them: whether each is there, and whether any output was staged.
    pub(crate) async fn record_steps(&self, records: &[StepRecord], frees_memory: bool) -> Result<(Vec<bool>, bool)> {
        let outputs = Vec::from_iter(records.iter().map(|record| &record.effects.outputs));
        // Entries that could not go on would keep a full server full.
        let frees_memory = frees_memory || outputs.iter().all(|it| it.messages.is_empty());
        let (mut targets, refs) =
            (Targets::of(&outputs, self, frees_memory).await, Vec::from_iter(records.iter().map(|it| it.entry_ref)));
        let confirming = self.over(self.store.confirming(Patience::Brief));
        loop {
            let answer = confirming.append(&targets, List(&refs), Records(&targets, records)).await;
            if !targets.stage_all_after(&answer) {
                return answer;
            }
        }
    }

    pub(crate) async fn has_replicas(&self) -> Result<bool> {
        self.store.confirming(Patience::Brief).has_to_confirm(self.keys.slot).await
    }

    /// An operator has no `lease`.
    pub(crate) async fn load_steps(&self, entry: EntryRef, lease: Option<Lease>) -> Result<LoadedSteps> {
        let (lease, mut records) =
            (lease.map_or(("", u64::MAX >> 32), |it| (self.name(it.role), it.deliveries)), Vec::new());
        loop {
            let (now, count, page, is_ours) = self.load_page(entry, records.len(), SCRIPT_BYTES, lease).await?;
            records.extend(page);
            if records.len() >= count {
                return Ok(LoadedSteps { now, records, is_ours });
            }
        }
    }

    pub(crate) async fn find_signal(&self, idempotency_key: &str, name: &str) -> Result<FoundSignal> {
        self.read_signal(IdempotencyKey(idempotency_key), name).await
    }

    pub(crate) async fn forget_steps(&self) -> Result<()> {
        while self.forget_page_of_steps().await? {}
        Ok(())
    }
}

impl Store {
    /// An error comes with whether the signal may have arrived.
    pub(crate) async fn signal(
        &self,
        stream: &str,
        group: &str,
        signal: &Action,
    ) -> std::result::Result<(), (StoreError, bool)> {
        self.check_partition_count_patiently(stream).await.map_err(|error| (error, false))?;
        let (keys, partitions) =
            (keys::signal_keys(&Keys::new(stream, group, None).signals), StreamKeys::new(stream).partitions);
        let store = self.confirming(Patience::Brief);
        patiently(std::time::Duration::MAX, || store.deliver_signal(Key(&keys), Key(&partitions), signal)).await
    }

    pub(crate) async fn is_cancelled(&self, parent: &Parent) -> Result<bool> {
        let keys = Keys::new(&self.prefix().full(&parent.stream), &parent.group, None);
        self.ask(keys.slot, command!("HEXISTS", &keys.signals, format!(":{}", parent.token))).await
    }
}
