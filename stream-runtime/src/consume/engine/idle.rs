//! The times that follow from a handler's `idle`. Nothing here reads a clock.

use std::time::{Duration, Instant};

/// For this long after a renewal was sent, no other worker can have taken over, and there is time to renew again.
#[inline]
pub(crate) fn safe_time(idle: Duration) -> Duration {
    idle - idle / 4
}

/// A dead socket must be given up while there is still time to renew over a new one.
pub(crate) fn renewal_timeout(idle: Duration) -> Duration {
    (idle / 3).clamp(Duration::from_millis(250), Duration::from_secs(5))
}

/// The first and the latest answer of the current stretch in which Redis has answered without a break.
#[derive(Default)]
pub(crate) struct ConnectedSince(Option<(Instant, Instant)>);

impl ConnectedSince {
    /// Notes whether a command has just been answered.
    pub(crate) fn note(&mut self, is_answered: bool, idle: Duration, now: Instant) {
        let since = self.0.filter(|(_, last)| now - *last <= idle / 3).map_or(now, |(since, _)| since);
        self.0 = is_answered.then_some((since, now));
    }

    pub(crate) fn needs_ping(&self, idle: Duration, now: Instant) -> bool {
        self.0.is_none_or(|(_, last)| now - last >= idle / 8)
    }

    /// For how long Redis has been answering up to now. `idle` is this process's own.
    pub(crate) fn connected_for(&self, idle: Duration, now: Instant) -> Duration {
        self.0.filter(|(_, last)| now - *last <= idle / 3).map_or(Duration::ZERO, |(since, _)| now - since)
    }
}

/// Whether a process may take what a silent one with this `idle` holds. After an outage or a stall, every live worker's
/// entries look abandoned until it has had time to renew them.
pub(crate) fn allows_takeover(connected_for: Duration, holders_idle: Duration) -> bool {
    connected_for >= holders_idle / 2
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn taking_over_needs_half_of_idle_with_redis_answering() {
        let (idle, start, mut connected) = (Duration::from_secs(60), Instant::now(), ConnectedSince::default());
        let at = |second| start + Duration::from_secs(second);
        let allowed = [0, 10, 29, 30, 51, 70, 80, 81].map(|second| {
            connected.note(true, idle, at(second));
            allows_takeover(connected.connected_for(idle, at(second)), idle)
        });
        assert_eq!(allowed, [false, false, false, true, false, false, false, true]);
        assert!(!allows_takeover(connected.connected_for(idle, at(102)), idle));
        connected.note(false, idle, at(82));
        assert!(!allows_takeover(connected.connected_for(idle, at(82)), idle));
    }

    #[test]
    fn a_ping_is_due_after_an_eighth_of_idle_and_a_renewal_is_given_up_after_a_third() {
        let (second, start, mut connected) = (Duration::from_secs(1), Instant::now(), ConnectedSince::default());
        assert!(connected.needs_ping(16 * second, start));
        connected.note(true, 16 * second, start);
        assert_eq!([1, 2].map(|later| connected.needs_ping(16 * second, start + later * second)), [false, true]);
        assert_eq!([0, 6, 60].map(|idle| renewal_timeout(idle * second)), [second / 4, 2 * second, 5 * second]);
    }
}
