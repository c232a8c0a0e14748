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
    in_doubt: bool,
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

    pub(super) fn doubt(&mut self) {
        self.in_doubt = true;
    }

    fn start_over(&mut self) {
        self.messages.clear();
        (self.bytes, self.in_doubt) = (0, true);
    }

    /// Gives how many messages were dropped to make room.
    #[inline]
    pub(super) fn push(&mut self, origin: Arc<Origin>, entry: Entry) -> usize {
        let is_full = self.messages.len() >= self.max_messages || self.bytes + entry.size() > self.max_bytes;
        let dropped = if is_full { self.messages.len() } else { 0 };
        if dropped > 0 {
            self.start_over();
        }
        self.bytes += entry.size();
        self.messages.push_back((origin, entry));
        dropped
    }

    #[inline]
    pub(super) fn next(&mut self) -> Next {
        let next = match (self.in_doubt, self.subscribed) {
            (true, true) => Next::Resync,
            (true, false) => Next::Nothing { synced: false },
            (false, synced) => {
                self.messages.pop_front().map_or(Next::Nothing { synced }, |it| Next::Message(it.0, it.1))
            }
        };
        match &next {
            Next::Resync => self.in_doubt = false,
            Next::Message(_, entry) => self.bytes -= entry.size(),
            Next::Nothing { .. } => {}
        }
        self.running = !matches!(next, Next::Nothing { .. });
        self.runs += u64::from(self.running);
        next
    }

    /// The runs so far, if there is nothing to do.
    pub(super) fn at_rest(&self) -> Option<u64> {
        (self.subscribed && !self.in_doubt && self.load() == (0, 0)).then_some(self.runs)
    }

    pub(super) fn load(&self) -> (usize, usize) {
        (self.messages.len() + usize::from(self.running), self.running.into())
    }
}
