//! What a handler can learn about the entry that it is running.

use std::sync::Arc;

use crate::entry::{self, DeadLetter, Entry, EntryId};

/// The names under which a handler is mounted.
#[derive(Clone, Debug)]
pub(crate) struct Origin {
    pub(crate) handler: &'static str,
    pub(crate) stream: String,
    pub(crate) group: String,
    /// The stream in which its ids are unique: its own, or a partition.
    pub(crate) source: String,
}

impl Origin {
    pub(crate) fn new(handler: &'static str, stream: String, group: String) -> Self {
        Self { handler, source: stream.clone(), stream, group }
    }
}

/// A handler argument that describes this run: which entry, which attempt, under which key.
#[derive(Clone, Debug)]
pub struct Delivery {
    origin: Arc<Origin>,
    entry: Entry,
    attempt: u32,
    delivery_count: u64,
    key: String,
}

impl Delivery {
    /// A first delivery, for a unit test.
    pub fn new(stream: impl Into<String>, group: impl Into<String>, entry: Entry) -> Self {
        Self::of(Arc::new(Origin::new("", stream.into(), group.into())), entry, None)
    }

    pub(crate) fn of(origin: Arc<Origin>, entry: Entry, key: Option<String>) -> Self {
        let key = key
            .or_else(|| event_id(&entry).map(str::to_owned))
            .unwrap_or_else(|| default_key(&origin.source, &origin.group, entry.id()));
        Self { origin, entry, attempt: 1, delivery_count: 1, key }
    }

    /// Sets the attempt, and the delivery count to match, for a unit test.
    #[must_use]
    pub fn with_attempt(self, attempt: u32) -> Self {
        Self { attempt, delivery_count: attempt.into(), ..self }
    }

    /// Sets the delivery count, for a unit test.
    #[must_use]
    pub fn with_delivery_count(self, delivery_count: u64) -> Self {
        Self { delivery_count, ..self }
    }

    /// The entry's id, which stays the same across retries and replay.
    pub fn id(&self) -> EntryId {
        self.entry.id()
    }

    /// The failures so far, plus 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// How often Redis has delivered the entry. Above [`attempt`](Self::attempt), an earlier run may have had its
    /// effect without the runtime learning of it.
    pub fn delivery_count(&self) -> u64 {
        self.delivery_count
    }

    /// A key that is the same for every run of this event, to pass on to an outside service.
    ///
    /// It is the payload field that the option `idempotency_key` names, else the producer's event id, else
    /// `<stream>:<group>:<id>`, with the name of the partition if there are any.
    pub fn idempotency_key(&self) -> &str {
        &self.key
    }

    /// The event id that the producer gave, if any.
    pub fn event_id(&self) -> Option<&str> {
        event_id(&self.entry)
    }

    /// The stream that the handler consumes.
    pub fn stream(&self) -> &str {
        &self.origin.stream
    }

    /// The channel that a message came on, without the prefix. For a resync it is the handler's channel or pattern.
    pub fn channel(&self) -> &str {
        &self.origin.stream
    }

    /// The handler's consumer group, or its cursor.
    pub fn group(&self) -> &str {
        &self.origin.group
    }

    /// The undecoded entry.
    pub fn entry(&self) -> &Entry {
        &self.entry
    }

    /// Where the entry came from and why it died, if the handler consumes a dead-letter stream.
    pub fn dead_letter(&self) -> Option<DeadLetter> {
        DeadLetter::parse(&self.entry)
    }
}

/// An empty id is how many clients write "none", and must not make all their events one.
fn event_id(entry: &Entry) -> Option<&str> {
    str::from_utf8(entry.hidden(entry::EVENT_ID)?).ok().filter(|id| !id.is_empty())
}

/// The group is escaped, so that `a:b` with `c` and `a` with `b:c` differ.
fn default_key(stream: &str, group: &str, id: EntryId) -> String {
    format!("{stream}:{}:{id}", crate::text::escape_colons(group))
}
