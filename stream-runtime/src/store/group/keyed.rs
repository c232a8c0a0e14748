//! What a group asks before a run when it deduplicates or keeps order, and the sharing of ordered partitions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;

use super::{Claimed, EntryRef, GroupStore, Holder, IdempotencyKey, Lane, SCRIPT_PAGE, Taken};
use crate::entry::EntryId;
use crate::store::Result;
use crate::store::reply::{Flat, replies};
use crate::store::script::{List, arguments, scripts};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum DedupeCheck {
    New,
    /// It may run, and an earlier run has recorded steps.
    HasSteps,
    Duplicate,
    /// Another entry holds its key. Ask again after this.
    Contested(Duration),
}

/// The entries of one order key that ask whether they may run.
pub(crate) struct OrderQuestion {
    pub(crate) key: Arc<str>,
    pub(crate) ids: Vec<EntryId>,
    /// The last entry before them that this process holds and has admitted.
    pub(crate) after: Option<EntryId>,
    /// How many of the key's waiting entries may come back with the answer.
    pub(crate) most_followers: usize,
}

pub(crate) struct OrderAnswer {
    pub(crate) followers: Vec<Claimed>,
    /// The first entry of the key that still waits in Redis. Every later one must wait behind it.
    pub(crate) first_waiting: Option<EntryId>,
}

pub(crate) enum OrderCheck {
    /// This process does not have the partition to itself.
    NotAlone,
    NothingWaits,
    /// With the entries that turned out to be lost.
    Answers(Vec<OrderAnswer>, Vec<EntryRef>),
}

/// What a process tells Redis each time that it asks to take or keep an ordered partition.
pub(crate) struct OwnershipRequest {
    pub(crate) index: usize,
    pub(crate) started_at: u64,
    pub(crate) epoch: u64,
    /// For how long Redis has been answering it without a break.
    pub(crate) connected_for: Duration,
    /// Whether it still holds entries of the partition.
    pub(crate) busy: bool,
    pub(crate) leaving: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Ownership {
    pub(crate) epoch: u64,
    /// Whether we are to keep the partition. If not, it goes to another process once our work on it has ended.
    pub(crate) wanted: bool,
    pub(crate) last_owner_died: bool,
    pub(crate) is_alone: bool,
}

replies! {
    Ownership { epoch, wanted, last_owner_died, is_alone }
    DedupeCheck: |reply| Some(match reply.number::<i64>()? {
        -2 => Self::HasSteps,
        ..0 => Self::Duplicate,
        wait => Self::Contested(Duration::from_millis(wait as u64)),
    });
}

arguments! {
    for OrderQuestion: |it, call, store| (Lane::InOrder(&it.key), it.after, it.most_followers, List(&it.ids)).add_to(call, store);
    for OwnershipRequest: |it, call, store| ((it.index, it.started_at, it.epoch), (it.connected_for, it.busy, it.leaving)).add_to(call, store);
}

/// For one key: how many of the leased entries are its own, and the first that still waits.
type KeyAnswer = (usize, Option<EntryId>);

scripts! {
    impl GroupStore;
    fn check_page_at_once(entries: List<'_, EntryRef>, keys: &[IdempotencyKey<'_>]) -> Flat<(usize, DedupeCheck)>
        = "group/check_duplicates" with pending, room, old_records, dedupe, holders [progress];
    fn read_successes(keys: &[IdempotencyKey<'_>]) -> Vec<Option<()>> = "dedupe/have_succeeded" with old_records, dedupe;
    fn write_successes(keys: &[IdempotencyKey<'_>]) -> () = "dedupe/record_successes" with old_records, dedupe;
    fn forget_page(window: Option<Duration>) -> bool = "dedupe/forget_successes" [successes, info];
    fn ask_about_order(most_bytes: usize, epoch: u64, questions: &[OrderQuestion]) -> Option<(Option<Taken>, Option<Vec<KeyAnswer>>)>
        = large "group/check_order" with pending, room, ownership, other_holders, lookup, hand_out;
    /// Takes a page of what these consumers may no longer run. Returns how many of them have nothing more to give now and
    /// which entries were deleted, or `None` if the ownership has ended.
    pub(crate) fn adopt(epoch: u64, connected_for: Duration, holders: &[Holder]) -> Option<(usize, Vec<EntryRef>)>
        = "group/adopt" with pending, room, ownership, terms;
    /// Also returns whether the partition is ours by right, even if it is paused or its last owner still has it.
    pub(crate) fn renew_ownership(request: OwnershipRequest) -> (bool, Option<Ownership>)
        = "group/renew_ownership" with pending, room, ownership, other_holders [owner_candidates, paused, dealing];
}

impl GroupStore {
    /// Lets each entry hold its idempotency key, if it can.
    pub(crate) async fn check_duplicates(&self, entries: &[(EntryRef, &str)]) -> Result<Vec<DedupeCheck>> {
        Ok(try_join_all(entries.chunks(SCRIPT_PAGE).map(|page| self.check_page(page))).await?.concat())
    }

    async fn check_page(&self, entries: &[(EntryRef, &str)]) -> Result<Vec<DedupeCheck>> {
        let (refs, keys): (Vec<_>, Vec<_>) = entries.iter().map(|&(entry, key)| (entry, IdempotencyKey(key))).unzip();
        match self.check_page_at_once(List(&refs), &keys).await {
            Err(error) if error.wants_one_key() => {
                try_join_all(entries.iter().map(|(entry, key)| self.check_duplicate_stepwise(*entry, key))).await
            }
            Err(error) => Err(error),
            Ok(Flat(others)) => {
                let others = BTreeMap::from_iter(others);
                Ok((0..entries.len()).map(|at| others.get(&at).copied().unwrap_or(DedupeCheck::New)).collect())
            }
        }
    }

    /// Whether each of these idempotency keys has succeeded within the window.
    pub(crate) async fn have_succeeded(&self, keys: &[&str]) -> Result<Vec<bool>> {
        let records = self.read_successes(&Vec::from_iter(keys.iter().copied().map(IdempotencyKey))).await?;
        Ok(records.iter().map(Option::is_some).collect())
    }

    pub(crate) async fn record_successes(&self, keys: &[impl AsRef<str>]) -> Result<()> {
        for page in Vec::from_iter(keys.iter().map(|key| IdempotencyKey(key.as_ref()))).chunks(4 * SCRIPT_PAGE) {
            self.write_successes(page).await?;
        }
        Ok(())
    }

    /// Forgets the successes whose window has ended.
    pub(crate) async fn forget_successes(&self) -> Result<()> {
        while self.forget_page(self.terms.dedupe).await? {}
        Ok(())
    }

    /// Leases at most `bytes` of followers. With no questions, it only finds out whether anything waits.
    pub(crate) async fn check_order(
        &self,
        epoch: u64,
        questions: &[OrderQuestion],
        bytes: usize,
    ) -> Result<OrderCheck> {
        let (Taken { claimed, lost }, answers) = match self.ask_about_order(bytes, epoch, questions).await? {
            Some((Some(taken), Some(answers))) => (taken, answers),
            Some(_) => return Ok(OrderCheck::NothingWaits),
            None => return Ok(OrderCheck::NotAlone),
        };
        let mut claimed = claimed.into_iter();
        let answer = |(followers, first_waiting)| OrderAnswer {
            followers: claimed.by_ref().take(followers).collect(),
            first_waiting,
        };
        Ok(OrderCheck::Answers(answers.into_iter().map(answer).collect(), lost))
    }
}
