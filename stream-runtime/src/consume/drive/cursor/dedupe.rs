//! Lets a cursor with `dedupe` look up a whole page of idempotency keys at once. It does no I/O and reads no clock.

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, Instant};

use crate::entry::EntryId;

/// After this long, Redis is asked again, since a record may have expired.
const MAX_AGE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Lookahead {
    /// The entries that come next, each with its key.
    upcoming: VecDeque<(EntryId, String)>,
    has_succeeded: HashSet<String>,
    asked: Option<Instant>,
}

impl Lookahead {
    pub(super) fn expect(&mut self, entries: impl Iterator<Item = (EntryId, String)>) {
        (self.upcoming, self.asked) = (entries.collect(), None);
    }

    /// Forgets the answers, after records were written in another way.
    pub(super) fn forget(&mut self) {
        self.asked = None;
    }

    /// Whether this entry is expected. Earlier ones are dropped.
    pub(super) fn skip_to(&mut self, id: EntryId) -> bool {
        while self.upcoming.front().is_some_and(|(next, _)| *next < id) {
            self.upcoming.pop_front();
        }
        self.upcoming.front().is_some_and(|(next, _)| *next == id)
    }

    /// The keys to ask Redis about, unless its last answer still holds.
    pub(super) fn question(&self, now: Instant) -> Option<Vec<&str>> {
        self.asked
            .is_none_or(|asked| now - asked > MAX_AGE)
            .then(|| self.upcoming.iter().map(|(_, key)| &**key).collect())
    }

    /// `unsaved` are the keys that had succeeded before the question, and that Redis may not have had yet.
    pub(super) fn answer(&mut self, answers: Vec<bool>, unsaved: Vec<String>, now: Instant) {
        let found = self
            .upcoming
            .iter()
            .zip(answers)
            .filter(|(_, has_succeeded)| *has_succeeded)
            .map(|((_, key), _)| key.clone());
        (self.has_succeeded, self.asked) = (found.chain(unsaved).collect(), Some(now));
    }

    /// Takes the next entry's key, or `None` if that key has succeeded.
    pub(super) fn take_if_new(&mut self) -> Option<String> {
        self.upcoming.pop_front().map(|(_, key)| key).filter(|key| !self.has_succeeded.contains(key))
    }

    pub(super) fn succeeded(&mut self, key: &str) {
        self.has_succeeded.insert(key.to_owned());
    }
}
