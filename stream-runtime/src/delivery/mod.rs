//! What a handler can learn about the entry that it is running.

#[cfg(feature = "opentelemetry")]
pub(crate) mod trace;

use std::sync::{Arc, OnceLock};

use crate::entry::{self, DeadLetter, Entry, EntryId};
use crate::support::text;

/// The names under which a handler is mounted.
#[derive(Clone, Debug, Default)]
pub(crate) struct Origin {
    pub(crate) handler: &'static str,
    pub(crate) stream: String,
    pub(crate) group: String,
    /// The stream in which its ids are unique: its own, or a partition.
    pub(crate) source: String,
    pub(crate) partition: Option<u32>,
}

impl Origin {
    pub(crate) fn new(handler: &'static str, stream: String, group: String) -> Self {
        Self { handler, source: stream.clone(), stream, group, partition: None }
    }
}

/// A handler argument that describes this run: which entry, which attempt, under which key.
///
/// ```
/// use stream_runtime::{Delivery, Entry, stream_handler};
///
/// #[stream_handler(stream = "orders", group = "workers")]
/// async fn charge(order: Entry, delivery: Delivery) {
///     println!("attempt {} of {}", delivery.attempt(), delivery.idempotency_key());
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Delivery {
    origin: Arc<Origin>,
    entry: Entry,
    attempt: u32,
    delivery_count: u64,
    /// The default key is made when it is first asked for, since most runs never do.
    key: OnceLock<String>,
}

impl Delivery {
    /// A first delivery, for a unit test.
    pub fn new(stream: impl Into<String>, group: impl Into<String>, entry: Entry) -> Self {
        Self::of(Arc::new(Origin::new("", stream.into(), group.into())), entry, None)
    }

    pub(crate) fn of(origin: Arc<Origin>, entry: Entry, key: Option<String>) -> Self {
        // A channel's messages have no group and no id, and each is delivered once.
        let is_message = origin.group.is_empty() && entry.id() == EntryId::ZERO;
        // An empty key is how many producers write "none", and must not make all their events one.
        let key = key.filter(|key| !key.is_empty());
        let key = key.or_else(|| (is_message && event_id(&entry).is_none()).then(text::random_id));
        Self { origin, entry, attempt: 1, delivery_count: 1, key: key.map(OnceLock::from).unwrap_or_default() }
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

    /// Its stream or partition.
    pub(crate) fn source(&self) -> &str {
        &self.origin.source
    }

    pub(crate) fn handler(&self) -> &'static str {
        self.origin.handler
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
    /// It is the field or function that the option `idempotency_key` names unless that is empty, else the producer's event id, else
    /// `<stream>:<group>:<id>`, with the name of the partition if there are any. A channel's message has a random one.
    pub fn idempotency_key(&self) -> &str {
        self.key.get_or_init(|| self.event_id().map_or_else(|| self.key_of_entry(), str::to_owned))
    }

    /// The same delivery under a key that no other entry has, whatever its payload and event id.
    pub(crate) fn keyed_by_entry(self) -> Self {
        let key = self.key_of_entry();
        self.keyed_by(key)
    }

    pub(crate) fn keyed_by(self, key: String) -> Self {
        Self { key: key.into(), ..self }
    }

    fn key_of_entry(&self) -> String {
        // The group is escaped, so that `a:b` with `c` and `a` with `b:c` differ.
        format!("{}:{}:{}", self.source(), text::escape_colons(self.group()), self.id())
    }

    /// An event id for something that this run publishes. Give each of a run's events its own `label`.
    ///
    /// It is the same for every run of this event, also after a replay, and differs for each stream, group,
    /// idempotency key and label. Do not pass the idempotency key itself on as an event id: two groups that read one
    /// event share it, and `dedupe` or an inbox downstream would drop the second one's event.
    pub fn child_id(&self, label: &str) -> String {
        // Workers of every version must agree on it, so this is part of the stored format.
        let mut hash = sha1_smol::Sha1::new();
        for part in [self.stream(), self.group(), self.idempotency_key(), label] {
            hash.update(format!("{}:{part}", part.len()).as_bytes());
        }
        hash.digest().to_string()
    }

    /// The partition that the entry is in, from 0, if its stream has partitions.
    pub fn partition(&self) -> Option<u32> {
        self.origin.partition
    }

    /// The event id that the producer gave, if any.
    pub fn event_id(&self) -> Option<&str> {
        event_id(&self.entry)
    }

    /// The header that the producer set with [`Message::header`](crate::Message::header), unless it is not UTF-8.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.entry.header(name)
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

#[cfg(test)]
mod tests {
    use super::*;

    fn child_id([stream, group, key, label]: [&str; 4]) -> String {
        Delivery::new(stream, group, Entry::new(EntryId::new(1, 0), [(entry::EVENT_ID, key)])).child_id(label)
    }

    #[test]
    fn a_child_id_has_its_documented_form() {
        assert_eq!(child_id(["orders", "billing", "order-7", "paid"]), "0b92e8163174bc2e08c3c3ec55c122cb73c9c2b0");
    }

    #[test]
    fn a_child_id_depends_on_each_part_and_on_where_it_ends() {
        let parts = ["a", "b", "1:a", "a1:"];
        let all = (0..256).map(|n: usize| child_id([0, 2, 4, 6].map(|shift| parts[(n >> shift) & 3])));
        assert_eq!(all.collect::<std::collections::HashSet<_>>().len(), 256);
    }

    #[test]
    fn two_messages_of_a_channel_have_different_child_ids() {
        let child_id = || Delivery::new("news", "", Entry::new(EntryId::ZERO, [("payload", "1")])).child_id("a");
        assert_ne!(child_id(), child_id());
    }
}
