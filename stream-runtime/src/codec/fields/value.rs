//! Decodes one field's value as the type that asks for it.

use serde::de::value::{BorrowedStrDeserializer, MapDeserializer};
use serde::de::{Deserializer, Expected, Visitor};

use super::de::Notes;
use super::fault::{self, Fault, Place};
use super::path;
use super::reading::{self, Reading};
use crate::codec::json;

pub(super) const NOT_UTF8: &str = "it is not UTF-8; take binary data as `serde_bytes::ByteBuf`";

pub(super) struct Value<'a, 'de> {
    pub(super) position: usize,
    pub(super) name: &'de [u8],
    pub(super) bytes: &'de [u8],
    pub(super) reading: Reading,
    /// The payload is a plain struct, so serde is not collecting values for later.
    pub(super) in_struct: bool,
    pub(super) notes: &'a Notes<'de>,
}

impl<'de> Value<'_, 'de> {
    fn fault(&self, problem: impl std::fmt::Display) -> Fault {
        Fault::new(Place::Field(self.position), problem)
    }

    #[inline]
    fn text(&self) -> Result<&'de str, Fault> {
        str::from_utf8(self.bytes).map_err(|_| self.fault(NOT_UTF8))
    }

    #[inline]
    fn parse<T>(&self, parse: impl Fn(&str) -> Option<T>, expected: &str) -> Result<T, Fault> {
        parse(self.text()?).ok_or_else(|| self.fault(format_args!("expected {expected}")))
    }

    fn json<T>(
        &self,
        read: impl FnOnce(&mut serde_json::Deserializer<serde_json::de::SliceRead<'de>>) -> serde_json::Result<T>,
    ) -> Result<T, Fault> {
        let mut json = serde_json::Deserializer::from_slice(json::without_bom(self.bytes));
        read(&mut json).and_then(|value| json.end().map(|()| value)).map_err(|error| {
            let empty_map = json::find_empty_map(json::without_bom(self.bytes), &error);
            self.notes.empty_map.set(empty_map.map(|offset| (self.position, offset)));
            self.fault(json::explain(&error))
        })
    }

    #[inline]
    fn is_nested(&self) -> bool {
        matches!(json::without_bom(self.bytes).trim_ascii_start().first(), Some(b'{' | b'['))
    }
}

macro_rules! parsed {
    ($($method:ident $visit:ident $parse:ident $expected:literal,)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
            visitor.$visit(self.parse(reading::$parse, $expected)?)
        }
    )*};
}

macro_rules! nested {
    ($($method:ident($($argument:ident: $type:ty),*),)*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, Fault> {
            let expected = (self.reading == Reading::Probe).then(|| (&visitor as &dyn Expected).to_string());
            self.json(|json| json.$method($($argument,)* visitor)).map_err(|fault| Fault { expected, ..fault })
        }
    )*};
}

impl<'de> Deserializer<'de> for Value<'_, 'de> {
    type Error = Fault;

    parsed! {

        deserialize_u8 visit_u8 integer "u8",
        deserialize_u16 visit_u16 integer "u16",
        deserialize_u32 visit_u32 integer "u32",
        deserialize_u64 visit_u64 integer "u64",
        deserialize_u128 visit_u128 integer "u128",
        deserialize_i8 visit_i8 integer "i8",
        deserialize_i16 visit_i16 integer "i16",
        deserialize_i32 visit_i32 integer "i32",
        deserialize_i64 visit_i64 integer "i64",
        deserialize_i128 visit_i128 integer "i128",
        deserialize_f32 visit_f32 float "f32",
        deserialize_f64 visit_f64 float "f64",
    }

    nested! {
        deserialize_seq(),
        deserialize_map(),
        deserialize_unit(),
        deserialize_unit_struct(name: &'static str),
        deserialize_tuple(length: usize),
        deserialize_tuple_struct(name: &'static str, length: usize),
        deserialize_struct(name: &'static str, fields: &'static [&'static str]),
    }

    #[inline]
    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        // PHP writes false as nothing. By now an `Option` has had the chance to take that as `None`.
        if self.bytes.is_empty() && matches!(self.reading, Reading::Absent | Reading::Bool) {
            return visitor.visit_bool(false);
        }
        visitor.visit_bool(self.parse(reading::boolean, "a boolean: true, false, 1 or 0")?)
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        // A value that serde collects for later may be meant for a `String`, which must get JSON as text.
        let collected = || !self.in_struct && std::any::type_name::<V>().contains("ContentVisitor");
        if !self.notes.collected_a_field.get() && collected() {
            self.notes.collected_a_field.set(true);
        }
        if path::has_separator(self.name) && collected() {
            self.notes.passed_over_a_path.set(true);
        }
        match self.reading {
            Reading::Text if self.is_nested() && !collected() && Reading::Json.fits(self.bytes) => {
                self.json(|json| json.deserialize_any(visitor))
            }
            Reading::Text => match str::from_utf8(self.bytes) {
                Ok(text) => visitor.visit_borrowed_str(text),
                Err(_) => visitor.visit_borrowed_bytes(self.bytes),
            },
            Reading::Bool => self.deserialize_bool(visitor),
            Reading::Integer if self.bytes.contains(&b'-') => self.deserialize_i64(visitor),
            Reading::Integer => self.deserialize_u64(visitor),
            Reading::Float => self.deserialize_f64(visitor),
            Reading::Json => self.json(|json| json.deserialize_any(visitor)),
            Reading::Bytes => visitor.visit_borrowed_bytes(self.bytes),
            Reading::Absent => visitor.visit_unit(),
            Reading::EmptyMap => visitor.visit_map(MapDeserializer::new(std::iter::empty::<((), ())>())),
            Reading::Probe => visitor.visit_f64(fault::probe(self.position)),
            Reading::Garbage => visitor.visit_borrowed_bytes(&[0xff]),
        }
    }

    #[inline]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.text() {
            Ok(text) if self.reading != Reading::Bytes => visitor.visit_borrowed_str(text),
            // A UUID asks for text, and takes its 16 bytes too.
            _ if self.bytes.len() == reading::UUID_BYTES => visitor.visit_borrowed_bytes(self.bytes),
            _ => Err(self.fault(NOT_UTF8)),
        }
    }

    #[inline]
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_str(visitor)
    }

    fn deserialize_char<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_str(visitor)
    }

    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.notes.tag.set(self.text()?.trim());
        visitor.visit_borrowed_str(self.notes.tag.get())
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_borrowed_bytes(self.bytes)
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_bytes(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        if self.reading == Reading::Absent { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        let text = self.text()?;
        if variants.contains(&text) {
            visitor.visit_enum(BorrowedStrDeserializer::new(text))
        } else if text.trim_start().starts_with(['{', '"']) {
            self.json(|json| json.deserialize_enum(name, variants, visitor))
        } else {
            visitor.visit_enum(BorrowedStrDeserializer::new(text.trim()))
        }
    }

    #[inline]
    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        if path::has_separator(self.name) {
            self.notes.passed_over_a_path.set(true);
        }
        self.notes.ignored_a_field.set(true);
        if self.is_nested() || super::misplaced::may_be_packed(self.bytes) {
            self.notes.ignored_a_document.set(true);
        }
        visitor.visit_unit()
    }
}
