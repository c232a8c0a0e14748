//! What a group asks before a run when it deduplicates or keeps order, and the sharing of ordered partitions.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;

use super::{Claimed, EntryRef, GroupStore, Holder, Owner, SCRIPT_PAGE, Taken, millis};
use crate::entry::EntryId;
use crate::store::Result;
use crate::store::reply::Reply;
use crate::store::script::{Call, lua};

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

/// How Redis has dealt out one partition.
pub(crate) struct Deal {
    /// Changes whenever a process joins or leaves.
    pub(crate) processes: Vec<u8>,
    /// Whether it is ours by right, even if it is paused or its last owner still has it.
    pub(crate) is_dealt_to_us: bool,
    pub(crate) ownership: Option<Ownership>,
}

impl GroupStore {
    /// Gives a script what `keyed.lua` takes too.
    pub(super) fn prepare_keyed(&self, call: Call) -> Call {
        let mut call = self.prepare(call);
        call.key(&self.keys.holders).key(&self.keys.order);
        call
    }

    pub(in crate::store) fn add_ownership(&self, mut call: Call, idle: Duration) -> Call {
        call.key(&self.keys.ownership).arg(self.name(Owner::Reader)).arg(millis(idle));
        call
    }

    /// Lets each entry hold its idempotency key, if it can.
    pub(crate) async fn check_duplicates(
        &self,
        entries: &[(EntryRef, &str)],
        window: Duration,
    ) -> Result<Vec<DedupeCheck>> {
        let pages = entries.chunks(SCRIPT_PAGE).map(|page| self.check_page_of_duplicates(page, window));
        Ok(try_join_all(pages).await?.concat())
    }

    async fn check_page_of_duplicates(
        &self,
        entries: &[(EntryRef, &str)],
        window: Duration,
    ) -> Result<Vec<DedupeCheck>> {
        let mut call = self.prepare_keyed(lua!("group/check_duplicates" with "pending", "group", "keyed", "records"));
        call.list(entries.iter().map(|(entry_ref, _)| entry_ref.to_string())).arg(millis(window));
        call.records(entries.iter().map(|(_, key)| self.keys.dedupe_name(key)));
        let dedupe_check = |verdict: Reply| match verdict.number() {
            Some(0) => DedupeCheck::New,
            Some(wait) => DedupeCheck::Contested(Duration::from_millis(wait)),
            None => DedupeCheck::Duplicate,
        };
        match self.run(&call).await {
            Err(error) if error.wants_one_key() => {
                try_join_all(
                    entries.iter().map(|(entry_ref, key)| self.check_duplicate_stepwise(*entry_ref, key, window)),
                )
                .await
            }
            verdicts => Ok(verdicts?.items().map(dedupe_check).collect()),
        }
    }

    pub(crate) async fn has_succeeded(&self, key: &str, window: Duration) -> Result<bool> {
        Ok(self.have_succeeded_at_once(&[key], window).await?.contains(&true))
    }

    /// Whether each of these idempotency keys has succeeded within `window`.
    pub(crate) async fn have_succeeded(&self, keys: &[&str], window: Duration) -> Result<Vec<bool>> {
        match self.have_succeeded_at_once(keys, window).await {
            Err(error) if error.wants_one_key() => {
                try_join_all(Vec::from_iter(keys.iter().map(|key| self.has_succeeded(key, window)))).await
            }
            answers => answers,
        }
    }

    async fn have_succeeded_at_once(&self, keys: &[&str], window: Duration) -> Result<Vec<bool>> {
        let mut call = lua!("dedupe/have_succeeded" with "records");
        call.arg(millis(window)).records(keys.iter().map(|key| self.keys.dedupe_name(key)));
        Ok(self.run(&call).await?.items().map(|record| !record.is_nil()).collect())
    }

    /// Remembers for `window` that these idempotency keys have succeeded.
    pub(crate) async fn record_successes(&self, keys: &[impl AsRef<str>], window: Duration) -> Result<()> {
        for page in keys.chunks(2 * SCRIPT_PAGE) {
            match self.record_at_once(page, window).await {
                Err(error) if error.wants_one_key() => {
                    try_join_all(Vec::from_iter(page.chunks(1).map(|key| self.record_at_once(key, window)))).await?;
                }
                recorded => recorded?,
            }
        }
        Ok(())
    }

    async fn record_at_once(&self, keys: &[impl AsRef<str>], window: Duration) -> Result<()> {
        let mut call = lua!("dedupe/record_successes");
        keys.iter().for_each(|key| _ = call.key(self.keys.dedupe(key.as_ref())));
        self.run(call.arg(millis(window))).await.map(drop)
    }

    /// Claims at most `bytes` of followers. With no questions, it only finds out whether anything waits.
    pub(crate) async fn check_order(
        &self,
        epoch: u64,
        questions: &[OrderQuestion],
        bytes: usize,
    ) -> Result<OrderCheck> {
        let call = lua!("group/check_order" with "pending", "group", "keyed", "ownership", "other_holders", "lookup", "deliver");
        let mut call = self.add_ownership(self.prepare_keyed(call), Duration::ZERO);
        call.arg(self.name(Owner::Recovery)).arg(bytes).arg(epoch);
        for OrderQuestion { key, ids, after, most_followers } in questions {
            call.arg(after.map(|id| ticket(key, id)).unwrap_or_default()).arg(most_followers).arg(ids.len());
            ids.iter().for_each(|id| _ = call.arg(ticket(key, *id)));
        }
        let store = if questions.is_empty() { self.store.clone() } else { self.store.for_large_replies() };
        let reply = call.run(&store, self.keys.slot).await?;
        if reply.is_nil() {
            return Ok(OrderCheck::NotAlone);
        }
        let [rows, answers] = reply.parts();
        if answers.is_nil() {
            return Ok(OrderCheck::NothingWaits);
        }
        let mut claimed = Taken::parse(rows).claimed.into_iter();
        let answer = |[with_tickets, followers, first_waiting]: [Reply; 3]| OrderAnswer {
            with_tickets: with_tickets.items().filter_map(|id| id.id()).collect(),
            followers: claimed.by_ref().take(followers.count() as usize).collect(),
            first_waiting: first_waiting.id(),
        };
        Ok(OrderCheck::Answers(answers.items().map(Reply::parts).map(answer).collect()))
    }

    /// Takes a page of what these consumers may no longer run. Returns how many of them have nothing more to give now and
    /// which entries were deleted, or `None` if the ownership has ended.
    pub(crate) async fn adopt(
        &self,
        epoch: u64,
        holders: &[Holder],
        idle: Duration,
        connected_for: Duration,
    ) -> Result<Option<(usize, Vec<EntryRef>)>> {
        let call = self.prepare(lua!("group/adopt" with "pending", "group", "ownership", "terms"));
        let mut call = self.add_ownership(call, idle);
        call.key(&self.keys.info).arg(epoch).arg(millis(connected_for));
        holders.iter().take(SCRIPT_PAGE).for_each(|holder| _ = call.arg(u8::from(holder.replay)).arg(&holder.name));
        let [emptied, lost] = self.run(&call).await?.parts();
        Ok(emptied
            .number()
            .map(|emptied| (emptied as usize, lost.items().filter_map(|lost| EntryRef::parse(&lost)).collect())))
    }

    pub(crate) async fn renew_ownership(&self, request: OwnershipRequest, idle: Duration) -> Result<Deal> {
        let OwnershipRequest { index, started_at, epoch, connected_for, busy, leaving } = request;
        let call = lua!("group/renew_ownership" with "pending", "group", "ownership", "other_holders");
        let mut call = self.add_ownership(self.prepare(call), idle);
        call.key(&self.keys.owner_candidates).key(&self.keys.paused).arg((index, started_at, epoch));
        call.arg(millis(connected_for)).arg(&[busy, leaving].map(u64::from)[..]);
        let [processes, is_dealt_to_us, epoch, flags @ ..] = self.run(&call).await?.parts::<6>();
        let [wanted, last_owner_died, is_alone] = flags.map(|flag| flag.count() == 1);
        let ownership = epoch.number().map(|epoch| Ownership { epoch, wanted, last_owner_died, is_alone });
        Ok(Deal { processes: processes.bytes().to_vec(), is_dealt_to_us: is_dealt_to_us.count() == 1, ownership })
    }

    pub(crate) async fn wake_blocked_keys(&self, after: &[u8]) -> Result<Vec<u8>> {
        let mut call = self.prepare_keyed(lua!("group/wake_blocked_keys" with "pending", "group", "keyed"));
        Ok(self.run(call.arg(after)).await?.bytes().to_vec())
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
