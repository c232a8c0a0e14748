//! The times that follow from `idle`: how long a lease is safe, and when a process may take what a silent one holds.

use std::time::{Duration, Instant};

pub(crate) const DEFAULT_IDLE: Duration = Duration::from_secs(60);

/// For this long after a renewal was sent, nobody else can have taken over, and there is time to renew again.
#[inline]
pub(crate) fn safe_time(idle: Duration) -> Duration {
    idle - idle / 4
}

/// A dead socket must be given up while there is still time to renew over a new one.
pub(crate) fn renewal_timeout(idle: Duration) -> Duration {
    (idle / 3).clamp(Duration::from_millis(250), Duration::from_secs(5))
}

/// Since when, and until when, Redis has answered without a break.
#[derive(Default)]
pub(crate) struct Contact(Option<(Instant, Instant)>);

impl Contact {
    pub(crate) fn answered(&mut self, idle: Duration, now: Instant) {
        let since = self.0.filter(|(_, last)| now - *last <= idle / 3).map_or(now, |(since, _)| since);
        self.0 = Some((since, now));
    }

    pub(crate) fn is_due(&self, idle: Duration, now: Instant) -> bool {
        self.0.is_none_or(|(_, last)| now - last >= idle / 8)
    }

    /// After an outage or a stall every live worker's entries look abandoned, until it has had time to renew them.
    pub(crate) fn allows_taking(&self, idle: Duration, now: Instant) -> bool {
        self.0.is_some_and(|(since, last)| now - since >= idle / 2 && now - last <= idle / 3)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn taking_over_needs_half_of_idle_in_unbroken_contact() {
        let (idle, start, mut contact) = (Duration::from_secs(60), Instant::now(), Contact::default());
        let at = |second| start + Duration::from_secs(second);
        let allowed = [0, 10, 29, 30, 51, 70, 80, 81].map(|second| {
            contact.answered(idle, at(second));
            contact.allows_taking(idle, at(second))
        });
        assert_eq!(allowed, [false, false, false, true, false, false, false, true]);
        assert!(!contact.allows_taking(idle, at(102)));
    }
}
