//! Consumes from a saved position: one process at a time, one entry at a time.

mod keeper;
mod reader;
mod runner;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use tokio::task::JoinSet;
use tokio::time::{sleep_until, timeout_at};

use self::keeper::Keeper;
use self::runner::Runner;
use crate::consumer::{COURTESY, Consumer, Context};
use crate::contact::Contact;
use crate::entry::EntryId;
use crate::handler::Handler;
use crate::report::{HandlerState, Outage};
use crate::store::Result;
use crate::store::cursor::{CursorStore, Turn};
use crate::store::group::{GroupStore, Position};
use crate::store::keys::Keys;
use crate::sync::next_tick;
use crate::upkeep;

const MAX_POLL: Duration = Duration::from_millis(500);

pub(crate) struct Cursor {
    handler: Arc<Handler>,
    context: Context,
    store: CursorStore,
    running: AtomicUsize,
    runs: AtomicU64,
}

/// Why a turn ends.
#[derive(Clone, Copy, PartialEq)]
enum End {
    Lost,
    Stopped,
    /// By a stop, in the middle of a run.
    Cancelled,
}

impl Cursor {
    pub(crate) fn new(handler: Arc<Handler>, context: Context, keys: Keys) -> Self {
        let group = GroupStore::new(context.store.fork(handler.reporter.origin.handler), keys, &context.name);
        let store = CursorStore { group, idle: handler.options.idle };
        Self { handler, context, store, running: AtomicUsize::new(0), runs: AtomicU64::new(0) }
    }

    fn outage(&self) -> Outage<'_> {
        self.handler.reporter.outage(self.store.idle)
    }

    fn poll(&self) -> Duration {
        (self.store.idle / 8).min(MAX_POLL)
    }

    async fn consume(self: Arc<Self>, heartbeats: tokio::runtime::Handle) {
        let (mut duties, group, reporter) = (JoinSet::new(), &self.store.group, &self.handler.reporter);
        duties.spawn(upkeep::run(Arc::clone(&self.handler), group.store.clone(), vec![Arc::clone(&group.keys)]));
        let (mut reached, mut unsaved) = (None, Vec::new());
        while let Some((turn, asked)) = self.wait_for_turn(reached).await {
            let (keeper, mut keeping) = (Arc::new(Keeper::new(turn.bookmark, asked, self.store.idle)), JoinSet::new());
            keeping.spawn_on(keeper::keep(Arc::clone(&self), Arc::clone(&keeper)), &heartbeats);
            reporter.set_state(if turn.halted { HandlerState::Halted } else { HandlerState::Running });
            let mut runner = Runner::new(&self, &keeper, turn);
            let end = reader::read(&mut runner).await;
            reporter.set_synced(false);
            reached = Some(runner.at.position);
            if end != End::Lost {
                let patience = if keeper.is_saved() {
                    tokio::time::Instant::now() + COURTESY
                } else {
                    self.context.stop.last_moment().await
                };
                let left =
                    timeout_at(patience, self.insist(|| self.store.leave(runner.at, end == End::Cancelled))).await;
                unsaved.extend(reached.filter(|_| left.is_err() && !keeper.is_saved()));
                break;
            }
        }
        reporter.stopped(unsaved);
    }

    /// Stands by, and gives the turn with the time when it was asked for, or `None` at a stop.
    async fn wait_for_turn(&self, reached: Option<EntryId>) -> Option<(Turn, Instant)> {
        let (mut contact, mut outage, idle) = (Contact::default(), self.outage(), self.store.idle);
        let (start, stop) =
            (reached.map_or(self.handler.options.start_position(), Position::Again), &self.context.stop);
        while !stop.has_begun() {
            let asked = Instant::now();
            // A stop lets this end, or else we might have the turn without knowing.
            let taking = self.store.take(contact.allows_taking(idle, asked), reached.is_some(), start);
            match stop.with_courtesy(taking).await? {
                Ok(turn) => {
                    outage.over();
                    self.handler.reporter.started();
                    if let Some(turn) = turn {
                        return Some((turn, asked));
                    }
                    contact.answered(idle, Instant::now());
                    self.handler.reporter.set_state(HandlerState::Standby);
                    stop.unless_begun(sleep_until(next_tick(self.poll()))).await?;
                }
                Err(error) => {
                    contact = Contact::default();
                    stop.unless_begun(outage.failed(&error)).await?;
                }
            }
        }
        None
    }

    /// Sends a script until Redis has answered it.
    async fn insist<T, F: Future<Output = Result<Option<T>>>>(
        &self,
        script: impl Fn() -> F,
    ) -> std::result::Result<T, End> {
        let mut outage = self.outage();
        loop {
            match script().await {
                Ok(answer) => {
                    outage.over();
                    return answer.ok_or(End::Lost);
                }
                Err(error) => outage.failed(&error).await,
            }
        }
    }
}

impl Consumer for Cursor {
    fn run(self: Arc<Self>, heartbeats: tokio::runtime::Handle) -> BoxFuture<'static, ()> {
        Box::pin(self.consume(heartbeats))
    }

    fn look(&self) -> BoxFuture<'_, Option<u64>> {
        Box::pin(async {
            // A gap is found by the first read, which must not be skipped.
            let status = self.handler.reporter.status((0, 0));
            let (runs, is_calm) = (self.runs.load(Relaxed), status.synced || status.state == HandlerState::Standby);
            (is_calm && self.store.is_drained().await.ok()?).then_some(runs)
        })
    }

    fn load(&self) -> (usize, usize) {
        let running = self.running.load(Relaxed);
        (running, running)
    }
}
