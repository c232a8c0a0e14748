//! The default mode: every process reads every partition, and takes over what another has abandoned.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::sweep::Sweep;
use super::{reader, recovery};
use crate::consume::drive::supervisor::Task;

use super::partition::Partition;

use crate::store::{ConsumerRole, Lease, Pending, Result, WaitingEntry};

pub(super) fn tasks(partition: &Arc<Partition>) -> Vec<Task> {
    [Task::new("reader", partition, read), Task::new("recovery", partition, recover)].map(Task::ending_at_stop).into()
}

async fn read(partition: Arc<Partition>) {
    let stop = &partition.group.stop;
    reader::read_until(&partition, stop.begun()).await;
    stop.with_patience(Box::pin(hand_back_unseen(&partition, ConsumerRole::Reader))).await;
}

async fn recover(partition: Arc<Partition>) {
    let stop = &partition.group.stop;
    stop.unless_begun(recovery::recover(&partition)).await;
    stop.with_patience(Box::pin(hand_back_unseen(&partition, ConsumerRole::Recovery))).await;
}

/// At a stop, Redis may have delivered entries in a reply that we no longer read.
async fn hand_back_unseen(partition: &Partition, role: ConsumerRole) -> Result<()> {
    let (unused, mut sweep) = (partition.has_inherited[role as usize].load(Relaxed), Sweep::own(partition, role));
    let due_now = |row: &Pending| {
        let lease = Lease { role, deliveries: row.deliveries };
        let (entry_ref, delay) = (row.entry_ref, Duration::ZERO);
        WaitingEntry { entry_ref, lease, delay, unused, record: None, order_key: None, idempotency_key: None }
    };
    while let Some(rows) = sweep.list_next_page(partition).await? {
        for page in rows.chunks(256) {
            partition.store.move_to_waiting(&Vec::from_iter(page.iter().map(due_now))).await?;
        }
    }
    Ok(())
}
