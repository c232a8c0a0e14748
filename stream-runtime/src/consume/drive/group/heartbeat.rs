//! Renews the leases of held entries, on a thread that no handler can block.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::partition::Partition;
use crate::consume::drive::outage::until_ok;
use crate::consume::engine::Wakeup;
use crate::store::{GroupStore, Result};
use crate::support::{lock, next_tick};

const MAX_INTERVAL: Duration = Duration::from_secs(5);

pub(super) async fn renew_leases(partition: Arc<Partition>) {
    let Partition { group, index, .. } = &*partition;
    let (store, interval) =
        (group.context.for_heartbeats(&partition.store), (group.handler.options.idle / 3).min(MAX_INTERVAL));
    loop {
        until_ok!(group.handler, renew_older_than(interval, &partition, &store)).await;
        group.engine.with(|engine| engine.handle_renewal_done(*index));
        _ = tokio::time::timeout_at(next_tick(interval / 2), group.engine.signal(Wakeup::Renewal(*index)).notified())
            .await;
    }
}

async fn renew_older_than(
    age: Duration,
    Partition { group, index, connected, .. }: &Partition,
    store: &GroupStore,
) -> Result<()> {
    let idle = group.handler.options.idle;
    let note = |is_answered| lock(connected).note(is_answered, idle, Instant::now());
    let leases = group.engine.with(|engine| engine.ledger.renewals(*index, age, Instant::now()));
    if leases.is_empty() && lock(connected).needs_ping(idle, Instant::now()) {
        let answer = store.ping().await;
        note(answer.is_ok());
        answer?;
    }
    let mut left = &leases[..];
    while let Some(page) = left.split_off(..group.engine.with(|engine| engine.ledger.renewal_page_size(*index, left))) {
        let (asked, answer) = (Instant::now(), store.renew(page).await);
        note(answer.is_ok());
        let found = page.iter().copied().zip(answer?);
        group.engine.with(|engine| engine.ledger.handle_renewed(*index, found, (asked, Instant::now())));
    }
    // A trimmed entry cannot be renewed in the pending list, and our copy is the last.
    while let trimmed @ [_, ..] = &group.engine.with(|engine| engine.ledger.take_trimmed(*index))[..] {
        store.wait(&Vec::from_iter(trimmed.iter().map(|job| job.to_room(None)))).await?;
    }
    Ok(())
}
