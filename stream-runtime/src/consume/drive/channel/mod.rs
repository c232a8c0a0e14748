//! Consumes a Pub/Sub channel. Whenever a message may have been missed, the handler is told to resync.

mod backlog;
mod listener;

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use tokio::sync::Notify;

use self::backlog::{Backlog, Next};
use self::listener::Listener;
use super::context::Context;
use super::supervisor::{Consumer, Task};
use crate::consume::engine::{Job, JobId};
use crate::consume::run::{Driver, Pipeline};
use crate::delivery::Origin;
use crate::entry::{Entry, EntryId};
use crate::handler::Handler;
use crate::retry::verdict::FailureRecord;
use crate::store::{EntryRef, Lease, Subscription};

use crate::support::{Stop, lock};

/// Between two resyncs that fail.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(30);

pub(crate) struct Channel {
    listener: Arc<Listener>,
    stop: Stop,
}

/// Redis keeps nothing about a message.
struct Unrecorded;

impl Driver for Unrecorded {
    type Interruption = Infallible;
}

impl Channel {
    pub(crate) fn new(handler: &Arc<Handler>, context: &Context, subscription: Subscription, stop: Stop) -> Self {
        let backlog = Mutex::new(Backlog::new(handler.options.buffer, handler.options.read_ahead_bytes));
        let (handler, context) = (Arc::clone(handler), context.clone());
        Self { listener: Arc::new(Listener { handler, context, subscription, backlog, work: Notify::new() }), stop }
    }

    async fn run_messages(self: Arc<Self>) {
        let (Listener { handler, backlog, work, .. }, stop) = (&*self.listener, &self.stop);
        let (reporter, mut failed_resyncs) = (&handler.reporter, 0u32);
        // If this task has died before, it may have taken a message with it.
        lock(backlog).require_resync();
        while !stop.has_begun() {
            let next = lock(backlog).next();
            match next {
                Next::Message(origin, entry) => {
                    if !self.deliver(&origin, entry, 0).await {
                        lock(backlog).require_resync();
                    }
                }
                Next::Resync => {
                    reporter.set_synced(false);
                    let resync = Entry::from_packed(EntryId::ZERO, bytes::Bytes::new());
                    if self.deliver(&reporter.origin, resync, failed_resyncs).await {
                        failed_resyncs = 0;
                        continue;
                    }
                    lock(backlog).require_resync();
                    let pause = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(failed_resyncs)).min(MAX_PAUSE);
                    failed_resyncs = failed_resyncs.saturating_add(1);
                    stop.unless_begun(tokio::time::sleep(pause)).await;
                }
                Next::Nothing { synced } => {
                    reporter.set_synced(synced);
                    stop.unless_begun(work.notified()).await;
                }
            }
        }
    }

    /// Returns whether the run succeeded.
    #[inline]
    async fn deliver(&self, origin: &Arc<Origin>, entry: Entry, failures: u32) -> bool {
        let id = JobId { partition: 0, entry_ref: EntryRef { replay: false, id: entry.id() } };
        let record = (failures > 0).then(|| FailureRecord { failures, ..FailureRecord::default() });
        let mut job = Job::new(id, Lease { deliveries: u64::from(failures) + 1, ..Lease::FIRST }, entry, record);
        let pipeline =
            Pipeline { handler: &self.listener.handler, stop: &self.stop, origins: std::slice::from_ref(origin) };
        let Ok(verdict) = pipeline.run_one(&mut job, &mut Unrecorded, &mut Instant::now()).await;
        // A handler that never waits must not keep the thread for ever.
        tokio::task::coop::consume_budget().await;
        verdict.is_acknowledged()
    }
}

impl Consumer for Channel {
    fn tasks(self: Arc<Self>) -> Vec<Task> {
        vec![
            Task::new("listener", &self.listener, listener::listen),
            Task::new("runner", &self, Self::run_messages).ending_at_stop(),
        ]
    }

    fn check_drained(&self) -> BoxFuture<'_, Option<u64>> {
        Box::pin(async { lock(&self.listener.backlog).runs_if_idle() })
    }

    fn load(&self) -> (usize, usize) {
        lock(&self.listener.backlog).load()
    }
}
