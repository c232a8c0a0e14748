//! Reads one value of a setting. The environment has only text, so text may stand for any number or flag.

use std::str::FromStr;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value as Json;

use super::retention::Retention;
use crate::limit::Rate;
use crate::support::text::parse_duration;

/// Longer durations overflow a clock.
pub(super) const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);

/// An error says what is wrong, as the end of a sentence that begins with the option's name.
pub(super) type Checked<T> = Result<T, String>;

#[derive(Clone, Debug, Deserialize)]
#[serde(transparent)]
pub(super) struct Value(Json);

/// Text that is no name, and so may have been loaded as a number.
#[derive(Clone, PartialEq)]
pub(crate) struct Text(pub(super) String);

/// The environment has names in capitals, and files often have dashes.
pub(super) fn plain(name: &str) -> String {
    name.trim().to_lowercase().replace('-', "_")
}

impl Value {
    pub(super) fn is_blank(&self) -> bool {
        match &self.0 {
            Json::Null => true,
            Json::String(text) => text.trim().is_empty(),
            Json::Object(table) => table.values().all(|value| Self(value.clone()).is_blank()),
            _ => false,
        }
    }

    fn text(&self) -> Checked<String> {
        match &self.0 {
            Json::String(text) => Ok(text.clone()),
            Json::Number(_) | Json::Bool(_) => Ok(self.0.to_string()),
            _ => Err(format!("is {}; give it a single value", self.0)),
        }
    }

    fn word(&self) -> Checked<String> {
        Ok(self.text()?.trim().to_lowercase())
    }

    fn is_off(&self) -> bool {
        self.word().is_ok_and(|word| ["none", "off", "false"].contains(&&*word))
    }

    fn number<T: FromStr>(&self) -> Checked<T> {
        let digits = self.word()?.replace('_', "");
        let number = digits.strip_suffix(".0").unwrap_or(&digits).parse();
        number.map_err(|_| format!("is {}; write a whole number that is not negative, such as 16", self.0))
    }
}

pub(super) trait FromSetting: Sized {
    fn read(value: &Value) -> Checked<Self>;
}

impl<T: FromSetting> FromSetting for Option<T> {
    fn read(value: &Value) -> Checked<Self> {
        if value.is_off() { Ok(None) } else { T::read(value).map(Some) }
    }
}

macro_rules! from_setting {
    ($($type:ty: |$value:ident| $read:expr;)*) => {$(
        impl FromSetting for $type {
            fn read($value: &Value) -> Checked<Self> {
                $read
            }
        }
    )*};
}

from_setting! {
    u32: |value| value.number();
    usize: |value| value.number();
    f64: |value| value.word()?.parse().map_err(|_| format!("is {}; write a number such as 0.5", value.0));
    Text: |value| value.text().map(Text);
    Duration: |value| Ok(parse_duration(&value.text()?)?.min(CENTURY));
    bool: |value| match &*value.word()? {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(format!("is {}; write true or false", value.0)),
    };
    // A loader reads `007` as 7 and `1.50` as 1.5, so such a name may not be the one that was written.
    String: |value| match &value.0 {
        loaded @ (Json::Number(_) | Json::Bool(_)) => Err(format!(
            "was loaded as the value {loaded} and not as text, which may have changed it; put the name in quotes, as in \"007\""
        )),
        _ => value.text(),
    };
    Vec<String>: |value| match &value.0 {
        Json::Array(names) => names.iter().map(|name| String::read(&Value(name.clone()))).collect(),
        _ if value.is_off() => Ok(Vec::new()),
        _ => Ok(value.text()?.split(',').map(|name| name.trim_matches([' ', '[', ']', '"', '\'']).to_owned()).collect()),
    };
    Rate: |value| Rate::parse(&value.text()?);
    Retention: |value| {
        const FORM: &str = "takes a table with `max_age`, `max_length` or both, or \"none\"";
        let limits = if value.is_off() { Default::default() } else { value.0.as_object().cloned().ok_or(FORM)? };
        let mut limits = limits.into_iter().map(|(name, limit)| (name, Value(limit))).filter(|(_, it)| !it.is_blank());
        limits.try_fold(Retention::new(), |retention, (name, limit)| match &*plain(&name) {
            "max_age" => Duration::read(&limit).map(|age| retention.max_age(age)),
            "max_length" => limit.number().map(|entries| retention.max_length(entries)),
            _ => Err(FORM.to_owned()),
        })
    };
}
