//! One pass of serde over an entry.

use std::cell::Cell;

use serde::de::value::{BorrowedStrDeserializer, MapAccessDeserializer};
use serde::de::{DeserializeSeed, Deserializer, MapAccess, Visitor};

use super::fault::{Fault, Place};
use super::reading::Reading;
use super::roots::Roots;
use super::tree::{Level, Members};
use super::value::Value;

/// A name and its value.
pub(super) type Field<'de> = (&'de [u8], &'de [u8]);

/// What a pass finds out on its way.
#[derive(Default)]
pub(super) struct Notes<'de> {
    /// The variant of a tagged enum.
    pub(super) tag: Cell<&'de str>,
    /// Those of the payload, if it is a plain struct.
    pub(super) struct_fields: Cell<Option<&'static [&'static str]>>,
    /// A path was ignored, or collected for later.
    pub(super) passed_over_a_path: Cell<bool>,
    pub(super) ignored_a_document: Cell<bool>,
    pub(super) ignored_a_field: Cell<bool>,
    /// serde has collected a value for later, as it does for a tagged enum or a flattened struct.
    pub(super) collected_a_field: Cell<bool>,
    /// The position of a field, and where in its JSON a `[]` stands for a map.
    pub(super) empty_map: Cell<Option<(usize, usize)>>,
}

pub(super) struct Pass<'a, 'de, I> {
    fields: I,
    /// By position. Fields beyond it are read as text.
    readings: &'a [Reading],
    /// With these, they decide what is offered in place of `fields`.
    roots: Option<&'a Roots<'de>>,
    notes: &'a Notes<'de>,
    in_struct: bool,
    /// The struct's fields after the last one that came in its place.
    expected: &'static [&'static str],
    /// How many fields have been handed out.
    taken: usize,
    current: Field<'de>,
}

/// Empty values would all have one address. Each borrows its name's, so that a fault can be traced to it.
#[inline]
pub(super) fn addressable<'de>((name, value): (&'de [u8], &'de [u8])) -> &'de [u8] {
    if value.is_empty() { &name[..0] } else { value }
}

impl<'a, 'de, I: Iterator<Item = (&'de [u8], &'de [u8])>> Pass<'a, 'de, I> {
    #[inline]
    pub(super) fn new(
        fields: I,
        readings: &'a [Reading],
        roots: Option<&'a Roots<'de>>,
        notes: &'a Notes<'de>,
    ) -> Self {
        Self { fields, readings, roots, notes, in_struct: false, expected: &[], taken: 0, current: (&[], &[]) }
    }

    #[inline]
    fn visit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        let Self { readings, notes, in_struct, .. } = self;
        match self.roots {
            None => visitor.visit_map(self),
            Some(roots) => {
                visitor.visit_map(Members::new(Level { readings, notes, in_struct, depth: 0 }, roots.members()))
            }
        }
    }
}

impl<'de, I: Iterator<Item = (&'de [u8], &'de [u8])>> MapAccess<'de> for Pass<'_, 'de, I> {
    type Error = Fault;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Fault> {
        let Some(field) = self.fields.next() else { return Ok(None) };
        self.taken += 1;
        self.current = field;
        // Producers mostly keep the struct's order, and comparing with its name is quicker than checking for UTF-8.
        if let [name, others @ ..] = self.expected
            && name.as_bytes() == field.0
        {
            self.expected = others;
            return seed.deserialize(BorrowedStrDeserializer::new(name)).map(Some);
        }
        Name { position: self.taken - 1, bytes: field.0, in_struct: self.in_struct }.decode(seed).map(Some)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Fault> {
        let (position, Self { in_struct, notes, current, .. }) = (self.taken.saturating_sub(1), &*self);
        let reading = self.readings.get(position).copied().unwrap_or(Reading::Text);
        let value =
            Value { position, name: current.0, bytes: addressable(*current), reading, in_struct: *in_struct, notes };
        seed.deserialize(value).map_err(|fault| Fault { place: Place::Field(position), ..fault })
    }
}

macro_rules! not_an_entry {
    ($($method:ident($($type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $(_: $type,)* visitor: V) -> Result<V::Value, Fault> {
            let expected: &dyn serde::de::Expected = &visitor;
            let workaround = "take a struct or a map, or set `codec = Json::field(..)`";
            Err(Fault::new(Place::Whole, format!("an entry's fields cannot be read as {expected}; {workaround}")))
        }
    )*};
}

impl<'de, I: Iterator<Item = (&'de [u8], &'de [u8])>> Deserializer<'de> for Pass<'_, 'de, I> {
    type Error = Fault;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.visit(visitor)
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        self.notes.struct_fields.set(Some(fields));
        Self { in_struct: true, expected: fields, ..self }.visit(visitor)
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
pub(super) struct Name<'de> {
    pub(super) position: usize,
    pub(super) bytes: &'de [u8],
    pub(super) in_struct: bool,
}

impl<'de> Name<'de> {
    #[inline]
    pub(super) fn decode<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Fault> {
        let place = Place::Field(self.position);
        seed.deserialize(self).map_err(|fault| Fault { place, ..fault })
    }
}

macro_rules! as_value {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, Fault> {
            let Self { position, bytes, in_struct } = self;
            Value { position, name: &[], bytes, in_struct, reading: Reading::Text, notes: &Notes::default() }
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
