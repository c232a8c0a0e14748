//! The error of a run, and what the handler wants done about it.

use std::any::Any;
use std::error::Error as StdError;
use std::fmt;
use std::time::Duration;

use crate::Error;
use crate::support::guarded;

type BoxError = Box<dyn StdError + Send + Sync>;

/// Why a handler failed. `?` makes one from any error, an `anyhow::Error` or a string.
///
/// ```
/// use stream_runtime::{HandlerError, ResultExt};
///
/// fn read_invoice(number: &str) -> Result<String, HandlerError> {
///     let number: u64 = number.parse::<u64>().permanent()?; // no retry would help
///     Ok(std::fs::read_to_string(format!("invoices/{number}"))?) // the retry policy decides
/// }
/// ```
pub struct HandlerError(Inner);

enum Inner {
    Boxed(BoxError),
    /// An `anyhow::Error` is kept as it is, since a box would hide its root cause from `downcast_ref`.
    Anyhow(anyhow::Error),
}

impl<E: Into<BoxError> + 'static> From<E> for HandlerError {
    fn from(error: E) -> Self {
        let mut slot = Some(error);
        let anyhow = (&mut slot as &mut dyn Any).downcast_mut::<Option<anyhow::Error>>().and_then(Option::take);
        Self(match anyhow {
            Some(error) => Inner::Anyhow(error),
            None => Inner::Boxed(slot.map_or_else(|| "unknown error".into(), Into::into)),
        })
    }
}

/// Lets a test or a `main` call a handler with `?`.
impl From<HandlerError> for Box<dyn StdError> {
    fn from(error: HandlerError) -> Self {
        error.into_boxed()
    }
}

impl From<HandlerError> for Box<dyn StdError + Send> {
    fn from(error: HandlerError) -> Self {
        error.into_boxed()
    }
}

/// It keeps its causes and its mark.
impl From<HandlerError> for anyhow::Error {
    fn from(mut error: HandlerError) -> Self {
        match error.0.take() {
            Inner::Boxed(error) => Self::from_boxed(error),
            Inner::Anyhow(error) => error,
        }
    }
}

impl Inner {
    fn take(&mut self) -> Self {
        // The stand-in has no size, so boxing it allocates nothing.
        std::mem::replace(self, Self::Boxed(Box::new(fmt::Error)))
    }
}

/// The runtime drops errors on its own tasks, which the `Drop` of a user's error must not end.
impl Drop for HandlerError {
    fn drop(&mut self) {
        _ = guarded(|| drop(self.0.take()));
    }
}

impl HandlerError {
    /// Not now: run the entry again after this delay. It is no failure, so it uses no attempt and raises no alert.
    ///
    /// It waits in Redis as a retry does, and a batch waits as a whole. With `noack` or on a channel nothing can wait,
    /// so there it is a plain failure.
    pub fn defer(delay: Duration) -> Self {
        MarkedError(Mark { intent: Intent::Defer(delay), error: "deferred".into() }).into()
    }

    /// A service has asked for a rest, as with the status 429: defers the entry, and within 1 s no process starts a run
    /// of this group, or of its `limit`, until this time has passed.
    ///
    /// With `noack` the entry cannot wait, so it fails, and the other runs still wait. On a channel it is a plain failure.
    pub fn throttle(time: Duration) -> Self {
        MarkedError(Mark { intent: Intent::Throttle(time), error: "throttled".into() }).into()
    }

    /// One tenant's service has asked for a rest: defers the entry, and within 1 s no process starts a run of its key until
    /// this time has passed. Other keys go on. For a handler that has no key it is a [`throttle`](Self::throttle).
    pub fn throttle_key(time: Duration) -> Self {
        MarkedError(Mark { intent: Intent::ThrottleKey(time), error: "throttled".into() }).into()
    }

    /// For how long the runs of the entry's key are to wait, if this is a [`throttle_key`](Self::throttle_key).
    pub fn key_throttled_for(&self) -> Option<Duration> {
        if let Intent::ThrottleKey(time) = self.intent()? { Some(time) } else { None }
    }

    /// The delay, if this is a deferral or a throttle and not a failure. A middleware that reports errors can skip those.
    pub fn deferral(&self) -> Option<Duration> {
        if let Intent::Defer(delay) | Intent::Throttle(delay) | Intent::ThrottleKey(delay) = self.intent()? {
            Some(delay)
        } else {
            None
        }
    }

    /// For how long all runs are to wait, if this is a throttle.
    pub fn throttled_for(&self) -> Option<Duration> {
        if let Intent::Throttle(time) = self.intent()? { Some(time) } else { None }
    }

    /// Whether no retry can help, so that the entry becomes a dead letter now.
    ///
    /// That holds for an error marked [`permanent`](ResultExt::permanent). It also holds, with no mark, for a message that
    /// cannot be encoded or scheduled or is over a limit, since it would be the same in every run.
    pub fn is_permanent(&self) -> bool {
        self.intent() == Some(Intent::Permanent)
    }

    /// The delay that the handler has asked for with [`retry_after`](ResultExt::retry_after).
    pub fn retry_after(&self) -> Option<Duration> {
        if let Intent::RetryAfter(delay) = self.intent()? { Some(delay) } else { None }
    }

    /// The error as a `Box<dyn Error + Send + Sync>`, for `.map_err(HandlerError::into_boxed)?`.
    ///
    /// `?` alone converts to `anyhow::Error`, `Box<dyn Error>` and `Box<dyn Error + Send>`. Rust cannot offer that for
    /// this type too, since whatever converts into it also converts into a `HandlerError`.
    pub fn into_boxed(mut self) -> Box<dyn StdError + Send + Sync> {
        match self.0.take() {
            Inner::Boxed(error) => error,
            Inner::Anyhow(error) => error.reallocate_into_boxed_dyn_error_without_backtrace(),
        }
    }

    /// The first error of type `E` among this one and its causes.
    pub fn downcast_ref<E: StdError + 'static>(&self) -> Option<&E> {
        self.chain()
            .find_map(|error| error.downcast_ref().or_else(|| error.downcast_ref::<Mark>()?.error.downcast_ref()))
    }

    fn intent(&self) -> Option<Intent> {
        let is_refused_message = || {
            let refusal = self.chain().find_map(|error| error.downcast_ref());
            matches!(
                refusal,
                Some(
                    Error::Encode(_) | Error::TooLarge { .. } | Error::OverLimit { .. } | Error::InvalidSchedule { .. }
                )
            )
        };
        let mark = self.chain().find_map(|error| error.downcast_ref::<Mark>());
        mark.map(|mark| mark.intent).or_else(|| is_refused_message().then_some(Intent::Permanent))
    }

    fn root(&self) -> &(dyn StdError + 'static) {
        match &self.0 {
            Inner::Boxed(error) => &**error,
            Inner::Anyhow(error) => error.as_ref(),
        }
    }

    /// Bounded, since nothing keeps a user's error from being its own source.
    fn chain(&self) -> impl Iterator<Item = &(dyn StdError + 'static)> {
        std::iter::successors(Some(self.root()), |&error| guarded(|| error.source()).ok()?).take(64)
    }
}

/// The error and its causes, joined by `: `.
impl fmt::Display for HandlerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut above = String::new();
        for (depth, error) in self.chain().filter(|error| !error.is::<Mark>()).enumerate() {
            let message = error.to_string();
            // Many errors print their cause themselves.
            if !above.ends_with(&message) {
                write!(f, "{}{message}", if depth == 0 { "" } else { ": " })?;
            }
            above = message;
        }
        Ok(())
    }
}

impl fmt::Debug for HandlerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Intent {
    Permanent,
    RetryAfter(Duration),
    Defer(Duration),
    Throttle(Duration),
    ThrottleKey(Duration),
}

/// An error that [`ResultExt`] has marked. Pass it on with `?`: the runtime finds the mark under any context.
#[derive(Debug)]
pub struct MarkedError(Mark);

/// A link of its own in the chain, because a transparent wrapper skips the outermost one.
#[derive(Debug)]
struct Mark {
    intent: Intent,
    error: HandlerError,
}

impl fmt::Display for MarkedError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.0.error.root(), f)
    }
}

impl StdError for MarkedError {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&self.0)
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.intent {
            Intent::Permanent => f.write_str("not to be retried"),
            Intent::RetryAfter(delay) => write!(f, "to be retried after {delay:?}"),
            Intent::Defer(delay) => write!(f, "deferred for {delay:?}"),
            Intent::Throttle(time) => write!(f, "throttled for {time:?}"),
            Intent::ThrottleKey(time) => write!(f, "its key is throttled for {time:?}"),
        }
    }
}

impl StdError for Mark {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.error.root().source()
    }
}

/// Says what a failure means, in one more word before the `?`.
pub trait ResultExt<T>: Sealed {
    /// No retry can help: dead-letter the entry now.
    fn permanent(self) -> Result<T, MarkedError>;

    /// Retry after this delay. It uses an attempt. The built-in policies obey it, and your own may.
    fn retry_after(self, delay: Duration) -> Result<T, MarkedError>;

    /// It is no failure: run the entry again after this delay, as [`HandlerError::defer`] does.
    fn defer(self, delay: Duration) -> Result<T, MarkedError>;

    /// For a 429: defers the entry, and holds all runs of the group back for this time, as [`HandlerError::throttle`] does.
    fn throttle(self, time: Duration) -> Result<T, MarkedError>;

    /// For one tenant's 429: the same for the entry's key alone, as [`HandlerError::throttle_key`] does.
    fn throttle_key(self, time: Duration) -> Result<T, MarkedError>;
}

impl<T, E: Into<HandlerError>> ResultExt<T> for Result<T, E> {
    fn permanent(self) -> Result<T, MarkedError> {
        self.map_err(|error| MarkedError(Mark { intent: Intent::Permanent, error: error.into() }))
    }

    fn retry_after(self, delay: Duration) -> Result<T, MarkedError> {
        self.map_err(|error| MarkedError(Mark { intent: Intent::RetryAfter(delay), error: error.into() }))
    }

    fn defer(self, delay: Duration) -> Result<T, MarkedError> {
        self.map_err(|error| MarkedError(Mark { intent: Intent::Defer(delay), error: error.into() }))
    }

    fn throttle(self, time: Duration) -> Result<T, MarkedError> {
        self.map_err(|error| MarkedError(Mark { intent: Intent::Throttle(time), error: error.into() }))
    }

    fn throttle_key(self, time: Duration) -> Result<T, MarkedError> {
        self.map_err(|error| MarkedError(Mark { intent: Intent::ThrottleKey(time), error: error.into() }))
    }
}

use sealed::Sealed;

mod sealed {
    pub trait Sealed {}
    impl<T, E> Sealed for Result<T, E> {}
}

#[cfg(test)]
mod tests {
    use std::io;

    use anyhow::Context as _;

    use super::*;

    fn refused() -> io::Result<()> {
        Err(io::Error::other("refused"))
    }

    #[test]
    fn a_mark_and_its_error_are_found_under_anyhow_context() {
        let error = HandlerError::from(refused().context("inner").permanent().context("outer").unwrap_err());
        assert_eq!(error.intent(), Some(Intent::Permanent));
        assert!(error.downcast_ref::<io::Error>().is_some());
        assert_eq!([error.to_string(), format!("{error:?}")], ["outer: inner: refused"; 2]);
        let delivery = crate::Delivery::new("s", "g", crate::Entry::new(Default::default(), [("a", "")]));
        assert!(crate::Failure::new(&delivery, &error).downcast_ref::<io::Error>().is_some());
    }

    #[test]
    fn a_mark_says_what_it_means_when_anyhow_prints_the_chain() {
        let error = anyhow::Error::from(refused().permanent().unwrap_err());
        assert_eq!(format!("{error:#}"), "refused: not to be retried");
    }

    #[test]
    fn the_root_of_an_anyhow_error_can_be_downcast() {
        let plain = HandlerError::from(anyhow::Error::from(refused().unwrap_err()));
        let marked = HandlerError::from(refused().map_err(anyhow::Error::from).permanent().unwrap_err());
        assert!(plain.downcast_ref::<io::Error>().is_some() && marked.downcast_ref::<io::Error>().is_some());
        assert_eq!(plain.intent(), None);
        assert_eq!([plain, marked].map(|error| Box::<dyn StdError>::from(error).to_string()), ["refused"; 2]);
    }

    #[test]
    fn a_handler_error_converts_to_anyhow_and_to_a_box_and_keeps_its_mark() {
        let error = || HandlerError::from(refused().permanent().unwrap_err());
        let through_anyhow = HandlerError::from(anyhow::Error::from(error()).context("outer"));
        for back in [through_anyhow, error().into_boxed().into()] {
            assert!(back.intent() == Some(Intent::Permanent) && back.downcast_ref::<io::Error>().is_some());
        }
        assert_eq!(Box::<dyn StdError + Send>::from(error()).to_string(), "refused");
    }

    #[test]
    fn a_throttle_is_a_deferral_too_and_a_retry_is_neither() {
        let time = Duration::from_secs(7);
        let retry = refused().retry_after(time).unwrap_err().into();
        assert_eq!(
            [HandlerError::defer(time), HandlerError::throttle(time), retry]
                .map(|it| (it.deferral(), it.throttled_for())),
            [(Some(time), None), (Some(time), Some(time)), (None, None)]
        );
    }

    #[test]
    fn a_unit_test_can_tell_what_a_handler_has_asked_for() {
        let time = Duration::from_secs(7);
        let over_limit = || Err::<(), _>(Error::OverLimit { problem: String::new() });
        let errors: [HandlerError; 4] = [
            refused().unwrap_err().into(),
            refused().permanent().unwrap_err().into(),
            over_limit().unwrap_err().into(),
            over_limit().retry_after(time).unwrap_err().into(),
        ];
        let expected = [(false, None), (true, None), (true, None), (false, Some(time))];
        assert_eq!(errors.map(|error| (error.is_permanent(), error.retry_after())), expected);
    }

    #[test]
    fn an_error_that_panics_when_it_is_dropped_ends_nothing() {
        #[derive(Debug, thiserror::Error)]
        #[error("explosive")]
        struct Explosive;
        impl Drop for Explosive {
            fn drop(&mut self) {
                panic!("in the error's `Drop`");
            }
        }
        assert!(std::panic::catch_unwind(|| drop(HandlerError::from(Explosive))).is_ok());
    }

    #[test]
    fn a_mark_is_found_under_a_transparent_wrapper() {
        #[derive(Debug, thiserror::Error)]
        #[error(transparent)]
        struct Wrapper(MarkedError);
        let error = HandlerError::from(Wrapper(refused().retry_after(Duration::MAX).unwrap_err()));
        assert_eq!(error.intent(), Some(Intent::RetryAfter(Duration::MAX)));
        assert_eq!(error.to_string(), "refused");
    }

    #[test]
    fn only_a_throttle_of_a_key_has_its_time() {
        let time = Duration::from_secs(3);
        let errors = [HandlerError::throttle_key(time), HandlerError::throttle(time)];
        assert_eq!(errors.map(|error| error.key_throttled_for()), [Some(time), None]);
    }
}
