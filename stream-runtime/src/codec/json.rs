use std::borrow::Cow;

use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::{Codec, CodecError, Encode, Layout, Message, pointer, value_of};
use crate::entry::Entry;
use crate::support::text;

/// The codec for a payload that is one JSON document in one field, or a part of such a document.
///
/// ```
/// use stream_runtime::{Codec, Entry, EntryId, Json};
///
/// let event = Entry::new(EntryId::new(1, 0), [("data", r#"{"specversion": "1.0", "data": {"order_id": 7}}"#)]);
/// let order_id: u64 = Json::field("data").pointer("/data/order_id").decode(&event)?;
/// assert_eq!(order_id, 7);
/// # Ok::<(), stream_runtime::CodecError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Json {
    /// `None` stands for the entry's only field.
    field: Option<String>,
    pointer: Option<String>,
    null_value: Option<String>,
}

impl Json {
    /// Reads and writes the field with this name. Other fields are ignored.
    pub fn field(name: impl Into<String>) -> Self {
        Self { field: Some(name.into()), ..Self::only_field() }
    }

    /// Reads the entry's one field, whatever its name. An entry with several is refused. It cannot encode.
    pub fn only_field() -> Self {
        Self { field: None, pointer: None, null_value: None }
    }

    /// Decodes only the part at this JSON Pointer (RFC 6901), such as `/payload/after`. It cannot encode.
    ///
    /// A string that holds JSON is read as that JSON, on the way and at the end, unless the payload is itself a string.
    /// A `null` on the way counts as `null` at the end, which an `Option` takes.
    #[must_use]
    pub fn pointer(self, pointer: impl Into<String>) -> Self {
        let mut pointer = pointer.into();
        if !pointer.is_empty() && !pointer.starts_with('/') {
            pointer.insert(0, '/');
        }
        Self { pointer: Some(pointer), ..self }
    }

    /// Reads a field that holds exactly this text as `null`. Debezium writes `default` for a tombstone.
    #[must_use]
    pub fn null_value(self, text: impl Into<String>) -> Self {
        Self { null_value: Some(text.into()), ..self }
    }
}

#[diagnostic::do_not_recommend]
impl<T: DeserializeOwned> Codec<T> for Json {
    fn decode(&self, entry: &Entry) -> Result<T, CodecError> {
        let value = self.field.as_ref().map_or_else(|| only_value(entry), |field| value_of(entry, field))?;
        let is_null = self.null_value.as_ref().is_some_and(|text| text.as_bytes() == value);
        let json = if is_null { b"null" } else { without_bom(value) };
        let decoded = match &self.pointer {
            Some(pointer) => pointer::decode(json, pointer),
            None => from_slice(json).map_err(|error| explain(&error)),
        };
        decoded.map_err(|problem| {
            let problem = format!("holds {}: {problem}{}", text::excerpt(value), advice(value));
            match &self.field {
                Some(field) => CodecError::in_field(field, problem),
                // Its name may be data, such as a row's key, and names go into the log.
                None => CodecError::new(format!("the entry's only field {problem}")),
            }
        })
    }

    fn __layout(&self) -> Layout {
        Layout { pointer: self.pointer.clone(), ..Layout::of("Json", "application/json", self.field.as_deref()) }
    }
}

impl<T: Serialize + ?Sized> Encode<T> for Json {
    fn encode(&self, value: &T) -> Result<Message, CodecError> {
        let (Some(field), None) = (&self.field, &self.pointer) else {
            return Err(CodecError::new(
                "`pointer` and `only_field` only decode; encode the whole document with `Json::field`",
            ));
        };
        let json = serde_json::to_vec(value)
            .map_err(|error| CodecError::in_field(field, format!("cannot be written as JSON: {error}")))?;
        Ok(Message::new().field(field, json))
    }
}

/// A channel's default codec: the raw message for an `Entry`, and JSON for any other payload.
pub struct JsonOrEntry(Json);

impl Default for JsonOrEntry {
    fn default() -> Self {
        Self(Json::field("payload"))
    }
}

#[diagnostic::do_not_recommend]
impl<T: DeserializeOwned> Codec<T> for JsonOrEntry {
    fn decode(&self, entry: &Entry) -> Result<T, CodecError> {
        self.0.decode(entry)
    }

    fn __layout(&self) -> Layout {
        Codec::<T>::__layout(&self.0)
    }
}

#[diagnostic::do_not_recommend]
impl Codec<Entry> for JsonOrEntry {
    fn decode(&self, entry: &Entry) -> Result<Entry, CodecError> {
        Ok(entry.clone())
    }
}

fn only_value(entry: &Entry) -> Result<&[u8], CodecError> {
    let mut fields = entry.fields();
    match (fields.next(), fields.next()) {
        (Some((_, value)), None) => Ok(value),
        _ => Err(CodecError::new(format!(
            "`Json::only_field()` needs exactly one field, and the entry has {}; name one with `Json::field`",
            super::names(entry)
        ))),
    }
}

/// .NET and PowerShell put a byte order mark before their JSON.
pub(super) fn without_bom(json: &[u8]) -> &[u8] {
    json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json)
}

/// The most `[]` that are read as maps in one entry, since it is decoded again for each.
pub(super) const MAX_EMPTY_MAPS: usize = 256;

/// As serde_json's, but a map may be `[]`, which is how PHP writes an empty one.
pub(super) fn from_slice<T: DeserializeOwned>(json: &[u8]) -> serde_json::Result<T> {
    let (mut json, mut left) = (Cow::Borrowed(json), MAX_EMPTY_MAPS);
    loop {
        let result = serde_json::from_slice(&json);
        match result.as_ref().err().and_then(|error| find_empty_map(&json, error)) {
            Some(offset) if left > 0 => (json, left) = (with_empty_map(&json, offset).into(), left - 1),
            _ => return result,
        }
    }
}

/// Where the `[]` begins, if this error is about one that stands for a map.
pub(super) fn find_empty_map(json: &[u8], error: &serde_json::Error) -> Option<usize> {
    error.to_string().starts_with("invalid type: sequence, expected a map").then_some(())?;
    let lines_before = json.split_inclusive(|byte| *byte == b'\n').take(error.line().checked_sub(1)?);
    let offset = lines_before.map(<[u8]>::len).sum::<usize>() + error.column();
    json.get(offset..)?.starts_with(b"[]").then_some(offset)
}

pub(super) fn with_empty_map(json: &[u8], offset: usize) -> Vec<u8> {
    [&json[..offset], b"{}", &json[offset + 2..]].concat()
}

pub(super) fn explain(error: &serde_json::Error) -> String {
    let message = error.to_string();
    if message.starts_with("recursion limit exceeded") {
        "its JSON is nested deeper than the limit of 127 levels".to_owned()
    } else if error.is_data() {
        super::fields::shorten(message)
    } else {
        format!("expected JSON text ({message})")
    }
}

/// Advice for a refused value that is nearly the JSON that was expected.
pub(super) fn advice(value: &[u8]) -> &'static str {
    let (value, is_json) =
        (without_bom(value).trim_ascii(), |json: &str| serde_json::from_str::<IgnoredAny>(json).is_ok());
    let text = str::from_utf8(value).unwrap_or_default();
    if text.starts_with('"') && is_json(text) {
        "; it is a JSON string, as if it were encoded once too often: take a `String` and parse that, or mend the producer"
    } else if text.starts_with(['{', '['])
        && !is_json(text)
        && is_json(&text.replace("NaN", "0").replace("Infinity", "0"))
    {
        "; JSON has no NaN or Infinity: have the producer write null, or read the text as a `String` field or with your \
         own `Codec`"
    } else if text.starts_with("s:") && text.ends_with("\";") {
        "; PHP has serialized it: set the option `serializer` of the producer's Redis connection to 0"
    } else if text == "default" {
        "; if it is a tombstone from Debezium, add `.null_value(\"default\")` and take an `Option`"
    } else {
        ""
    }
}
