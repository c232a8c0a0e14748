//! Chooses entries and dead letters. Nothing here does I/O.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Letter;
use crate::entry::members::{below, member, text_of};
use crate::entry::{DeadReason, EVENT_ID, Entry, EntryId};

/// Chooses dead letters, or entries to find or erase. Each must meet every condition that is set.
///
/// Only a dead letter has a reason, an error and an idempotency key.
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
    values: Vec<(String, String)>,
    pub(super) is_forced: bool,
    key: Option<String>,
    pub(super) older_than: Duration,
    pub(super) newer_than: Option<Duration>,
    /// The [`digest`] of the whole error.
    pub(crate) error_digest: Option<String>,
    /// The last letter that may be chosen in each partition. One that is not listed has none.
    pub(crate) last_letters: Option<BTreeMap<u32, EntryId>>,
    /// The letter after which a pass begins in each partition.
    pub(crate) seen_letters: BTreeMap<u32, EntryId>,
}

/// A short hash that stands for an error in a link, where 4 KiB of text would not fit.
pub(crate) fn digest(error: &str) -> String {
    sha1_smol::Sha1::from(error).digest().to_string()
}

impl Filter {
    /// One with no condition yet.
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
            seen_letters: BTreeMap::new(),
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
        Self { error: as_typed(text.as_ref()), ..self }
    }

    /// Those with exactly this error, as [`GroupAdmin::dead_errors`](super::GroupAdmin::dead_errors) counts them.
    pub fn exact_error(self, error: impl AsRef<str>) -> Self {
        Self { error_digest: Some(digest(error.as_ref())), ..self }
    }

    /// Those that hold this text, in any case, in the value of any field or header, or in their event id.
    pub fn text(mut self, text: impl AsRef<str>) -> Self {
        self.texts.push((None, as_typed(text.as_ref())));
        self
    }

    /// Those whose field or header of this name is equal to this value, as it is or without the spaces around it.
    ///
    /// The name may also be that of a member of the JSON in a field, such as `order_id` or `customer.email`.
    pub fn field(mut self, name: impl Into<String>, value: impl AsRef<str>) -> Self {
        self.values.push((name.into(), value.as_ref().into()));
        self
    }

    /// Those that hold this text, in any case, in the field or header of this name.
    pub fn field_contains(mut self, name: impl Into<String>, text: impl AsRef<str>) -> Self {
        self.texts.push((Some(name.into()), as_typed(text.as_ref())));
        self
    }

    /// Those with this event id.
    pub fn event_id(self, id: impl AsRef<str>) -> Self {
        self.field(EVENT_ID, id)
    }

    /// Those with this idempotency key.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// The letters that died at least this long ago, or the entries that were added then.
    pub fn older_than(self, age: Duration) -> Self {
        Self { older_than: age.max(self.older_than), ..self }
    }

    /// The letters that died less than this long ago, or the entries that were added then.
    pub fn newer_than(self, age: Duration) -> Self {
        Self { newer_than: Some(age), ..self }
    }

    /// Lets a replay or a purge also take the letters that a group or a cursor on the dead-letter stream has not finished
    /// with. By default those are spared.
    pub fn force(self) -> Self {
        Self { is_forced: true, ..self }
    }

    /// Whether it says more than a time. An empty text is in every entry.
    pub(crate) fn names_entries(&self) -> bool {
        self.ids.is_some()
            || !self.values.is_empty()
            || self.texts.iter().any(|(_, text)| !text.is_empty())
            || self.is_about_death()
    }

    fn is_about_death(&self) -> bool {
        self.reason.is_some() || self.key.is_some() || !self.error.is_empty() || self.error_digest.is_some()
    }

    pub(super) fn matches_entry(&self, entry: &Entry, age: Duration) -> bool {
        !self.is_about_death() && self.matches_fields(entry, age)
    }

    /// A scheduled message has no id and no age yet.
    pub(super) fn matches_scheduled(&self, entry: &Entry) -> bool {
        self.ids.is_none() && self.matches_entry(entry, Duration::ZERO)
    }

    pub(super) fn matches_at_age(&self, letter: &Letter, age: Duration) -> bool {
        self.matches_but_for_error(letter, age) && self.matches_error(&letter.letter.error)
    }

    pub(super) fn matches_but_for_error(
        &self,
        Letter { letter, letter_id, partition, .. }: &Letter,
        age: Duration,
    ) -> bool {
        let is_early_enough = |last: &BTreeMap<_, _>| Some(letter_id) <= last.get(&partition.unwrap_or(0));
        self.reason.is_none_or(|reason| letter.reason == Some(reason))
            && self.key.as_ref().is_none_or(|key| is_equal(letter.key.as_bytes(), key))
            && self.last_letters.as_ref().is_none_or(is_early_enough)
            && self.matches_fields(&letter.entry, age)
    }

    pub(super) fn matches_error(&self, error: &str) -> bool {
        (self.error.is_empty() || folded(error).contains(&self.error))
            && self.error_digest.as_ref().is_none_or(|wanted| *wanted == digest(error))
    }

    fn matches_fields(&self, entry: &Entry, age: Duration) -> bool {
        self.ids.as_ref().is_none_or(|ids| ids.contains(&entry.id()))
            && (self.older_than..self.newer_than.unwrap_or(Duration::MAX)).contains(&age)
            && self.values.iter().all(|(name, wanted)| values_named(entry, name).any(|value| is_equal(&value, wanted)))
            && self.texts.iter().all(|(name, text)| holds(entry, name.as_deref(), text))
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
    if let Some(name) = only {
        return values_named(entry, name).any(|value| value_holds(&value, wanted));
    }
    // A preview shows the fields as `name=value`, with spaces between them.
    let preview = || Vec::from_iter(entry.fields().map(|(name, value)| [name, b"=", value].concat())).join(&b' ');
    values_of(entry).any(|(_, value)| value_holds(value, wanted))
        || (wanted.contains('=') && value_holds(&preview(), wanted))
}

fn is_equal(value: &[u8], wanted: &str) -> bool {
    value == wanted.as_bytes() || value == wanted.trim().as_bytes()
}

/// The values of the fields and headers with this name, and of such members of the JSON in any field.
fn values_named<'a>(entry: &'a Entry, wanted: &'a str) -> impl Iterator<Item = Cow<'a, [u8]>> {
    values_of(entry).filter_map(move |(name, value)| {
        if name == wanted.trim().as_bytes() {
            return Some(value.into());
        }
        let json = str::from_utf8(value)
            .ok()
            .filter(|json| json.trim_start_matches(['\u{feff}', ' ', '\n']).starts_with('{'))?;
        let below_field = below(wanted.trim(), str::from_utf8(name).ok()?).and_then(|path| member(json, path));
        Some(text_of(below_field.or_else(|| member(json, wanted.trim()))?).into_bytes().into())
    })
}

/// Many producers write `ø` in JSON as `\u00f8`, and `/` as `\/`. An operator types neither.
///
/// A page indents JSON and doubles backslashes, so a text with quotes is compared without either.
fn value_holds(value: &[u8], wanted: &str) -> bool {
    let bare = |text: &str| text.replace(|letter: char| letter.is_whitespace() || letter == '\\', "");
    let has = |text: &str| {
        let text = folded(text);
        text.contains(wanted) || (wanted.contains('"') && bare(&text).contains(&bare(wanted)))
    };
    let as_json = || serde_json::from_slice::<serde_json::Value>(value);
    has(&String::from_utf8_lossy(value))
        || (value.contains(&b'\\') && as_json().is_ok_and(|json| has(&json.to_string())))
}

/// Copied text often has spaces around it, or the mark of a cut at its end.
fn as_typed(text: &str) -> String {
    let trimmed = text.trim().trim_end_matches('…');
    folded(if trimmed.is_empty() { text } else { trimmed })
}
