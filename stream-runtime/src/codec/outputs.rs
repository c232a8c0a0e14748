//! What a run has noted in its `Output`, on its way to Redis.

use std::time::{Duration, SystemTime};

use super::Message;
use crate::entry::{Entry, Parent};

/// A script can pass on only so many values.
pub(crate) const MAX_SCRIPT_FIELDS: usize = 3000;

/// When a scheduled message is due, by Redis's clock. A `Duration` or a `SystemTime` converts into it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum When {
    /// This long after Redis has stored the message.
    After(Duration),
    /// At this time, or at once if it has passed.
    At(SystemTime),
}

impl From<Duration> for When {
    fn from(delay: Duration) -> Self {
        Self::After(delay)
    }
}

impl From<SystemTime> for When {
    fn from(time: SystemTime) -> Self {
        Self::At(time)
    }
}

/// What is to happen to a stream, or to its scheduled messages.
#[derive(Debug)]
pub(crate) enum Action {
    Add(Message),
    Schedule {
        key: String,
        when: When,
        message: Message,
    },
    Cancel {
        key: String,
    },
    /// For the entry of this group that has this idempotency key.
    Signal {
        group: String,
        key: String,
        name: String,
        json: Vec<u8>,
    },
    /// A child tells its parent, which is in this group, how it has ended.
    Report {
        group: String,
        token: String,
        index: u32,
        outcome: ChildOutcome,
    },
}

/// With the letter by which a tally stores it.
#[derive(Clone, Copy, Debug)]
#[repr(u8)]
pub(crate) enum ChildOutcome {
    Succeeded = b's',
    Dead = b'd',
    Cancelled = b'c',
}

/// Which part of a stream an action is for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Destination<'a> {
    Stream,
    Schedule,
    SignalsOf(&'a str),
}

impl Action {
    pub(crate) fn destination(&self) -> Destination<'_> {
        match self {
            Self::Add(_) => Destination::Stream,
            Self::Schedule { .. } | Self::Cancel { .. } => Destination::Schedule,
            Self::Signal { group, .. } | Self::Report { group, .. } => Destination::SignalsOf(group),
        }
    }

    pub(crate) fn size(&self) -> usize {
        match self {
            Self::Add(message) => message.size(),
            Self::Schedule { key, message, .. } => key.len() + message.size(),
            Self::Cancel { key } => key.len(),
            Self::Signal { key, name, json, .. } => key.len() + name.len() + json.len(),
            Self::Report { token, .. } => token.len(),
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Outputs {
    /// Each with the short name of its stream or partition.
    pub(crate) messages: Vec<(String, Action)>,
    pub(crate) bytes: usize,
}

impl Outputs {
    /// The reports of those of these entries that are children for this group.
    pub(crate) fn reports<'a>(group: &str, children: impl IntoIterator<Item = (&'a Entry, ChildOutcome)>) -> Self {
        let report = |(entry, outcome)| {
            let Parent { stream, group, token, index, .. } = Parent::of(entry, group)?;
            Some((stream, Action::Report { group, token, index, outcome }))
        };
        Self { messages: children.into_iter().filter_map(report).collect(), bytes: 0 }
    }
}

/// Only those of one run are equal. That keeps the entries of a batch together until they are settled.
impl PartialEq for Outputs {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}
