//! Decodes the part of a JSON document that a JSON Pointer names.
//!
//! The rest of the document is skipped and never built, so it costs no memory and may be nested to any depth.

use std::borrow::Cow;
use std::fmt;

use serde::Deserializer;
use serde::de::{DeserializeOwned, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::json::{explain, from_slice};
use crate::support::text;

const LISTED_KEYS: usize = 12;

/// The error is a problem that can follow the field's name.
pub(super) fn decode<T: DeserializeOwned>(json: &[u8], pointer: &str) -> Result<T, String> {
    match find(json, pointer)? {
        Some(part) => decode_part(&part).map_err(|problem| format!("at `{pointer}`, {problem}")),
        None => serde_json::from_str("null")
            .map_err(|_| format!("there is a `null` on the way to `{pointer}`; take an `Option` to accept that")),
    }
}

/// The text of the part, or `None` if a value on the way to it is `null`.
pub(super) fn find<'a>(json: &'a [u8], pointer: &str) -> Result<Option<Cow<'a, str>>, String> {
    let whole: &RawValue = serde_json::from_slice(json).map_err(|error| explain(&error))?;
    let mut part = Cow::Borrowed(whole.get());
    for token in pointer.split('/').skip(1) {
        if let Some(inner) = json_in_string(&part) {
            part = Cow::Owned(inner);
        }
        if part == "null" {
            return Ok(None);
        }
        let key = token.replace("~1", "/").replace("~0", "~");
        let nothing = |found| format!("the pointer `{pointer}` finds nothing: `{token}` is not in {found}");
        part = match part {
            Cow::Borrowed(text) => Cow::Borrowed(child(text, &key).map_err(nothing)?),
            Cow::Owned(text) => Cow::Owned(child(&text, &key).map_err(nothing)?.to_owned()),
        };
    }
    Ok(Some(part))
}

/// Decodes JSON as it is or, if the payload is no string, the JSON that it holds as a string.
fn decode_part<T: DeserializeOwned>(part: &str) -> Result<T, String> {
    let or_inner = |error| from_slice(json_in_string(part).ok_or(error)?.as_bytes());
    from_slice(part.as_bytes()).or_else(or_inner).map_err(|error| explain(&error))
}

fn json_in_string(part: &str) -> Option<String> {
    let inner: String = serde_json::from_str(part).ok()?;
    Some(serde_json::from_str::<&RawValue>(&inner).ok()?.get().to_owned())
}

/// The error says what there is in its place.
fn child<'a>(parent: &'a str, key: &str) -> Result<&'a str, String> {
    let found = serde_json::Deserializer::from_str(parent).deserialize_any(Child(key));
    found.unwrap_or_else(|_| Err(format!("the plain value {}", text::excerpt(parent.as_bytes()))))
}

struct Child<'k>(&'k str);

impl<'de> Visitor<'de> for Child<'_> {
    type Value = Result<&'de str, String>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or a list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let (mut found, mut others) = (None, Vec::new());
        while let Some((key, value)) = object.next_entry::<String, &RawValue>()? {
            if key == self.0 {
                found = Some(value.get());
            } else if others.len() < LISTED_KEYS {
                others.push(key);
            }
        }
        Ok(found.ok_or_else(|| {
            let keys = Vec::from_iter(others.iter().map(|key| text::excerpt(key.as_bytes())));
            format!("the object whose first keys are [{}]", keys.join(", "))
        }))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let (wanted, mut found, mut length) = (self.0.parse().ok(), None, 0_usize);
        while let Some(item) = list.next_element::<&RawValue>()? {
            if wanted == Some(length) {
                found = Some(item.get());
            }
            length += 1;
        }
        Ok(found.ok_or_else(|| format!("the list of {length} items")))
    }
}
