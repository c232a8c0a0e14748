//! Asks Redis for a slot of each entry's key, while keys have limits. It does nothing otherwise.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::partition::Partition;
use crate::consume::drive::outage::until_ok;
use crate::consume::engine::{Borrower, Job, Page, Wakeup};
use crate::report::EventKind;
use crate::retry::verdict::{Verdict, WaitCause};
use crate::store::{KeyCheck, Lane, Lease, SCRIPT_PAGE};

/// A page takes one round trip, so a distant server needs large ones. The store splits them into scripts.
const PAGE: usize = 4 * SCRIPT_PAGE;

/// Entries wait in memory for a slot only while some slot comes free this often.
const PATIENCE: Duration = Duration::from_millis(50);

pub(super) async fn take_slots(partition: Arc<Partition>) {
    let Partition { group, store, index, .. } = &*partition;
    group.engine.with(|engine| engine.handle_task_start(Borrower::Slots(*index), Instant::now()));
    loop {
        let polling = group.engine.poll(Wakeup::Slots(*index), |engine| engine.poll_slots(*index, PAGE));
        let stalling = async {
            group.engine.until(Wakeup::Slots(*index), |engine| !engine.gate.keys.followers.is_empty()).await;
            tokio::time::sleep(PATIENCE).await;
        };
        let jobs = tokio::select! {
            biased;
            jobs = polling => jobs,
            () = stalling => {
                group.engine.with(|engine| engine.handle_followers_stalled());
                continue;
            }
        };
        let keys = Vec::from_iter(jobs.iter().map(|job| (job.id.entry_ref, job.key().map_or("", |key| key))));
        let checks =
            until_ok!(group.handler, store.take_slots(&keys, jobs.iter().all(|job| job.lease == Lease::FIRST))).await;
        if let count @ 1.. = checks.iter().filter(|check| **check == KeyCheck::Superseded).count() as u64 {
            group.handler.reporter.emit(EventKind::Superseded { count });
        }
        let page = Page(jobs.into_iter().zip(checks).map(|(job, check)| apply(&partition, job, check)).collect());
        group.engine.with(|engine| engine.handle_slots(*index, page, Instant::now()));
    }
}

/// For an entry that has come out of its lane with a slot. It need not ask again, unless a deploy has changed its key, or it has
/// to pass admission first.
pub(super) fn keep_slot(Partition { group, store, .. }: &Partition, job: &mut Job, lane: &str, check: KeyCheck) {
    if let KeyCheck::Granted(slot) = check
        && !job.is_suspect()
        && !store.terms.keeps_order
        && store.terms.dedupe.is_none()
    {
        let mut keys = group.pipeline().read_keys(job);
        keys.slot = keys.key.as_ref().filter(|key| Lane::InTurns(key).name() == lane).map(|_| slot);
        job.keys = Some(keys);
    }
}

fn apply(Partition { group, .. }: &Partition, mut job: Job, check: KeyCheck) -> (Job, Option<Verdict>) {
    let keys = job.keys.get_or_insert_default();
    let verdict = match check {
        KeyCheck::Granted(slot) => {
            keys.slot = Some(slot);
            None
        }
        KeyCheck::NoRoom(delay) => Some(Verdict::Wait { delay, cause: WaitCause::KeyLimit }),
        KeyCheck::Superseded => {
            // It has not run, so `dedupe` must not record it.
            keys.idempotency = None;
            Some(Verdict::Duplicate)
        }
        KeyCheck::Expired => Some(group.pipeline().expire(&mut job, group.handler.options.expire.unwrap_or_default())),
    };
    (job, verdict)
}
