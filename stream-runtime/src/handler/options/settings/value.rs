//! One value of a setting. The environment has only text, so text may stand for any number or flag.

use std::str::FromStr;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value as Json;

use super::super::{CENTURY, Rate};
use super::plain;
use crate::admin::Retention;

/// An error says what is wrong, as the end of a sentence that begins with the option's name.
pub(super) type Checked<T> = Result<T, String>;

#[derive(Clone, Debug, Deserialize)]
#[serde(transparent)]
pub(super) struct Value(Json);

impl Value {
    pub(super) fn text(&self) -> Checked<String> {
        match &self.0 {
            Json::String(text) => Ok(text.clone()),
            Json::Number(_) | Json::Bool(_) => Ok(self.0.to_string()),
            _ => Err(format!("is {}; give it a single value", self.0)),
        }
    }

    /// A loader reads `007` as 7 and `1.50` as 1.5, so such a name may not be the one that was written.
    pub(super) fn name(&self) -> Checked<String> {
        match &self.0 {
            Json::Number(_) | Json::Bool(_) => Err(format!(
                "was loaded as the value {} and not as text, which may have changed it; put the name in quotes, as in \"007\"",
                self.0
            )),
            _ => self.text(),
        }
    }

    pub(super) fn is_blank(&self) -> bool {
        match &self.0 {
            Json::Null => true,
            Json::String(text) => text.trim().is_empty(),
            Json::Object(table) => table.values().all(|value| Self(value.clone()).is_blank()),
            _ => false,
        }
    }

    fn word(&self) -> Checked<String> {
        Ok(self.text()?.trim().to_lowercase())
    }

    pub(super) fn flag(&self) -> Checked<bool> {
        match &*self.word()? {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            _ => Err(format!("is {}; write true or false", self.0)),
        }
    }

    pub(super) fn number<T: FromStr>(&self) -> Checked<T> {
        let digits = self.word()?.replace('_', "");
        let number = digits.strip_suffix(".0").unwrap_or(&digits).parse();
        number.map_err(|_| format!("is {}; write a whole number that is not negative, such as 16", self.0))
    }

    pub(super) fn fraction(&self) -> Checked<f64> {
        self.word()?.parse().map_err(|_| format!("is {}; write a number such as 0.5", self.0))
    }

    pub(super) fn duration(&self) -> Checked<Duration> {
        let word = self.word()?;
        if word.parse::<f64>().is_ok() {
            return Err(format!("needs a unit: write \"{word}s\" or \"{word}ms\""));
        }
        // Elsewhere a capital M means months.
        if self.text()?.contains('M') {
            return Err("has an unclear unit: write minutes as \"m\", and milliseconds as \"ms\"".to_owned());
        }
        let duration = humantime::parse_duration(&word).map(|duration| duration.min(CENTURY));
        duration.map_err(|_| format!("is {}; write a duration like \"500ms\", \"60s\", \"5m\" or \"1h 30m\"", self.0))
    }

    pub(super) fn rate(&self) -> Checked<Rate> {
        let (form, text) =
            (format!("is {}; write a rate like \"100/s\", \"600/m\" or \"5/10s\"", self.0), self.text()?);
        let (runs, period) = text.split_once('/').or_else(|| text.split_once(" per ")).ok_or(&form)?;
        let one = if period.trim().starts_with(|first: char| first.is_ascii_digit()) { "" } else { "1" };
        let period = Self(format!("{one}{}", period.trim()).into()).duration().map_err(|_| &form)?;
        Ok(Rate { runs: Self(runs.into()).number().map_err(|_| &form)?, period })
    }

    /// For an option that can be turned off.
    pub(super) fn unless_off<T>(&self, read: impl FnOnce(&Self) -> Checked<T>) -> Checked<Option<T>> {
        let is_off = self.word().is_ok_and(|word| ["none", "off", "false"].contains(&&*word));
        if is_off { Ok(None) } else { read(self).map(Some) }
    }

    pub(super) fn retention(&self) -> Checked<Retention> {
        const FORM: &str = "takes a table with `max_age`, `max_length` or both, or \"none\"";
        let limits = self.unless_off(|it| it.0.as_object().cloned().ok_or(FORM.to_owned()))?.unwrap_or_default();
        let mut limits = limits.into_iter().map(|(name, limit)| (name, Self(limit))).filter(|(_, it)| !it.is_blank());
        limits.try_fold(Retention::new(), |retention, (name, limit)| match &*plain(&name) {
            "max_age" => limit.duration().map(|age| retention.max_age(age)),
            "max_length" => limit.number().map(|entries| retention.max_length(entries)),
            _ => Err(FORM.to_owned()),
        })
    }
}
