//! Durable steps: parts of a handler that are recorded when they finish, and so never run again.

mod fan_out;
pub(crate) mod log;
#[cfg(feature = "testing")]
mod recording;
pub(crate) mod session;
mod step;

use std::future::pending;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use futures_util::FutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::fan_out::{Children, Tally};
use self::log::Record;
#[cfg(feature = "testing")]
pub use self::recording::StepRecording;
use self::session::{Held, Session, StepFailure};
pub use self::step::Step;
use crate::codec::Outputs;
use crate::publish::{Headers, MAX_RESULT_BYTES};
use crate::retry::verdict::{WaitCause, error_text};
use crate::store::StepEffects;
use crate::support::user_code::panic_message;
use crate::{DeadReason, Delivery, FailureKind, HandlerError, ResultExt, When};

const MAX_STEPS: usize = 1000;
const MAX_NAME_BYTES: usize = 1024;

/// What a step that has failed for good returns, in this run and in every later one.
#[derive(Debug, thiserror::Error)]
#[error("step {name:?}: {error}")]
pub(crate) struct FailedStep {
    name: String,
    error: String,
    pub(crate) reason: DeadReason,
}

/// A handler argument for work in several steps. A step that has finished never runs again, after a retry, a crash, a deploy
/// or a replay.
///
/// The handler runs from its top each time, and a finished step returns what it has recorded. **A step that is cut short runs
/// again,** with the same [idempotency key](Step::idempotency_key), and so does all code outside the steps.
///
/// Steps are matched by name alone, so they may run side by side, and a deploy may add or remove some. An entry has at most
/// 1,000, each with a result of up to 1 MiB of JSON.
///
/// ```
/// use std::time::Duration;
/// use stream_runtime::{HandlerError, Steps, stream_handler};
/// # #[derive(serde::Deserialize)] struct Signup { user: String }
/// # async fn create_account(_: &Signup) -> std::io::Result<u64> { Ok(7) }
/// # async fn remind(_: u64) -> std::io::Result<()> { Ok(()) }
///
/// #[stream_handler(stream = "signups", group = "onboarding", idempotency_key = "user")]
/// async fn onboard(signup: Signup, steps: Steps) -> Result<(), HandlerError> {
///     let account = steps.run("create", |_| create_account(&signup)).await?;
///     if steps.wait_for::<()>("confirmed", Duration::from_secs(86_400)).await?.is_none() {
///         steps.run("remind", |_| remind(account)).await?;
///     }
///     Ok(())
/// }
/// ```
pub struct Steps {
    pub(crate) session: Arc<Session>,
    pub(crate) delivery: Delivery,
    pub(crate) headers: Headers,
    pub(crate) max_entry_bytes: usize,
    pub(crate) skips_sleeps: bool,
    #[cfg(feature = "testing")]
    pub(crate) recording: Option<StepRecording>,
}

impl Steps {
    /// Runs a step unless it has finished before, and records its result as JSON.
    ///
    /// A failure ends the run and goes to the retry policy, and each step has the handler's `max_retries` for itself. Only a
    /// failure for good is returned, so that the handler can undo what came before. Passing that error on makes a dead letter.
    pub async fn run<T, E, F>(&self, name: &str, work: impl FnOnce(Step) -> F) -> Result<T, HandlerError>
    where
        T: Serialize + DeserializeOwned,
        E: Into<HandlerError>,
        F: Future<Output = Result<T, E>>,
    {
        let json = match self.enter(name)? {
            Some(Record::Finished(json)) => json,
            None | Some(Record::Failed(..)) => {
                let under_way = self.session.begin_step().await;
                let (json, outputs) = match self.attempt(name, work, |value| encode(&value)).await {
                    Ok(done) => done,
                    Err(failure) => return self.fail(failure, under_way).await,
                };
                self.record(
                    name,
                    [(Record::Finished(json.clone()), StepEffects { outputs, ..StepEffects::default() })],
                    under_way,
                )
                .await;
                json
            }
            Some(_) => return self.refuse_other_kind(name).await,
        };
        self.decode(name, &json).await
    }

    /// Waits for a `Duration` or until a `SystemTime`. The entry waits in Redis, and costs no worker anything meanwhile.
    pub async fn sleep(&self, name: &str, when: impl Into<When>) -> Result<(), HandlerError> {
        let when = when.into();
        let until = match self.enter(name)? {
            Some(Record::Sleeps(until)) => until,
            None => {
                let until = self.time_of(when);
                self.record(name, [(Record::Sleeps(until), StepEffects::default())], self.session.begin_step().await)
                    .await;
                until
            }
            Some(_) => return self.refuse_other_kind(name).await,
        };
        if self.skips_sleeps || until <= self.session.now() {
            Ok(())
        } else {
            self.session.wait(name, until, WaitCause::Sleep).await
        }
    }

    /// Waits for the [signal](crate::Publisher::signal) of this name, and returns `None` if it has not come in time.
    ///
    /// One that has come before is kept. Either the signal or the timeout wins, and that stays so.
    pub async fn wait_for<T: DeserializeOwned>(
        &self,
        name: &str,
        timeout: impl Into<When>,
    ) -> Result<Option<T>, HandlerError> {
        let timeout = timeout.into();
        let (deadline, is_new) = match self.enter(name)? {
            Some(Record::Finished(json)) => return self.decode(name, &json).await.map(Some),
            Some(Record::TimedOut) => return Ok(None),
            Some(Record::AwaitsSignal(deadline)) => (deadline, false),
            None => (self.time_of(timeout), true),
            Some(_) => return self.refuse_other_kind(name).await,
        };
        let Some(Held { store, idempotency_key, .. }) = &self.session.held else { return Ok(None) };
        let under_way = self.session.begin_step().await;
        // Once this is on record, a signal that we do not see below ends the wait.
        let start = is_new.then(|| (Record::AwaitsSignal(deadline), StepEffects::default()));
        let under_way = self.record(name, start, under_way).await;
        let Ok(found) = store.find_signal(idempotency_key, name).await else { return self.interrupt(under_way).await };
        let json = found.json.filter(|_| found.arrived <= Some(deadline));
        if json.is_none() && found.now <= deadline {
            drop(under_way);
            return self.session.wait(name, deadline + 1, WaitCause::Signal).await;
        }
        self.record(
            name,
            [(json.clone().map_or(Record::TimedOut, Record::Finished), StepEffects::default())],
            under_way,
        )
        .await;
        match json {
            Some(json) => self.decode(name, &json).await.map(Some),
            None => Ok(None),
        }
    }

    /// Returns the step's state, or its error if it has failed for good.
    fn enter(&self, name: &str) -> Result<Option<Record>, HandlerError> {
        let mut state = self.session.state();
        let problem = if name.len() > MAX_NAME_BYTES {
            "a step's name may have at most 1,024 bytes; shorten it".to_owned()
        } else if !state.names.insert(name.to_owned()) {
            format!(
                "two steps of one run are named {name:?}; give each its own name, such as one with its number in a loop"
            )
        } else if !state.log.has(name) && state.log.step_count().max(state.names.len() - 1) >= MAX_STEPS {
            format!(
                "step {name:?} is past the limit of 1,000 steps for one entry; use `fan_out`, or go on in a new entry"
            )
        } else {
            #[cfg(feature = "testing")]
            self.recording.iter().for_each(|recording| recording.enter(name, &mut state.log));
            return match state.log.state(name).cloned() {
                Some(Record::FailedForGood(reason, error)) => {
                    Ok(Err(FailedStep { name: name.to_owned(), error, reason }).permanent()?)
                }
                state => Ok(state),
            };
        };
        Ok(Err(problem).permanent()?)
    }

    /// Calls a step's code, and gives what `finish` makes of its result, with its outputs.
    async fn attempt<T, U, E: Into<HandlerError>, F: Future<Output = Result<T, E>>>(
        &self,
        name: &str,
        work: impl FnOnce(Step) -> F,
        finish: impl FnOnce(T) -> Result<U, HandlerError>,
    ) -> Result<(U, Outputs), StepFailure> {
        let (step, outputs) = Step::new(self, name);
        let (kind, error) =
            match AssertUnwindSafe(async { finish(work(step).await.map_err(Into::into)?) }).catch_unwind().await {
                Ok(Ok(value)) => return Ok((value, outputs())),
                Ok(Err(error)) => (FailureKind::Error, error),
                Err(panic) => (FailureKind::Panic, format!("it panicked: {}", panic_message(panic)).into()),
            };
        Err(StepFailure { step: Some(name.to_owned()), kind, error })
    }

    /// Returns only once Redis has the records, and hands `under_way` back.
    async fn record<G>(&self, name: &str, records: impl IntoIterator<Item = (Record, StepEffects)>, under_way: G) -> G {
        #[cfg(feature = "testing")]
        let records =
            records.into_iter().inspect(|(_, effects)| self.recording.iter().for_each(|it| it.note(&effects.outputs)));
        if self.session.record_all(name, records).await { under_way } else { self.interrupt(under_way).await }
    }

    async fn interrupt<T>(&self, under_way: impl Sized) -> T {
        self.session.interrupt();
        drop(under_way);
        pending().await
    }

    /// Ends the run. In a unit test, where nothing is retried, it returns the error.
    async fn fail<T>(&self, failure: StepFailure, under_way: impl Sized) -> Result<T, HandlerError> {
        if self.session.held.is_none() {
            return Err(failure.error);
        }
        self.session.fail(failure);
        drop(under_way);
        pending().await
    }

    /// The step has finished, so the handler must not take this for its failure and undo anything.
    async fn decode<T: DeserializeOwned>(&self, name: &str, json: &[u8]) -> Result<T, HandlerError> {
        let problem = match serde_json::from_slice(json) {
            Ok(value) => return Ok(value),
            // Its own message may quote the value.
            Err(error) => format!("({:?} error at column {})", error.classify(), error.column()).to_lowercase(),
        };
        let error = format!(
            "what step {name:?} has recorded does not decode as `{}` {problem}; make that type accept it",
            std::any::type_name::<T>()
        );
        self.fail(StepFailure { step: None, kind: FailureKind::Error, error: error.into() }, ()).await
    }

    async fn refuse_other_kind<T>(&self, name: &str) -> Result<T, HandlerError> {
        let error = format!("step {name:?} was recorded as another kind of step; give the new one another name");
        self.fail(StepFailure { step: None, kind: FailureKind::Error, error: error.into() }, ()).await
    }

    /// In Unix milliseconds by the server's clock, rounded up, and at most a century off.
    fn time_of(&self, when: When) -> u64 {
        let millis = |time: Duration| time.as_nanos().div_ceil(1_000_000).min(200 * 365 * 86_400_000) as u64;
        let latest = self.session.now() + 100 * 365 * 86_400_000;
        latest.min(match when {
            When::After(Duration::ZERO) => self.session.now(),
            // Our reading of the clock is rounded down twice.
            When::After(delay) => self.session.now() + millis(delay) + 2,
            When::At(time) => millis(time.duration_since(UNIX_EPOCH).unwrap_or_default()),
        })
    }
}

fn encode(value: &impl Serialize) -> Result<bytes::Bytes, HandlerError> {
    let json = serde_json::to_vec(value)
        .map_err(|error| format!("its result cannot be stored as JSON: {}", error_text(&error)));
    let fits = |json: Vec<u8>| match json.len() {
        ..=MAX_RESULT_BYTES => Ok(json.into()),
        size => {
            Err(format!("its result has {size} bytes, and the limit is 1 MiB; store it elsewhere, and return where"))
        }
    };
    Ok(json.and_then(fits).permanent()?)
}

crate::support::text::debug_fields!(Steps { delivery });
