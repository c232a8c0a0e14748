//! Consumes from a saved position: one process at a time, one entry at a time.

mod checkpointer;
mod dedupe;
mod owner;
mod reader;
mod runner;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use futures_util::future::BoxFuture;

use self::checkpointer::End;
pub(crate) use self::owner::Cursor;
use self::runner::Runner;
use super::outage::until_ok;
use super::supervisor::{Consumer, Task};
use super::upkeep;
use crate::store::CursorStore;
use crate::support::next_tick;
use crate::{EntryId, GateState, HandlerState};

impl Cursor {
    async fn work_while_owner(self: Arc<Self>) {
        let reporter = &self.handler.reporter;
        while let Some((ownership, asked)) = self.wait_for_ownership().await {
            self.checkpointer.begin(ownership.checkpoint, asked, self.store.terms.idle);
            reporter.set_state(if ownership.halted { HandlerState::Halted } else { HandlerState::Running });
            let end = reader::read(Runner::new(&self, ownership)).await;
            reporter.set_synced(false);
            if end != End::Lost {
                return self.was_cancelled.store(end == End::Cancelled, Relaxed);
            }
        }
    }

    /// While the position moves, each save goes out as soon as the one before has returned.
    async fn save_positions(self: Arc<Self>) {
        let Self { handler, checkpointer, flow, stream, .. } = &*self;
        let store = CursorStore(self.context.for_heartbeats(&self.store));
        loop {
            let saved = until_ok!(handler, checkpointer.save(&store, flow)).await;
            stream.forwarder.wake_if(saved.has_staged_outputs);
            handler.reporter.set_gate(GateState::Paused, saved.is_paused);
            checkpointer.rest(next_tick(self.poll_interval())).await;
        }
    }

    async fn watch(self: Arc<Self>) {
        let mut next_cleanup = Instant::now();
        loop {
            let polled = until_ok!(self.handler, self.stream.poll(&self.flow)).await;
            if polled.has_old_format && self.checkpointer.progress().owned_until.is_some() {
                until_ok!(self.handler, self.store.migrate(true)).await;
            }
            if next_cleanup <= Instant::now() {
                until_ok!(self.handler, self.stream.forget_old_records()).await;
                next_cleanup = Instant::now() + self.store.terms.idle / 2;
            }
            tokio::time::sleep_until(next_tick(self.poll_interval())).await;
        }
    }
}

impl Consumer for Cursor {
    fn tasks(self: Arc<Self>) -> Vec<Task> {
        let mut tasks = upkeep::tasks(&self.handler, vec![self.store.0.clone()]);
        tasks.extend(self.stream.tasks().into_iter().chain(self.flow.tasks()));
        tasks.push(Task::new("watcher", &self, Self::watch));
        tasks.push(Task::new("runner", &self, Self::work_while_owner).ending_at_stop());
        tasks.push(Task::new("checkpointer", &self, Self::save_positions).on_heartbeat_thread());
        tasks
    }

    fn load(&self) -> (usize, usize) {
        let running = self.is_running.load(Relaxed).into();
        (running, running)
    }

    fn check_drained(&self) -> BoxFuture<'_, Option<u64>> {
        Box::pin(async {
            // A gap is found by the first read, which must not be skipped.
            let status = self.handler.reporter.status((0, 0));
            let (runs, is_idle) = (self.runs.load(Relaxed), status.synced || status.state == HandlerState::Standby);
            (is_idle && self.stream.mover.has_nothing_due().await && self.store.is_drained().await.ok()?)
                .then_some(runs)
        })
    }

    fn settled(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.checkpointer.until(|progress| !progress.has_unsaved_moves()))
    }

    fn finish_forwarding(&self) -> BoxFuture<'_, u64> {
        Box::pin(self.stream.forwarder.finish())
    }

    fn leave(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            let (progress, was_cancelled) = (self.checkpointer.progress(), self.was_cancelled.load(Relaxed));
            if let Some((at, _)) = progress.reached.zip(progress.owned_until) {
                until_ok!(self.handler, self.store.leave(at, was_cancelled)).await;
            }
        })
    }

    fn unsettled(&self) -> Vec<EntryId> {
        let progress = self.checkpointer.progress();
        Vec::from_iter(progress.reached.filter(|_| progress.has_unsaved_moves()).map(|at| at.position))
    }
}
