//! Writes a struct or map as flat fields: scalars as text, nested values as JSON, and `None` not at all.

use std::fmt::{self, Display};
use std::io::Write as _;

use serde::ser::{self, Impossible, Serialize, Serializer};

use crate::codec::{CodecError, Message};
use crate::entry;

pub(super) fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Message, CodecError> {
    let mut writer = Writer { message: Message::with_capacity(128), name: Vec::new(), value: Vec::with_capacity(32) };
    match value.serialize(&mut writer) {
        Ok(()) => Ok(writer.message),
        Err(Stop::Failed(error)) => Err(error),
        Err(Stop::Nested) => Err(CodecError::new(
            "only a struct, a map or an enum with `#[serde(tag = \"..\")]` can be written as fields; \
             wrap the value in a struct, or encode it with `Json::field(..)`",
        )),
    }
}

#[derive(Debug)]
enum Stop {
    /// The value does not have the shape that this serializer writes.
    Nested,
    Failed(CodecError),
}

impl Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nested => f.write_str("a nested value"),
            Self::Failed(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for Stop {}

impl ser::Error for Stop {
    fn custom<T: Display>(problem: T) -> Self {
        Self::Failed(CodecError::new(problem))
    }
}

macro_rules! refuse {
    ($($method:ident($($type:ty),*) -> $ok:ty;)*) => {$(
        fn $method(self, $(_: $type),*) -> Result<$ok, Stop> {
            Err(Stop::Nested)
        }
    )*};
}

macro_rules! refuse_sequences_and_variants {
    () => {
        type SerializeSeq = Impossible<Self::Ok, Stop>;
        type SerializeTuple = Impossible<Self::Ok, Stop>;
        type SerializeTupleStruct = Impossible<Self::Ok, Stop>;
        type SerializeTupleVariant = Impossible<Self::Ok, Stop>;
        type SerializeStructVariant = Impossible<Self::Ok, Stop>;

        refuse! {
            serialize_seq(Option<usize>) -> Self::SerializeSeq;
            serialize_tuple(usize) -> Self::SerializeTuple;
            serialize_tuple_struct(&'static str, usize) -> Self::SerializeTupleStruct;
            serialize_tuple_variant(&'static str, u32, &'static str, usize) -> Self::SerializeTupleVariant;
            serialize_struct_variant(&'static str, u32, &'static str, usize) -> Self::SerializeStructVariant;
        }

        fn serialize_newtype_variant<T: ?Sized>(self, _: &str, _: u32, _: &str, _: &T) -> Result<Self::Ok, Stop> {
            Err(Stop::Nested)
        }

        fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Result<Self::Ok, Stop> {
            value.serialize(self)
        }
    };
}

struct Writer {
    message: Message,
    name: Vec<u8>,
    value: Vec<u8>,
}

impl Writer {
    fn field<T: Serialize + ?Sized>(&mut self, name: &[u8], value: &T) -> Result<(), Stop> {
        let failed = |problem: &dyn Display| {
            Stop::Failed(CodecError::in_field(String::from_utf8_lossy(name), format!("cannot be written: {problem}")))
        };
        if entry::is_reserved(name) {
            return Err(failed(&"the runtime uses that name; rename the field"));
        }
        self.value.clear();
        match value.serialize(Scalar(&mut self.value)) {
            Ok(Written::Nothing) => return Ok(()),
            Ok(Written::Text) => {}
            Err(Stop::Nested) => serde_json::to_writer(&mut self.value, value).map_err(|error| failed(&error))?,
            Err(Stop::Failed(error)) => return Err(failed(&error)),
        }
        self.message.push(name, &self.value);
        Ok(())
    }
}

impl Serializer for &mut Writer {
    type Ok = ();
    type Error = Stop;
    type SerializeMap = Self;
    type SerializeStruct = Self;

    refuse_sequences_and_variants!();

    refuse! {
        serialize_bool(bool) -> (); serialize_char(char) -> (); serialize_str(&str) -> (); serialize_bytes(&[u8]) -> ();
        serialize_u8(u8) -> (); serialize_u16(u16) -> (); serialize_u32(u32) -> (); serialize_u64(u64) -> ();
        serialize_i8(i8) -> (); serialize_i16(i16) -> (); serialize_i32(i32) -> (); serialize_i64(i64) -> ();
        serialize_f32(f32) -> (); serialize_f64(f64) -> (); serialize_none() -> ();
        serialize_unit_variant(&'static str, u32, &'static str) -> ();
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<(), Stop> {
        value.serialize(self)
    }

    fn serialize_unit(self) -> Result<(), Stop> {
        Ok(())
    }

    fn serialize_unit_struct(self, _: &str) -> Result<(), Stop> {
        Ok(())
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Self, Stop> {
        Ok(self)
    }

    fn serialize_struct(self, _: &str, _: usize) -> Result<Self, Stop> {
        Ok(self)
    }
}

impl ser::SerializeStruct for &mut Writer {
    type Ok = ();
    type Error = Stop;

    fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> Result<(), Stop> {
        self.field(name.as_bytes(), value)
    }

    fn end(self) -> Result<(), Stop> {
        Ok(())
    }
}

impl ser::SerializeMap for &mut Writer {
    type Ok = ();
    type Error = Stop;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Stop> {
        self.name.clear();
        match key.serialize(Scalar(&mut self.name)) {
            Ok(Written::Text) => Ok(()),
            _ => Err(ser::Error::custom("a map's keys become field names, so they must be text or numbers")),
        }
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Stop> {
        let name = std::mem::take(&mut self.name);
        self.field(&name, value)
    }

    fn end(self) -> Result<(), Stop> {
        Ok(())
    }
}

enum Written {
    Text,
    Nothing,
}

struct Scalar<'a>(&'a mut Vec<u8>);

macro_rules! integers {
    ($($method:ident($type:ty))*) => {$(
        fn $method(self, number: $type) -> Result<Written, Stop> {
            self.serialize_str(itoa::Buffer::new().format(number))
        }
    )*};
}

macro_rules! floats {
    ($($method:ident($type:ty))*) => {$(
        fn $method(self, number: $type) -> Result<Written, Stop> {
            // JSON's form is the shortest that reads back exactly, but it has no infinity.
            if number.is_finite() { Err(Stop::Nested) } else { self.collect_str(&number) }
        }
    )*};
}

impl Serializer for Scalar<'_> {
    type Ok = Written;
    type Error = Stop;
    type SerializeMap = Impossible<Written, Stop>;
    type SerializeStruct = Impossible<Written, Stop>;

    refuse_sequences_and_variants!();

    refuse! {
        serialize_bool(bool) -> Written;
        serialize_unit() -> Written;
        serialize_unit_struct(&'static str) -> Written;
        serialize_map(Option<usize>) -> Self::SerializeMap;
        serialize_struct(&'static str, usize) -> Self::SerializeStruct;
    }

    integers! {
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64) serialize_u128(u128)
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_i128(i128)
    }

    floats! { serialize_f32(f32) serialize_f64(f64) }

    fn serialize_bytes(self, bytes: &[u8]) -> Result<Written, Stop> {
        self.0.extend_from_slice(bytes);
        Ok(Written::Text)
    }

    fn serialize_str(self, text: &str) -> Result<Written, Stop> {
        self.serialize_bytes(text.as_bytes())
    }

    fn serialize_char(self, character: char) -> Result<Written, Stop> {
        self.collect_str(&character)
    }

    fn collect_str<T: Display + ?Sized>(self, value: &T) -> Result<Written, Stop> {
        write!(self.0, "{value}").map(|()| Written::Text).map_err(ser::Error::custom)
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Result<Written, Stop> {
        self.serialize_str(variant)
    }

    fn serialize_none(self) -> Result<Written, Stop> {
        Ok(Written::Nothing)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<Written, Stop> {
        match value.serialize(self)? {
            Written::Nothing => Err(ser::Error::custom("`Some(None)` would be read as `None`; use an enum")),
            Written::Text => Ok(Written::Text),
        }
    }
}
