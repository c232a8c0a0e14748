//! An entry's fields as a page shows them, and each value's download.

use askama::Template;
use axum::extract::State;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::IntoResponse;

use super::frame::{Page, Problem, Shared, chosen_group};
use super::query::Query;
use super::{dead, pending, stream};
use crate::entry::Entry;
use crate::operate::view::{escaped, hex, is_unsafe};
use crate::support::text::{self, number};

/// A page shows this much of one value, and this much of all together. A download has the whole.
const MAX_BYTES: usize = 64 << 10;
const MAX_PAGE_BYTES: usize = 1 << 20;
const MAX_FIELDS: usize = 500;

struct Value {
    name: String,
    /// How it is shown, unless that is as it is.
    form: &'static str,
    text: String,
    bytes: usize,
    is_cut: bool,
    /// Whether the clipboard can take it.
    is_text: bool,
}

/// The fields and then the headers of an entry.
#[derive(Template)]
#[template(path = "fields.html")]
pub(super) struct Fields {
    values: Vec<Value>,
    left_out: usize,
    /// The URL of a value's download, but for its position.
    link: String,
}

fn values_of(entry: &Entry) -> impl Iterator<Item = (String, &[u8])> {
    let headers = entry.headers().map(|(name, value)| (format!("Header {}", escaped(name)), value));
    entry.fields().map(|(name, value)| (escaped(name), value)).chain(headers)
}

impl Fields {
    /// `kind` says what `query` names, for [`download`].
    pub(super) fn new(entry: &Entry, kind: &str, query: &Query) -> Self {
        let mut room = MAX_PAGE_BYTES;
        let value = |(name, value): (String, &[u8])| {
            let most = MAX_BYTES.min(room.max(256));
            let (form, text) = shown(value, most);
            room = room.saturating_sub(value.len().min(most));
            let is_text = str::from_utf8(value).is_ok();
            Value { name: text::cut(name, 500), form, text, bytes: value.len(), is_cut: value.len() > most, is_text }
        };
        let values = Vec::from_iter(values_of(entry).take(MAX_FIELDS).map(value));
        let link = format!("value?{}&kind={kind}&value=", query.whole());
        Self { left_out: values_of(entry).count() - values.len(), values, link }
    }
}

pub(super) async fn download(State(dashboard): Shared, query: Query) -> Page {
    let entry = match query.kind() {
        "letter" => Some(dead::chosen_letter(&chosen_group(&dashboard, &query).await?, &query).await?.letter.entry),
        "pending" => pending::chosen_entry(&dashboard, &query).await?.1,
        "scheduled" => Some(stream::chosen_message(&dashboard, &query).await?.1),
        _ => Some(stream::chosen_entry(&dashboard, &query).await?),
    };
    let found = entry.as_ref().zip(query.value().parse().ok()).and_then(|(entry, at)| values_of(entry).nth(at));
    let (name, value) = found.ok_or(Problem::missing("There is no such value."))?;
    let name: String = name.chars().take(100).map(|it| if it.is_ascii_alphanumeric() { it } else { '_' }).collect();
    let headers = [
        (CONTENT_TYPE, "application/octet-stream".to_owned()),
        (CONTENT_DISPOSITION, format!("attachment; filename=\"{name}.bin\"")),
    ];
    Ok((headers, value.to_vec()).into_response())
}

fn is_plain(text: &str) -> bool {
    !text.replace("\r\n", "\n").contains(|letter| is_unsafe(letter) && !['\n', '\t'].contains(&letter))
}

/// Text with its lines as they are. It is escaped only if it has characters that would hide or reorder others.
pub(super) fn as_text(text: &str) -> String {
    if is_plain(text) { text.to_owned() } else { escaped(text) }
}

/// Returns the form in which a value is shown, and up to `most` bytes of it.
fn shown(value: &[u8], most: usize) -> (&'static str, String) {
    let Ok(whole) = str::from_utf8(value) else {
        return ("hex", Vec::from_iter(value.chunks(4).take(most / 4).map(hex)).join(" "));
    };
    let is_json = whole.len() <= most
        && whole.trim_start().starts_with(['{', '['])
        && serde_json::from_str::<serde_json::Value>(whole).is_ok();
    match text::cut(whole.to_owned(), most) {
        json if is_json => ("JSON, indented", indented(&json)),
        text if is_plain(&text) => ("", text),
        text => ("escaped", escaped(text)),
    }
}

/// Changes only white space. Parsing and printing it again would round long numbers and reorder keys.
fn indented(json: &str) -> String {
    let (mut text, mut depth, mut in_string, mut is_escaped) = (String::new(), 0, false, false);
    for letter in json.chars() {
        let line = |depth| format!("\n{}", "  ".repeat(depth));
        match letter {
            _ if in_string && is_unsafe(letter) => text += &format!("\\u{:04x}", u32::from(letter)),
            _ if in_string || letter == '"' => text.push(letter),
            '{' | '[' => {
                depth += 1;
                text += &format!("{letter}{}", line(depth));
            }
            '}' | ']' => {
                depth -= 1;
                text.truncate(text.trim_end().len());
                text += &format!("{}{letter}", if text.ends_with(['{', '[']) { String::new() } else { line(depth) });
            }
            ',' => text += &format!(",{}", line(depth)),
            ':' => text += ": ",
            _ => text.extend(Some(letter).filter(|letter| !letter.is_whitespace())),
        }
        in_string ^= letter == '"' && !is_escaped;
        is_escaped = letter == '\\' && !is_escaped;
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_is_indented_with_its_numbers_untouched_and_bytes_are_hex() {
        let json = br#"{"z":19.90, "a":[],"s":"a\",{\\"}"#;
        assert_eq!(shown(json, 99).1, "{\n  \"z\": 19.90,\n  \"a\": [],\n  \"s\": \"a\\\",{\\\\\"\n}");
        assert_eq!(shown(b"\xff\0abc", 99), ("hex", "ff006162 63".to_owned()));
        assert_eq!([b"a\\b\n", b"a\\b\x1b"].map(|value| shown(value, 99).1), ["a\\b\n", "a\\\\b\\u{1b}"]);
    }
}
