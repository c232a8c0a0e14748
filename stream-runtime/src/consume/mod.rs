//! The consumers, one for each way of reading from Redis, and the supervisor that runs their tasks.

pub(crate) mod channel;
pub(crate) mod cursor;
mod flow;
mod forwarder;
pub(crate) mod group;
mod idle;
mod job;
pub(crate) mod outage;
mod supervisor;
#[cfg(test)]
mod tests;
mod time;
mod upkeep;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::Semaphore;
use tokio::time::Instant;

pub(crate) use self::flow::Limiter;
pub(crate) use self::supervisor::{Supervisor, Task};
use crate::entry::EntryId;
use crate::store::Store;
use crate::support::stop::Stop;

/// What the [`Supervisor`] needs from a consumer. The methods from `begin_stop` on are the steps of a stop, in order.
pub(crate) trait Consumer: Send + Sync {
    /// What it runs from the start. A consumer spawns nothing itself.
    fn tasks(self: Arc<Self>) -> Vec<Task>;

    /// Waits until it needs one more task, which then runs until the very end of a stop.
    fn next_task(self: Arc<Self>) -> BoxFuture<'static, Task> {
        Box::pin(std::future::pending())
    }

    /// How many entries it holds, and how many of those are running.
    fn load(&self) -> (usize, usize);

    /// Waits until it has nothing to do, and then asks Redis. If nothing is unread, pending, waiting or staged
    /// there, it returns a counter that any later work changes.
    fn check_drained(&self) -> BoxFuture<'_, Option<u64>>;

    /// Gives the signal to stop, and starts nothing new from then on.
    fn begin_stop(&self, stop: &Stop, grace_end: Instant) {
        stop.begin(grace_end);
    }

    /// Waits for the runs that are not part of a task that ends at a stop.
    fn runs_ended(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    /// Waits until Redis has recorded the outcome of every run.
    fn settled(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    /// Forwards what it can of the staged outputs within a moment, and returns how many are left.
    fn finish_forwarding(&self) -> BoxFuture<'_, u64> {
        Box::pin(async { 0 })
    }

    /// Removes this process from Redis. It is called only if everything was settled in time.
    fn leave(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    /// The entries whose outcome Redis has not confirmed.
    fn unsettled(&self) -> Vec<EntryId> {
        Vec::new()
    }
}

/// What the consumers of one runtime share.
#[derive(Clone)]
pub(crate) struct Context {
    pub(crate) store: Store,
    /// Separate connections for renewals, which must not wait behind other commands.
    pub(crate) heartbeats: Store,
    pub(crate) consumer_name: String,
    pub(crate) channel_prefix: String,
    /// Has one permit. A process runs one suspect at a time, so that a crash can be charged to that entry.
    pub(crate) suspect_permit: Arc<Semaphore>,
    /// By the names that the builder has given them.
    pub(crate) limits: Arc<BTreeMap<String, Arc<Limiter>>>,
    /// How many tasks have asked for a [`Context::poll_offset`].
    pub(crate) pollers: Arc<AtomicU32>,
}

impl Context {
    /// How long after each tick the calling task should poll.
    fn poll_offset(&self, period: Duration) -> Duration {
        wave_offset(self.pollers.fetch_add(1, Relaxed), period)
    }

    /// Handlers are spread over four connections to each node, so that a process can use several cores for them.
    pub(crate) fn store_for(&self, handler: &str) -> Store {
        self.store.shared_by(handler, handler.bytes().map(usize::from).sum::<usize>() % 4)
    }

    /// A timeout closes its connection, so handlers share one only if their timeouts are about the same.
    fn heartbeat_store(&self, handler: &str, idle: Duration) -> Store {
        let timeout = idle::renewal_timeout(idle);
        self.heartbeats.shared_by(handler, (timeout.as_millis() / 250).ilog2() as usize).with_timeout(timeout)
    }
}

/// Polls that go together wake the process only once, but thousands of them take much memory, so they go in waves.
fn wave_offset(poller: u32, period: Duration) -> Duration {
    const POLLS_IN_A_WAVE: u32 = 256;
    const WAVES: u32 = 16;
    period / WAVES * (poller / POLLS_IN_A_WAVE % WAVES)
}
