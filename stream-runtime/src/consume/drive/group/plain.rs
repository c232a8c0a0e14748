//! The default mode: every process reads every partition, and takes over what another has abandoned.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::sweep::{self, Sweep};
use super::{reader, recovery};
use crate::consume::drive::supervisor::Task;

use super::partition::Partition;

use crate::retry::verdict::WaitCause;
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
        let (lease, cause) = (
            Lease { role, deliveries: row.deliveries, is_in_room: false },
            if unused { WaitCause::Halted } else { WaitCause::Interrupted },
        );
        WaitingEntry { wait: Some((Duration::ZERO, cause)), ..WaitingEntry::held(row.entry_ref, lease, None) }
    };
    if role == ConsumerRole::Recovery {
        sweep::end_leases(partition, unused).await?;
    }
    while let Some(rows) = sweep.list_next_page(partition).await? {
        for page in rows.chunks(256) {
            partition.store.wait(&Vec::from_iter(page.iter().map(due_now))).await?;
        }
    }
    Ok(())
}
