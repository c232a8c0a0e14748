//! Renews, acknowledges, hands back and dead-letters entries that we hold.

use std::time::Duration;

use futures_util::future::try_join_all;
use redis::Cmd;

use super::{EntryRef, GroupStore, Lease, SCRIPT_PAGE, ticket};
use crate::entry::{DeadLetter, EntryId};
use crate::retry::verdict::FailureRecord;
use crate::store::Result;
use crate::store::connect::link::pipeline;
use crate::store::reply::{Reply, command, replies};
use crate::store::script::{Argument, Call, Key, List, arguments, scripts};

/// What a script found when it checked a lease.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LeaseStatus {
    Held,
    /// Somebody else has it, or has settled it.
    Lost,
    /// Deleted from its stream, so ours is the last copy.
    Trimmed,
    /// Neither in its stream nor pending.
    Vanished,
}

replies!(LeaseStatus [b"held" => Held, b"lost" => Lost, b"trimmed" => Trimmed, b"vanished" => Vanished]);

pub(crate) struct WaitingEntry<'a> {
    pub(crate) entry_ref: EntryRef,
    pub(crate) lease: Lease,
    pub(crate) delay: Duration,
    /// No run has started, so this delivery does not count.
    pub(crate) unused: bool,
    pub(crate) record: Option<&'a FailureRecord>,
    pub(crate) order_key: Option<&'a str>,
    /// It gives this key up if it has to wait behind its order key.
    pub(crate) idempotency_key: Option<&'a str>,
}

/// Successes that need no script, and what Redis has stored about some of them.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Acks {
    pub(crate) ids: Vec<EntryId>,
    pub(crate) tickets: Vec<String>,
    pub(crate) records: Vec<EntryId>,
}

/// An entry that leaves the group for good.
#[derive(Clone, Copy)]
pub(crate) struct Completion<'a> {
    pub(crate) entry_ref: EntryRef,
    /// Its ticket, if Redis has stored one. The next entry of its order key is then woken.
    pub(crate) ticket: Option<&'a str>,
    /// Its idempotency key, if it is the entry that holds that key.
    pub(crate) idempotency_key: Option<&'a str>,
}

/// When to write a dead letter that would otherwise be refused.
#[derive(Clone, Copy, Default)]
pub(crate) struct DeadLetterRules {
    /// Nobody can have taken the entry from us, so if it has vanished, ours may be the last copy.
    pub(crate) is_surely_ours: bool,
    /// The worker that we took it from may have been only slow, and have settled it since.
    pub(crate) had_earlier_holder: bool,
    /// Retention waits for this entry, so a server over its memory limit gains more than the letter takes.
    pub(crate) frees_memory: bool,
}

impl Argument<GroupStore> for WaitingEntry<'_> {
    fn add_to(&self, call: &mut Call, store: &GroupStore) {
        let Self { entry_ref, lease, delay, unused, record, order_key, idempotency_key } = *self;
        let ticket = order_key.map(|key| ticket(key, entry_ref.id));
        (entry_ref, lease, lease.deliveries.saturating_sub(unused.into()), delay).add_to(call, store);
        (record, ticket, order_key.and(idempotency_key).map(|key| store.keys.dedupe(key))).add_to(call, store);
    }
}

arguments! {
    for DeadLetterRules: |it, call, store| (it.is_surely_ours, it.had_earlier_holder, it.frees_memory).add_to(call, store);
}

scripts! { impl GroupStore;
    fn complete_all(entries: List<'_, EntryRef>, tickets: List<'_, &str>, window: Duration, records: Key<Vec<String>>) -> ()
        = "group/complete" with pending, group, keyed;
    fn renew_in(stream: Key<&str>, leases: &[(EntryId, Lease)]) -> Vec<LeaseStatus> = "group/renew" with pending, lookup;
    /// Returns whether the lease held.
    pub(crate) fn write_record(entry: EntryRef, lease: Lease, record: &FailureRecord) -> bool
        = "group/write_record" with pending, group;
    pub(crate) fn move_to_waiting(entries: &[WaitingEntry<'_>]) -> Vec<LeaseStatus>
        = "group/move_to_waiting" with pending, group, keyed, lookup;
    /// Makes entries wait for the turn of their `fair_by` key.
    pub(crate) fn set_aside(entries: &[(EntryRef, Lease, &str)]) -> Vec<LeaseStatus>
        = "group/set_aside" with pending, group, turns, lookup;
    /// Returns how many entries are set aside.
    pub(crate) fn forget_past_turns() -> u64 = "group/forget_past_turns" with pending, group, turns;
    fn write_letter(
        entry: EntryRef, lease: Lease, rules: DeadLetterRules, ticket: Option<&str>, held: List<'_, String>, letter: &DeadLetter,
    ) -> bool = "group/dead_letter" with pending, group, keyed [dead];
}

impl GroupStore {
    /// Acknowledges entries of the main stream without a script, and removes their tickets and failure records. Returns
    /// the id up to which the group has settled everything, unless it has vanished.
    pub(crate) async fn ack(&self, Acks { ids, tickets, records }: &Acks) -> Result<Option<EntryId>> {
        let (stream, group) = (&self.keys.stream, &self.keys.group);
        let mut ack = Cmd::with_capacity(ids.len() + 3, ids.len() * 18 + 64);
        ack.arg("XACK").arg(stream).arg(group);
        let mut text = Vec::new();
        for id in ids {
            text.clear();
            id.write_to(&mut text);
            ack.arg(&text[..]);
        }
        let remove_tickets = (!tickets.is_empty()).then(|| command!("ZREM", &self.keys.order, tickets));
        let remove_records = (!records.is_empty())
            .then(|| command!("HDEL", &self.keys.errors, Vec::from_iter(records.iter().map(EntryId::to_string))));
        let commands = [Some(ack), remove_tickets, remove_records, Some(command!("XPENDING", stream, group))];
        let mut replies = self.store.run_all(self.keys.slot, pipeline(commands.into_iter().flatten())).await?;
        let oldest = replies
            .pop()
            .and_then(Result::ok)
            .and_then(|summary| summary.read::<(Reply, Option<EntryId>, Reply, Reply)>())
            .map(|summary| summary.1);
        replies.into_iter().try_for_each(|reply| reply.map(drop))?;
        Ok(oldest.and_then(|oldest| oldest.map(EntryId::previous).or_else(|| ids.iter().max().copied())))
    }

    /// Their idempotency keys are remembered for `window`.
    pub(crate) async fn complete(&self, completions: &[Completion<'_>], window: Duration) -> Result<()> {
        let complete_page = async |page| match self.complete_at_once(page, window).await {
            Err(error) if error.wants_one_key() => self.complete_stepwise(page, window).await,
            completed => completed,
        };
        try_join_all(Vec::from_iter(completions.chunks(SCRIPT_PAGE).map(complete_page))).await.map(drop)
    }

    pub(super) async fn complete_at_once(&self, completions: &[Completion<'_>], window: Duration) -> Result<()> {
        let entries = Vec::from_iter(completions.iter().map(|completion| completion.entry_ref));
        let tickets = Vec::from_iter(completions.iter().filter_map(|completion| completion.ticket));
        let records = completions.iter().filter_map(|it| it.idempotency_key).map(|key| self.keys.dedupe(key));
        self.complete_all(List(&entries), List(&tickets), window, Key(records.collect())).await
    }

    /// Takes one stream at a time: a script with a single key keeps working while the slot migrates.
    pub(crate) async fn renew(&self, replay: bool, leases: &[(EntryRef, Lease)]) -> Result<Vec<LeaseStatus>> {
        let leases = Vec::from_iter(leases.iter().map(|(entry_ref, lease)| (entry_ref.id, *lease)));
        self.renew_in(Key(self.stream(replay)), &leases).await
    }

    /// Returns whether the letter was written.
    pub(crate) async fn dead_letter(
        &self,
        entry: Completion<'_>,
        lease: Lease,
        letter: &DeadLetter,
        rules: DeadLetterRules,
    ) -> Result<bool> {
        let held = entry.idempotency_key.map(|key| self.keys.dedupe(key));
        self.write_letter(entry.entry_ref, lease, rules, entry.ticket, List(held.as_slice()), letter).await
    }
}
