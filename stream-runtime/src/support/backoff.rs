//! The pauses between two tries at anything.

use std::time::Duration;

use tokio::time::Instant;

const FIRST_PAUSE: Duration = Duration::from_millis(20);

/// The second try comes at once. Each later pause is about twice the last, up to a limit.
pub(crate) struct Backoff {
    pause: Duration,
    longest: Duration,
    started: Instant,
}

impl Backoff {
    pub(crate) fn up_to(longest: Duration) -> Self {
        Self { pause: Duration::ZERO, longest, started: Instant::now() }
    }

    pub(crate) fn is_at_longest(&self) -> bool {
        self.pause >= self.longest
    }

    /// It is shortened at random, so that processes which failed together do not try again together.
    pub(crate) fn next_pause(&mut self) -> Duration {
        let pause = self.pause.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.pause = (self.pause * 2).max(FIRST_PAUSE).min(self.longest);
        pause
    }

    /// Pauses and returns true, unless that would end later than `patience` after the first try.
    pub(crate) async fn pause_within(&mut self, patience: Duration) -> bool {
        let pause = self.next_pause();
        let is_in_time = self.started.elapsed() + pause < patience;
        if is_in_time {
            tokio::time::sleep(pause).await;
        }
        is_in_time
    }
}
