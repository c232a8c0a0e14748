//! The ways to read a field's text, as producers really write it.

use std::str::FromStr;

pub(super) const UUID_BYTES: usize = 16;
/// No integer type has more digits.
const MAX_EXPONENT: u8 = 40;

/// How to offer a value to a type that does not say what it wants.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reading {
    Text,
    Bool,
    Integer,
    Float,
    Json,
    /// As the raw bytes of a UUID, though they happen to be UTF-8.
    Bytes,
    /// As `None`.
    Absent,
    /// As a map with no keys, which PHP writes as `[]`.
    EmptyMap,
    /// As a number that encodes the field's position, so that a fault can be traced to it.
    Probe,
    /// As something that no type takes.
    Garbage,
}

impl Reading {
    /// What to try after a type refused `value` in this reading.
    pub(super) fn next(self, value: &[u8], expected: Option<&str>) -> Option<Self> {
        if is_nothing(value) {
            return match self {
                Self::Absent => (value.is_empty() && expected == Some("a boolean")).then_some(Self::Bool),
                Self::Bool => None,
                _ => Some(Self::Absent),
            };
        } else if self == Self::Json && value == b"[]" {
            return Some(Self::EmptyMap);
        }
        let typed = match expected {
            Some("a boolean") => Self::Bool,
            Some("f32" | "f64") => Self::Float,
            Some(name) if is_integer_type(name) => Self::Integer,
            _ if Self::Bytes.fits(value) => Self::Bytes,
            _ => Self::Json,
        };
        (self == Self::Text && typed.fits(value)).then_some(typed)
    }

    pub(super) fn fits(self, value: &[u8]) -> bool {
        let text = str::from_utf8(value).unwrap_or_default();
        match self {
            Self::Bool => boolean(text).is_some(),
            Self::Integer => integer::<i128>(text).is_some(),
            Self::Float => float::<f64>(text).is_some(),
            Self::Json => !is_nothing(value) && serde_json::from_slice::<serde::de::IgnoredAny>(value).is_ok(),
            Self::Bytes => !text.is_empty() && may_be_raw_uuid(value),
            Self::Text | Self::Absent | Self::EmptyMap | Self::Probe | Self::Garbage => false,
        }
    }
}

fn is_integer_type(name: &str) -> bool {
    let name = name.trim_start_matches("a nonzero ");
    matches!(name.strip_prefix(['u', 'i']), Some("8" | "16" | "32" | "64" | "128" | "size"))
}

/// Any 16 bytes make a UUID, so text that is only mistyped must not pass for one.
fn may_be_raw_uuid(value: &[u8]) -> bool {
    let has_version_and_variant = || (1..=8).contains(&(value[6] >> 4)) && value[8] >> 6 == 0b10;
    let is_binary = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
    value.len() == UUID_BYTES && (has_version_and_variant() || value.iter().any(is_binary))
}

/// How clients write a missing value.
pub(super) fn is_nothing(value: &[u8]) -> bool {
    matches!(value.trim_ascii(), b"" | b"null" | b"NULL" | b"None" | b"nil" | b"<nil>" | b"undefined")
}

pub(super) fn boolean(text: &str) -> Option<bool> {
    match text.trim() {
        "1" => Some(true),
        "0" => Some(false),
        word if word.eq_ignore_ascii_case("true") => Some(true),
        word if word.eq_ignore_ascii_case("false") => Some(false),
        _ => None,
    }
}

/// Takes `2.0` and `1E+17` too, and never passes through a float.
#[inline]
pub(super) fn integer<T: FromStr>(text: &str) -> Option<T> {
    text.parse().ok().or_else(|| whole_digits(text.trim())?.parse().ok())
}

/// The sign and digits of a decimal number, if it is whole.
fn whole_digits(number: &str) -> Option<String> {
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let exponent = exponent.parse::<i8>().ok().filter(|exponent| exponent.unsigned_abs() <= MAX_EXPONENT)?;
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    whole.ends_with(|last: char| last.is_ascii_digit()).then_some(())?;
    let digits = [whole, fraction, &"0".repeat(exponent.unsigned_abs().into())].concat();
    let (kept, dropped) = digits.split_at_checked(whole.len().checked_add_signed(exponent.into())?)?;
    dropped.bytes().all(|digit| digit == b'0').then(|| kept.to_owned())
}

/// Refuses a number too large for the type, which `parse` would call infinite.
#[inline]
pub(super) fn float<T: FromStr + Into<f64> + Copy>(text: &str) -> Option<T> {
    let number: T = text.trim().parse().ok()?;
    (!number.into().is_infinite() || !text.bytes().any(|byte| byte.is_ascii_digit())).then_some(number)
}

#[cfg(test)]
mod tests {
    use super::Reading::{Absent, Bool, EmptyMap, Json, Text};

    #[test]
    fn an_empty_value_is_tried_as_absent_and_then_only_as_a_boolean_and_only_empty_brackets_as_a_map() {
        assert_eq!([Text, Absent, Bool].map(|it| it.next(b"", Some("a boolean"))), [Some(Absent), Some(Bool), None]);
        assert_eq!(
            [Absent.next(b"", None), Json.next(b"[]", None), Json.next(b"[1]", None)],
            [None, Some(EmptyMap), None]
        );
    }
}
