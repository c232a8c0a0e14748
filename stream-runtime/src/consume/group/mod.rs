//! Consumes as a member of a consumer group.
//!
//! The pure `state` decides, the `duties` do the I/O around it, and the `modes` choose which duties run.

mod breaker;
mod contention;
mod duties;
mod gate;
mod modes;
mod partition;
mod shared;
mod state;
mod workers;

use std::sync::Arc;
use std::time::{Instant, UNIX_EPOCH};

use futures_util::future::{BoxFuture, join_all};

use self::duties::{executor, trials, turns};
use self::partition::{Common, Partition};
use self::shared::SharedState;
use self::state::{State, Wakeup};
use self::workers::Workers;
use super::flow::Flow;
use super::{Consumer, Context, Task, time, upkeep};
use crate::entry::EntryId;
use crate::handler::Handler;
use crate::store::group::GroupStore;
use crate::store::keys::Keys;
use crate::support::stop::Stop;

pub(crate) struct Group {
    common: Arc<Common>,
    partitions: Vec<Arc<Partition>>,
    workers: Workers,
}

impl Group {
    /// `streams` has the keys of each partition.
    pub(crate) fn new(handler: &Arc<Handler>, context: &Context, streams: &[Keys], stop: Stop) -> Self {
        let (name, options, mode) = (handler.reporter.origin.handler, &handler.options, modes::of(&handler.options));
        let store = context.store_for(name);
        let stores = streams.iter().map(|keys| GroupStore::new(store.clone(), keys.clone(), &context.consumer_name));
        let stores = Vec::from_iter(stores);
        let state = Arc::new(SharedState::new(State::new(options, mode.rules, streams.len(), Instant::now())));
        let gated = Arc::clone(&state);
        let flow = Flow::new(handler, context, stores.clone(), move |is_on| gated.with(|it| it.handle_throttle(is_on)));
        let common = Arc::new(Common {
            handler: Arc::clone(handler),
            context: context.clone(),
            stop,
            mode,
            state,
            flow,
            heartbeat_store: context.heartbeat_store(name, options.idle),
            started_at: UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64,
            processes_changed: Default::default(),
            joining: (streams.len().into(), false.into()),
        });
        let partitions = stores
            .into_iter()
            .enumerate()
            .map(|(index, store)| Arc::new(Partition::new(&common, index, store)))
            .collect();
        Self { common, partitions, workers: Workers::new(options.concurrency) }
    }

    async fn until_empty(&self) -> u64 {
        self.common.state.poll(Wakeup::Empty, |state| state.poll_empty()).await
    }
}

impl Consumer for Group {
    fn tasks(self: Arc<Self>) -> Vec<Task> {
        let Common { handler, mode, flow, .. } = &*self.common;
        let keys = self.partitions.iter().map(|partition| Arc::clone(&partition.store.keys)).collect();
        let mut tasks: Vec<_> = self.partitions.iter().flat_map(mode.tasks).collect();
        tasks.extend(self.partitions.iter().flat_map(|partition| [partition.forwarder.task(), partition.mover.task()]));
        tasks.extend(time::ticker(handler, &self.partitions[0].store));
        tasks.extend(upkeep::tasks(handler, &self.partitions[0].store.store, keys));
        tasks.extend(flow.tasks());
        tasks.extend(handler.options.breaker.map(|_| Task::new("breaker", &self, trials::follow_breaker)));
        tasks.extend(handler.options.is_fair.then(|| Task::new("turns", &self, turns::keep_turns)));
        tasks.push(Task::new("suspects", &self.common, executor::permit_suspects));
        tasks
    }

    fn next_task(self: Arc<Self>) -> BoxFuture<'static, Task> {
        Box::pin(async move {
            let worker = self.workers.next().await;
            Task::new("worker", &self, move |group| executor::work(group, worker))
        })
    }

    fn load(&self) -> (usize, usize) {
        self.common.state.with(|state| state.load())
    }

    fn check_drained(&self) -> BoxFuture<'_, Option<u64>> {
        Box::pin(async {
            let (arrivals, has_leases) = (self.until_empty().await, self.common.mode.rules.has_leases);
            for partition in &self.partitions {
                partition.mover.has_nothing_due().await.then_some(())?;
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
        self.common.state.with(|state| {
            stop.begin(grace_end);
            state.handle_stop();
        });
    }

    fn runs_ended(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.common.state.until(Wakeup::Released, State::have_runs_ended))
    }

    fn settled(&self) -> BoxFuture<'_, ()> {
        Box::pin(async { _ = self.until_empty().await })
    }

    fn finish_forwarding(&self) -> BoxFuture<'_, u64> {
        Box::pin(async { join_all(self.partitions.iter().map(|it| it.forwarder.finish())).await.into_iter().sum() })
    }

    fn leave(&self) -> BoxFuture<'_, ()> {
        let leave = async |partition: &Arc<Partition>| {
            _ = partition.store.leave().await;
            if self.common.handler.options.is_fair {
                _ = partition.store.forget_past_turns().await;
            }
        };
        Box::pin(async move { _ = join_all(Vec::from_iter(self.partitions.iter().map(&leave))).await })
    }

    fn unsettled(&self) -> Vec<EntryId> {
        let Common { handler, mode, state, .. } = &*self.common;
        (mode.unsettled)(&handler.reporter, state.with(|state| state.unfinished()))
    }
}
