//! A graceful stop: finish what is running, hand back the rest, and leave the group.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::task::JoinSet;
use tokio::time::{timeout, timeout_at};

use super::sweep::Sweep;
use super::{Group, Lane};
use crate::consumer::COURTESY;
use crate::store::Result;
use crate::store::group::{Lease, Owner, Parking, Pending};

pub(super) async fn wind_down(group: &Group, mut intake: JoinSet<()>, workers: JoinSet<()>) {
    group.table.stop();
    let handing_back = async {
        while intake.join_next().await.is_some() {}
        join_all(group.lanes.iter().map(|lane| hand_back_unseen(group, lane))).await.iter().all(Result::is_ok)
    };
    let (reached, ()) = tokio::join!(timeout(COURTESY, handing_back), finish(group, workers));
    leave(group, reached == Ok(true)).await;
}

/// Waits for running work and its settlement, for as long as the grace period allows.
pub(super) async fn finish(group: &Group, mut workers: JoinSet<()>) {
    tokio::select! {
        () = async { while workers.join_next().await.is_some() {} } => {}
        () = group.context.stop.beyond_cancelling() => {}
    }
    _ = timeout_at(group.context.stop.last_moment().await, group.table.emptied()).await;
}

pub(super) async fn leave(group: &Group, reaches_redis: bool) {
    let unsettled = group.table.held_ids();
    if reaches_redis && unsettled.is_empty() {
        _ = timeout(COURTESY, join_all(group.lanes.iter().map(|lane| lane.store.leave()))).await;
    }
    group.handler.reporter.stopped(unsettled);
}

/// Redis may have delivered entries whose reply we no longer read.
async fn hand_back_unseen(group: &Group, lane: &Lane) -> Result<()> {
    for owner in [Owner::Reader, Owner::Recovery] {
        let unused = lane.inherited[owner as usize].load(Relaxed);
        let parking = |row: &Pending| {
            let lease = Lease { owner, deliveries: row.deliveries };
            Parking { member: row.member, lease, delay: Duration::ZERO, unused, record: None, ticket: None }
        };
        let mut sweep = Sweep::own(lane, owner);
        while let Some(rows) = sweep.list(group, lane).await? {
            for page in rows.chunks(256) {
                lane.store.park(page.iter().map(parking).collect::<Vec<_>>().into_iter()).await?;
            }
        }
    }
    Ok(())
}
