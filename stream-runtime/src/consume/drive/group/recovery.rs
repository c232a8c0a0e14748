//! Takes entries from the waiting room when they are due, and entries that a dead worker has abandoned.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use rustc_hash::FxHashMap;
use tokio::time::sleep_until;

use super::partition::Partition;
use super::slots;
use super::sweep::{self, Sweep};
use crate::consume::drive::outage::until_ok;
use crate::consume::engine::Wakeup;
use crate::store::{Choice, ConsumerRole, Lease, Result, SCRIPT_BYTES, TakenDue, WAITING};
use crate::support::lock;
use crate::{EntryId, EventKind};

const SHORTEST_LOOK: Duration = Duration::from_millis(20);
const LONGEST_LOOK: Duration = Duration::from_millis(500);
const MAX_SWEEP_INTERVAL: Duration = Duration::from_secs(15);

/// Never returns.
pub(super) async fn recover(partition: &Partition) {
    let (sweep, now) = (Some(Sweep::own(partition, ConsumerRole::Recovery)), Instant::now());
    // The owner of an ordered partition has ended them in its takeover.
    let may_have_unseen_leases = !partition.store.terms.keeps_order;
    let mut recovery = Recovery {
        partition,
        sweep,
        next_due: None,
        is_next_due_stale: false,
        next_sweep: now,
        may_have_unseen_leases,
        failed_at: None,
        migrating: None,
        repairing: None,
    };
    partition.group.handler.reporter.until_started().await;
    until_ok!(partition.group.handler, partition.store.unpark_after_deploy()).await;
    loop {
        until_ok!(partition.group.handler, async { recovery.step().await.inspect_err(|_| recovery.start_over()) })
            .await;
        recovery.rest().await;
    }
}

struct Recovery<'a> {
    partition: &'a Partition,
    sweep: Option<Sweep>,
    next_due: Option<Instant>,
    is_next_due_stale: bool,
    next_sweep: Instant,
    may_have_unseen_leases: bool,
    /// What has failed for us may have kept other workers from renewing their leases in the room.
    failed_at: Option<Instant>,
    /// Where a walk through what format 1 has left goes on, and one through the room.
    migrating: Option<EntryId>,
    repairing: Option<String>,
}

impl Recovery<'_> {
    /// Does one page of each kind of work, so that none starves another.
    async fn step(&mut self) -> Result<()> {
        let Partition { group, store, has_inherited, .. } = self.partition;
        if self.may_have_unseen_leases {
            sweep::end_leases(self.partition, has_inherited[ConsumerRole::Recovery as usize].load(Relaxed)).await?;
            (self.may_have_unseen_leases, self.is_next_due_stale) = (false, true);
        }
        self.migrate().await?;
        if self.partition.recovery.has_woken_a_lane.swap(false, Relaxed)
            || self.next_due.is_some_and(|due| due <= Instant::now())
        {
            let room = sweep::room_for_claim(self.partition, ConsumerRole::Recovery, usize::MAX).await;
            let (choice, asked) = (group.engine.with(|engine| engine.gate.breaker().choice()), Instant::now());
            let taken = self.take_due(room.grant.entries, room.grant.bytes, choice).await?;
            let (slots, partition) = (
                FxHashMap::from_iter(taken.slots.0.into_iter().map(|(it, lane, check)| (it, (lane, check)))),
                self.partition,
            );
            sweep::deliver(partition, Lease::FROM_ROOM, taken.taken, asked, |job| {
                slots.get(&job.id.entry_ref).inspect(|(lane, check)| slots::keep_slot(partition, job, lane, *check));
            });
        } else if self.is_next_due_stale {
            self.take_due(0, 0, Choice::LongestDue).await?;
        }
        if let Some(from) = &self.repairing {
            let (next, is_end) = store.repair_room(from).await?;
            (self.repairing, self.is_next_due_stale) = ((!is_end).then_some(next), true);
        }
        if let Some(sweep) = &mut self.sweep {
            if group.engine.with(|engine| engine.queue.has_few_suspects()) && !sweep.step(self.partition).await? {
                self.sweep = None;
            }
        } else if self.next_sweep <= Instant::now() {
            self.plan_sweep().await?;
        }
        Ok(())
    }

    /// After an error, a claim may have gone through without its reply. The next step also reserves no room, which
    /// other partitions need while this one's node is away.
    fn start_over(&mut self) {
        (self.next_due, self.may_have_unseen_leases, self.failed_at) = (None, true, Some(Instant::now()));
        self.sweep = Some(Sweep::own(self.partition, ConsumerRole::Recovery));
    }

    async fn rest(&mut self) {
        let (now, is_sweeping) = (Instant::now(), self.sweep.is_some());
        let next_sweep = if is_sweeping { now + MAX_SWEEP_INTERVAL } else { self.next_sweep };
        let until = self.next_due.map_or(next_sweep, |due| due.min(next_sweep));
        let changed = self.partition.recovery.due_time_changed.notified();
        // Whoever ends such a wait cannot tell us, so we look often at first, and later only at each poll.
        let expected = lock(&self.partition.recovery.began_expecting)
            .map(|since| (since.elapsed() / 8).max(SHORTEST_LOOK))
            .filter(|pause| *pause < LONGEST_LOOK);
        self.is_next_due_stale |= if self.is_next_due_stale || until <= now || self.migrating.is_some() {
            changed.now_or_never().is_some()
        } else {
            tokio::select! {
                biased;
                () = changed => true,
                () = self.partition.group.engine.until(Wakeup::Suspects, |engine| engine.queue.has_few_suspects()), if is_sweeping => false,
                () = sleep_until(until.into()) => false,
                () = sleep_until((now + expected.unwrap_or_default()).into()), if expected.is_some() => true,
            }
        };
    }

    async fn migrate(&mut self) -> Result<()> {
        let Partition { group, store, recovery, index, .. } = self.partition;
        self.migrating =
            self.migrating.or_else(|| recovery.has_old_format.swap(false, Relaxed).then_some(EntryId::ZERO));
        let Some(after) = self.migrating else { return Ok(()) };
        let (moved, next) = store.migrate_page(false, after).await?;
        (self.migrating, self.is_next_due_stale) = (next, self.is_next_due_stale || moved > 0);
        // They have no lanes yet, and a new takeover gives them those.
        if moved > 0 && store.terms.keeps_order {
            group.engine.with(|engine| engine.handle_close(*index));
        }
        Ok(())
    }

    /// With a count of 0 it only finds out when the next entry is due.
    async fn take_due(&mut self, count: usize, bytes: usize, choice: Choice) -> Result<TakenDue> {
        let Partition { group, store, reply_limit, recovery, .. } = self.partition;
        let connected_for = self.partition.connected_for().min(self.failed_at.map_or(Duration::MAX, |at| at.elapsed()));
        let answer = store.take_due(bytes.min(SCRIPT_BYTES), connected_for, count, choice, fastrand::f64()).await;
        let due = answer.map_err(|error| if count > 0 { lock(reply_limit).failed(count, error) } else { error })?;
        (self.next_due, self.is_next_due_stale) =
            (due.next_due_in.map(|wait| Instant::now() + wait), due.has_old_format);
        recovery.has_old_format.fetch_or(due.has_old_format, Relaxed);
        if due.abandoned > 0 {
            group.handler.reporter.emit(EventKind::Claimed { count: due.abandoned });
        }
        Ok(due)
    }

    async fn plan_sweep(&mut self) -> Result<()> {
        let (Partition { group, store, .. }, now) = (self.partition, Instant::now());
        let (options, keeps_order) = (&group.handler.options, store.terms.keeps_order);
        let interval = options.sweep_interval.unwrap_or((options.idle / 4).min(MAX_SWEEP_INTERVAL));
        let Some(mut summary) = store.summarize_pending().await? else {
            // The reader is about to create the group.
            self.next_sweep = now + interval.min(Duration::from_millis(250));
            return Ok(());
        };
        self.next_sweep = now + interval;
        self.partition.note_settled_up_to(summary.settled_up_to);
        self.repairing = self.repairing.take().or(summary.needs_repair.then(|| "0".to_owned()));
        // The owner of an ordered partition has already taken all that other consumers held, in order.
        summary
            .holders
            .retain(|it| !keeps_order || it.name == WAITING || it.name == store.name(ConsumerRole::Recovery));
        self.sweep = Some(Sweep::of_all_consumers(summary, self.partition.connected_for()));
        Ok(())
    }
}
