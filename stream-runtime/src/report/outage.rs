//! Reports the failures of all of a handler's tasks as one outage, and keeps them from flooding the log.

use std::fmt::Display;
use std::time::{Duration, Instant};

use tracing::{info, warn};

use super::{EventKind, Reporter};
use crate::delivery::Origin;
use crate::support::lock;

/// A handler may log one line about outages in each such interval, and a few more in a burst.
const LINE_INTERVAL: Duration = Duration::from_secs(20);
const BURST_LINES: u32 = 4;

#[derive(Default)]
pub(super) struct OutageState {
    pub(super) failing_tasks: usize,
    pub(super) last_error: Option<String>,
    since: Option<Instant>,
    /// When this outage last wrote a line.
    logged: Option<Instant>,
    /// The lines written so far have used up the allowance until this time.
    used_until: Option<Instant>,
}

impl OutageState {
    /// Whether to write a line: at the start, now and then, and when a task meets a new kind of error.
    fn wants_line(&mut self, is_new_error: bool, now: Instant) -> bool {
        let used_until = self.used_until.unwrap_or(now).max(now);
        let wanted = is_new_error || self.logged.is_none_or(|logged| now - logged >= LINE_INTERVAL);
        let write = wanted && used_until - now < LINE_INTERVAL * (BURST_LINES - 1);
        if write {
            (self.logged, self.used_until) = (Some(now), Some(used_until + LINE_INTERVAL));
        }
        write
    }
}

/// One task's part in an outage.
pub(crate) struct Outage<'a> {
    reporter: &'a Reporter,
    /// The kind of error that it reported last, while it is failing.
    cause: Option<String>,
}

impl Reporter {
    pub(crate) fn outage(&self) -> Outage<'_> {
        Outage { reporter: self, cause: None }
    }
}

impl Outage<'_> {
    pub(crate) fn report(&mut self, error: &dyn Display, cause: &str) {
        let (error, now) = (error.to_string(), Instant::now());
        let mut outage = lock(&self.reporter.outage);
        let started = outage.failing_tasks == 0;
        let earlier = self.cause.replace(cause.to_owned());
        outage.failing_tasks += usize::from(earlier.is_none());
        let is_new_error =
            !cause.is_empty() && earlier.as_deref() != Some(cause) && outage.last_error.as_ref() != Some(&error);
        let elapsed = now - *outage.since.get_or_insert(now);
        let write = outage.wants_line(is_new_error, now);
        outage.last_error = Some(error.clone());
        drop(outage);
        if write {
            let Origin { handler, stream, group, .. } = &*self.reporter.origin;
            warn!(handler, stream, group, ?elapsed, error, "outage; trying again");
        }
        if started {
            self.reporter.show_connection();
            self.reporter.emit(EventKind::OutageStarted { error });
        }
    }

    #[inline]
    pub(crate) fn over(&mut self) {
        if self.cause.take().is_some() {
            self.end();
        }
    }

    fn end(&self) {
        let mut outage = lock(&self.reporter.outage);
        outage.failing_tasks -= 1;
        if outage.failing_tasks > 0 {
            return;
        }
        let (elapsed, logged) =
            (outage.since.take().map(|since| since.elapsed()).unwrap_or_default(), outage.logged.take());
        drop(outage);
        if logged.is_some() {
            let Origin { handler, stream, group, .. } = &*self.reporter.origin;
            info!(handler, stream, group, ?elapsed, "the outage is over");
        }
        self.reporter.show_connection();
        self.reporter.emit(EventKind::OutageEnded { elapsed });
    }
}

/// A task that ends while it is failing has not seen the outage end.
impl Drop for Outage<'_> {
    fn drop(&mut self) {
        if self.cause.is_some() {
            lock(&self.reporter.outage).failing_tasks -= 1;
            self.reporter.show_connection();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outage_of_any_kind_writes_a_few_lines_a_minute() {
        for (is_new_error, lines) in [(false, 30), (true, 33)] {
            let (mut outage, start) = (OutageState::default(), Instant::now());
            let written =
                (0..6000).filter(|tenth| outage.wants_line(is_new_error, start + Duration::from_millis(100) * *tenth));
            assert_eq!(written.count(), lines);
        }
    }
}
