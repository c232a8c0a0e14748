//! What becomes of an entry that failed. Nothing here does I/O or reads a clock.

mod error;
mod policies;
pub(crate) mod verdict;

use std::time::Duration;

pub use self::error::{HandlerError, MarkedError, ResultExt};
pub use self::policies::{Exponential, Fixed, Schedule};
use crate::delivery::Delivery;

/// Decides whether, and when, an entry that failed runs again.
///
/// A policy is not asked about a permanent error or an undecodable entry, and `max_retries` caps whatever it says.
/// If it panics, [`Exponential::default`] decides in its place.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a retry policy",
    note = "use `Exponential::default()`, `Fixed::new(delay)` or `Schedule::new([delays])`, or implement `RetryPolicy`"
)]
pub trait RetryPolicy: Send + Sync + 'static {
    /// Decides about one failure. It must not block.
    fn decide(&self, failure: &Failure<'_>) -> RetryDecision;
}

/// A [`RetryPolicy`]'s answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RetryDecision {
    /// Run the entry again after this delay.
    RetryAfter(Duration),
    /// Give up, and move the entry to the dead letters.
    DeadLetter,
}

/// How a run failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FailureKind {
    /// The handler returned an error.
    Error,
    /// The handler panicked.
    Panic,
    /// The run was cancelled at its `timeout`.
    Timeout,
    /// The process died while it ran this entry as a suspect.
    Crash,
}

impl FailureKind {
    #[cfg(feature = "opentelemetry")]
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Panic => "panic",
            Self::Timeout => "timeout",
            Self::Crash => "crash",
        }
    }
}

/// One failed run, as a [`RetryPolicy`] sees it.
#[derive(Clone, Copy, Debug)]
pub struct Failure<'a> {
    delivery: &'a Delivery,
    error: &'a HandlerError,
    kind: FailureKind,
}

impl<'a> Failure<'a> {
    /// A run that returned `error`, for a unit test of a policy.
    pub fn new(delivery: &'a Delivery, error: &'a HandlerError) -> Self {
        Self { delivery, error, kind: FailureKind::Error }
    }

    /// Sets the kind, for a unit test of a policy.
    #[must_use]
    pub fn with_kind(self, kind: FailureKind) -> Self {
        Self { kind, ..self }
    }

    /// The attempt that failed, from 1.
    pub fn attempt(&self) -> u32 {
        self.delivery.attempt()
    }

    /// How it failed.
    pub fn kind(&self) -> FailureKind {
        self.kind
    }

    /// The error. For a panic, a timeout or a crash it is a description.
    pub fn error(&self) -> &'a HandlerError {
        self.error
    }

    /// The first error of type `E` among the error and its causes.
    pub fn downcast_ref<E: std::error::Error + 'static>(&self) -> Option<&'a E> {
        self.error.downcast_ref()
    }

    /// The delay that the handler asked for with [`ResultExt::retry_after`].
    pub fn retry_after(&self) -> Option<Duration> {
        self.error.retry_after()
    }

    /// The delivery that failed.
    pub fn delivery(&self) -> &'a Delivery {
        self.delivery
    }
}
