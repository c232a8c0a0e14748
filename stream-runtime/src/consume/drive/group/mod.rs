//! Consumes as a member of a consumer group: lists the tasks around its engine, and takes the steps of a stop.
//!
//! An entry meets the reader or the recovery, then admission, a worker, and the settler. The others run beside those.

mod admission;
mod heartbeat;
mod noack;
mod ordered;
mod partition;
mod plain;
mod reader;
mod recorder;
mod recovery;
mod settler;
mod shared_engine;
mod slots;
mod sorting;
mod sweep;
#[cfg(test)]
mod tests;
mod trials;
mod turns;
mod watcher;
mod worker;
mod worker_count;

use std::sync::Arc;

use futures_util::future::{BoxFuture, join_all};

pub(crate) use self::partition::GroupConsumer;
use self::partition::{Group, Partition};
use super::supervisor::{Consumer, Task};
use super::upkeep;
use crate::consume::engine::{Engine, Wakeup};
use crate::store::Terms;
use crate::support::Stop;
use crate::{EntryId, EventKind};

fn tasks_of(partition: &Arc<Partition>) -> Vec<Task> {
    let mut tasks = match partition.store.terms {
        Terms { has_leases: false, .. } => noack::tasks(partition),
        Terms { keeps_order: true, .. } => ordered::tasks(partition),
        Terms { .. } => plain::tasks(partition),
    };
    tasks.push(Task::new("watcher", partition, watcher::watch).ending_at_stop());
    tasks.extend(partition.stream.tasks());
    tasks.extend(partition.group.handler.options.has_key().then(|| Task::new("slots", partition, slots::take_slots)));
    tasks.extend(partition.group.handler.options.steps.then(|| Task::new("recorder", partition, recorder::record)));
    if partition.store.terms.has_leases {
        tasks.extend([
            Task::new("admission", partition, admission::admit),
            Task::new("acknowledger", partition, settler::acknowledge),
            Task::new("settler", partition, settler::settle),
            Task::new("settler of refusals", partition, settler::settle_refused),
            Task::new("heartbeat", partition, heartbeat::renew_leases).on_heartbeat_thread(),
        ]);
    }
    tasks
}

impl GroupConsumer {
    async fn until_empty(&self) -> u64 {
        self.group.engine.poll(Wakeup::Empty, |engine| engine.ledger.arrivals_if_empty()).await
    }
}

impl Consumer for GroupConsumer {
    fn tasks(self: Arc<Self>) -> Vec<Task> {
        let Group { handler, flow, .. } = &*self.group;
        let mut tasks =
            upkeep::tasks(handler, self.partitions.iter().map(|partition| partition.store.clone()).collect());
        tasks.extend(self.partitions.iter().flat_map(tasks_of).chain(flow.tasks()));
        tasks.extend(handler.options.breaker.map(|_| Task::new("breaker", &self, trials::follow_breaker)));
        tasks.extend(handler.options.takes_turns().then(|| Task::new("turns", &self, turns::keep_turns)));
        tasks.push(Task::new("suspects", &self.group, worker::permit_suspects));
        tasks
    }

    fn next_task(self: Arc<Self>) -> BoxFuture<'static, Task> {
        Box::pin(async move {
            let number = self.workers.next().await;
            Task::new("worker", &self, move |consumer| worker::work(consumer, number))
        })
    }

    fn load(&self) -> (usize, usize) {
        self.group.engine.with(|engine| engine.load())
    }

    fn check_drained(&self) -> BoxFuture<'_, Option<u64>> {
        Box::pin(async {
            let (arrivals, has_leases) = (self.until_empty().await, self.partitions[0].store.terms.has_leases);
            for partition in &self.partitions {
                partition.stream.mover.has_nothing_due().await.then_some(())?;
                partition.store.is_drained(!has_leases).await.ok().filter(|is_drained| *is_drained)?;
                // Without leases, nothing in Redis shows a page that is on its way here.
                if !has_leases {
                    drop(partition.reads_in_flight.write().await);
                }
            }
            (has_leases || self.until_empty().await == arrivals).then_some(arrivals)
        })
    }

    fn begin_stop(&self, stop: &Stop, grace_end: tokio::time::Instant) {
        // Both under one lock, or a run that defers at the signal could be started again before the gate closes.
        self.group.engine.with(|engine| {
            stop.begin(grace_end);
            engine.handle_stop();
        });
    }

    fn runs_ended(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.group.engine.until(Wakeup::Released, Engine::have_runs_ended))
    }

    fn settled(&self) -> BoxFuture<'_, ()> {
        Box::pin(async { _ = self.until_empty().await })
    }

    fn finish_forwarding(&self) -> BoxFuture<'_, u64> {
        Box::pin(async {
            join_all(self.partitions.iter().map(|it| it.stream.forwarder.finish())).await.into_iter().sum()
        })
    }

    fn leave(&self) -> BoxFuture<'_, ()> {
        let leave = async |partition: &Arc<Partition>| {
            partition.store.leave().await?;
            if self.group.handler.options.has_key() { partition.store.forget_keys().await } else { Ok(()) }
        };
        Box::pin(async move {
            _ = tokio::join!(join_all(Vec::from_iter(self.partitions.iter().map(&leave))), self.group.flow.leave())
        })
    }

    /// With NOACK, what a stop has left unfinished will not run again.
    fn unsettled(&self) -> Vec<EntryId> {
        let ids = self.group.engine.with(|engine| engine.ledger.unfinished());
        if self.partitions[0].store.terms.has_leases || ids.is_empty() {
            return ids;
        }
        self.group.handler.reporter.emit(EventKind::Dropped { ids });
        Vec::new()
    }
}
