//! What a group asks before a run when it deduplicates or keeps order, and the sharing of ordered partitions.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;

use super::{Claimed, ConsumerRole, EntryRef, GroupStore, Holder, SCRIPT_PAGE, Taken};
use crate::entry::EntryId;
use crate::store::Result;
use crate::store::reply::replies;
use crate::store::script::{Argument, Call, Key, List, Packed, Records, arguments, scripts};

/// An entry's place among those of its key, as `keyed.lua` describes it.
pub(crate) fn ticket(key: &str, id: EntryId) -> String {
    let mut ticket = String::with_capacity(key.len() + 48);
    let mut digits = itoa::Buffer::new();
    ticket.extend([digits.format(key.len()), ":", key]);
    for (number, end) in [(id.millis(), "-"), (id.sequence(), "")] {
        let number = digits.format(number);
        ticket.extend([&"00000000000000000000"[number.len()..], number, end]);
    }
    ticket
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum DedupeCheck {
    New,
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
    /// Those of the entries that have tickets in Redis.
    pub(crate) with_tickets: Vec<EntryId>,
    pub(crate) followers: Vec<Claimed>,
    /// The first entry of the key that still waits in Redis. Every later one must wait behind it.
    pub(crate) first_waiting: Option<EntryId>,
}

pub(crate) enum OrderCheck {
    /// This process does not have the partition to itself.
    NotAlone,
    NothingWaits,
    Answers(Vec<OrderAnswer>),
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
        0 => Self::New,
        ..0 => Self::Duplicate,
        wait => Self::Contested(Duration::from_millis(wait as u64)),
    });
}

impl<S> Argument<S> for OrderQuestion {
    fn add_to(&self, call: &mut Call, store: &S) {
        let tickets = Vec::from_iter(self.ids.iter().map(|id| ticket(&self.key, *id)));
        (self.after.map(|id| ticket(&self.key, id)), self.most_followers, List(&tickets)).add_to(call, store);
    }
}

arguments! {
    for OwnershipRequest: |it, call, store| ((it.index, it.started_at, it.epoch), (it.connected_for, it.busy, it.leaving)).add_to(call, store);
}

/// For one key: its ids that have tickets, how many of the claimed entries are its own, and the first that still waits.
type KeyAnswer = (Vec<EntryId>, usize, Option<EntryId>);

scripts! { impl GroupStore;
    fn check_page_at_once(entries: List<'_, EntryRef>, window: Duration, records: Records) -> Vec<DedupeCheck>
        = "group/check_duplicates" with pending, group, keyed, records;
    fn read_successes(window: Duration, records: Records) -> Vec<Option<()>> = "dedupe/have_succeeded" with records;
    fn write_successes(records: Key<&[String]>, window: Duration) -> () = "dedupe/record_successes";
    fn ask_about_order(consumer: &str, most_bytes: usize, epoch: u64, questions: &[OrderQuestion])
        -> Option<(Option<Taken>, Option<Vec<KeyAnswer>>)>
        = large "group/check_order" with pending, group, keyed, ownership, other_holders, lookup, deliver;
    /// Takes a page of what these consumers may no longer run. Returns how many of them have nothing more to give now and
    /// which entries were deleted, or `None` if the ownership has ended.
    pub(crate) fn adopt(epoch: u64, connected_for: Duration, holders: &[Holder]) -> Option<(usize, Vec<EntryRef>)>
        = "group/adopt" with pending, group, ownership, terms;
    /// Also returns whether the partition is ours by right, even if it is paused or its last owner still has it.
    pub(crate) fn renew_ownership(request: OwnershipRequest) -> (bool, Option<Ownership>)
        = "group/renew_ownership" with pending, group, ownership, other_holders [owner_candidates, paused, dealing];
    fn wake_page_of_keys(after: Packed) -> bytes::Bytes = "group/wake_blocked_keys" with pending, group, keyed;
}

impl GroupStore {
    fn dedupe_records<'a>(&self, keys: impl IntoIterator<Item = &'a str>) -> Records {
        Records(keys.into_iter().map(|key| self.keys.dedupe_name(key)).collect())
    }

    /// Lets each entry hold its idempotency key, if it can.
    pub(crate) async fn check_duplicates(
        &self,
        entries: &[(EntryRef, &str)],
        window: Duration,
    ) -> Result<Vec<DedupeCheck>> {
        Ok(try_join_all(entries.chunks(SCRIPT_PAGE).map(|page| self.check_page(page, window))).await?.concat())
    }

    async fn check_page(&self, entries: &[(EntryRef, &str)], window: Duration) -> Result<Vec<DedupeCheck>> {
        let (refs, keys): (Vec<_>, Vec<_>) = entries.iter().copied().unzip();
        match self.check_page_at_once(List(&refs), window, self.dedupe_records(keys)).await {
            Err(error) if error.wants_one_key() => {
                try_join_all(entries.iter().map(|(entry, key)| self.check_duplicate_stepwise(*entry, key, window)))
                    .await
            }
            checks => checks,
        }
    }

    pub(crate) async fn has_succeeded(&self, key: &str, window: Duration) -> Result<bool> {
        Ok(self.read_successes(window, self.dedupe_records([key])).await?.contains(&Some(())))
    }

    /// Whether each of these idempotency keys has succeeded within `window`.
    pub(crate) async fn have_succeeded(&self, keys: &[&str], window: Duration) -> Result<Vec<bool>> {
        match self.read_successes(window, self.dedupe_records(keys.iter().copied())).await {
            Err(error) if error.wants_one_key() => {
                try_join_all(Vec::from_iter(keys.iter().map(|key| self.has_succeeded(key, window)))).await
            }
            records => Ok(records?.iter().map(Option::is_some).collect()),
        }
    }

    /// Remembers for `window` that these idempotency keys have succeeded.
    pub(crate) async fn record_successes(&self, keys: &[impl AsRef<str>], window: Duration) -> Result<()> {
        for page in Vec::from_iter(keys.iter().map(|key| self.keys.dedupe(key.as_ref()))).chunks(2 * SCRIPT_PAGE) {
            match self.write_successes(Key(page), window).await {
                Err(error) if error.wants_one_key() => {
                    try_join_all(Vec::from_iter(page.chunks(1).map(|key| self.write_successes(Key(key), window))))
                        .await?;
                }
                recorded => recorded?,
            }
        }
        Ok(())
    }

    /// Claims at most `bytes` of followers. With no questions, it only finds out whether anything waits.
    pub(crate) async fn check_order(
        &self,
        epoch: u64,
        questions: &[OrderQuestion],
        bytes: usize,
    ) -> Result<OrderCheck> {
        let (mut claimed, answers) =
            match self.ask_about_order(self.name(ConsumerRole::Recovery), bytes, epoch, questions).await? {
                Some((Some(taken), Some(answers))) => (taken.claimed.into_iter(), answers),
                Some(_) => return Ok(OrderCheck::NothingWaits),
                None => return Ok(OrderCheck::NotAlone),
            };
        let answer = |(with_tickets, followers, first_waiting)| OrderAnswer {
            with_tickets,
            followers: claimed.by_ref().take(followers).collect(),
            first_waiting,
        };
        Ok(OrderCheck::Answers(answers.into_iter().map(answer).collect()))
    }

    pub(crate) async fn wake_blocked_keys(&self, after: &[u8]) -> Result<Vec<u8>> {
        Ok(self.wake_page_of_keys(Packed(after.to_vec())).await?.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_has_its_stored_form() {
        assert_eq!(ticket("é:", EntryId::new(u64::MAX, 7)), "3:é:18446744073709551615-00000000000000000007");
    }
}
