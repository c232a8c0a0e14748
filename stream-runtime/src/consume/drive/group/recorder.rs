//! Reads the records of an entry's steps before its run, and writes those of many runs in one script.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::oneshot;

use super::partition::Partition;
use crate::consume::drive::outage::until_ok;
use crate::consume::engine::Job;
use crate::report::EventKind;
use crate::steps::log::{Log, Record};
use crate::steps::session::{Held, Request, Session};
use crate::store::{Lease, LoadedSteps, Result, SCRIPT_BYTES, SCRIPT_PAGE, StepRecord};

pub(super) async fn open(
    partition @ Partition { store, stream, steps, .. }: &Partition,
    job: &Job,
) -> Result<Arc<Session>> {
    let (entry_ref, lease, is_confirmed) = (job.id.entry_ref, job.lease, is_lease_confirmed(partition, job).await?);
    let is_new = lease == Lease::FIRST && job.keys.as_ref().is_some_and(|keys| !keys.has_steps);
    let LoadedSteps { now, records, is_ours } = match is_new && !may_be_undone(partition, job) {
        true => LoadedSteps { now: stream.server_time().await?, records: Vec::new(), is_ours: true },
        false => store.load_steps(entry_ref, Some(lease)).await?,
    };
    let (idempotency_key, clock) = (job.idempotency_key().unwrap_or_default().into(), (Instant::now(), now));
    let held =
        Held { store: store.clone(), recorder: steps.requests.clone(), entry_ref, lease, idempotency_key, clock };
    let session = Session::new(held, Log::parse(&records));
    if !(is_confirmed && is_ours) {
        session.interrupt();
    }
    Ok(session)
}

fn may_be_undone(partition: &Partition, job: &Job) -> bool {
    partition.group.engine.with(|engine| partition.may_be_undone(job, engine))
}

/// A failover can undo a lease, and then another worker may finish the very step that we are about to begin. So where there
/// can be one, the replicas confirm the lease first. A record at position 0 checks it, and stores nothing.
async fn is_lease_confirmed(partition @ Partition { store, steps, .. }: &Partition, job: &Job) -> Result<bool> {
    if !store.has_replicas().await? && !may_be_undone(partition, job) {
        return Ok(true);
    }
    let (answer, answered) = oneshot::channel();
    let (idempotency_key, position, stored, effects) = Default::default();
    let probe =
        StepRecord { entry_ref: job.id.entry_ref, lease: job.lease, idempotency_key, position, stored, effects };
    _ = steps.requests.send((probe, answer));
    Ok(answered.await == Ok(true))
}

/// Each script goes out as soon as the one before has returned, with all that has gathered meanwhile.
pub(super) async fn record(partition: Arc<Partition>) {
    let Partition { group, store, stream, steps, .. } = &*partition;
    let (mut received, frees_memory) = (steps.received.lock().await, group.handler.options.has_retention());
    while let Some(first) = received.recv().await {
        // The runs that were woken with this one come to their next steps first.
        tokio::task::yield_now().await;
        let (mut entries, mut bytes) = (0, 0);
        let mut take = |request: Request| {
            entries += 1 + request.0.effects.outputs.messages.len();
            bytes += request.0.stored.len() + request.0.effects.outputs.bytes;
            (request, entries < SCRIPT_PAGE && bytes < SCRIPT_BYTES)
        };
        let page = std::iter::successors(Some(take(first)), |(_, has_room)| {
            has_room.then(|| received.try_recv().ok())?.map(&mut take)
        });
        let mut page = Vec::from_iter(page.map(|(request, _)| request));
        // The script looks up the leases of neighbours together. Each entry's records stay in order.
        page.sort_by_key(|(record, _)| record.entry_ref);
        let (records, answers): (Vec<_>, Vec<_>) = page.into_iter().unzip();
        let (statuses, has_staged) = until_ok!(group.handler, store.record_steps(&records, frees_memory)).await;
        stream.forwarder.wake_if(has_staged);
        let written = records.iter().zip(&statuses).filter(|(_, is_written)| **is_written).map(|(record, _)| record);
        let (count, outputs) = written.fold((0, 0), |(count, outputs), record| {
            (count + u64::from(Record::is_finished(&record.stored)), outputs + record.effects.outputs.messages.len())
        });
        group.handler.reporter.published(outputs);
        if count > 0 {
            group.handler.reporter.emit(EventKind::StepsFinished { count });
        }
        answers.into_iter().zip(statuses).for_each(|(answer, is_written)| _ = answer.send(is_written));
    }
}
