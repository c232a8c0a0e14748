//! What the runtime asks of every way to consume, and what it gives each.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::{Semaphore, watch};
use tokio::time::Instant;

use crate::contact::renewal_timeout;
use crate::store::Store;

/// How long a stop may go on after the grace period, to hand back the runs that it cancelled.
const HAND_BACK: Duration = Duration::from_secs(1);
/// How long a stop waits for Redis when no entry that we hold depends on it.
pub(crate) const COURTESY: Duration = Duration::from_secs(1);

pub(crate) trait Consumer: Send + Sync {
    /// Returns once it has stopped. Dropping the future ends every task that it started.
    fn run(self: Arc<Self>, heartbeats: tokio::runtime::Handle) -> BoxFuture<'static, ()>;

    /// Waits until it has nothing to do, and then looks at Redis. If nothing is unread, pending or waiting there, it
    /// gives a count that any later work changes.
    fn look(&self) -> BoxFuture<'_, Option<u64>>;

    /// How many entries it holds, and how many of those are running.
    fn load(&self) -> (usize, usize);
}

/// Shared by the consumers of one runtime.
#[derive(Clone)]
pub(crate) struct Context {
    pub(crate) store: Store,
    pub(crate) name: String,
    pub(crate) channel_prefix: String,
    pub(crate) stop: Stop,
    /// One permit: a process runs one suspect at a time, so that a crash has one culprit.
    pub(crate) suspects: Arc<Semaphore>,
}

impl Context {
    /// Connections for renewals, which must not wait behind a handler's other commands.
    pub(crate) fn heartbeat_store(&self, handler: &str, idle: Duration) -> Store {
        self.store.fork(&format!("{handler}:heartbeat")).with_timeout(renewal_timeout(idle))
    }
}

/// Holds the end of the grace period once a stop has begun.
#[derive(Clone)]
pub(crate) struct Stop(pub(crate) watch::Receiver<Option<Instant>>);

impl Stop {
    pub(crate) async fn begun(&self) -> Instant {
        let deadline = self.0.clone().wait_for(Option::is_some).await.ok().and_then(|deadline| *deadline);
        deadline.unwrap_or_else(Instant::now)
    }

    #[inline]
    pub(crate) fn has_begun(&self) -> bool {
        self.0.borrow().is_some()
    }

    #[inline]
    pub(crate) fn is_grace_over(&self) -> bool {
        self.0.borrow().is_some_and(|deadline| deadline <= Instant::now())
    }

    /// Runs `work`, and gives it a moment more once a stop has begun.
    pub(crate) async fn with_courtesy<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            done = work => Some(done),
            () = async { self.begun().await; tokio::time::sleep(COURTESY).await } => None,
        }
    }

    pub(crate) async fn grace_over(&self) {
        tokio::time::sleep_until(self.begun().await).await;
    }

    /// Runs `work` unless a stop begins first.
    pub(crate) async fn unless_begun<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            _ = self.begun() => None,
            done = work => Some(done),
        }
    }

    /// When settling must end, if the last run ended just now.
    pub(crate) async fn last_moment(&self) -> Instant {
        self.begun().await.max(Instant::now() + HAND_BACK)
    }

    /// A run that is still going by then blocks its thread, and cannot be cancelled.
    pub(crate) async fn beyond_cancelling(&self) {
        tokio::time::sleep_until(self.begun().await + HAND_BACK / 4).await;
    }
}
