//! Entries that wait in memory for a slot that one of this process's quick runs is about to free.
//!
//! Waiting in Redis costs ten times as much. So it is only for a key that is slow, flooded, or busy in another process.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::job::{Job, JobId};

/// More than these would take room from other keys.
const MAX_OF_ONE_KEY: usize = 64;

#[derive(Default)]
struct Line {
    /// How many of the key's entries have a slot, or ask for one.
    ahead: usize,
    followers: VecDeque<Job>,
}

#[derive(Default)]
pub(crate) struct Followers {
    lines: HashMap<Arc<str>, Line>,
    keys_of_those_ahead: FxHashMap<JobId, Arc<str>>,
    count: usize,
}

impl Followers {
    pub(crate) fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Returns the entry if it is to ask for one of its key's `slots` now.
    pub(super) fn join(&mut self, job: Job, slots: usize) -> Option<Job> {
        let Some(key) = job.key() else { return Some(job) };
        let line = self.lines.entry(Arc::clone(key)).or_default();
        if line.ahead >= slots && line.followers.len() < MAX_OF_ONE_KEY {
            line.followers.push_back(job);
            self.count += 1;
            return None;
        }
        line.ahead += usize::from(self.keys_of_those_ahead.insert(job.id, Arc::clone(key)).is_none());
        Some(job)
    }

    /// Returns those that are to ask now: the next if this entry has finished, and all if it has gone to wait.
    #[inline]
    pub(super) fn leave(&mut self, id: JobId, is_finished: bool) -> VecDeque<Job> {
        let key = if self.lines.is_empty() { None } else { self.keys_of_those_ahead.remove(&id) };
        let Some((line, key)) = key.and_then(|key| Some((self.lines.get_mut(&key)?, key))) else {
            return VecDeque::new();
        };
        if is_finished && let Some(next) = line.followers.pop_front() {
            self.keys_of_those_ahead.insert(next.id, key);
            self.count -= 1;
            return [next].into();
        }
        let all = std::mem::take(&mut line.followers);
        (line.ahead, self.count) = (line.ahead - 1, self.count - all.len());
        if line.ahead == 0 {
            self.lines.remove(&key);
        }
        all
    }

    pub(super) fn take_all(&mut self) -> Vec<Job> {
        self.count = 0;
        let mut all = Vec::from_iter(self.lines.values_mut().flat_map(|line| line.followers.drain(..)));
        all.sort_unstable_by_key(|job| job.id.entry_ref);
        all
    }
}
