//! One pass of serde over an entry.

use std::cell::Cell;

use serde::de::value::MapAccessDeserializer;
use serde::de::{DeserializeSeed, Deserializer, MapAccess, Visitor};

use super::fault::{Fault, Place};
use super::reading::Reading;
use super::value::Value;

pub(super) struct Pass<'a, 'de, I> {
    fields: I,
    /// By position. Fields beyond it are read as text.
    readings: &'a [Reading],
    tag: &'a Cell<&'de str>,
    in_struct: bool,
    /// How many fields have been handed out.
    taken: usize,
    value: &'de [u8],
}

/// Empty values would all have one address. Each borrows its name's, so that a fault can be traced to it.
#[inline]
pub(super) fn addressable<'de>((name, value): (&'de [u8], &'de [u8])) -> &'de [u8] {
    if value.is_empty() { &name[..0] } else { value }
}

impl<'a, 'de, I: Iterator<Item = (&'de [u8], &'de [u8])>> Pass<'a, 'de, I> {
    #[inline]
    pub(super) fn new(fields: I, readings: &'a [Reading], tag: &'a Cell<&'de str>) -> Self {
        Self { fields, readings, tag, in_struct: false, taken: 0, value: &[] }
    }

    #[inline]
    fn decode<S: DeserializeSeed<'de>>(&self, seed: S, bytes: &'de [u8], reading: Reading) -> Result<S::Value, Fault> {
        let position = self.taken.saturating_sub(1);
        seed.deserialize(Value { position, bytes, reading, in_struct: self.in_struct, tag: self.tag })
            .map_err(|fault| Fault { place: Place::Field(position), ..fault })
    }
}

impl<'de, I: Iterator<Item = (&'de [u8], &'de [u8])>> MapAccess<'de> for Pass<'_, 'de, I> {
    type Error = Fault;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Fault> {
        let Some(field) = self.fields.next() else { return Ok(None) };
        self.taken += 1;
        self.value = addressable(field);
        let position = self.taken - 1;
        let name = Name { position, bytes: field.0, in_struct: self.in_struct };
        seed.deserialize(name).map(Some).map_err(|fault| Fault { place: Place::Field(position), ..fault })
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Fault> {
        let reading = self.readings.get(self.taken.saturating_sub(1)).copied();
        self.decode(seed, self.value, reading.unwrap_or(Reading::Text))
    }
}

macro_rules! not_an_entry {
    ($($method:ident($($type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $(_: $type,)* visitor: V) -> Result<V::Value, Fault> {
            let expected: &dyn serde::de::Expected = &visitor;
            let way_out = "take a struct or a map, or set `codec = Json::field(..)`";
            Err(Fault::new(Place::Whole, format!("an entry's fields cannot be read as {expected}; {way_out}")))
        }
    )*};
}

impl<'de, I: Iterator<Item = (&'de [u8], &'de [u8])>> Deserializer<'de> for Pass<'_, 'de, I> {
    type Error = Fault;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_map(self)
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_map(Self { in_struct: true, ..self })
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_enum(MapAccessDeserializer::new(self))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! { map identifier ignored_any }

    not_an_entry! {
        deserialize_bool() deserialize_char() deserialize_str() deserialize_string() deserialize_bytes()
        deserialize_byte_buf() deserialize_f32() deserialize_f64() deserialize_u8() deserialize_u16() deserialize_u32()
        deserialize_u64() deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_seq()
        deserialize_tuple(usize) deserialize_tuple_struct(&'static str, usize)
    }
}

/// A field's name: an identifier for a struct, and a value like any other for a map's key.
struct Name<'de> {
    position: usize,
    bytes: &'de [u8],
    in_struct: bool,
}

macro_rules! as_value {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, Fault> {
            let Self { position, bytes, in_struct } = self;
            Value { position, bytes, in_struct, reading: Reading::Text, tag: &Cell::new("") }
                .$method($($argument,)* visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for Name<'de> {
    type Error = Fault;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match str::from_utf8(self.bytes) {
            Ok(name) => visitor.visit_borrowed_str(name),
            Err(_) => visitor.visit_borrowed_bytes(self.bytes),
        }
    }

    serde::forward_to_deserialize_any! {
        identifier ignored_any str string char option unit unit_struct seq tuple tuple_struct map struct f32 f64
    }

    as_value! {
        deserialize_bool() deserialize_bytes() deserialize_byte_buf()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_newtype_struct(name: &'static str)
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }
}
