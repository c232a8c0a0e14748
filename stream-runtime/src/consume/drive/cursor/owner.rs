//! What the tasks of one cursor share, and the waits and writes that end with its ownership.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::time::sleep_until;

use super::checkpointer::{Checkpointer, End};
use crate::consume::drive::context::{Context, poll_interval};
use crate::consume::drive::flow::Flow;
use crate::consume::drive::outage::until_ok;
use crate::consume::drive::stream::ConsumedStream;
use crate::consume::engine::ConnectedSince;
use crate::handler::Handler;
use crate::report::HandlerState;
use crate::store::{Checkpoint, CursorOwnership, CursorStore, GapToHaltAt, Keys, Position};
use crate::support::{Stop, next_tick};

pub(crate) struct Cursor {
    pub(super) handler: Arc<Handler>,
    pub(super) context: Context,
    pub(super) stop: Stop,
    pub(super) store: CursorStore,
    pub(super) stream: ConsumedStream,
    pub(super) checkpointer: Checkpointer,
    pub(super) flow: Arc<Flow>,
    pub(super) is_running: AtomicBool,
    pub(super) runs: AtomicU64,
    pub(super) was_cancelled: AtomicBool,
}

impl Cursor {
    pub(crate) fn new(handler: &Arc<Handler>, context: &Context, keys: &Keys, stop: Stop) -> Self {
        let store = context.group_store(handler, keys);
        Self {
            handler: Arc::clone(handler),
            context: context.clone(),
            stop,
            stream: ConsumedStream::new(handler, &store),
            checkpointer: Checkpointer::default(),
            flow: Flow::new(
                handler,
                (&context.limits, |store| context.for_heartbeats(store)),
                vec![store.clone()],
                |_| {},
            ),
            store: CursorStore(store),
            is_running: false.into(),
            runs: 0.into(),
            was_cancelled: false.into(),
        }
    }

    pub(super) fn poll_interval(&self) -> Duration {
        poll_interval(self.store.terms.idle)
    }

    pub(super) fn halts_at(&self) -> GapToHaltAt {
        match (self.handler.options.skip_gaps, self.handler.options.stop_on_gap) {
            (true, _) => GapToHaltAt::None,
            (false, false) => GapToHaltAt::Certain,
            (false, true) => GapToHaltAt::Possible,
        }
    }

    /// Stands by, and returns the ownership with the time at which it was asked for, or `None` at a stop.
    pub(super) async fn wait_for_ownership(&self) -> Option<(CursorOwnership, Instant)> {
        let (Self { handler, stop, store, .. }, mut connected) = (self, ConnectedSince::default());
        self.checkpointer.end();
        let reached = self.checkpointer.progress().reached;
        let start = reached.map_or(handler.options.start_position(), |at| Position::Again(at.position));
        if reached.is_none() {
            stop.unless_begun(until_ok!(handler, store.check_access())).await?;
        }
        while !stop.has_begun() {
            let mut ask = async || {
                let asked = Instant::now();
                // A stop lets this end, or else we might own the cursor without knowing it.
                let taking = store.take_ownership(
                    connected.connected_for(store.terms.idle, asked),
                    reached.is_some(),
                    start,
                    self.halts_at(),
                );
                let Some(answer) = stop.with_patience(taking).await else { return Ok(None) };
                connected.note(answer.is_ok(), store.terms.idle, Instant::now());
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
    pub(super) async fn ended(&self) -> End {
        let lost = self.checkpointer.until(|progress| progress.owned_until.is_none());
        self.stop.unless_begun(lost).await.map_or(End::Stopped, |()| End::Lost)
    }

    /// For every wait, which a stop or the loss of the ownership cuts short.
    pub(super) async fn unless_ended<T>(&self, work: impl Future<Output = T>) -> Result<T, End> {
        tokio::select! {
            biased;
            end = self.ended() => Err(end),
            done = work => Ok(done),
        }
    }

    /// Sends an owner's script until Redis has answered it. A stop lets this go on for as long as it can.
    pub(super) async fn write<T, F: Future<Output = crate::store::Result<Option<T>>>>(
        &self,
        at: Checkpoint,
        script: impl Fn(Checkpoint) -> F,
    ) -> Result<T, End> {
        let writing = async {
            // Every such script also saves the position.
            self.checkpointer.until_keys_are_saved().await;
            until_ok!(self.handler, script(self.checkpointer.with_saved(at)))
                .await
                .inspect(|_| self.checkpointer.note_saved(at))
        };
        tokio::select! {
            biased;
            answer = writing => answer.ok_or(End::Lost),
            () = self.stop.runs_cancelled() => Err(End::Cancelled),
        }
    }
}
