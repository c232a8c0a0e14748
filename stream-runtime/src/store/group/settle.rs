//! Renews, acknowledges and dead-letters entries that we hold.

use std::time::Duration;

use futures_util::future::try_join_all;
use redis::Cmd;

use super::outputs::{OutputList, Targets};
use super::{EntryRef, GroupStore, LastCopy, Lease, SCRIPT_PAGE};
use crate::codec::{ChildOutcome, Outputs};
use crate::entry::{DeadLetter, EntryId};
use crate::store::Result;
use crate::store::connect::link::pipeline;
use crate::store::reply::{Reply, command, replies};
use crate::store::script::{Counted, Key, List, arguments, scripts};
use crate::support::text::escape_colons;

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

/// An entry that leaves the group for good.
#[derive(Clone, Copy)]
pub(crate) struct Completion<'a> {
    pub(crate) entry_ref: EntryRef,
    /// Its idempotency key, if it is the entry that holds that key.
    pub(crate) idempotency_key: Option<&'a str>,
}

/// An idempotency key, which is stored escaped.
#[derive(Clone, Copy)]
pub(in crate::store) struct IdempotencyKey<'a>(pub(in crate::store) &'a str);

pub(super) fn keys_of<'a>(completions: &[Completion<'a>]) -> Vec<IdempotencyKey<'a>> {
    completions.iter().filter_map(|it| it.idempotency_key.map(IdempotencyKey)).collect()
}

/// What `write_letter()` takes.
struct Letter<'a> {
    entry: Completion<'a>,
    lease: (&'a str, u64),
    last_copy: LastCopy,
    frees_memory: bool,
    letter: &'a DeadLetter,
}

arguments! {
    for Letter<'_>, in GroupStore: |it, call, store| {
        (Key(&store.keys.dead), it.entry.entry_ref, it.lease, it.last_copy).add_to(call, store);
        (it.frees_memory, List(&keys_of(&[it.entry])), Counted(it.letter)).add_to(call, store)
    };
    for IdempotencyKey<'_>: |it, call, _| call.arg(&*escape_colons(it.0));
    for LastCopy: |it, call, store| (it.is_surely_ours, it.may_be_settled_elsewhere, it.may_be_undone).add_to(call, store);
}

scripts! {
    impl GroupStore;
    fn complete_all(entries: List<'_, EntryRef>, keys: &[IdempotencyKey<'_>]) -> bool = "group/complete" with pending, room, old_records, dedupe, holders, progress;
    fn renew_pending(leases: &[(EntryRef, Lease)]) -> Vec<LeaseStatus> = "group/renew" with pending, lookup [stream];
    fn renew_in_room(idle: Duration, entries: List<'_, EntryRef>, leases: &[Lease]) -> Vec<LeaseStatus>
        = "group/renew_in_room" with pending, lookup [stream, times, records];
    fn write_letter(letter: &Letter<'_>) -> bool = "group/dead_letter" with pending, room, old_records, holders, progress, letters;
    fn write_letter_of_child(targets: &Targets<'_>, letter: &Letter<'_>, report: OutputList<'_>) -> bool
        = "group/dead_letter_of_child" with pending, room, old_records, holders, progress, schedule, signals, outputs, letters;
}

impl GroupStore {
    /// Acknowledges entries without a script. Returns the id up to which the group has settled everything, unless it has
    /// vanished.
    pub(crate) async fn ack(&self, ids: &[EntryId]) -> Result<Option<EntryId>> {
        let (stream, group) = (&self.keys.stream, &self.keys.group);
        let (mut ack, mut text) = (Cmd::with_capacity(ids.len() + 3, ids.len() * 18 + 64), Vec::new());
        ack.arg("XACK").arg(stream).arg(group);
        for id in ids {
            text.clear();
            id.write_to(&mut text);
            ack.arg(&text[..]);
        }
        let mut replies =
            self.store.run_all(self.keys.slot, pipeline([ack, command!("XPENDING", stream, group)])).await?;
        let summary =
            replies.pop().and_then(Result::ok).and_then(Reply::read::<(Reply, Option<EntryId>, Reply, Reply)>);
        replies.pop().transpose()?;
        Ok(summary.and_then(|(_, oldest, ..)| oldest.map(EntryId::previous).or_else(|| ids.iter().max().copied())))
    }

    /// Returns whether that has made another entry due.
    pub(crate) async fn complete(&self, completions: &[Completion<'_>]) -> Result<bool> {
        let complete_page = async |page: &[Completion<'_>]| {
            let entries = Vec::from_iter(page.iter().map(|completion| completion.entry_ref));
            match self.complete_all(List(&entries), &keys_of(page)).await {
                Err(error) if error.wants_one_key() => self.complete_stepwise(page, error).await.map(|()| false),
                completed => completed,
            }
        };
        Ok(try_join_all(Vec::from_iter(completions.chunks(SCRIPT_PAGE).map(&complete_page))).await?.contains(&true))
    }

    /// Either all of the leases are in the room, or none.
    pub(crate) async fn renew(&self, leases: &[(EntryRef, Lease)]) -> Result<Vec<LeaseStatus>> {
        if leases.iter().all(|(_, lease)| !lease.is_in_room) {
            return self.renew_pending(leases).await;
        }
        let (entries, leases): (Vec<_>, Vec<_>) = leases.iter().copied().unzip();
        self.renew_in_room(self.terms.idle, List(&entries), &leases).await
    }

    /// Returns whether the letter was written. If that `frees_memory`, as by retention, it is written on a full server too.
    pub(crate) async fn dead_letter(
        &self,
        entry: Completion<'_>,
        (lease, last_copy): (Lease, LastCopy),
        letter: &DeadLetter,
        frees_memory: bool,
    ) -> Result<bool> {
        self.dead_letter_as(entry, ((self.name(lease.role), lease.deliveries), last_copy), letter, frees_memory).await
    }

    pub(super) async fn dead_letter_as(
        &self,
        entry: Completion<'_>,
        (lease, last_copy): ((&str, u64), LastCopy),
        letter: &DeadLetter,
        frees_memory: bool,
    ) -> Result<bool> {
        let report = Outputs::reports(&self.keys.group, [(&letter.entry, ChildOutcome::Dead)]);
        let letter = Letter { entry, lease, last_copy, frees_memory, letter };
        if report.messages.is_empty() {
            return self.write_letter(&letter).await;
        }
        let mut targets = Targets::of(&[&report], self, frees_memory).await;
        loop {
            let answer = self.write_letter_of_child(&targets, &letter, OutputList(&targets, &[&report])).await;
            if !targets.stage_all_after(&answer) {
                return answer;
            }
        }
    }
}
