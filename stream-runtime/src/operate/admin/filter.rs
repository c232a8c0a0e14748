//! Chooses dead letters. Nothing here does I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Letter;
use crate::entry::{DeadReason, EVENT_ID, Entry, EntryId};

/// Chooses dead letters. A letter must meet every condition that is set.
///
/// ```
/// use std::time::Duration;
/// use stream_runtime::admin::Filter;
///
/// let recent_timeouts = Filter::all().error("timed out").newer_than(Duration::from_secs(3600));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Filter {
    pub(super) ids: Option<BTreeSet<EntryId>>,
    reason: Option<DeadReason>,
    error: String,
    /// Each text to find, and the one field that is to have it, if any.
    texts: Vec<(Option<String>, String)>,
    /// Each name, and the value that it must have.
    values: Vec<(String, Vec<u8>)>,
    pub(super) is_forced: bool,
    key: Option<String>,
    older_than: Duration,
    newer_than: Option<Duration>,
    /// The [`digest`] of the whole error.
    pub(crate) error_digest: Option<String>,
    /// The last letter that may be chosen in each partition. One that is not listed has none.
    pub(crate) last_letters: Option<BTreeMap<u32, EntryId>>,
}

/// A short hash that stands for an error in a link, where 4 KiB of text would not fit.
pub(crate) fn digest(error: &str) -> String {
    sha1_smol::Sha1::from(error).digest().to_string()
}

impl Filter {
    /// Every dead letter.
    pub fn all() -> Self {
        let (ids, reason, error, texts, values, key, older_than, newer_than, error_digest, last_letters) =
            Default::default();
        Self {
            ids,
            reason,
            error,
            texts,
            values,
            is_forced: false,
            key,
            older_than,
            newer_than,
            error_digest,
            last_letters,
        }
    }

    /// Those whose original id is one of these. With no id, it chooses nothing.
    pub fn ids(self, ids: impl IntoIterator<Item = EntryId>) -> Self {
        Self { ids: Some(ids.into_iter().collect()), ..self }
    }

    /// Those that died for this reason.
    pub fn reason(self, reason: DeadReason) -> Self {
        Self { reason: Some(reason), ..self }
    }

    /// Those whose error holds this text, in any case.
    pub fn error(self, text: impl AsRef<str>) -> Self {
        Self { error: folded(text.as_ref()), ..self }
    }

    /// Those with exactly this error, as [`GroupAdmin::dead_errors`](super::GroupAdmin::dead_errors) counts them.
    pub fn exact_error(self, error: impl AsRef<str>) -> Self {
        Self { error_digest: Some(digest(error.as_ref())), ..self }
    }

    /// Those that hold this text, in any case, in the value of any field or header, or in their event id.
    pub fn text(mut self, text: impl AsRef<str>) -> Self {
        self.texts.push((None, folded(text.as_ref())));
        self
    }

    /// Those whose field or header of this name is equal to this value, byte for byte.
    pub fn field(mut self, name: impl Into<String>, value: impl AsRef<str>) -> Self {
        self.values.push((name.into(), value.as_ref().into()));
        self
    }

    /// Those that hold this text, in any case, in the field or header of this name.
    pub fn field_contains(mut self, name: impl Into<String>, text: impl AsRef<str>) -> Self {
        self.texts.push((Some(name.into()), folded(text.as_ref())));
        self
    }

    /// Those with this idempotency key.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// Those that died at least this long ago.
    pub fn older_than(self, age: Duration) -> Self {
        Self { older_than: age.max(self.older_than), ..self }
    }

    /// Those that died less than this long ago.
    pub fn newer_than(self, age: Duration) -> Self {
        Self { newer_than: Some(age), ..self }
    }

    /// Lets a replay or a purge also take the letters that a group or a cursor on the dead-letter stream has not finished
    /// with. By default those are spared.
    pub fn force(self) -> Self {
        Self { is_forced: true, ..self }
    }

    pub(crate) fn matches(&self, Letter { letter, age, letter_id, partition }: &Letter) -> bool {
        let is_early_enough = |last: &BTreeMap<_, _>| Some(letter_id) <= last.get(&partition.unwrap_or(0));
        self.ids.as_ref().is_none_or(|ids| ids.contains(&letter.entry.id()))
            && self.reason.is_none_or(|reason| letter.reason == Some(reason))
            && self.key.as_ref().is_none_or(|key| *key == letter.key)
            && (self.older_than..self.newer_than.unwrap_or(Duration::MAX)).contains(age)
            && (self.error.is_empty() || folded(&letter.error).contains(&self.error))
            && self.last_letters.as_ref().is_none_or(is_early_enough)
            && self.error_digest.as_ref().is_none_or(|wanted| *wanted == digest(&letter.error))
            && self.values.iter().all(|(name, value)| values_of(&letter.entry).any(|it| it == (name.as_bytes(), value)))
            && self.texts.iter().all(|(name, text)| holds(&letter.entry, name.as_deref(), text))
    }
}

/// Case does not count, and neither does the kind of line end, which a browser's form changes.
fn folded(text: &str) -> String {
    let text = text.to_lowercase();
    if text.contains('\r') { text.replace('\r', "") } else { text }
}

/// The names and values of its fields, its headers and its event id.
fn values_of(entry: &Entry) -> impl Iterator<Item = (&[u8], &[u8])> {
    let event_id = entry.hidden(EVENT_ID).map(|id| (EVENT_ID.as_bytes(), id));
    entry.fields().chain(entry.headers()).chain(event_id)
}

fn holds(entry: &Entry, only: Option<&str>, wanted: &str) -> bool {
    values_of(entry).any(|(name, value)| only.is_none_or(|only| only.as_bytes() == name) && value_holds(value, wanted))
}

/// Many producers write `ø` in JSON as `\u00f8`, and `/` as `\/`. An operator types neither.
fn value_holds(value: &[u8], wanted: &str) -> bool {
    let as_json = || serde_json::from_slice::<serde_json::Value>(value);
    folded(&String::from_utf8_lossy(value)).contains(wanted)
        || (value.contains(&b'\\') && as_json().is_ok_and(|json| folded(&json.to_string()).contains(wanted)))
}
