//! The ways to read a field's text, as producers really write it.

use std::str::FromStr;

/// How to offer a value to a type that does not say what it wants.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reading {
    Text,
    Bool,
    Integer,
    Float,
    Json,
    /// As `None`.
    Absent,
    /// As a number that gives away the field's position.
    Probe,
    /// As something that no type takes.
    Garbage,
}

impl Reading {
    /// What to try after a type refused `value` in this reading.
    pub(super) fn next(self, value: &[u8], expected: Option<&str>) -> Option<Self> {
        if is_nothing(value) {
            return (self != Self::Absent).then_some(Self::Absent);
        }
        let typed = match expected {
            Some("a boolean") => Self::Bool,
            Some("f32" | "f64") => Self::Float,
            Some(name) if is_integer_type(name) => Self::Integer,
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
            Self::Text | Self::Absent | Self::Probe | Self::Garbage => false,
        }
    }
}

fn is_integer_type(name: &str) -> bool {
    let name = name.trim_start_matches("a nonzero ");
    matches!(name.strip_prefix(['u', 'i']), Some("8" | "16" | "32" | "64" | "128" | "size"))
}

/// How clients write a missing value.
pub(super) fn is_nothing(value: &[u8]) -> bool {
    matches!(value.trim_ascii(), b"" | b"null" | b"None" | b"nil")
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

/// Takes `2.0` too, and never passes through a float.
#[inline]
pub(super) fn integer<T: FromStr>(text: &str) -> Option<T> {
    text.parse().ok().or_else(|| {
        let (whole, fraction) = text.trim().split_once('.').unwrap_or((text.trim(), ""));
        fraction.bytes().all(|digit| digit == b'0').then(|| whole.parse().ok())?
    })
}

/// Refuses a number too large for the type, which `parse` would call infinite.
#[inline]
pub(super) fn float<T: FromStr + Into<f64> + Copy>(text: &str) -> Option<T> {
    let number: T = text.trim().parse().ok()?;
    (!number.into().is_infinite() || !text.bytes().any(|byte| byte.is_ascii_digit())).then_some(number)
}
