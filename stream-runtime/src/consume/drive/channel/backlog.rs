//! What the handler gets next. Nothing here does I/O.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::delivery::Origin;
use crate::entry::Entry;

pub(super) enum Next {
    Resync,
    Message(Arc<Origin>, Entry),
    Nothing { synced: bool },
}

#[derive(Default)]
pub(super) struct Backlog {
    messages: VecDeque<(Arc<Origin>, Entry)>,
    bytes: usize,
    max_messages: usize,
    max_bytes: usize,
    subscribed: bool,
    needs_resync: bool,
    running: bool,
    runs: u64,
}

impl Backlog {
    pub(super) fn new(max_messages: usize, max_bytes: usize) -> Self {
        Self { max_messages, max_bytes, ..Self::default() }
    }

    /// A resync that began before the subscription could miss a change, and one after it covers every earlier message.
    pub(super) fn set_subscribed(&mut self, subscribed: bool) {
        self.subscribed = subscribed;
        if subscribed {
            self.start_over();
        }
    }

    /// A message may have been missed, so a resync comes next.
    pub(super) fn require_resync(&mut self) {
        self.needs_resync = true;
    }

    fn start_over(&mut self) {
        self.messages.clear();
        (self.bytes, self.needs_resync) = (0, true);
    }

    /// Returns how many messages were dropped to make room.
    pub(super) fn extend(&mut self, messages: impl Iterator<Item = (Arc<Origin>, Entry)>) -> usize {
        let mut dropped = 0;
        for (origin, entry) in messages {
            let is_full = self.messages.len() >= self.max_messages || self.bytes + entry.size() > self.max_bytes;
            if is_full && !self.messages.is_empty() {
                dropped += self.messages.len();
                self.start_over();
            }
            self.bytes += entry.size();
            self.messages.push_back((origin, entry));
        }
        dropped
    }

    #[inline]
    pub(super) fn next(&mut self) -> Next {
        let next = match (self.needs_resync, self.subscribed) {
            (true, true) => Next::Resync,
            (true, false) => Next::Nothing { synced: false },
            (false, synced) => {
                self.messages.pop_front().map_or(Next::Nothing { synced }, |it| Next::Message(it.0, it.1))
            }
        };
        match &next {
            Next::Resync => self.needs_resync = false,
            Next::Message(_, entry) => self.bytes -= entry.size(),
            Next::Nothing { .. } => {}
        }
        self.running = !matches!(next, Next::Nothing { .. });
        self.runs += u64::from(self.running);
        next
    }

    /// The number of runs so far, if there is nothing to do.
    pub(super) fn runs_if_idle(&self) -> Option<u64> {
        (self.subscribed && !self.needs_resync && self.load() == (0, 0)).then_some(self.runs)
    }

    pub(super) fn load(&self) -> (usize, usize) {
        (self.messages.len() + usize::from(self.running), self.running.into())
    }
}
