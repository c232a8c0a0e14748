//! `order_by`: each partition has one owner, and only that process reads and recovers it.
//!
//! An owner that leaves keeps the entries that it has not started pending. The next owner takes all of those, in id
//! order, before anything else.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::{sleep, sleep_until};

use super::sweep::{self, Sweep};
use super::{reader, recovery, sorting};
use crate::consume::drive::supervisor::Task;

use super::partition::{Group, Partition};
use crate::consume::drive::outage::until_ok;
use crate::consume::engine::{ConnectedSince, Wakeup, safe_time};

use crate::store::{ConsumerRole, Ownership, OwnershipRequest, Result, SCRIPT_PAGE, WAITING};
use crate::support::{STOP_PATIENCE, next_tick};

const MAX_POLL: Duration = Duration::from_millis(400);

const SPILL_INTERVAL: Duration = Duration::from_millis(100);

pub(super) fn tasks(partition: &Arc<Partition>) -> Vec<Task> {
    let owned = Arc::new(OwnedPartition {
        partition: Arc::clone(partition),
        ownership: Default::default(),
        is_working: Default::default(),
    });
    let mut tasks = vec![
        Task::new("owner", &owned, OwnedPartition::work_while_owner).ending_at_stop(),
        Task::new("ownership", &owned, OwnedPartition::renew_until_given_up).ending_at_stop().on_heartbeat_thread(),
    ];
    tasks.extend((partition.index == 0).then(|| Task::new("spill", &partition.group, spill_followers)));
    tasks
}

struct OwnedPartition {
    partition: Arc<Partition>,
    /// Redis's latest answer. `None` while another process, or none, owns the partition.
    ownership: watch::Sender<Option<Ownership>>,
    /// Whether we still have entries of the partition, and so must not give it up.
    is_working: watch::Sender<bool>,
}

impl OwnedPartition {
    async fn renew_until_given_up(self: Arc<Self>) {
        let waited_long_enough = async {
            self.partition.group.stop.begun().await;
            _ = self.is_working.subscribe().wait_for(|is_working| !is_working).await;
            sleep(STOP_PATIENCE).await;
        };
        tokio::select! {
            () = self.renew() => {}
            () = waited_long_enough => {}
        }
    }

    /// Takes, keeps and gives up the ownership, as Redis deals the partitions out. Returns once a stop has given it up.
    ///
    /// Every process is registered with every partition, so asking them all often would keep Redis busy. The poll tells when
    /// a process has joined or left.
    async fn renew(&self) {
        let Partition { group, index, store, .. } = &*self.partition;
        let (store, idle) = (group.context.for_heartbeats(store), store.terms.idle);
        let (mut connected, mut is_working) = (ConnectedSince::default(), self.is_working.subscribe());
        let (mut epoch, mut last_owner_died, mut is_being_dealt) = (0, false, group.is_being_dealt.subscribe());
        loop {
            let gate_changed = group.engine.signal(Wakeup::Gate(*index)).notified();
            let mut ask = async || -> Result<_> {
                let (asked, leaving, busy) = (Instant::now(), group.stop.has_begun(), *is_working.borrow_and_update());
                let connected_for = connected.connected_for(idle, asked);
                let request = OwnershipRequest {
                    index: *index,
                    started_at: group.started_at,
                    epoch,
                    connected_for,
                    busy,
                    leaving,
                };
                let answer = match store.store.check_partition_count(&store.keys.stream).await {
                    Ok(()) => store.renew_ownership(request).await,
                    Err(error) => Err(error),
                };
                connected.note(answer.is_ok(), idle, Instant::now());
                Ok((answer?, asked, leaving))
            };
            let ((is_dealt_to_us, ownership), asked, leaving) = until_ok!(group.handler, ask()).await;
            if let Some(ownership) = ownership {
                last_owner_died = if ownership.epoch == epoch { last_owner_died } else { ownership.last_owner_died };
                epoch = ownership.epoch;
                group.engine.with(|engine| {
                    engine.gate.extend_ownership(*index, asked + safe_time(idle));
                    engine.handle_renewal_done(*index);
                });
            }
            self.ownership.send_replace(ownership.map(|ownership| Ownership { last_owner_died, ..ownership }));
            if leaving && ownership.is_none() {
                return;
            }

            let is_settled = ownership.map_or(!is_dealt_to_us, |ownership| ownership.wanted && ownership.is_alone);
            let is_quick = leaving || !is_settled;
            tokio::select! {
                () = sleep_until(next_tick(if is_quick { (idle / 8).min(MAX_POLL) } else { idle / 6 })) => {}
                _ = is_being_dealt.changed() => {}
                _ = is_working.changed() => {}
                // A pause or a stop.
                () = gate_changed => {}
            }
        }
    }

    async fn work_while_owner(self: Arc<Self>) {
        let partition @ Partition { group, index, .. } = &*self.partition;
        let (Group { handler, stop, engine, .. }, mut last_epoch) = (&**group, 0);
        let mut ownership = self.ownership.subscribe();
        stop.unless_begun(until_ok!(handler, partition.join())).await;
        loop {
            engine.with(|engine| engine.handle_close(*index));
            engine.until(Wakeup::Released, |engine| !engine.ledger.holds_any_of(*index)).await;
            if self.is_working.send_replace(false) {
                // Only the next answer says whether the partition is still ours.
                ownership.mark_unchanged();
                stop.unless_begun(ownership.changed()).await;
            }
            let wanted = async { *ownership.wait_for(|it| it.is_some_and(|it| it.wanted)).await.ok()? };
            let Some(Some(Ownership { epoch, last_owner_died, .. })) = stop.unless_begun(wanted).await else { break };
            self.is_working.send_replace(true);
            if std::mem::replace(&mut last_epoch, epoch) != epoch {
                partition.has_inherited[ConsumerRole::Reader as usize].store(!last_owner_died, SeqCst);
            }
            engine.with(|engine| engine.gate.open(*index, epoch));
            // A stop closes the partition too.
            tokio::select! {
                _ = ownership.wait_for(|it| it.is_none_or(|it| it.epoch != epoch || !it.wanted)) => {}
                () = engine.until(Wakeup::Gate(*index), |engine| engine.gate.is_closed(*index)) => {}
                () = self.work(epoch) => {}
            }
        }
        self.is_working.send_replace(false);
    }

    /// Returns if the takeover has to begin again.
    async fn work(&self, epoch: u64) {
        let partition = &*self.partition;
        if !until_ok!(partition.group.handler, take_over(partition, epoch)).await {
            return;
        }
        // A former owner that still reads may get entries that come before ours.
        let another_holds_entries = async {
            // The first answer may be to a request from before the takeover.
            let (mut ownership, mut times_seen) = (self.ownership.subscribe(), 0);
            while times_seen < 2 && ownership.changed().await.is_ok() {
                times_seen = if ownership.borrow().is_some_and(|it| !it.is_alone) { times_seen + 1 } else { 0 };
            }
        };
        tokio::select! {
            () = reader::read_until(partition, std::future::pending::<()>()) => {}
            () = recovery::recover(partition) => {}

            () = another_holds_entries => {}
        }
    }
}

/// Takes everything that other consumers hold of the partition, or waits until a worker that keeps no order has settled
/// it. Returns false if the ownership has ended.
async fn take_over(partition: &Partition, epoch: u64) -> Result<bool> {
    let Partition { group, store, .. } = partition;
    let (idle, mut has_tried) = (group.handler.options.idle, false);
    loop {
        let mut others = store.summarize_pending().await?.map(|summary| summary.holders).unwrap_or_default();
        others.retain(|holder| ![store.name(ConsumerRole::Reader), WAITING, ""].contains(&&*holder.name));
        if others.is_empty() {
            store.migrate(false).await?;
            sweep::end_leases(partition, partition.has_inherited[ConsumerRole::Reader as usize].load(SeqCst)).await?;
            sorting::sort_room(partition).await?;
            return Sweep::own(partition, ConsumerRole::Reader).run_to_end(partition).await.map(|()| true);
        }
        if std::mem::replace(&mut has_tried, true) {
            sleep((idle / 8).min(MAX_POLL)).await;
        }
        let mut left = &others[..];
        while !left.is_empty() {
            let adopted = store.adopt(epoch, partition.connected_for(), &left[..left.len().min(SCRIPT_PAGE)]).await?;
            let Some((emptied, lost)) = adopted else { return Ok(false) };
            partition.report_lost(&lost);
            left = left.get(emptied..).unwrap_or_default();
        }
    }
}

/// Moves the followers of slow keys to Redis whenever they crowd out other keys.
async fn spill_followers(group: Arc<Group>) {
    loop {
        group.engine.poll(Wakeup::Crowded, |engine| engine.poll_crowded()).await;
        sleep(SPILL_INTERVAL).await;
        group.engine.with(|engine| engine.handle_spill());
    }
}
