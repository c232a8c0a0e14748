use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

/// No user code runs under our locks, so a poisoned lock is used as it is, and does not spread the panic.
#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The next multiple of `period` on a clock that the whole process shares, so that many idle handlers wake it only
/// once.
pub(crate) fn next_tick(period: Duration) -> Instant {
    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
    let (epoch, now) = (*EPOCH, Instant::now());
    now + period - Duration::from_nanos(((now - epoch).as_nanos() % period.as_nanos().max(1)) as u64)
}

/// Calls a function when it is dropped, which also covers a future that is cancelled or panics.
pub(crate) struct OnDrop<F: FnMut()>(pub(crate) F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}
