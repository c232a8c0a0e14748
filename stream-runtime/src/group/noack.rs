//! What differs with NOACK, where an entry that has been read exists nowhere else.

use std::sync::Arc;

use futures_util::future::join_all;
use tokio::task::JoinSet;

use super::Group;
use crate::consumer::COURTESY;
use crate::report::EventKind;

/// Keeps the group's position, and warns when pending entries show that a reliable consumer shares the group.
pub(super) async fn survey(group: Arc<Group>, lane: usize) {
    let (lane, mut outage, mut warned) = (&group.lanes[lane], group.outage(), false);
    group.handler.reporter.until_started().await;
    loop {
        match lane.store.survey(false).await {
            Ok(survey) => {
                outage.over();
                let pending = survey.iter().flat_map(|survey| &survey.holders).map(|(.., count)| count).sum();
                survey.inspect(|survey| lane.saw_floor(survey.position));
                if !std::mem::replace(&mut warned, pending > 0) && pending > 0 {
                    group.handler.reporter.emit(EventKind::GroupShared { pending });
                }
                tokio::time::sleep(group.handler.options.idle / 4).await;
            }
            Err(error) => outage.failed(&error).await,
        }
    }
}

/// Runs everything that has been read, and reports what the grace period had no time for.
pub(super) async fn wind_down(group: &Group, mut intake: JoinSet<()>, mut workers: JoinSet<()>) {
    let finishing = async {
        while intake.join_next().await.is_some() {}
        group.table.stop();
        while workers.join_next().await.is_some() {}
    };
    tokio::select! {
        () = finishing => {}
        () = group.context.stop.beyond_cancelling() => {}
    }
    _ = tokio::time::timeout(COURTESY, join_all(group.lanes.iter().map(|lane| lane.store.leave()))).await;
    let ids = group.table.held_ids();
    if !ids.is_empty() {
        group.handler.reporter.emit(EventKind::Dropped { ids });
    }
    group.handler.reporter.stopped(Vec::new());
}
