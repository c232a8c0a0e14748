//! The hidden field by which a fan-out's child knows its parent.

use serde::Deserialize;

use super::Entry;

/// It is the first field, so that other entries are not searched for it. Every version hides the names that begin so.
pub(crate) const PARENT: &str = "_dead.parent";
const START: &[u8] = b"$12\r\n_dead.parent\r\n";

#[derive(Deserialize)]
pub(crate) struct Parent {
    /// The parent's stream or partition, without the prefix.
    pub(crate) stream: String,
    pub(crate) group: String,
    /// Names the fan-out.
    pub(crate) token: String,
    pub(crate) index: u32,
    /// The group whose settlement counts.
    pub(crate) of: String,
}

impl Parent {
    /// The parent to which this group has to report on an entry, if there is one.
    pub(crate) fn of(entry: &Entry, group: &str) -> Option<Self> {
        let (_, value) = entry.stored_fields().next().filter(|_| entry.has_parent())?;
        serde_json::from_slice(value).ok().filter(|parent: &Self| parent.of == group)
    }

    /// As a list, since each child has it.
    pub(crate) fn stored(&self) -> String {
        serde_json::json!([self.stream, self.group, self.token, self.index, self.of]).to_string()
    }
}

impl Entry {
    #[inline]
    pub(crate) fn has_parent(&self) -> bool {
        self.packed.starts_with(START)
    }
}
