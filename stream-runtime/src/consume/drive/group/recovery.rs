//! Takes entries whose retry is due, and entries that a dead worker has abandoned.

use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::time::sleep_until;

use super::partition::Partition;
use super::sweep::{self, Sweep};
use crate::consume::drive::outage::until_ok;
use crate::consume::engine::Wakeup;
use crate::store::{Choice, ConsumerRole, Result, SCRIPT_BYTES, WAITING};
use crate::support::lock;

const MAX_SWEEP_INTERVAL: Duration = Duration::from_secs(15);

/// Never returns.
pub(super) async fn recover(partition: &Partition) {
    let sweep = Some(Sweep::own(partition, ConsumerRole::Recovery));
    let mut recovery =
        Recovery { partition, sweep, next_due: None, next_sweep: Instant::now(), is_next_due_stale: false };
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
}

impl Recovery<'_> {
    /// Takes one page of due entries and one of abandoned entries, so that neither kind starves the other.
    async fn step(&mut self) -> Result<()> {
        if self.next_due.is_some_and(|due| due <= Instant::now()) {
            self.take_due().await?;
        } else if std::mem::take(&mut self.is_next_due_stale) {
            let (_, wait) = self.partition.store.take_due(0, 0, Choice::LongestDue).await?;
            self.next_due = wait.map(|wait| Instant::now() + wait);
        }
        if let Some(sweep) = &mut self.sweep {
            if self.partition.group.engine.with(|engine| engine.queue.has_few_suspects())
                && !sweep.step(self.partition).await?
            {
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
        (self.next_due, self.is_next_due_stale) = (None, true);
        self.sweep = Some(Sweep::own(self.partition, ConsumerRole::Recovery));
    }

    async fn rest(&mut self) {
        let (now, is_sweeping) = (Instant::now(), self.sweep.is_some());
        let next_sweep = if is_sweeping { now + MAX_SWEEP_INTERVAL } else { self.next_sweep };
        let until = self.next_due.map_or(next_sweep, |due| due.min(next_sweep));
        let changed = self.partition.due_time_changed.notified();
        self.is_next_due_stale |= if self.is_next_due_stale || until <= now {
            changed.now_or_never().is_some()
        } else {
            tokio::select! {
                biased;
                () = changed => true,
                () = self.partition.group.engine.until(Wakeup::Suspects, |engine| engine.queue.has_few_suspects()), if is_sweeping => false,
                () = sleep_until(until.into()) => false,
            }
        };
    }

    async fn take_due(&mut self) -> Result<()> {
        let Partition { store, reply_limit, .. } = self.partition;
        let room = sweep::room_for_claim(self.partition, ConsumerRole::Recovery, usize::MAX).await;
        let (choice, asked) =
            (self.partition.group.engine.with(|engine| engine.gate.breaker().choice()), Instant::now());
        let answer = store.take_due(room.grant.entries, room.grant.bytes.min(SCRIPT_BYTES), choice).await;
        let (taken, wait) = answer.map_err(|error| lock(reply_limit).failed(room.grant.entries, error))?;
        (self.next_due, self.is_next_due_stale) = (wait.map(|wait| Instant::now() + wait), false);
        sweep::deliver(self.partition, ConsumerRole::Recovery, taken, asked);
        Ok(())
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
        // The owner of an ordered partition has already taken all that other consumers held, in order.
        summary
            .holders
            .retain(|it| !keeps_order || it.name == WAITING || it.name == store.name(ConsumerRole::Recovery));
        self.sweep = Some(Sweep::of_all_consumers(summary, self.partition.connected_for()));
        Ok(())
    }
}
