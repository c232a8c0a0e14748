//! NOACK: nothing is pending in Redis, so an entry that has been read exists only in this process.

use std::sync::Arc;
use std::time::Duration;

use super::Mode;
use crate::consume::Task;
use crate::consume::group::duties::{reader, recovery};
use crate::consume::group::gate::Passage;
use crate::consume::group::partition::Partition;
use crate::consume::group::state::Rules;
use crate::consume::outage::until_ok;
use crate::report::EventKind;
use crate::store::ReplyLimit;
use crate::support::sync::lock;

pub(super) const NOACK: Mode = Mode {
    // What has been read cannot be handed back, so it runs even during a pause or a stop.
    rules: Rules { has_leases: false, keeps_order: false, when_halted: Passage::Queue },
    tasks: |partition| {
        vec![
            Task::new("reader", partition, read).ending_at_stop(),
            Task::new("watcher", partition, recovery::watch).ending_at_stop(),
            Task::new("position", partition, track_position),
        ]
    },
    // A stop waits for the read to end, so reads block briefly, and more briefly still after work.
    longest_block: |since_last_entry| (since_last_entry / 4).min(Duration::from_millis(500)),
    reply_limit: ReplyLimit::cautious,
    unsettled: |reporter, ids| {
        if !ids.is_empty() {
            reporter.emit(EventKind::Dropped { ids });
        }
        Vec::new()
    },
};

/// What a read delivers into a closed socket is gone, so a stop lets the reads in flight end first.
async fn read(partition: Arc<Partition>) {
    let stopped = async {
        partition.group.stop.begun().await;
        drop(partition.reads_in_flight.write().await);
    };
    reader::read_until(&partition, stopped).await;
}

/// Remembers the group's position, and warns when pending entries show that a reliable consumer shares the group.
async fn track_position(partition: Arc<Partition>) {
    let (handler, mut has_warned) = (&partition.group.handler, false);
    handler.reporter.until_started().await;
    loop {
        let summary = until_ok!(handler, partition.store.summarize_pending(partition.group.terms())).await;
        let pending = summary.iter().flat_map(|summary| &summary.holders).map(|holder| holder.pending).sum();
        // The reader may have got further since Redis answered.
        {
            let mut settled_up_to = lock(&partition.settled_up_to);
            *settled_up_to = (*settled_up_to).max(summary.map(|summary| summary.position));
        }
        if !std::mem::replace(&mut has_warned, pending > 0) && pending > 0 {
            handler.reporter.emit(EventKind::GroupShared { pending });
        }
        tokio::time::sleep(handler.options.idle / 4).await;
    }
}
