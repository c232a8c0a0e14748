//! In a group that keeps order, each partition has one owner, which alone reads and recovers it.
//!
//! An owner that leaves keeps what it has not started pending. The next takes all of that, in id order, before
//! anything else.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tokio::time::{timeout, timeout_at};

use super::sweep::Sweep;
use super::{Group, Lane, reader, recovery, stop};
use crate::consumer::COURTESY;
use crate::contact::{Contact, safe_time};
use crate::report::EventKind;
use crate::store::group::{Owner, Presence, Share};
use crate::store::{Result, Store};
use crate::sync::next_tick;

const MAX_POLL: Duration = Duration::from_millis(400);

/// Takes, keeps and gives up the turn, on a thread that no handler can block. It ends once a stop has given it up.
pub(super) async fn share(group: Arc<Group>, index: usize, store: Store) {
    let (lane, idle, stop) = (&group.lanes[index], group.handler.options.idle, &group.context.stop);
    let store = lane.store.over(store);
    let (mut contact, mut outage, mut epoch, mut died) = (Contact::default(), group.outage(), 0, false);
    loop {
        let (asked, leaving, busy) = (Instant::now(), stop.has_begun(), lane.busy.load(SeqCst));
        let presence =
            Presence { index, born: group.born, epoch, may_steal: contact.allows_taking(idle, asked), busy, leaving };
        let sharing = async {
            store.store.agree(&store.keys.stream).await?;
            store.share(presence, idle).await
        };
        match sharing.await {
            Ok(share) => {
                outage.over();
                contact.answered(idle, Instant::now());
                if let Some(share) = share {
                    died = if share.epoch == epoch { died } else { share.last_owner_died };
                    epoch = share.epoch;
                    group.table.owned_until(index, asked + safe_time(idle));
                }
                lane.share.send_replace(share.map(|share| Share { last_owner_died: died, ..share }));
                if leaving && share.is_none() {
                    return;
                }
                _ = timeout_at(next_tick((idle / 8).min(MAX_POLL)), lane.idle_again.notified()).await;
            }
            Err(error) => {
                contact = Contact::default();
                outage.failed(&error).await;
            }
        }
    }
}

/// Works on the partition during each turn.
pub(super) async fn own(group: Arc<Group>, index: usize) {
    let (lane, stop) = (&group.lanes[index], &group.context.stop);
    let joining = async {
        let mut outage = group.outage();
        while let Err(error) = reader::join(&group, lane).await {
            outage.failed(&error).await;
        }
        outage.over();
    };
    stop.unless_begun(joining).await;
    let (mut shares, mut last_epoch) = (lane.share.subscribe(), 0);
    loop {
        let wanted = async { *shares.wait_for(|share| share.is_some_and(|share| share.wanted)).await.ok()? };
        let Some(Some(Share { epoch, last_owner_died, .. })) = stop.unless_begun(wanted).await else { break };
        lane.busy.store(true, SeqCst);
        if std::mem::replace(&mut last_epoch, epoch) != epoch {
            lane.inherited[Owner::Reader as usize].store(!last_owner_died, SeqCst);
        }
        group.table.open(index);
        let is_over = |share: &Option<Share>| share.is_none_or(|share| share.epoch != epoch || !share.wanted);
        tokio::select! {
            _ = stop.begun() => {}
            _ = shares.wait_for(is_over) => {}
            () = group.table.closed(index) => {}
            () = work(&group, lane, epoch) => {}
        }
        group.table.close(index);
        group.table.lane_emptied(index).await;
        lane.busy.store(false, SeqCst);
        lane.idle_again.notify_one();
        // The next look says whether the turn is still ours.
        shares.mark_unchanged();
        stop.unless_begun(shares.changed()).await;
    }
    lane.idle_again.notify_one();
}

/// Returns if it has to begin again.
async fn work(group: &Arc<Group>, lane: &Lane, epoch: u64) {
    let mut outage = group.outage();
    loop {
        match take_over(group, lane, epoch).await {
            Ok(true) => break outage.over(),
            Ok(false) => return outage.over(),
            Err(error) => outage.failed(&error).await,
        }
    }
    let strangers = async {
        // The look in flight may be from before the takeover.
        let (mut shares, mut seen) = (lane.share.subscribe(), 0);
        while seen < 2 && shares.changed().await.is_ok() {
            seen = if shares.borrow().is_some_and(|share| !share.is_alone) { seen + 1 } else { 0 };
        }
    };
    tokio::select! {
        () = reader::read(Arc::clone(group), lane.index) => {}
        () = recovery::recover(Arc::clone(group), lane.index) => {}
        () = unblock(group, lane) => {}
        () = strangers => {}
    }
}

async fn take_over(group: &Group, lane: &Lane, epoch: u64) -> Result<bool> {
    while let Some((more, lost)) = lane.store.adopt(epoch).await? {
        lost.iter().for_each(|member| group.handler.reporter.emit(EventKind::Lost { id: member.id }));
        if !more {
            return Sweep::own(lane, Owner::Reader).finish(group, lane).await.map(|()| true);
        }
    }
    Ok(false)
}

async fn unblock(group: &Group, lane: &Lane) {
    let (mut after, mut outage) = (Vec::new(), group.outage());
    loop {
        match lane.store.unblock(&after).await {
            Ok(next) => {
                outage.over();
                after = next;
                let pause = if after.is_empty() { group.handler.options.idle / 4 } else { MAX_POLL };
                tokio::time::sleep(pause.min(Duration::from_secs(2))).await;
            }
            Err(error) => outage.failed(&error).await,
        }
    }
}

pub(super) async fn wind_down(group: &Group, mut intake: JoinSet<()>, workers: JoinSet<()>) {
    (0..group.lanes.len()).for_each(|lane| group.table.close(lane));
    group.table.stop();
    stop::finish(group, workers).await;
    let left = timeout(COURTESY, async { while intake.join_next().await.is_some() {} }).await;
    stop::leave(group, left.is_ok()).await;
}
