//! Keeps a panic in a user's code from ending a task of ours.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;

/// Runs code that a user wrote, and returns the message of its panic if it has one.
#[inline]
pub(crate) fn guarded<T>(code: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(code)).map_err(panic_message)
}

/// A user's future. It returns the message of a panic in a poll, and outlives one in the drop that cancels it.
pub(crate) struct GuardedFuture<T>(Option<BoxFuture<'static, T>>);

impl<T> GuardedFuture<T> {
    #[inline]
    pub(crate) fn new(future: BoxFuture<'static, T>) -> Self {
        Self(Some(future))
    }
}

impl<T> Future for GuardedFuture<T> {
    type Output = Result<T, String>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Some(future) = &mut self.0 else { return Poll::Pending };
        guarded(|| future.as_mut().poll(context)).map_or_else(|message| Poll::Ready(Err(message)), |poll| poll.map(Ok))
    }
}

impl<T> Drop for GuardedFuture<T> {
    #[inline]
    fn drop(&mut self) {
        _ = guarded(|| drop(self.0.take()));
    }
}

#[cold]
pub(crate) fn panic_message(panic: Box<dyn Any + Send>) -> String {
    let literal = panic.downcast_ref::<&str>().map(|message| (*message).to_owned());
    let message = literal.or_else(|| panic.downcast_ref::<String>().cloned());
    // A panic may carry any value, whose `Drop` may panic with another such value.
    if let Err(second_panic) = catch_unwind(AssertUnwindSafe(|| drop(panic))) {
        std::mem::forget(second_panic);
    }
    message.unwrap_or_else(|| "no message".to_owned())
}
