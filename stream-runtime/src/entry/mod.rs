//! A stream entry, its id, and the fields that the runtime adds to one.

pub(crate) mod dead;
mod gap;
mod id;
pub(crate) mod members;
pub(crate) mod packed;
mod parent;
mod redaction;

use std::fmt;

use bytes::Bytes;

pub use self::dead::{DeadLetter, DeadReason};
pub use self::gap::Gap;
pub use self::id::{EntryId, ParseIdError};
use self::packed::Pairs;
pub(crate) use self::parent::{PARENT, Parent};
#[cfg(feature = "dashboard")]
pub(crate) use self::redaction::REDACTED;
pub(crate) use self::redaction::Redaction;

pub(crate) const EVENT_ID: &str = "_event_id";
pub(crate) const TRACEPARENT: &str = "_traceparent";
/// It has the prefix of a dead letter's header, since every version hides those fields from its codecs.
#[allow(dead_code, reason = "only the feature `opentelemetry` writes it")]
pub(crate) const TRACESTATE: &str = "_dead.tracestate";
/// Comes before the name of each header.
pub(crate) const HEADER: &str = "_header.";
/// Stands in for the fields of a value that has none, since `XADD` needs one.
pub(crate) const EMPTY: &str = "_empty";

/// Whether the runtime adds fields of this name, and so hides them from codecs.
#[inline]
pub(crate) fn is_reserved(name: &[u8]) -> bool {
    name.first() == Some(&b'_')
        && (name.starts_with(b"_dead.")
            || name.starts_with(HEADER.as_bytes())
            || [EVENT_ID, TRACEPARENT, EMPTY].iter().any(|ours| ours.as_bytes() == name))
}

/// One entry of a stream, undecoded: an id, and fields of raw bytes. Cloning it is cheap.
///
/// Take it as a handler's payload to skip decoding. The fields that the runtime adds are left out;
/// [`Delivery`](crate::Delivery) offers those.
#[derive(Clone)]
pub struct Entry {
    id: EntryId,
    packed: Bytes,
}

impl Entry {
    /// An entry for a unit test.
    pub fn new(id: EntryId, fields: impl IntoIterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>) -> Self {
        let mut packed = Vec::new();
        for (name, value) in fields {
            packed::push(&mut packed, name.as_ref());
            packed::push(&mut packed, value.as_ref());
        }
        Self::from_packed(id, packed.into())
    }

    pub(crate) fn from_packed(id: EntryId, packed: Bytes) -> Self {
        Self { id, packed }
    }

    /// The entry's id. A replayed entry has its original one.
    pub fn id(&self) -> EntryId {
        self.id
    }

    /// The value of the first field with this name.
    pub fn get(&self, name: impl AsRef<[u8]>) -> Option<&[u8]> {
        self.fields().find(|(field, _)| *field == name.as_ref()).map(|(_, value)| value)
    }

    /// Names and values in the producer's order, repeated names included.
    #[inline]
    pub fn fields(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.all_fields().filter(|(name, _)| !is_reserved(name))
    }

    /// The value of a field that [`Self::fields`] may hide.
    pub(crate) fn hidden(&self, name: &str) -> Option<&[u8]> {
        self.all_fields().find(|(field, _)| *field == name.as_bytes()).map(|(_, value)| value)
    }

    /// The name and the value of each header.
    pub(crate) fn headers(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.all_fields().filter_map(|(name, value)| Some((name.strip_prefix(HEADER.as_bytes())?, value)))
    }

    /// A value that is not UTF-8 counts as absent.
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.headers().find(|(header, _)| *header == name.as_bytes())?.1).ok()
    }

    /// A copy that has these headers after its own.
    #[cold]
    pub(crate) fn with_headers(&self, headers: &[(String, String)]) -> Self {
        let headers = Vec::from_iter(headers.iter().map(|(name, value)| ([HEADER, name].concat(), value)));
        let added = headers.iter().map(|(field, value)| (field.as_bytes(), value.as_bytes()));
        Self::new(self.id, self.all_fields().chain(added))
    }

    /// Every field, with those of a packed dead letter taken out of their wrapping.
    #[inline]
    pub(crate) fn all_fields(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let mut pairs = self.stored_fields();
        std::iter::from_fn(move || {
            loop {
                match pairs.next()? {
                    (name, value) if name == dead::PACKED.as_bytes() && pairs.rest.is_empty() => pairs.rest = value,
                    field => return Some(field),
                }
            }
        })
    }

    /// The fields exactly as Redis holds them.
    pub(crate) fn stored_fields(&self) -> Pairs<'_> {
        Pairs { rest: &self.packed }
    }

    /// A copy that does not keep the reply that it came in alive.
    pub(crate) fn detached(&self) -> Self {
        if self.size() > 1 << 16 {
            self.clone()
        } else {
            Self::from_packed(self.id, Bytes::copy_from_slice(&self.packed))
        }
    }

    /// The bytes that the entry keeps in memory.
    pub(crate) fn size(&self) -> usize {
        self.packed.len()
    }
}

/// Shows names and no values, so that logging an entry leaks no payload.
impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.fields().map(|(name, _)| String::from_utf8_lossy(name)).collect();
        f.debug_struct("Entry").field("id", &self.id).field("fields", &names).finish()
    }
}
