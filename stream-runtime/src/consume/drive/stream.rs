//! What a group or a cursor does for one stream beside running its entries: it polls, forwards staged outputs, moves
//! scheduled messages, and reads the server's clock.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::cancellations::Cancellations;
use super::flow::Flow;
use super::forwarder::Forwarder;
use super::mover::Mover;
use super::supervisor::Task;
use crate::handler::Handler;
use crate::store::{GroupStore, Polled, Result, ScheduleStore};
use crate::support::lock;

/// How long our own clock stands in for the server's.
const READING_LASTS: Duration = Duration::from_secs(10);

pub(super) struct ConsumedStream {
    handler: Arc<Handler>,
    store: GroupStore,
    pub(super) cancellations: Cancellations,
    pub(super) forwarder: Arc<Forwarder>,
    pub(super) mover: Arc<Mover>,
    /// When the server last told its time, and that time in Unix milliseconds.
    clock_reading: Mutex<Option<(Instant, u64)>>,
}

impl ConsumedStream {
    pub(super) fn new(handler: &Arc<Handler>, store: &GroupStore) -> Self {
        let (forwarder, mover) = (Forwarder::new(handler, store), Mover::new(handler, store));
        Self {
            handler: Arc::clone(handler),
            store: store.clone(),
            cancellations: Cancellations::default(),
            forwarder,
            mover,
            clock_reading: Mutex::default(),
        }
    }

    pub(super) fn tasks(&self) -> [Task; 2] {
        [self.forwarder.task(), self.mover.task()]
    }

    /// Takes part in the process's one poll, and passes on what it finds to the tasks that every consumer has.
    pub(super) async fn poll(&self, flow: &Flow) -> Result<Polled> {
        let polled = self.store.poll(flow.limit_throttle_key()).await?;
        self.mover.note(polled);
        self.forwarder.wake_if(polled.has_staged_outputs);
        flow.note_poll(polled.is_throttled);
        match self.cancellations.refresh(&self.handler, &self.store, polled.has_cancellations).await {
            Err(error) if !error.wants_one_key() => Err(error),
            _ => Ok(polled),
        }
    }

    /// Forgets the records of `dedupe` whose windows have ended, those of the stream's publishers, and
    /// steps and signals that nobody needs.
    pub(super) async fn forget_old_records(&self) -> Result<()> {
        // An ACL may keep this worker from the publishers' keys.
        _ = self.store.store.forget_events(&self.store.keys.stream).await;
        match self.store.forget_successes().await.and(self.store.forget_steps().await) {
            Err(error) if error.wants_one_key() => Ok(()),
            result => result,
        }
    }

    pub(super) async fn server_time(&self) -> Result<u64> {
        let last = lock(&self.clock_reading).filter(|(at, _)| at.elapsed() < READING_LASTS);
        if let Some((at, time)) = last {
            return Ok(time.saturating_add(at.elapsed().as_millis() as u64));
        }
        let time = ScheduleStore::new(&self.store.store, &self.store.keys.stream).now().await?;
        *lock(&self.clock_reading) = Some((Instant::now(), time));
        Ok(time)
    }
}
