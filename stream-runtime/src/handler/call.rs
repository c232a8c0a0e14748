//! One call of a handler. Every way to consume goes through here.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use tracing::Span;

use super::Handler;
use super::argument::Attempt;
use super::callable::Around;
use super::effects::Effects;
use crate::codec::{CodecError, Outputs};
#[cfg(feature = "opentelemetry")]
use crate::delivery::trace;
use crate::middleware::Running;
use crate::options::Options;
#[cfg(feature = "opentelemetry")]
use crate::retry::verdict::error_text;
use crate::retry::{FailureKind, HandlerError};
use crate::steps::session::{Session, Suspended};
use crate::support::{GuardedFuture, Stop};

/// Ends a run whose inbox already has the record of its key. No user's error can have this type.
#[derive(Debug, thiserror::Error)]
#[error("the inbox has recorded this key already")]
pub(crate) struct AlreadyRecorded;

pub(crate) enum Outcome {
    Succeeded,
    /// It has succeeded, and has outputs.
    Published(Arc<Outputs>),
    /// The inbox knew its key, so the handler was not called.
    Duplicate,
    /// The handler wants to run the entry again after this time.
    Deferred(Duration),
    /// The same, and until then no other run of its group or limit is to start.
    Throttled(Duration),
    /// The same for the runs of its key.
    KeyThrottled(Duration),
    Faulted(Fault),
    /// A stop has cancelled the run. What it had done by then is unknown.
    Cancelled,
    /// An operator has cancelled one of its entries.
    Aborted,
    /// Its steps cannot go on now. Their session says why.
    Suspended,
}

pub(crate) enum Fault {
    Failed(FailureKind, HandlerError),
    Undecodable(CodecError),
}

impl Outcome {
    pub(crate) fn of_error(kind: FailureKind, error: HandlerError, options: &Options) -> Self {
        match error.deferral().filter(|_| options.mode.retries()) {
            Some(delay) if options.has_key() && error.key_throttled_for().is_some() => Self::KeyThrottled(delay),
            Some(delay) if error.throttled_for().or(error.key_throttled_for()).is_some() => Self::Throttled(delay),
            Some(delay) => Self::Deferred(delay),
            None => Self::Faulted(Fault::Failed(kind, error)),
        }
    }

    pub(crate) fn is_success(&self) -> bool {
        matches!(self, Self::Succeeded | Self::Published(_))
    }

    /// How long the handler wants all runs held back. Where an entry cannot wait, its run has failed too.
    #[inline]
    pub(crate) fn throttle(&self) -> Option<Duration> {
        match self {
            Self::Throttled(time) => Some(*time),
            Self::Faulted(Fault::Failed(_, error)) => error.throttled_for().or(error.key_throttled_for()),
            _ => None,
        }
    }

    /// A failure that may be the fault of the service that the handler calls, and not of the entry.
    pub(crate) fn failure_of_service(&self) -> Option<(FailureKind, &HandlerError)> {
        let Self::Faulted(Fault::Failed(kind, error)) = self else { return None };
        (*kind != FailureKind::Crash && !error.is_permanent()).then_some((*kind, error))
    }
}

impl Fault {
    pub(crate) fn crash() -> Self {
        Self::Failed(FailureKind::Crash, "the process died while it ran this entry".into())
    }
}

/// Is called if a run does not end at its first poll. What it returns ends if an operator cancels the run.
pub(crate) trait OnWait: FnOnce() -> Self::Cancellation {
    type Cancellation: Future<Output = ()>;
}

impl<C: Future<Output = ()>, F: FnOnce() -> C> OnWait for F {
    type Cancellation = C;
}

impl Handler {
    /// Decodes and runs one entry.
    #[inline]
    pub(crate) async fn run(
        &self,
        attempt: Attempt<'_>,
        session: Option<&Arc<Session>>,
        stop: &Stop,
        on_wait: impl OnWait,
    ) -> Outcome {
        let effects = self.has_effects.then(|| Effects::new(session.cloned()));
        match self.callable.start(attempt, self.around(stop, &effects)) {
            Ok(running) => self.drive(running, effects, self.span(&[attempt]), stop, on_wait).await,
            Err(error) => traced(&self.span(&[attempt]), Outcome::Faulted(Fault::Undecodable(error))),
        }
    }

    /// Runs those of the entries that can be decoded, and lists the others by position.
    pub(crate) async fn run_batch(
        &self,
        attempts: &[Attempt<'_>],
        stop: &Stop,
        on_wait: impl OnWait,
    ) -> (Outcome, Vec<(usize, CodecError)>) {
        let (effects, mut refused) = (self.has_effects.then(Effects::default), Vec::new());
        let outcome = match self.callable.start_batch(attempts, self.around(stop, &effects), &mut refused) {
            Some(running) => self.drive(running, effects, self.span(attempts), stop, on_wait).await,
            None => Outcome::Succeeded,
        };
        (outcome, refused)
    }

    #[inline]
    fn around<'a>(&'a self, stop: &'a Stop, effects: &'a Option<Effects>) -> Around<'a> {
        Around { stop, effects: effects.as_ref(), layers: self.layers.as_ref() }
    }

    #[inline]
    async fn drive(
        &self,
        running: Running,
        effects: Option<Effects>,
        span: Span,
        stop: &Stop,
        on_wait: impl OnWait,
    ) -> Outcome {
        let running = if let Some(effects) = &effects { effects.clone().after(running) } else { running };
        let mut run = InSpan { running: GuardedFuture::new(running), span, effects, options: &self.options };
        // A run that ends at its first poll needs no timer.
        if let Poll::Ready(outcome) = poll_fn(|context| Poll::Ready(run.poll(context))).await {
            return traced(&run.span, outcome);
        }
        let (cancellation, timeout) = (on_wait(), self.options.timeout);
        let outcome = tokio::select! { biased;
        outcome = poll_fn(|context| run.poll(context)) => outcome,
                   () = tokio::time::sleep(timeout.unwrap_or_default()), if timeout.is_some() => {
                       let error = format!("the handler timed out after {:?}", timeout.unwrap_or_default());
                       Outcome::Faulted(Fault::Failed(FailureKind::Timeout, error.into()))
                   }
                   () = stop.grace_over() => Outcome::Cancelled,
            () = cancellation => Outcome::Aborted,
               };
        traced(&run.span, outcome)
    }

    /// `attempts` must not be empty.
    #[inline]
    fn span(&self, attempts: &[Attempt<'_>]) -> Span {
        let Attempt { origin, entry, number, .. } = attempts[0];
        let (handler, stream, group) = (origin.handler, &origin.stream, &origin.group);
        #[cfg(not(feature = "opentelemetry"))]
        let span = tracing::info_span!("run", handler, stream, group, id = %entry.id(), attempt = number);
        #[cfg(feature = "opentelemetry")]
        let span = tracing::info_span!(
            "run", handler, stream, group, id = %entry.id(), attempt = number,
            otel.name = %format_args!("process {stream}"), otel.kind = "consumer"
        );
        #[cfg(feature = "opentelemetry")]
        trace::describe(&span, origin, attempts.iter().map(|attempt| attempt.entry), self.options.batch.is_some());
        span
    }
}

/// Marks the span of a run that has failed.
#[inline]
#[cfg_attr(
    not(feature = "opentelemetry"),
    allow(unused_variables, reason = "only OpenTelemetry's spans have a status")
)]
fn traced(span: &Span, outcome: Outcome) -> Outcome {
    #[cfg(feature = "opentelemetry")]
    match &outcome {
        Outcome::Faulted(Fault::Failed(kind, error)) => trace::fail(span, kind.as_str(), || error_text(error)),
        Outcome::Faulted(Fault::Undecodable(error)) => trace::fail(span, "undecodable", || error.without_values()),
        _ => {}
    }
    outcome
}

struct InSpan<'a> {
    running: GuardedFuture<Result<(), HandlerError>>,
    span: Span,
    effects: Option<Effects>,
    options: &'a Options,
}

impl InSpan<'_> {
    #[inline]
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Outcome> {
        let _entered = self.span.enter();
        self.running.poll_unpin(context).map(|ended| match ended {
            Ok(Ok(())) => {
                self.effects.as_ref().and_then(Effects::take_outputs).map_or(Outcome::Succeeded, Outcome::Published)
            }
            Ok(Err(error)) if error.downcast_ref::<AlreadyRecorded>().is_some() => Outcome::Duplicate,
            Ok(Err(error)) if error.downcast_ref::<Suspended>().is_some() => Outcome::Suspended,
            Ok(Err(error)) => Outcome::of_error(FailureKind::Error, error, self.options),
            Err(message) => {
                Outcome::Faulted(Fault::Failed(FailureKind::Panic, format!("the handler panicked: {message}").into()))
            }
        })
    }
}
