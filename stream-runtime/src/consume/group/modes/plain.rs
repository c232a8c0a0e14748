//! The default mode: every process reads every partition, and takes over what another has abandoned.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{Mode, lease_tasks};
use crate::consume::Task;
use crate::consume::group::duties::sweep::Sweep;
use crate::consume::group::duties::{reader, recovery};
use crate::consume::group::gate::Passage;
use crate::consume::group::partition::Partition;
use crate::consume::group::state::Rules;
use crate::store::group::{Lease, Owner, Pending, WaitingEntry};
use crate::store::{ReplyLimit, Result};

pub(super) const PLAIN: Mode = Mode {
    rules: Rules { has_leases: true, keeps_order: false, when_halted: Passage::HandBack },
    tasks: |partition| {
        let intake = [Task::new("reader", partition, read), Task::new("recovery", partition, recover)];
        intake.map(Task::ending_at_stop).into_iter().chain(lease_tasks(partition)).collect()
    },
    longest_block: |_| Duration::from_secs(3),
    reply_limit: ReplyLimit::new,
    unsettled: |_, unfinished| unfinished,
};

async fn read(partition: Arc<Partition>) {
    let stop = &partition.group.stop;
    reader::read_until(&partition, stop.begun()).await;
    stop.with_patience(Box::pin(hand_back_unseen(&partition, Owner::Reader))).await;
}

async fn recover(partition: Arc<Partition>) {
    let stop = &partition.group.stop;
    stop.unless_begun(recovery::recover(&partition)).await;
    stop.with_patience(Box::pin(hand_back_unseen(&partition, Owner::Recovery))).await;
}

/// At a stop, Redis may have delivered entries in a reply that we no longer read.
async fn hand_back_unseen(partition: &Partition, owner: Owner) -> Result<()> {
    let (unused, mut sweep) = (partition.has_inherited[owner as usize].load(Relaxed), Sweep::own(partition, owner));
    let due_now = |row: &Pending| {
        let lease = Lease { owner, deliveries: row.deliveries };
        WaitingEntry {
            entry_ref: row.entry_ref,
            lease,
            delay: Duration::ZERO,
            unused,
            record: None,
            order_key: None,
            idempotency_key: None,
        }
    };
    while let Some(rows) = sweep.list_next_page(partition).await? {
        for page in rows.chunks(256) {
            partition.store.move_to_waiting(Vec::from_iter(page.iter().map(due_now)).into_iter()).await?;
        }
    }
    Ok(())
}
