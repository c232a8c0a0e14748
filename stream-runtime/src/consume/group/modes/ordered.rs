//! `order_by`: each partition has one owner, and only that process reads and recovers it.
//!
//! An owner that leaves keeps the entries that it has not started pending. The next owner takes all of those, in id
//! order, before anything else.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::{sleep, sleep_until};

use super::plain::PLAIN;
use super::{Mode, lease_tasks};
use crate::consume::Task;
use crate::consume::group::duties::sweep::Sweep;
use crate::consume::group::duties::{reader, recovery};
use crate::consume::group::gate::Passage;
use crate::consume::group::partition::{Common, Partition};
use crate::consume::group::state::{Rules, State, Wakeup};
use crate::consume::idle::{ConnectedSince, safe_time};
use crate::consume::outage::until_ok;
use crate::report::EventKind;
use crate::store::Result;
use crate::store::group::{Deal, Owner, Ownership, OwnershipRequest, WAITING};
use crate::support::stop::STOP_PATIENCE;
use crate::support::sync::next_tick;

const MAX_POLL: Duration = Duration::from_millis(400);
/// How often a partition is asked about at the quick rate after a process has joined or left.
const QUICK_POLLS: u32 = 4;
const SPILL_INTERVAL: Duration = Duration::from_millis(100);

pub(super) const ORDERED: Mode = Mode {
    // Handing entries back would let later ones overtake them. A pause ends the ownership, which closes the partition.
    rules: Rules { has_leases: true, keeps_order: true, when_halted: Passage::Queue },
    tasks: |partition| {
        let (ownership, is_working) = Default::default();
        let owned = Arc::new(OwnedPartition { partition: Arc::clone(partition), ownership, is_working });
        let own = [
            Task::new("owner", &owned, OwnedPartition::work_while_owner).ending_at_stop(),
            Task::new("ownership", &owned, OwnedPartition::renew_until_given_up).ending_at_stop().on_heartbeat_thread(),
        ];
        let spill = (partition.index == 0).then(|| Task::new("spill", &partition.group, spill_followers));
        own.into_iter().chain(lease_tasks(partition)).chain(spill).collect()
    },
    ..PLAIN
};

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
    /// Every process is registered with every partition, so asking them all often would keep Redis busy. Only the first
    /// and the last are, and they tell the others when a process has joined or left.
    async fn renew(&self) {
        let Partition { group, index, store, .. } = &*self.partition;
        let (store, options) = (store.over(group.heartbeat_store.clone()), &group.handler.options);
        let (idle, is_lookout) = (options.idle, [0, options.partitions.unwrap_or(1) as usize - 1].contains(index));
        let (mut connected, mut is_working) = (ConnectedSince::default(), self.is_working.subscribe());
        let (mut epoch, mut last_owner_died) = (0, false);
        let (mut processes, mut quick_polls, mut processes_changed) =
            (Vec::new(), 0, group.processes_changed.subscribe());
        loop {
            let gate_changed = group.state.signal(Wakeup::Gate(*index)).notified();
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
                    Ok(()) => store.renew_ownership(request, idle).await,
                    Err(error) => Err(error),
                };
                connected.note(answer.is_ok(), idle, Instant::now());
                Ok((answer?, asked, leaving))
            };
            let (Deal { processes: latest, is_dealt_to_us, ownership }, asked, leaving) =
                until_ok!(group.handler, ask()).await;
            if let Some(ownership) = ownership {
                last_owner_died = if ownership.epoch == epoch { last_owner_died } else { ownership.last_owner_died };
                epoch = ownership.epoch;
                group.state.with(|state| {
                    state.gate.partitions[*index].owned_until = Some(asked + safe_time(idle));
                    state.handle_renewal_done(*index);
                });
            }
            self.ownership.send_replace(ownership.map(|ownership| Ownership { last_owner_died, ..ownership }));
            if leaving && ownership.is_none() {
                return;
            }

            if std::mem::replace(&mut processes, latest) != processes && is_lookout {
                group.processes_changed.send_replace(());
            }
            let is_settled = ownership.map_or(!is_dealt_to_us, |ownership| ownership.wanted && ownership.is_alone);
            let is_quick = is_lookout || leaving || !is_settled || quick_polls > 0;
            quick_polls = u32::saturating_sub(quick_polls, 1);
            tokio::select! {
                () = sleep_until(next_tick(if is_quick { (idle / 8).min(MAX_POLL) } else { idle / 6 })) => {}
                _ = processes_changed.changed(), if !is_lookout => quick_polls = QUICK_POLLS,
                _ = is_working.changed() => {}
                // A pause or a stop.
                () = gate_changed => {}
            }
        }
    }

    async fn work_while_owner(self: Arc<Self>) {
        let partition @ Partition { group, index, .. } = &*self.partition;
        let (Common { handler, stop, state, .. }, mut last_epoch) = (&**group, 0);
        let mut ownership = self.ownership.subscribe();
        stop.unless_begun(until_ok!(handler, partition.join())).await;
        loop {
            state.with(|state| state.handle_close(*index));
            state.until(Wakeup::Released, |state| !state.holds_any_of(*index)).await;
            if self.is_working.send_replace(false) {
                // Only the next answer says whether the partition is still ours.
                ownership.mark_unchanged();
                stop.unless_begun(ownership.changed()).await;
            }
            let wanted = async { *ownership.wait_for(|it| it.is_some_and(|it| it.wanted)).await.ok()? };
            let Some(Some(Ownership { epoch, last_owner_died, .. })) = stop.unless_begun(wanted).await else { break };
            self.is_working.send_replace(true);
            if std::mem::replace(&mut last_epoch, epoch) != epoch {
                partition.has_inherited[Owner::Reader as usize].store(!last_owner_died, SeqCst);
            }
            state.with(|state| state.handle_open(*index, epoch));
            // A stop closes the partition too.
            tokio::select! {
                _ = ownership.wait_for(|it| it.is_none_or(|it| it.epoch != epoch || !it.wanted)) => {}
                () = state.until(Wakeup::Gate(*index), |state| state.gate.partitions[*index].is_closed) => {}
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
            () = wake_blocked_keys(partition) => {}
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
        let mut others =
            store.summarize_pending(group.terms()).await?.map(|summary| summary.holders).unwrap_or_default();
        others.retain(|holder| ![store.name(Owner::Reader), WAITING, ""].contains(&&*holder.name));
        if others.is_empty() {
            return Sweep::own(partition, Owner::Reader).run_to_end(partition).await.map(|()| true);
        }
        if std::mem::replace(&mut has_tried, true) {
            sleep((idle / 8).min(MAX_POLL)).await;
        }
        let mut left = &others[..];
        while !left.is_empty() {
            let adopted = store.adopt(epoch, left, idle, partition.connected_for()).await?;
            let Some((emptied, lost)) = adopted else { return Ok(false) };
            lost.iter().for_each(|lost| group.handler.reporter.emit(EventKind::Lost { id: lost.id }));
            left = left.get(emptied..).unwrap_or_default();
        }
    }
}

/// Makes sure that no key waits for ever behind an entry that somebody else has acknowledged or deleted.
async fn wake_blocked_keys(partition: &Partition) {
    let (handler, mut after) = (&partition.group.handler, Vec::new());
    loop {
        after = until_ok!(handler, partition.store.wake_blocked_keys(&after)).await;
        let pause = if after.is_empty() { handler.options.idle / 4 } else { MAX_POLL };
        sleep(pause.min(Duration::from_secs(2))).await;
    }
}

/// Moves the followers of slow keys to Redis whenever they crowd out other keys.
async fn spill_followers(group: Arc<Common>) {
    loop {
        group.state.poll(Wakeup::Crowded, State::poll_crowded).await;
        sleep(SPILL_INTERVAL).await;
        group.state.with(State::handle_spill);
    }
}
