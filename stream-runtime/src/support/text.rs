//! Small rules for text that we store or show.

use std::borrow::Cow;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

/// Makes a name safe to join with `:`.
pub(crate) fn escape_colons(name: &str) -> Cow<'_, str> {
    if name.contains(['%', ':']) { name.replace('%', "%25").replace(':', "%3A").into() } else { name.into() }
}

/// At most `limit` bytes of `text`, ending in `…` if any were left out.
pub(crate) fn cut(mut text: String, limit: usize) -> String {
    if text.len() > limit {
        let room = limit.saturating_sub('…'.len_utf8());
        text.truncate((0..=room).rfind(|&at| text.is_char_boundary(at)).unwrap_or(0));
        text.push('…');
    }
    text
}

/// A count with its thousands apart, such as `12,345`.
pub(crate) fn number(count: impl ToString) -> String {
    let digits = count.to_string();
    Vec::from_iter(digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy)).join(",")
}

/// Bytes as pairs of hex digits.
#[allow(unreachable_pub, dead_code, reason = "only some features use or export it")]
pub fn hex(value: &[u8]) -> String {
    value.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Reads a duration as people write it. An error is the end of a sentence that begins with what it was given for.
#[allow(unreachable_pub, reason = "only some features export it")]
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    if text.parse::<f64>().is_ok() {
        return Err(format!("needs a unit: write \"{text}s\" or \"{text}ms\""));
    } else if text.contains('M') {
        // Elsewhere a capital M means months.
        return Err("has an unclear unit: write minutes as \"m\", and milliseconds as \"ms\"".to_owned());
    }
    let parsed = humantime::parse_duration(&text.to_lowercase());
    parsed.map_err(|_| format!("is {text:?}; write a duration like \"500ms\", \"60s\", \"5m\" or \"1h 30m\""))
}

/// Reports give durations as milliseconds.
pub(crate) fn millis<S: serde::Serializer>(
    duration: &(impl Into<Option<Duration>> + Copy),
    to: S,
) -> Result<S::Ok, S::Error> {
    serde::Serialize::serialize(&(*duration).into().map(|duration: Duration| duration.as_millis() as u64), to)
}

/// The start of a value, quoted and with control characters escaped.
pub(crate) fn excerpt(value: &[u8]) -> String {
    format!("{:?}", cut(String::from_utf8_lossy(&value[..value.len().min(64)]).into_owned(), 48))
}

/// Bits from the operating system's seed. `fastrand` starts from the clock, which two containers may share.
pub(crate) fn random() -> u64 {
    RandomState::new().hash_one(())
}

/// 128 random bits, as hex.
pub(crate) fn random_id() -> String {
    format!("{:016x}{:016x}", random(), random())
}

/// Implements `Debug` with only these fields, since the others may hold a password or a payload.
macro_rules! debug_fields {
    ($type:ident $(<$($generic:ident $(: $bound:path)?),+>)? { $($field:ident),* }) => {
        impl$(<$($generic $(: $bound)?),+>)? std::fmt::Debug for $type$(<$($generic),+>)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($type))$(.field(stringify!($field), &self.$field))*.finish_non_exhaustive()
            }
        }
    };
}
pub(crate) use debug_fields;

#[cfg(test)]
mod tests {
    #[test]
    fn a_cut_stays_within_its_limit_and_splits_no_character() {
        assert_eq!(super::cut("订单订单".into(), 12), "订单订单");
        assert_eq!(super::cut("订单订单".into(), 11), "订单…");
    }
}
