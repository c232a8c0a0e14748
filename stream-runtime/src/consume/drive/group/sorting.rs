//! Puts each entry of the waiting room into the lane of its order key, before an ordered partition's owner runs anything.
//!
//! Entries may have waited since before `order_by` was added, or under the key of another deploy.

use std::sync::LazyLock;

use super::partition::Partition;
use crate::consume::drive::outage::until_ok;
use crate::retry::verdict::is_suspect;
use crate::store::{Claimed, Result};

/// Tells this build from others, whose key functions may differ. If the system does not tell, each process is its own.
static BUILD: LazyLock<String> = LazyLock::new(|| {
    let file = std::env::current_exe().and_then(std::fs::metadata).and_then(|it| Ok((it.len(), it.modified()?)));
    file.map_or_else(|_| crate::support::text::random_id(), |file| format!("{file:?}"))
});

pub(super) async fn sort_room(partition @ Partition { group, store, .. }: &Partition) -> Result<()> {
    let program = format!("{} {}", group.handler.reporter.origin.handler, *BUILD);
    let (last_program, lacks_keys) = store.note_sorting("").await?;
    let (mut is_sorted, mut next) = (last_program.as_ref() == Some(&program) && !lacks_keys, Some("0".to_owned()));
    while let Some(from) = next {
        let page;
        (page, next) = store.list_room(&from).await?;
        let mut left = &page[..];
        while !left.is_empty() {
            let (taken, looked_at) = store.read_to_sort(left).await?;
            partition.report_lost(&taken.lost);
            let keys =
                taken.claimed.iter().map(|it| if may_kill(it) { None } else { group.handler.callable.lane(&it.entry) });
            is_sorted &= store.sort_into_lanes(&taken, &Vec::from_iter(keys)).await? == 0;
            for suspect in taken.claimed.iter().filter(|it| !is_sorted && may_kill(it)) {
                sort_suspect(partition, suspect).await?;
            }
            left = left.get(looked_at.max(1)..).unwrap_or_default();
        }
        // What this program has sorted needs only a sample, in case its keys depend on its settings.
        next.take_if(|_| is_sorted);
    }
    store.note_sorting(&program).await.map(drop)
}

/// A suspect is decoded only under its mark. One whose crashes have used up its attempts never runs, and so needs no lane.
async fn sort_suspect(Partition { group, store, .. }: &Partition, suspect: &Claimed) -> Result<()> {
    let (entry_ref, record) = (suspect.entry_ref, suspect.record.as_ref());
    if record.is_some_and(|record| record.is_too_deadly_to_decode(group.handler.options.max_retries)) {
        return Ok(());
    }
    let (marked, _permit) = (record.cloned().unwrap_or_default().with_mark(), group.permit_to_decode().await);
    if !store.swap_failures(entry_ref, record, Some(&marked)).await? {
        return Ok(());
    }
    let key = group.handler.callable.lane(&suspect.entry);
    // A mark that stayed would count as a crash.
    until_ok!(group.handler, store.swap_failures(entry_ref, Some(&marked), record)).await;
    if let Some(key) = key { store.sort_into_lane(entry_ref, &key).await } else { Ok(()) }
}

fn may_kill(Claimed { deliveries, record, .. }: &Claimed) -> bool {
    let record = record.clone().unwrap_or_default();
    record.marked || record.crashes > 0 || is_suspect(*deliveries, record.failures.saturating_add(1))
}
