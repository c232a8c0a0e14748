//! Counts a group's workers, so that it starts only as many as its load needs. An idle worker takes about 700 bytes,
//! which adds up in a process with thousands of handlers.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use tokio::sync::Notify;

pub(super) struct WorkerCount {
    most: usize,
    started: AtomicUsize,
    idle: AtomicUsize,
    needs_another: Notify,
}

impl WorkerCount {
    pub(super) fn new(most: usize) -> Self {
        let needs_another = Notify::new();
        needs_another.notify_one();
        Self { most, started: 0.into(), idle: 0.into(), needs_another }
    }

    /// Waits until one more worker is needed, and returns its number.
    pub(super) async fn next(&self) -> usize {
        self.needs_another.notified().await;
        if self.started.load(SeqCst) == self.most {
            std::future::pending::<()>().await;
        }
        self.started.fetch_add(1, SeqCst)
    }

    /// Counts the caller as idle until `woken`. The last idle worker to wake asks for another, so that one is always
    /// ready for the next entry. Returns whether it has asked.
    pub(super) async fn rest(&self, woken: impl Future<Output = ()>) -> bool {
        self.idle.fetch_add(1, SeqCst);
        woken.await;
        let needs_another = self.idle.fetch_sub(1, SeqCst) == 1 && self.started.load(SeqCst) < self.most;
        needs_another.then(|| self.needs_another.notify_one()).is_some()
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_worker_is_started_only_when_none_is_idle_and_never_more_than_the_most() {
        let workers = WorkerCount::new(3);
        let next = || workers.next().now_or_never();
        let wake_one = || workers.rest(ready(())).now_or_never();
        assert_eq!([next(), next()], [Some(0), None]);
        assert_eq!((wake_one(), next()), (Some(true), Some(1)));
        assert_eq!((wake_one(), next()), (Some(true), Some(2)));
        assert_eq!((wake_one(), next()), (Some(false), None));

        let workers = WorkerCount::new(3);
        let resting = pin!(workers.rest(pending()));
        assert_eq!([resting.now_or_never(), workers.rest(ready(())).now_or_never()], [None, Some(false)]);
    }
}
