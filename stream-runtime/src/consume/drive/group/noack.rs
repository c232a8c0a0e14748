//! NOACK: nothing is pending in Redis, so an entry that has been read exists only in this process.
//! It cannot be handed back, so it runs even during a pause or a stop.

use std::sync::Arc;

use super::partition::Partition;
use super::reader;
use crate::consume::drive::supervisor::Task;

use crate::consume::drive::outage::until_ok;
use crate::report::EventKind;

use crate::support::lock;

pub(super) fn tasks(partition: &Arc<Partition>) -> Vec<Task> {
    vec![Task::new("reader", partition, read).ending_at_stop(), Task::new("position", partition, track_position)]
}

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
        let summary = until_ok!(handler, partition.store.summarize_pending()).await;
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
