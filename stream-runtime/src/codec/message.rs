use std::fmt;

use super::fast_stream::envelope::Envelope;
use crate::entry::packed::{self, Pairs};
use crate::entry::{self, Entry, EntryId};
use crate::support::text;

/// The fields of an entry that has yet to be published.
///
/// A codec makes one from a value, as in `Json::field("payload").encode(&order)`, and
/// [`Publisher::send`](crate::Publisher::send) adds it to a stream.
///
/// ```
/// use stream_runtime::{EntryId, Message};
///
/// let message = Message::new().field("sku", "tea").header("tenant", "bakery").event_id("order-7");
/// assert_eq!(message.to_entry(EntryId::new(1, 0)).get("sku"), Some(&b"tea"[..]));
/// ```
#[derive(Clone, Default)]
pub struct Message {
    packed: Vec<u8>,
    event_id: Option<String>,
    /// Each under the name of its field.
    headers: Vec<(String, String)>,
    /// The first field is FastStream's envelope, and the headers are stored in that.
    is_enveloped: bool,
    /// The fields that carry the trace context.
    trace: Vec<(&'static str, String)>,
}

impl Message {
    /// A message with no fields yet.
    pub fn new() -> Self {
        Self::default()
    }

    pub(super) fn with_capacity(bytes: usize) -> Self {
        Self { packed: Vec::with_capacity(bytes), ..Self::default() }
    }

    pub(super) fn enveloped(envelope: &Envelope<'_>) -> Self {
        Self { is_enveloped: true, ..Self::new() }.field(super::fast_stream::FIELD, envelope.to_bytes())
    }

    /// Adds a field.
    #[must_use]
    pub fn field(mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        self.push(name.as_ref(), value.as_ref());
        self
    }

    /// Sets a header: text beside the payload, such as a tenant or a correlation id, that codecs never see.
    ///
    /// [`Delivery::header`](crate::Delivery::header) reads it. Sending more than 64 headers, or 16 KiB, is an error.
    #[must_use]
    pub fn header(mut self, name: impl AsRef<str>, value: impl Into<String>) -> Self {
        let (field, value) = ([entry::HEADER, name.as_ref()].concat(), value.into());
        if let Some(packed) = self.packed_with_header(name.as_ref(), &value) {
            self.packed = packed;
        }
        self.headers.retain(|(known, _)| *known != field);
        self.headers.push((field, value));
        self
    }

    /// Its fields with this header in their envelope, if it has one.
    fn packed_with_header(&self, name: &str, value: &str) -> Option<Vec<u8>> {
        let mut fields = Pairs { rest: &self.packed };
        // A header that does not fit would spoil the envelope. Sending is refused for as long as it is set.
        let fits = u16::try_from(name.len() + value.len()).is_ok();
        let (_, envelope) = fields.next().filter(|_| self.is_enveloped && fits)?;
        let mut envelope = Envelope::parse(envelope).ok()?;
        envelope.set_header(name, value);
        Some([&Self::enveloped(&envelope).packed, fields.rest].concat())
    }

    /// Adds those of these headers that it has not set itself.
    pub(crate) fn inheriting(self, headers: &[(String, String)]) -> Self {
        headers.iter().fold(self, |message, (name, value)| {
            let is_set = message.headers.iter().any(|(field, _)| field[entry::HEADER.len()..] == *name);
            if is_set { message } else { message.header(name, value) }
        })
    }

    /// How many headers it has, and the bytes of their names and values.
    pub(crate) fn header_sizes(&self) -> (usize, usize) {
        let bytes = self.headers.iter().map(|(field, value)| field.len() - entry::HEADER.len() + value.len());
        (self.headers.len(), bytes.sum())
    }

    /// Gives the event an id, which becomes its default idempotency key. Use the same one when you send it again.
    #[must_use]
    pub fn event_id(self, id: impl Into<String>) -> Self {
        Self { event_id: Some(id.into()), ..self }
    }

    /// Gives the event a random id.
    #[must_use]
    pub fn generate_event_id(self) -> Self {
        self.event_id(text::random_id())
    }

    /// Its event id. An empty one counts as none.
    pub(crate) fn id(&self) -> Option<&str> {
        self.event_id.as_deref().filter(|id| !id.is_empty())
    }

    /// Gives the event a random id, unless it has one.
    pub(crate) fn with_event_id(self) -> Self {
        if self.id().is_some() { self } else { self.generate_event_id() }
    }

    pub(crate) fn from_stored(packed: Vec<u8>) -> Self {
        Self { packed, ..Self::default() }
    }

    pub(crate) fn to_stored(&self) -> Vec<u8> {
        let mut stored = Vec::with_capacity(self.stored_size());
        self.stored_fields().flat_map(<[_; 2]>::from).for_each(|item| packed::push(&mut stored, item));
        stored
    }

    /// The entry that a handler would get, for a unit test.
    pub fn to_entry(&self, id: EntryId) -> Entry {
        Entry::new(id, self.stored_fields())
    }

    #[cfg(any(test, feature = "opentelemetry"))]
    pub(crate) fn traced(self, trace: Vec<(&'static str, String)>) -> Self {
        Self { trace, ..self }
    }

    pub(super) fn push(&mut self, name: &[u8], value: &[u8]) {
        packed::push(&mut self.packed, name);
        packed::push(&mut self.packed, value);
    }

    /// What `XADD` gets.
    pub(crate) fn stored_fields(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let ours = match &self.event_id {
            Some(id) => Some((entry::EVENT_ID.as_bytes(), id.as_bytes())),
            None => self.packed.is_empty().then_some((entry::EMPTY.as_bytes(), &[][..])),
        };
        let trace = self.trace.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes()));
        let headers = if self.is_enveloped { &[][..] } else { &self.headers };
        let headers = headers.iter().map(|(field, value)| (field.as_bytes(), value.as_bytes()));
        Pairs { rest: &self.packed }.chain(ours).chain(headers).chain(trace)
    }

    /// The bytes of its names and values.
    pub(crate) fn size(&self) -> usize {
        self.stored_fields().map(|(name, value)| name.len() + value.len()).sum()
    }

    /// An upper bound on [`Self::size`] that is quicker to compute.
    pub(crate) fn stored_size(&self) -> usize {
        let trace: usize = self.trace.iter().map(|(name, value)| name.len() + value.len()).sum();
        let headers: usize = self.headers.iter().map(|(field, value)| field.len() + value.len()).sum();
        self.packed.len() + self.event_id.as_ref().map_or(0, String::len) + headers + trace + 32
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message").field("bytes", &self.size()).field("event_id", &self.event_id).finish()
    }
}
