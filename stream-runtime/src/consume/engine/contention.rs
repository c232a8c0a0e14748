//! How long copies of an event wait while another copy holds their idempotency key. It does no I/O and reads no clock.
//!
//! Each wait costs Redis a round through the retry set, so the longer a key is held and the more copies it has, the
//! longer they wait.

use std::collections::HashMap;
use std::time::{Duration, Instant};

const MAX_KEYS: usize = 4096;
const WAIT_FOR_EACH_COPY: Duration = Duration::from_millis(2);
const MAX_WAIT_OF_FEW: Duration = Duration::from_secs(5);
const MAX_WAIT: Duration = Duration::from_secs(60);

/// For each contested key: since when, and how often a copy has been turned away.
#[derive(Default)]
pub(crate) struct Contention(HashMap<String, (Instant, u32)>);

impl Contention {
    pub(crate) fn note(&mut self, key: &str, is_contested: bool, now: Instant) {
        if is_contested {
            if self.0.len() >= MAX_KEYS {
                self.0.clear();
            }
            let (_, copies) = self.0.entry(key.to_owned()).or_insert((now, 0));
            *copies = copies.saturating_add(1);
        } else if !self.0.is_empty() {
            self.0.remove(key);
        }
    }

    pub(crate) fn wait(&self, key: &str, now: Instant) -> Duration {
        let wait = |&(since, copies): &(Instant, u32)| {
            ((now - since) / 2).min(MAX_WAIT_OF_FEW).max(WAIT_FOR_EACH_COPY * copies)
        };
        self.0.get(key).map(wait).unwrap_or_default().min(MAX_WAIT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_wait_longer_the_more_there_are_and_the_longer_their_key_is_held() {
        let (mut contention, now, second) = (Contention::default(), Instant::now(), Duration::from_secs(1));
        contention.note("few", true, now);
        assert_eq!([2, 600].map(|seconds| contention.wait("few", now + seconds * second)), [second, MAX_WAIT_OF_FEW]);
        (0..10_000).for_each(|_| contention.note("many", true, now));
        assert_eq!(contention.wait("many", now), 20 * second);
        contention.note("many", false, now);
        assert_eq!(contention.wait("many", now), Duration::ZERO);
    }

    #[test]
    fn it_remembers_a_bounded_number_of_keys() {
        let (mut contention, now) = (Contention::default(), Instant::now());
        (0..MAX_KEYS).for_each(|n| contention.note(&n.to_string(), true, now));
        assert_eq!(contention.wait("0", now), WAIT_FOR_EACH_COPY);
        contention.note("one more", true, now);
        assert_eq!(contention.wait("0", now), Duration::ZERO);
    }
}
