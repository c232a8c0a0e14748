//! The stored form of a dead letter: a header of `_dead.*` fields, then the original fields.

use std::fmt;

use super::{Entry, EntryId};

const HEADER: [&str; 8] = [
    "_dead.id",
    "_dead.stream",
    "_dead.group",
    "_dead.handler",
    "_dead.key",
    "_dead.reason",
    "_dead.error",
    "_dead.deliveries",
];

/// Holds the original fields when there are more than [`MAX_FIELDS`].
pub(super) const PACKED: &str = "_dead.packed";

/// A script can pass on about 7,000 values, and just under 8,000 crash Redis 6.2.
const MAX_FIELDS: usize = 3000;

/// Why an entry became a dead letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeadReason {
    /// It failed with no retry left.
    Exhausted,
    /// The handler marked its error as permanent.
    Permanent,
    /// The retry policy gave up on it.
    Policy,
    /// The codec could not decode it.
    Undecodable,
    /// It kept killing the process.
    Crashed,
    /// It was older than the handler's `expire`.
    Expired,
    /// An operator has cancelled it.
    Cancelled,
}

impl DeadReason {
    pub(crate) const ALL: [Self; 7] = [
        Self::Exhausted,
        Self::Permanent,
        Self::Policy,
        Self::Undecodable,
        Self::Crashed,
        Self::Expired,
        Self::Cancelled,
    ];

    /// The reason with this word, in any case.
    pub(crate) fn from_word(word: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|known| known.as_str().eq_ignore_ascii_case(word.trim()))
    }

    /// The word stored in `_dead.reason`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Exhausted => "exhausted",
            Self::Permanent => "permanent",
            Self::Policy => "policy",
            Self::Undecodable => "undecodable",
            Self::Crashed => "crashed",
            Self::Expired => "expired",
            Self::Cancelled => "cancelled",
        }
    }
}

impl fmt::Display for DeadReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// An entry that a handler gave up on, with where it came from and why.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeadLetter {
    /// The original entry, under its original id.
    pub entry: Entry,
    /// The stream that it was read from.
    pub stream: String,
    /// The group that gave up on it.
    pub group: String,
    /// The name of the handler function.
    pub handler: String,
    /// Its idempotency key.
    pub key: String,
    /// Why it is dead. `None` if the stored reason is one that this version does not know.
    pub reason: Option<DeadReason>,
    /// The last error with its causes, cut at 4 KiB.
    pub error: String,
    /// How often Redis had delivered it.
    pub deliveries: u64,
}

impl DeadLetter {
    /// Reads a stored dead letter, or returns `None` for an entry that has no header.
    pub(crate) fn parse(stored: &Entry) -> Option<Self> {
        let mut header: [Option<&[u8]>; 8] = [None; 8];
        let mut fields = stored.stored_fields();
        let mut original = fields.rest;
        // A name that comes again belongs to the original, which was a dead letter itself.
        while let Some((name, value)) = fields.next()
            && let Some(at) = HEADER.iter().position(|ours| ours.as_bytes() == name)
            && header[at].is_none()
        {
            header[at] = Some(value);
            original = fields.rest;
        }
        let id = EntryId::from_bytes(header[0]?)?;
        let [_, stream, group, handler, key, reason, error, deliveries] =
            header.map(|value| String::from_utf8_lossy(value.unwrap_or_default()).into_owned());
        Some(Self {
            entry: Entry::from_packed(id, stored.packed.slice_ref(original)),
            stream,
            group,
            handler,
            key,
            reason: DeadReason::from_word(&reason),
            error,
            deliveries: deliveries.parse().unwrap_or(0),
        })
    }

    /// Passes on each name and value of the stored form, in order.
    pub(crate) fn write(&self, mut field: impl FnMut(&[u8], &[u8])) {
        let (id, deliveries) = (self.entry.id.to_string(), self.deliveries.to_string());
        let reason = self.reason.map_or("", DeadReason::as_str);
        let header = [&id, &self.stream, &self.group, &self.handler, &self.key, reason, &self.error, &deliveries];
        HEADER.iter().zip(header).for_each(|(name, value)| field(name.as_bytes(), value.as_bytes()));
        if self.entry.stored_fields().nth(MAX_FIELDS).is_some() {
            field(PACKED.as_bytes(), &self.entry.packed);
        } else {
            self.entry.stored_fields().for_each(|(name, value)| field(name, value));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn as_dead_letter(entry: &Entry) -> Entry {
        let letter = DeadLetter {
            entry: entry.clone(),
            stream: "s".into(),
            group: "g".into(),
            handler: "h".into(),
            key: "k".into(),
            reason: Some(DeadReason::Policy),
            error: "e".into(),
            deliveries: 2,
        };
        let mut fields = Vec::new();
        letter.write(|name, value| fields.push((name.to_vec(), value.to_vec())));
        Entry::new(EntryId::new(entry.id.millis() + 1, 0), fields)
    }

    #[test]
    fn a_dead_letter_of_a_dead_letter_opens_one_layer_at_a_time() {
        let once = as_dead_letter(&Entry::new(EntryId::new(1, 0), [("a", "1")]));
        let opened = DeadLetter::parse(&as_dead_letter(&once)).unwrap();
        assert_eq!((opened.entry.id, &opened.entry.packed), (once.id, &once.packed));
        assert_eq!((opened.reason, opened.deliveries), (Some(DeadReason::Policy), 2));
    }

    #[test]
    fn very_many_fields_are_packed_into_one_and_read_as_before() {
        for (count, stored) in [(MAX_FIELDS, MAX_FIELDS + 8), (MAX_FIELDS + 1, 9)] {
            let entry = Entry::new(EntryId::new(1, 0), (0..count).map(|n| (n.to_string(), [0xff, b'\r'])));
            let letter = as_dead_letter(&entry);
            assert_eq!(letter.stored_fields().count(), stored);
            assert!(letter.fields().eq(entry.fields()));
        }
    }
}
