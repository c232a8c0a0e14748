//! Renews, acknowledges, hands back and dead-letters entries that we hold.

use std::time::Duration;

use futures_util::future::try_join_all;
use redis::Cmd;

use super::{EntryRef, GroupStore, Lease, SCRIPT_PAGE, millis};
use crate::entry::{DeadLetter, EntryId};
use crate::retry::verdict::FailureRecord;
use crate::store::Result;
use crate::store::connect::link::pipeline;
use crate::store::keys::FlowKey;
use crate::store::reply::{Reply, command};
use crate::store::script::lua;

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

fn statuses(reply: Reply) -> Vec<LeaseStatus> {
    let status = |word: Reply| match word.bytes() {
        b"held" => LeaseStatus::Held,
        b"trimmed" => LeaseStatus::Trimmed,
        b"vanished" => LeaseStatus::Vanished,
        _ => LeaseStatus::Lost,
    };
    reply.items().map(status).collect()
}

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
        let oldest = replies.pop().and_then(Result::ok).map(|summary| summary.parts::<2>()[1].id());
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
        let mut call = self.prepare_keyed(lua!("group/complete" with "pending", "group", "keyed"));
        let keys = completions.iter().filter_map(|completion| completion.idempotency_key);
        call.list(completions.iter().map(|completion| completion.entry_ref.to_string()))
            .list(completions.iter().filter_map(|completion| completion.ticket));
        call.arg(millis(window));
        keys.for_each(|key| _ = call.key(self.keys.dedupe(key)));
        self.run(&call).await.map(drop)
    }

    /// Takes one stream at a time: a script with a single key keeps working while the slot migrates.
    pub(crate) async fn renew(&self, replay: bool, leases: &[(EntryRef, Lease)]) -> Result<Vec<LeaseStatus>> {
        let mut call = lua!("group/renew" with "pending", "lookup");
        call.key(self.stream(replay)).arg(&self.keys.group);
        for (entry_ref, lease) in leases {
            self.add_lease(&mut call, EntryRef { replay: false, ..*entry_ref }, *lease);
        }
        self.run(&call).await.map(statuses)
    }

    /// Returns whether the lease held.
    pub(crate) async fn write_record(&self, entry_ref: EntryRef, lease: Lease, record: &FailureRecord) -> Result<bool> {
        let mut call = self.prepare(lua!("group/write_record" with "pending", "group"));
        self.add_lease(&mut call, entry_ref, lease);
        Ok(self.run(call.arg(record.stored())).await?.count() == 1)
    }

    pub(crate) async fn move_to_waiting(
        &self,
        entries: impl Iterator<Item = WaitingEntry<'_>>,
    ) -> Result<Vec<LeaseStatus>> {
        let mut call = self.prepare_keyed(lua!("group/move_to_waiting" with "pending", "group", "keyed", "lookup"));
        for WaitingEntry { entry_ref, lease, delay, unused, record, order_key, idempotency_key } in entries {
            let ticket = order_key.map(|key| super::ticket(key, entry_ref.id));
            self.add_lease(&mut call, entry_ref, lease);
            call.arg(lease.deliveries.saturating_sub(unused.into())).arg(millis(delay));
            call.arg(record.map(FailureRecord::stored).unwrap_or_default()).arg(ticket.unwrap_or_default());
            call.arg(order_key.and(idempotency_key).map(|key| self.keys.dedupe(key)).unwrap_or_default());
        }
        self.run(&call).await.map(statuses)
    }

    /// Makes entries wait for the turn of their `fair_by` key.
    pub(crate) async fn set_aside(&self, entries: &[(EntryRef, Lease, &str)]) -> Result<Vec<LeaseStatus>> {
        let mut call = self.prepare(lua!("group/set_aside" with "pending", "group", "turns", "lookup"));
        for &(entry_ref, lease, key) in entries {
            self.add_lease(&mut call, entry_ref, lease);
            call.arg(key);
        }
        self.run(call.key(self.keys.flow(FlowKey::Turns))).await.map(statuses)
    }

    /// Returns how many entries are set aside.
    pub(crate) async fn forget_past_turns(&self) -> Result<u64> {
        let mut call = self.prepare(lua!("group/forget_past_turns" with "pending", "group", "turns"));
        Ok(self.run(call.key(self.keys.flow(FlowKey::Turns))).await?.count())
    }

    /// Returns whether the letter was written.
    pub(crate) async fn dead_letter(
        &self,
        completion: Completion<'_>,
        lease: Lease,
        letter: &DeadLetter,
        DeadLetterRules { is_surely_ours, had_earlier_holder, frees_memory }: DeadLetterRules,
    ) -> Result<bool> {
        let mut call = self.prepare_keyed(lua!("group/dead_letter" with "pending", "group", "keyed"));
        self.add_lease(&mut call, completion.entry_ref, lease);
        call.key(&self.keys.dead)
            .arg(u8::from(is_surely_ours))
            .arg(u8::from(had_earlier_holder))
            .arg(u8::from(frees_memory))
            .arg(completion.ticket.unwrap_or_default());
        call.list(completion.idempotency_key.iter().map(|key| self.keys.dedupe(key)));
        letter.write(|name, value| _ = call.arg(name).arg(value));
        Ok(self.run(&call).await?.count() == 1)
    }
}
