//! Renews leases, on a thread that no handler can block.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Group, Lane};
use crate::contact::Contact;
use crate::store::group::GroupStore;
use crate::store::{Result, Store};
use crate::sync::{lock, next_tick};

const MAX_INTERVAL: Duration = Duration::from_secs(5);
const PAGE: usize = 256;

pub(super) async fn beat(group: Arc<Group>, lane: usize, store: Store) {
    let (lane, idle) = (&group.lanes[lane], group.handler.options.idle);
    let interval = (idle / 3).min(MAX_INTERVAL);
    let store = lane.store.over(store);
    let mut outage = group.outage();
    loop {
        match renew(&group, lane, &store, interval).await {
            Ok(()) => {
                outage.over();
                _ = tokio::time::timeout_at(next_tick(interval / 2), group.table.lanes[lane.index].verify.notified())
                    .await;
            }
            Err(error) => {
                *lock(&lane.contact) = Contact::default();
                outage.failed(&error).await;
            }
        }
    }
}

async fn renew(group: &Group, lane: &Lane, store: &GroupStore, interval: Duration) -> Result<()> {
    let idle = group.handler.options.idle;
    let mut leases = group.table.aging(lane.index, interval, Instant::now());
    leases.sort_unstable_by_key(|(member, _)| *member);
    if leases.is_empty() && lock(&lane.contact).is_due(idle, Instant::now()) {
        store.ping().await?;
        lock(&lane.contact).answered(idle, Instant::now());
    }
    for page in leases.chunk_by(|a, b| a.0.replay == b.0.replay).flat_map(|stream| stream.chunks(PAGE)) {
        let asked = Instant::now();
        let standings = store.renew(page[0].0.replay, page).await?;
        group.table.renewed(lane.index, page, &standings, asked);
        lock(&lane.contact).answered(idle, Instant::now());
    }
    group.table.look_again(lane.index);
    Ok(())
}
