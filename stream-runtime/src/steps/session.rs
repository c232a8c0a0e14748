//! One run of a handler that has steps: what they have recorded, which of them are under way, and why the run has to end.

use std::collections::HashSet;
use std::future::{pending, poll_fn};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use futures_util::task::AtomicWaker;
use tokio::sync::{mpsc, oneshot};

use super::log::{Log, Record};
use crate::middleware::Running;
use crate::retry::verdict::WaitCause;
use crate::store::{EntryRef, GroupStore, Lease, StepEffects, StepRecord};
use crate::support::{OnDrop, lock};
use crate::{FailureKind, HandlerError};

/// A record, and who waits to hear whether Redis has taken it.
pub(crate) type Request = (StepRecord, oneshot::Sender<bool>);

/// Ends a run whose steps cannot go on now. No user's error can have this type.
#[derive(Debug, thiserror::Error)]
#[error("the run's steps cannot go on now")]
pub(crate) struct Suspended;

/// The entry in Redis. A unit test has none.
pub(crate) struct Held {
    pub(crate) store: GroupStore,
    pub(crate) recorder: mpsc::UnboundedSender<Request>,
    pub(crate) entry_ref: EntryRef,
    pub(crate) lease: Lease,
    pub(crate) idempotency_key: Arc<str>,
    /// When the server told its time, and that time in Unix milliseconds.
    pub(crate) clock: (Instant, u64),
}

pub(crate) struct StepFailure {
    /// `None` if it is the run's own, as when a recorded result no longer decodes.
    pub(crate) step: Option<String>,
    pub(crate) kind: FailureKind,
    pub(crate) error: HandlerError,
}

pub(crate) enum End {
    Failed(Vec<StepFailure>),
    /// The lease is gone, or Redis has not answered.
    Interrupted,
    Waits {
        step: String,
        delay: Duration,
        cause: WaitCause,
    },
}

#[derive(Default)]
pub(super) struct State {
    pub(super) log: Log,
    /// The steps that this run has come to.
    pub(super) names: HashSet<String>,
    running: usize,
    /// Each step that waits, until when, and for what.
    waits: Vec<(String, u64, WaitCause)>,
    failures: Vec<StepFailure>,
    is_interrupted: bool,
    has_finished_a_step: bool,
}

#[derive(Default)]
pub(crate) struct Session {
    pub(super) held: Option<Held>,
    state: Mutex<State>,
    waker: AtomicWaker,
    was_woken: AtomicBool,
    end: Mutex<Option<End>>,
}

impl Wake for Session {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.was_woken.store(true, SeqCst);
        self.waker.wake();
    }
}

impl Session {
    pub(crate) fn new(held: Held, log: Log) -> Arc<Self> {
        Arc::new(Self { held: Some(held), state: Mutex::new(State { log, ..State::default() }), ..Self::default() })
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// The server's time, in Unix milliseconds.
    pub(super) fn now(&self) -> u64 {
        self.held.as_ref().map_or(0, |Held { clock: (read, time), .. }| time + read.elapsed().as_millis() as u64)
    }

    /// How often this step has failed, or with `None` the most of any that is still being tried.
    pub(crate) fn failures(&self, step: Option<&str>) -> u32 {
        let log = &self.state().log;
        step.map_or_else(
            || log.failures(),
            |name| if let Some(Record::Failed(failures, _)) = log.state(name) { *failures } else { 0 },
        )
    }

    pub(crate) fn has_finished_a_step(&self) -> bool {
        self.state().has_finished_a_step
    }

    /// The run goes on for as long as the result is kept. It never returns once a step has failed.
    pub(super) async fn begin_step(&self) -> impl Sized {
        let is_ending = {
            let mut state = self.state();
            let is_ending = state.is_interrupted || !state.failures.is_empty();
            state.running += usize::from(!is_ending);
            is_ending
        };
        if is_ending {
            pending::<()>().await;
        }
        OnDrop(|| {
            self.state().running -= 1;
            // Only a step on another task has to wake the run.
            if self.is_stuck() {
                self.waker.wake();
            }
        })
    }

    /// Sends records one right after another. The result says whether Redis has taken them all.
    pub(crate) fn record_all<I: IntoIterator<Item = (Record, StepEffects)>>(
        &self,
        name: &str,
        records: I,
    ) -> impl Future<Output = bool> + use<I> {
        let (mut state, mut answers) = (self.state(), Vec::new());
        for (record, effects) in records {
            state.has_finished_a_step |= matches!(record, Record::Finished(_));
            let (stored, position) = (record.stored(name), state.log.append(name, record));
            if let Some(Held { recorder, entry_ref, lease, idempotency_key, .. }) = &self.held {
                let (answer, answered) = oneshot::channel();
                let idempotency_key = Arc::clone(idempotency_key);
                _ = recorder.send((
                    StepRecord { entry_ref: *entry_ref, lease: *lease, idempotency_key, position, stored, effects },
                    answer,
                ));
                answers.push(answered);
            }
        }
        async {
            for answered in answers {
                if answered.await != Ok(true) {
                    return false;
                }
            }
            true
        }
    }

    pub(crate) fn interrupt(&self) {
        self.state().is_interrupted = true;
    }

    pub(super) fn fail(&self, failure: StepFailure) {
        self.state().failures.push(failure);
    }

    /// Never returns. The run ends once no other step is under way, unless this is dropped before.
    pub(super) async fn wait<T>(&self, name: &str, until: u64, cause: WaitCause) -> T {
        self.state().waits.push((name.to_owned(), until, cause));
        let _while_awaited = OnDrop(|| self.state().waits.retain(|(other, ..)| other != name));
        self.waker.wake();
        pending().await
    }

    fn is_stuck(&self) -> bool {
        let state = self.state();
        state.running == 0 && (state.is_interrupted || !state.failures.is_empty() || !state.waits.is_empty())
    }

    /// Runs the handler until it returns, or until nothing but waits and failures is left of it.
    pub(crate) fn around(self: Arc<Self>, mut running: Running) -> Running {
        Box::pin(async move {
            let waker = Waker::from(Arc::clone(&self));
            loop {
                let polling = poll_fn(|context| {
                    self.waker.register(context.waker());
                    self.was_woken.store(false, SeqCst);
                    match running.as_mut().poll(&mut Context::from_waker(&waker)) {
                        Poll::Pending if !self.is_stuck() => Poll::Pending,
                        Poll::Pending => Poll::Ready(None),
                        Poll::Ready(result) => Poll::Ready(Some(result)),
                    }
                });
                let returned = polling.await;
                if returned.is_none() {
                    // A combinator may have yielded before it has come to all of its steps.
                    tokio::task::yield_now().await;
                    if self.was_woken.load(SeqCst) || !self.is_stuck() {
                        continue;
                    }
                }
                let end = self.find_end();
                return match (returned, end) {
                    // A timeout or a `select!` around a step must not hide that it has failed.
                    (Some(result), None | Some(End::Waits { .. })) => result,
                    (_, end) => {
                        *lock(&self.end) = end;
                        Err(Suspended.into())
                    }
                };
            }
        })
    }

    fn find_end(&self) -> Option<End> {
        let mut state = self.state();
        if state.is_interrupted {
            return Some(End::Interrupted);
        } else if !state.failures.is_empty() {
            return Some(End::Failed(std::mem::take(&mut state.failures)));
        }
        let until = state.waits.iter().map(|(_, until, _)| *until).min()?;
        // Only a wait for a signal or for children can be ended early.
        let (step, _, cause) =
            state.waits.iter().min_by_key(|(_, until, cause)| (*cause == WaitCause::Sleep, *until))?.clone();
        Some(End::Waits { step, delay: Duration::from_millis(until.saturating_sub(self.now()).max(1)), cause })
    }

    pub(crate) fn take_end(&self) -> End {
        lock(&self.end).take().unwrap_or(End::Interrupted)
    }
}
