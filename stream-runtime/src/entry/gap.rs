use serde::Serialize;

use super::EntryId;

/// A stretch of a stream that was trimmed before a cursor had read it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Gap {
    /// When it was found, in Unix milliseconds.
    pub found_at_ms: u64,
    /// The cursor's position. What is missing came after this id.
    pub after: EntryId,
    /// What is missing came before this id. `None` if no entry was left, or if the trim has spared some in between.
    pub before: Option<EntryId>,
    /// If not, it may be that only entries were trimmed which the cursor had read.
    pub certain: bool,
    /// How many entries are missing, if the server knows.
    pub entries: Option<u64>,
}

impl Gap {
    /// Reads `<found at> <after> <before> <certain> <entries>`, with `-` for what is not known.
    pub(crate) fn parse(stored: &str) -> Option<Self> {
        let mut parts = stored.split(' ');
        Some(Self {
            found_at_ms: parts.next()?.parse().ok()?,
            after: parts.next()?.parse().ok()?,
            before: parts.next()?.parse().ok(),
            certain: parts.next()? == "1",
            entries: parts.next()?.parse().ok(),
        })
    }
}

impl std::fmt::Display for Gap {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "entries after {}", self.after)?;
        self.before.map_or(Ok(()), |before| write!(f, " and before {before}"))?;
        write!(f, " {} trimmed unread", if self.certain { "were" } else { "may have been" })?;
        self.entries.map_or(Ok(()), |entries| write!(f, ": {entries}"))
    }
}
