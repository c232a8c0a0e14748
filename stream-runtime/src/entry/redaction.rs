//! Hides the fields that a handler's `redact` names. Where it is in doubt, it hides more.

use std::sync::Arc;

use serde_json::value::RawValue;

use super::members::{members, object, quoted, text_of};
use super::{DeadLetter, DeadReason, Entry};

const HIDDEN: &str = "[redacted]";
/// Marks an entry that has hidden values, so that nobody publishes it again. Codecs do not see it.
pub(crate) const REDACTED: &str = "_dead.redacted";
/// What is nested deeper is hidden whole.
const MAX_DEPTH: usize = 64;

/// The names to hide, in lower case.
#[derive(Clone, Debug, Default)]
pub(crate) struct Redaction(Arc<[String]>);

/// The parts of a name such as `customer.email`, `customer[email]` or `/customer/email`.
fn parts(name: &str) -> impl Iterator<Item = &str> {
    name.split(['.', '/', '[', ']']).map(str::trim).filter(|part| !part.is_empty())
}

impl Redaction {
    /// A path stands for its last part, wherever that occurs.
    pub(crate) fn new(names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self(names.into_iter().filter_map(|name| parts(name.as_ref()).last().map(str::to_lowercase)).collect())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn entry(&self, entry: Entry) -> Entry {
        self.split(&entry).map_or(entry, |(shown, _)| shown)
    }

    pub(crate) fn letter(&self, letter: DeadLetter) -> DeadLetter {
        let Some((entry, secrets)) = self.split(&letter.entry) else { return letter };
        let is_of_codec = letter.reason == Some(DeadReason::Undecodable);
        let error = if is_of_codec { without_quotes(&letter.error) } else { letter.error.clone() };
        DeadLetter { entry, error: without(&secrets, error), key: without(&secrets, letter.key.clone()), ..letter }
    }

    /// A text about an entry, such as an error, without the entry's hidden values.
    pub(crate) fn text(&self, entry: &Entry, text: String) -> String {
        without(&self.split(entry).map(|(_, secrets)| secrets).unwrap_or_default(), text)
    }

    pub(crate) fn decoding_error(&self, entry: &Entry, error: String) -> String {
        self.split(entry).map(|(_, secrets)| without(&secrets, without_quotes(&error))).unwrap_or(error)
    }

    /// The entry to show and the values that it lacks, unless it has nothing to hide.
    fn split(&self, entry: &Entry) -> Option<(Entry, Vec<String>)> {
        let mut secrets = Vec::new();
        let shown = |(name, value): (&[u8], &[u8])| {
            let text = String::from_utf8_lossy(value);
            let hidden = match self.is_named(&String::from_utf8_lossy(name)) {
                true => Some(hide(&text, &mut secrets)),
                false => self.inside(&text, matches!(text, std::borrow::Cow::Owned(_)), &mut secrets, 0),
            };
            (name.to_vec(), hidden.map_or_else(|| value.to_vec(), String::into_bytes))
        };
        let mut fields = Vec::from_iter((!self.is_empty()).then(|| entry.all_fields())?.map(shown));
        fields.push((REDACTED.into(), Vec::new()));
        // A value that holds another one is taken out of a text first.
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        (!secrets.is_empty()).then(|| (Entry::new(entry.id(), fields), secrets))
    }

    fn is_named(&self, name: &str) -> bool {
        parts(&name.to_lowercase()).any(|part| self.0.iter().any(|ours| ours == part))
    }

    /// A value with what it holds under our names hidden, or `None` if it holds nothing such. Only JSON can be taken apart,
    /// so broken JSON, XML or MessagePack that has such a name is hidden whole.
    fn inside(&self, text: &str, is_binary: bool, secrets: &mut Vec<String>, depth: usize) -> Option<String> {
        if let Ok(json) = serde_json::from_str(text.trim_start_matches('\u{feff}')) {
            return self.in_json(json, secrets, depth);
        }
        let lower = text.to_lowercase();
        let is_before_value = |rest: &str| {
            is_binary || rest.trim_start_matches(['"', '\'', '\\', ' ', ']']).starts_with([':', '=', '>', ';'])
        };
        let has = |name: &String| lower.match_indices(name).any(|(at, _)| is_before_value(&lower[at + name.len()..]));
        self.0.iter().any(has).then(|| hide(text, secrets))
    }

    fn in_json(&self, json: &RawValue, secrets: &mut Vec<String>, depth: usize) -> Option<String> {
        if depth > MAX_DEPTH {
            return Some(quoted(&hide(json.get(), secrets)));
        }
        let before = secrets.len();
        let mut shown = |name: &str, value: &RawValue| match self.is_named(name) {
            true => quoted(&hide(&text_of(value), secrets)),
            false => self.in_json(value, secrets, depth + 1).unwrap_or_else(|| value.get().to_owned()),
        };
        let changed = if let Some(members) = members(json.get()) {
            object(members.into_iter().map(|(name, value)| (name.clone(), shown(&name, value))))
        } else if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(json.get()) {
            format!("[{}]", Vec::from_iter(items.into_iter().map(|item| shown("", item))).join(","))
        } else if let Ok(text) = serde_json::from_str::<String>(json.get()) {
            quoted(&self.inside(&text, false, secrets, depth + 1)?)
        } else if json.get().starts_with(['{', '"']) {
            // It has half of a surrogate pair, and cannot be looked into.
            quoted(&hide(json.get(), secrets))
        } else {
            return None;
        };
        (secrets.len() > before).then_some(changed)
    }
}

/// Notes a value, and those in it if it is JSON.
fn hide(text: &str, secrets: &mut Vec<String>) -> String {
    let mut values = Vec::from_iter(serde_json::from_str::<serde_json::Value>(text).ok());
    secrets.push(text.to_owned());
    while let Some(value) = values.pop() {
        match value {
            serde_json::Value::Object(members) => values.extend(members.into_values()),
            serde_json::Value::Array(items) => values.extend(items),
            serde_json::Value::String(text) => secrets.push(text),
            other => secrets.push(other.to_string()),
        }
    }
    HIDDEN.to_owned()
}

/// A value of one or two characters is taken out only where it is quoted, since it is a part of any text.
fn without(secrets: &[String], text: String) -> String {
    secrets.iter().fold(text, |text, secret| match secret.len() {
        0 => text,
        1 | 2 => text.replace(&format!("`{secret}`"), HIDDEN),
        _ => text.replace(secret, HIDDEN),
    })
}

/// A codec's error quotes only the start of a value, which no search for the whole value finds.
fn without_quotes(error: &str) -> String {
    let (mut shown, mut is_quoted, mut is_escaped) = (String::new(), false, false);
    for letter in error.chars() {
        match (letter == '"' && !is_escaped, is_quoted) {
            (true, false) => shown += HIDDEN,
            (false, false) => shown.push(letter),
            _ => {}
        }
        is_quoted ^= letter == '"' && !is_escaped;
        is_escaped = letter == '\\' && !is_escaped;
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::EntryId;

    #[test]
    fn a_name_is_hidden_in_every_form_and_nothing_else_changes() {
        let cases: [(&str, &[u8], &str); 11] = [
            ("Email", b"a@b.c", HIDDEN),
            ("customer.email", b"a@b.c", HIDDEN),
            ("_header.email", b"a@b.c", HIDDEN),
            ("channel", b"email", "email"),
            ("p", br#"{"z": 19.90, "type": "email"}"#, r#"{"z": 19.90, "type": "email"}"#),
            ("p", br#"{"z":19.90,"to":[{"\u0065mail":{"a":1}}]}"#, r#"{"z":19.90,"to":[{"email":"[redacted]"}]}"#),
            ("p", br#"{"s":"{\"email\":\"a@b.c\"}"}"#, r#"{"s":"{\"email\":\"[redacted]\"}"}"#),
            ("p", br#"{"email": "a@b.c", "#, HIDDEN),
            ("p", br#"{"\ud800": 1, "email": "a@b.c"}"#, "\"[redacted]\""),
            ("p", b"id=7&email=a%40b.c", HIDDEN),
            ("p", b"\x81\xa5email\xa5a@b.c", HIDDEN),
        ];
        for (name, value, expected) in cases {
            let shown = Redaction::new(["user.email"]).entry(Entry::new(EntryId::ZERO, [(name, value)]));
            assert_eq!(shown.hidden(name).map(String::from_utf8_lossy).unwrap(), expected);
            assert_eq!(shown.hidden(REDACTED).is_some(), expected.contains(HIDDEN));
        }
    }
}
