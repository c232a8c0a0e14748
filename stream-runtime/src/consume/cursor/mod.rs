//! Consumes from a saved position: one process at a time, one entry at a time.

mod checkpointer;
mod dedupe;
mod reader;
mod runner;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::sleep_until;

use self::checkpointer::Checkpointer;
use self::runner::Runner;
use super::flow::Flow;
use super::forwarder::Forwarder;
use super::idle::ConnectedSince;
use super::time::{self, Expiry, Mover};
use super::{Consumer, Context, Task, upkeep};
use crate::consume::outage::until_ok;
use crate::entry::EntryId;
use crate::handler::Handler;
use crate::report::HandlerState;
use crate::store::cursor::{CursorOwnership, CursorStore, HaltsAt};
use crate::store::group::{GroupStore, Position};
use crate::store::keys::Keys;
use crate::support::stop::Stop;
use crate::support::sync::next_tick;

const MAX_POLL: Duration = Duration::from_millis(500);

pub(crate) struct Cursor {
    handler: Arc<Handler>,
    context: Context,
    stop: Stop,
    store: CursorStore,
    checkpointer: Checkpointer,
    flow: Arc<Flow>,
    forwarder: Arc<Forwarder>,
    mover: Arc<Mover>,
    expiry: Expiry,
    is_running: AtomicBool,
    runs: AtomicU64,
    was_cancelled: AtomicBool,
}

/// Why this process stops working on the cursor.
#[derive(Clone, Copy, PartialEq)]
enum End {
    /// Another process owns it now.
    Lost,
    Stopped,
    /// A stop has cut a run short.
    Cancelled,
}

impl Cursor {
    pub(crate) fn new(handler: &Arc<Handler>, context: &Context, keys: &Keys, stop: Stop) -> Self {
        let group =
            GroupStore::new(context.store_for(handler.reporter.origin.handler), keys.clone(), &context.consumer_name);
        let (forwarder, mover) = (Forwarder::new(handler, &group), Mover::new(handler, &group));
        let flow = Flow::new(handler, context, vec![group.clone()], |_| {});
        let (store, handler, context) =
            (CursorStore { group, idle: handler.options.idle }, Arc::clone(handler), context.clone());
        let (checkpointer, expiry, is_running, runs, was_cancelled) = Default::default();
        Self {
            handler,
            context,
            stop,
            store,
            checkpointer,
            flow,
            forwarder,
            mover,
            expiry,
            is_running,
            runs,
            was_cancelled,
        }
    }

    fn poll_interval(&self) -> Duration {
        (self.store.idle / 8).min(MAX_POLL)
    }

    fn halts_at(&self) -> HaltsAt {
        match (self.handler.options.skip_gaps, self.handler.options.stop_on_gap) {
            (true, _) => HaltsAt::NoGap,
            (false, false) => HaltsAt::CertainGap,
            (false, true) => HaltsAt::PossibleGap,
        }
    }

    async fn work_while_owner(self: Arc<Self>) {
        let reporter = &self.handler.reporter;
        while let Some((ownership, asked)) = self.wait_for_ownership().await {
            self.checkpointer.begin(ownership.checkpoint, asked, self.store.idle);
            reporter.set_state(if ownership.halted { HandlerState::Halted } else { HandlerState::Running });
            let end = reader::read(Runner::new(&self, ownership)).await;
            reporter.set_synced(false);
            if end != End::Lost {
                return self.was_cancelled.store(end == End::Cancelled, Relaxed);
            }
        }
    }

    /// Stands by, and returns the ownership with the time at which it was asked for, or `None` at a stop.
    async fn wait_for_ownership(&self) -> Option<(CursorOwnership, Instant)> {
        let (Self { handler, stop, store, .. }, mut connected) = (self, ConnectedSince::default());
        self.checkpointer.end();
        let reached = self.checkpointer.progress().reached;
        let start = reached.map_or(handler.options.start_position(), |at| Position::Again(at.position));
        while !stop.has_begun() {
            let mut ask = async || {
                let asked = Instant::now();
                // A stop lets this end, or else we might own the cursor without knowing it.
                let taking = store.take_ownership(
                    connected.connected_for(store.idle, asked),
                    reached.is_some(),
                    start,
                    self.halts_at(),
                );
                let Some(answer) = stop.with_patience(taking).await else { return Ok(None) };
                connected.note(answer.is_ok(), store.idle, Instant::now());
                answer.map(|ownership| Some((ownership, asked)))
            };
            let (ownership, asked) = until_ok!(handler, ask(), stop.begun().map(|_| None)).await?;
            handler.reporter.started();
            if let Some(ownership) = ownership {
                return Some((ownership, asked));
            }
            handler.reporter.set_state(HandlerState::Standby);
            stop.unless_begun(sleep_until(next_tick(self.poll_interval()))).await;
        }
        None
    }

    /// Waits until a stop begins or the ownership is lost.
    async fn ended(&self) -> End {
        let lost = self.checkpointer.until(|progress| progress.owned_until.is_none());
        self.stop.unless_begun(lost).await.map_or(End::Stopped, |()| End::Lost)
    }

    /// For every wait, which a stop or the loss of the ownership cuts short.
    async fn unless_ended<T>(&self, work: impl Future<Output = T>) -> Result<T, End> {
        tokio::select! {
            biased;
            end = self.ended() => Err(end),
            done = work => Ok(done),
        }
    }

    /// Sends an owner's script until Redis has answered it. A stop lets this go on for as long as it can.
    async fn write<T, F: Future<Output = crate::store::Result<Option<T>>>>(
        &self,
        script: impl Fn() -> F,
    ) -> Result<T, End> {
        let writing = async {
            // Every such script also saves the position.
            self.checkpointer.until_keys_are_saved().await;
            until_ok!(self.handler, script()).await
        };
        tokio::select! {
            biased;
            answer = writing => answer.ok_or(End::Lost),
            () = self.stop.runs_cancelled() => Err(End::Cancelled),
        }
    }
}

impl Consumer for Cursor {
    fn tasks(self: Arc<Self>) -> Vec<Task> {
        let mut tasks = upkeep::tasks(&self.handler, &self.store.group.store, vec![Arc::clone(&self.store.group.keys)]);
        tasks.extend([self.forwarder.task(), self.mover.task(), self.mover.polling_task()]);
        tasks.extend(self.flow.tasks());
        tasks.extend(time::ticker(&self.handler, &self.store.group));
        tasks.push(Task::new("runner", &self, Self::work_while_owner).ending_at_stop());
        tasks.push(Task::new("checkpointer", &self, checkpointer::save_positions).on_heartbeat_thread());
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
            (is_idle && self.mover.has_nothing_due().await && self.store.is_drained().await.ok()?).then_some(runs)
        })
    }

    fn settled(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.checkpointer.until(|progress| !progress.has_unsaved_moves()))
    }

    fn finish_forwarding(&self) -> BoxFuture<'_, u64> {
        Box::pin(self.forwarder.finish())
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
