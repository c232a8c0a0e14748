//! The one loop that tries a failed command again, with backoff, and reports the outage.

use std::fmt::Display;
use std::time::Duration;

use crate::Error;
use crate::handler::Handler;
use crate::report::Outage;
use crate::store::StoreError;
use crate::support::Backoff;

const MAX_PAUSE: Duration = Duration::from_secs(2);

/// An error that trying again may get past.
pub(crate) trait Retryable: Display + Send {
    /// A word for its kind. The log gets a new line when this changes.
    fn kind(&self) -> &str;

    /// Whether it is part of normal work, and so is an outage only if it keeps coming.
    fn is_expected(&self) -> bool {
        false
    }
}

impl Retryable for StoreError {
    fn kind(&self) -> &str {
        self.code()
    }

    fn is_expected(&self) -> bool {
        self.is_redirection_or_migration()
    }
}

impl Retryable for Error {
    fn kind(&self) -> &str {
        "database"
    }
}

/// A future that evaluates and awaits `attempt` until it succeeds, and reports failures to a [`Handler`] or
/// `Reporter`.
///
/// An `interruption` ends a pause and becomes the result. It never cancels an attempt. This is a macro because the
/// compiler cannot prove that a generic async closure's future is `Send`. The attempt is boxed, so that a task which
/// rests takes little memory.
macro_rules! until_ok {
    ($reporter:expr, $attempt:expr) => {
        $crate::consume::drive::outage::until_ok!($reporter, $attempt, std::future::pending())
    };
    ($reporter:expr, $attempt:expr, $interruption:expr) => {
        async {
            let mut tries = $reporter.tries();
            loop {
                if let Some(value) = tries.note(Box::pin($attempt).await) {
                    break value;
                }
                if let Some(value) = Box::pin(tries.pause($interruption)).await {
                    break value;
                }
            }
        }
    };
}

pub(crate) use until_ok;

/// One task's tries at one command.
pub(crate) struct Tries<'a> {
    outage: Outage<'a>,
    backoff: Backoff,
}

#[cfg(any(feature = "postgres", feature = "sqlite"))]
impl crate::report::Reporter {
    pub(crate) fn tries(&self) -> Tries<'_> {
        Tries { outage: self.outage(), backoff: Backoff::up_to(MAX_PAUSE) }
    }
}

impl Handler {
    /// The pause stays below a third of `idle`, so that a lease is renewed before other workers may take its entry.
    pub(super) fn tries(&self) -> Tries<'_> {
        Tries { outage: self.reporter.outage(), backoff: Backoff::up_to((self.options.idle / 4).min(MAX_PAUSE)) }
    }
}

impl Tries<'_> {
    /// Reports the start or the end of an outage.
    pub(crate) fn note<T, E: Retryable>(&mut self, result: Result<T, E>) -> Option<T> {
        match &result {
            Ok(_) => self.outage.over(),
            Err(error) if error.is_expected() && !self.backoff.is_at_longest() => {}
            Err(error) => self.outage.report(error, error.kind()),
        }
        result.ok()
    }

    pub(crate) async fn pause<T>(&mut self, interruption: impl Future<Output = T>) -> Option<T> {
        tokio::time::timeout(self.backoff.next_pause(), interruption).await.ok()
    }
}
