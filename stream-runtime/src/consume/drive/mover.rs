//! Adds a stream's scheduled messages when they are due. Every consumer of the stream does, and Redis lets one win.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::consume::drive::outage::until_ok;
use crate::consume::drive::supervisor::Task;
use crate::handler::Handler;
use crate::report::EventKind;
use crate::store::{GroupStore, Polled, Result, ScheduleStore};

/// A poll announces each message that is due within this time.
const NOTICE: Duration = Duration::from_secs(1);
/// Messages that are due in quick succession move together.
const MIN_PAUSE: Duration = Duration::from_millis(10);

pub(crate) struct Mover {
    handler: Arc<Handler>,
    store: ScheduleStore,
    wakeup: Notify,
}

impl Mover {
    pub(crate) fn new(handler: &Arc<Handler>, group: &GroupStore) -> Arc<Self> {
        let store = ScheduleStore::new(&group.store, &group.keys.stream);
        Arc::new(Self { handler: Arc::clone(handler), store, wakeup: Notify::new() })
    }

    pub(crate) fn task(self: &Arc<Self>) -> Task {
        Task::new("mover", self, Self::run)
    }

    /// Takes what a poll has found.
    pub(crate) fn note(&self, found: Polled) {
        if found.is_message_due_soon || (found.has_scheduled_messages && self.handler.options.skips_waits) {
            self.wakeup.notify_one();
        }
    }

    /// For a drain: moves a page of what is due, and returns whether there was nothing.
    pub(crate) async fn has_nothing_due(&self) -> bool {
        self.move_page().await.is_ok_and(|(moved, _)| moved == 0)
    }

    async fn move_page(&self) -> Result<(u64, Option<Duration>)> {
        let (count, wait) = self.store.move_due(self.handler.options.skips_waits).await?;
        if count > 0 {
            self.handler.reporter.emit(EventKind::ScheduledAdded { count });
        }
        Ok((count, wait.map(|wait| self.handler.options.wait(wait))))
    }

    async fn run(self: Arc<Self>) {
        // A new group must exist before the first message is added, or it might start after it.
        self.handler.reporter.until_started().await;
        loop {
            self.wakeup.notified().await;
            while let (_, Some(wait)) = until_ok!(self.handler, self.move_page()).await
                && wait <= NOTICE
            {
                if !wait.is_zero() {
                    Box::pin(self.rest(wait)).await;
                }
            }
        }
    }

    /// A poll ends the rest early, since an earlier message may have been scheduled.
    async fn rest(&self, wait: Duration) {
        sleep(MIN_PAUSE).await;
        _ = timeout(wait.saturating_sub(MIN_PAUSE), self.wakeup.notified()).await;
    }
}
