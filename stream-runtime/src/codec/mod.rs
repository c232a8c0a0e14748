//! From an entry's fields to a typed payload, and back.

mod fast_stream;
mod fields;
mod json;
mod message;
#[cfg(feature = "msgpack")]
mod message_pack;
mod outputs;
mod pointer;
#[cfg(feature = "protobuf")]
mod protobuf;
#[cfg(test)]
mod tests;

use std::fmt;

pub use self::fast_stream::FastStream;
pub use self::fields::Fields;
pub use self::json::{Json, JsonOrEntry};
pub use self::message::Message;
#[cfg(feature = "msgpack")]
pub use self::message_pack::MessagePack;
pub use self::outputs::When;
pub(crate) use self::outputs::{Action, ChildOutcome, Destination, MAX_SCRIPT_FIELDS, Outputs};
#[cfg(feature = "protobuf")]
pub use self::protobuf::Protobuf;
use crate::entry::Entry;

/// Turns an entry into a handler's payload. It need not use serde.
///
/// An entry that a codec refuses, or panics on, is dead-lettered at once.
///
/// ```
/// use stream_runtime::{Codec, CodecError, Entry};
///
/// struct Csv;
///
/// impl Codec<Vec<String>> for Csv {
///     fn decode(&self, entry: &Entry) -> Result<Vec<String>, CodecError> {
///         let line = entry.get("line").ok_or_else(|| CodecError::in_field("line", "is missing"))?;
///         Ok(String::from_utf8_lossy(line).split(',').map(str::to_owned).collect())
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot decode the payload `{T}`",
    label = "the first argument is the payload",
    note = "add `#[derive(serde::Deserialize)]` to `{T}`, take the raw `Entry`, or set `codec` to a `Codec<{T}>`",
    note = "`State<T>` and the like come after the payload; for JSON take the type itself, with `codec = Json::field(\"payload\")`"
)]
pub trait Codec<T>: Send + Sync + 'static {
    /// Decodes one entry.
    fn decode(&self, entry: &Entry) -> Result<T, CodecError>;

    /// The names and values of headers that the producer has packed into the entry in a way of its own.
    ///
    /// [`Delivery::header`](crate::Delivery::header) offers them beside ordinary headers, and the builder's `propagate`
    /// passes them on. There are none by default.
    fn headers(&self, _entry: &Entry) -> Vec<(String, String)> {
        Vec::new()
    }

    #[doc(hidden)]
    fn __layout(&self) -> Layout {
        Layout::default()
    }
}

/// Where and how a codec of ours finds the payload, for the AsyncAPI document.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Layout {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) codec: Option<&'static str>,
    #[serde(skip)]
    #[allow(dead_code, reason = "only the feature `asyncapi` reads it")]
    pub(crate) content_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    field: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pointer: Option<String>,
}

impl Layout {
    fn of(codec: &'static str, content_type: &'static str, field: Option<&str>) -> Self {
        Self { codec: Some(codec), content_type: Some(content_type), field: field.map(str::to_owned), pointer: None }
    }
}

/// The value of a field that the entry must have exactly once.
fn value_of<'a>(entry: &'a Entry, field: &str) -> Result<&'a [u8], CodecError> {
    let mut values = entry.fields().filter(|(name, _)| *name == field.as_bytes());
    let (_, value) = values.next().ok_or_else(|| CodecError::missing(field, entry))?;
    if values.next().is_some() { Err(CodecError::in_field(field, "is repeated")) } else { Ok(value) }
}

/// The names of an entry's first fields, for an error.
fn names(entry: &Entry) -> String {
    let name = |(name, _)| format!("`{}`", crate::support::text::cut(String::from_utf8_lossy(name).into_owned(), 64));
    let mut present: Vec<_> = entry.fields().take(20).map(name).collect();
    if entry.fields().nth(20).is_some() {
        present.push("and more".to_owned());
    }
    if present.is_empty() { "no fields".to_owned() } else { present.join(", ") }
}

/// Turns a value into the fields of a new entry: the writing half of a [`Codec`].
pub trait Encode<T: ?Sized> {
    /// Encodes one value.
    fn encode(&self, value: &T) -> Result<Message, CodecError>;
}

/// An entry could not be decoded, or a value could not be encoded.
///
/// The text may quote the payload. It goes into the dead letter, and the log gets only the field's name.
#[derive(Clone, Debug)]
pub struct CodecError {
    field: Option<String>,
    problem: String,
}

impl CodecError {
    /// A problem with the entry as a whole.
    pub fn new(problem: impl fmt::Display) -> Self {
        Self { field: None, problem: problem.to_string() }
    }

    /// A problem with one field.
    pub fn in_field(field: impl Into<String>, problem: impl fmt::Display) -> Self {
        Self { field: Some(field.into()), problem: problem.to_string() }
    }

    /// The field at fault, if one is.
    pub fn field(&self) -> Option<&str> {
        self.field.as_deref()
    }

    /// The error without any payload values, which is safe to log.
    pub(crate) fn without_values(&self) -> String {
        match &self.field {
            Some(field) => format!("field `{}` cannot be decoded", field.escape_debug()),
            None => "the entry cannot be decoded".to_owned(),
        }
    }

    fn missing(field: &str, entry: &Entry) -> Self {
        Self::in_field(field, format!("is missing; the entry has {}", names(entry)))
    }
}

impl fmt::Display for CodecError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.field {
            Some(field) => write!(f, "field `{field}` {}", self.problem),
            None => f.write_str(&self.problem),
        }
    }
}

impl std::error::Error for CodecError {}
