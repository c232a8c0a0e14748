//! The members of the JSON objects that fields hold. Numbers keep their digits, and members their order.

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| object.next_entry().transpose()).collect()
    }
}

/// The members of an object as they are written, with any that are repeated. `None` if it is no object.
#[allow(unreachable_pub, reason = "only some features export it")]
pub fn members(json: &str) -> Option<Vec<(String, &RawValue)>> {
    let mut reader = serde_json::Deserializer::from_str(json.trim_start_matches('\u{feff}'));
    reader.deserialize_map(Members).ok().filter(|_| reader.end().is_ok())
}

pub(crate) fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// Takes each member's name, and its value as JSON.
pub(crate) fn object(members: impl IntoIterator<Item = (String, String)>) -> String {
    let members = members.into_iter().map(|(name, value)| format!("{}:{value}", quoted(&name)));
    format!("{{{}}}", Vec::from_iter(members).join(","))
}

/// A string's text, or any other value as it is written.
pub(crate) fn text_of(value: &RawValue) -> String {
    serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().to_owned())
}

/// What is left of a path such as `customer.email` below the member or the field with this name.
pub(crate) fn below<'a>(path: &'a str, name: &str) -> Option<&'a str> {
    path.strip_prefix(name)?.strip_prefix('.')
}

pub(crate) fn member<'a>(json: &'a str, path: &str) -> Option<&'a RawValue> {
    let find = |(name, value): (String, &'a RawValue)| match name == path {
        true => Some(value),
        false => member(value.get(), below(path, &name)?),
    };
    members(json)?.into_iter().find_map(find)
}

/// Sets, adds or removes a member. A string stays a string, and anything else is read as JSON if it is that.
pub(crate) fn with_member(json: &str, path: &str, new: Option<&str>) -> Option<String> {
    let written = |text: &str, was_string: bool| match !was_string && serde_json::from_str::<&RawValue>(text).is_ok() {
        true => text.to_owned(),
        false => quoted(text),
    };
    let (mut changed, mut is_found) = (Vec::new(), false);
    for (name, value) in members(json)? {
        let inner = below(path, &name).and_then(|rest| with_member(value.get(), rest, new));
        is_found |= name == path || inner.is_some();
        let value = match name == path {
            true => new.map(|text| written(text, value.get().starts_with('"'))),
            false => Some(inner.unwrap_or_else(|| value.get().to_owned())),
        };
        changed.extend(value.map(|value| (name, value)));
    }
    if !is_found {
        changed.push((path.to_owned(), written(new?, false)));
    }
    Some(object(changed))
}
