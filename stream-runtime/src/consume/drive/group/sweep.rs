//! Walks pending lists a page at a time, and claims the entries that nobody is working on.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::partition::Partition;
use super::shared_engine::Room;
use crate::consume::engine::{Job, JobId, allows_takeover};
use crate::store::{
    ConsumerRole, Holder, Lease, Pending, PendingSummary, Result, SCRIPT_BYTES, SCRIPT_PAGE, Taken, WAITING,
};
use crate::support::lock;
use crate::{EntryId, EventKind};

const LISTING_PAGE: usize = 1024;

pub(super) struct Sweep {
    /// Which of our two consumer names claims.
    role: ConsumerRole,
    /// Whether it walks only our own list, whose leases need not have ended.
    is_own: bool,
    /// Whether a run may have started on what is found, so that claiming it counts as one more delivery.
    finds_abandoned: bool,
    lists: Vec<List>,
    /// Listed, and not yet claimed.
    found: Vec<Pending>,
    /// How long the leases of those last.
    min_idle: Duration,
}

/// What is still to be walked of one consumer's pending list.
struct List {
    consumer: String,
    after: EntryId,
    /// How long that consumer's leases last.
    min_idle: Duration,
}

impl List {
    fn new(consumer: &str, min_idle: Duration) -> Self {
        Self { consumer: consumer.to_owned(), after: EntryId::ZERO, min_idle }
    }
}

impl Sweep {
    /// Finds entries under our own name that we do not hold: those of an earlier process, or of a lost reply.
    pub(super) fn own(partition: &Partition, role: ConsumerRole) -> Self {
        let list = List::new(partition.store.name(role), Duration::ZERO);
        let finds_abandoned = !partition.has_inherited[role as usize].load(Relaxed);
        Self { role, is_own: true, min_idle: Duration::ZERO, finds_abandoned, lists: vec![list], found: Vec::new() }
    }

    /// Finds abandoned entries. Waiting entries are walked only if some of them have nothing in the room.
    pub(super) fn of_all_consumers(summary: PendingSummary, connected_for: Duration) -> Self {
        let list = |Holder { name, idle, .. }| match name == WAITING {
            true => summary.has_stray_markers.then(|| List::new(&name, Duration::ZERO)),
            false => allows_takeover(connected_for, idle).then(|| List::new(&name, idle)),
        };
        let (lists, found) = (summary.holders.into_iter().filter_map(list).collect(), Vec::new());
        Self {
            role: ConsumerRole::Recovery,
            is_own: false,
            finds_abandoned: true,
            lists,
            found,
            min_idle: Duration::ZERO,
        }
    }

    pub(super) async fn run_to_end(mut self, partition: &Partition) -> Result<()> {
        while self.step(partition).await? {}
        Ok(())
    }

    /// Lists or claims one page. Returns whether there is more to do.
    pub(super) async fn step(&mut self, partition: &Partition) -> Result<bool> {
        if !self.found.is_empty() {
            return self.claim(partition).await;
        }
        match self.list_next_page(partition).await? {
            Some(rows) if rows.first().is_some_and(|row| row.owner == WAITING) => {
                partition.store.reschedule(&Vec::from_iter(rows.iter().map(|row| row.entry_ref))).await?
            }
            Some(rows) => self.found = rows,
            None => {
                partition.has_inherited[self.role as usize].fetch_or(self.is_own, Relaxed);
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The next page of entries that we do not hold, or `None` at the end.
    pub(super) async fn list_next_page(&mut self, partition: &Partition) -> Result<Option<Vec<Pending>>> {
        let Some(List { consumer, after, min_idle }) = self.lists.pop() else { return Ok(None) };
        self.min_idle = min_idle;
        let name = Some(consumer.as_str()).filter(|name| !name.is_empty());
        let mut rows = partition.store.pending(after, name, min_idle, LISTING_PAGE).await?;
        self.lists.extend(rows.get(LISTING_PAGE - 1).map(|last| List {
            consumer: consumer.clone(),
            after: last.entry_ref.id,
            min_idle,
        }));
        let id = |row: &Pending| JobId { partition: partition.index, entry_ref: row.entry_ref };
        partition.group.engine.with(|engine| rows.retain(|row| row.owner == consumer && !engine.ledger.holds(id(row))));
        Ok(Some(rows))
    }

    async fn claim(&mut self, partition: &Partition) -> Result<bool> {
        let Partition { group, store, claimed_in_doubt, reply_limit, .. } = partition;
        let (room, asked) = (room_for_claim(partition, self.role, self.found.len()).await, Instant::now());
        if !allows_takeover(partition.connected_for(), self.min_idle) {
            return Ok(false);
        }
        let (rows, is_delivery) = self.next_claim(partition, room.grant.entries);
        let answer = store
            .claim(store.name(self.role), room.grant.bytes.min(SCRIPT_BYTES), self.min_idle, is_delivery, rows)
            .await;
        let (taken, rows_done) = answer.map_err(|error| {
            if is_delivery && self.is_own {
                lock(claimed_in_doubt).extend(rows.iter().map(|row| (row.entry_ref, row.deliveries)));
            }
            lock(reply_limit).failed(rows.len(), error)
        })?;
        self.found
            .drain(..rows_done.clamp(1, rows.len()))
            .for_each(|row| _ = lock(claimed_in_doubt).remove(&row.entry_ref));
        if self.finds_abandoned && !taken.claimed.is_empty() {
            group.handler.reporter.emit(EventKind::Claimed { count: taken.claimed.len() });
        }
        deliver(partition, Lease { role: self.role, ..Lease::FIRST }, taken, asked, |_| {});
        Ok(true)
    }

    /// The rows to claim next, and whether that counts as a delivery. It does not if a claim whose reply was lost has
    /// counted it already, since an entry that is counted twice becomes a suspect.
    fn next_claim(&self, partition: &Partition, most: usize) -> (&[Pending], bool) {
        let in_doubt = lock(&partition.claimed_in_doubt);
        let counts = |row: &Pending| {
            self.finds_abandoned && in_doubt.get(&row.entry_ref).is_none_or(|before| *before == row.deliveries)
        };
        let rows = self.found[..most].chunk_by(|a, b| counts(a) == counts(b)).next().unwrap_or_default();
        (rows, rows.first().is_some_and(counts))
    }
}

/// Makes the entries due that the waiting room has leased to our name, and that we do not hold: those of an earlier process,
/// or of a lost reply. The owner of an ordered partition also ends the leases of earlier owners.
pub(super) async fn end_leases(Partition { group, store, index, .. }: &Partition, unused: bool) -> Result<()> {
    let (mut leases, ours) =
        (store.leases(usize::MAX).await?, [ConsumerRole::Reader, ConsumerRole::Recovery].map(|role| store.name(role)));
    leases.retain(|lease| store.terms.keeps_order || ours.contains(&&*lease.owner));
    group
        .engine
        .with(|engine| leases.retain(|it| !engine.ledger.holds(JobId { partition: *index, entry_ref: it.entry_ref })));
    for page in leases.chunks(SCRIPT_PAGE) {
        if let count @ 1.. = store.end_leases(unused, page).await?
            && !unused
        {
            group.handler.reporter.emit(EventKind::Claimed { count });
        }
    }
    Ok(())
}

pub(super) async fn room_for_claim(partition: &Partition, role: ConsumerRole, wanted: usize) -> Room<'_> {
    let most = wanted
        .min(partition.group.handler.options.sweep_page_size)
        .min(lock(&partition.reply_limit).entries(Instant::now()));
    partition.group.engine.room(partition.taker(role), most).await
}

/// Gives the engine what a claim that was sent at `asked` has taken.
pub(super) fn deliver(
    partition: &Partition,
    lease: Lease,
    taken: Taken,
    asked: Instant,
    prepare: impl FnMut(&mut Job),
) {
    let Partition { group, reply_limit, .. } = partition;
    lock(reply_limit).received(taken.claimed.len());
    partition.note_sizes(taken.claimed.iter().map(|claimed| claimed.entry.size()));
    partition.report_lost(&taken.lost);
    let mut jobs =
        Vec::from_iter(taken.claimed.into_iter().map(|claimed| Job::claimed(partition.index, lease, claimed)));
    jobs.iter_mut().for_each(prepare);
    group.engine.with(|engine| engine.handle_delivery(jobs, asked, Instant::now()));
}
