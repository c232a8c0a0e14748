//! Stored values as people read them. Shared by `streamctl` and the dashboard.

use std::fmt::Write;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::admin::{
    Admin, Erased, Fate, GroupStatus, KeyCount, KeyWait, Letter, PendingEntry, PendingState, ScheduledMessage,
    StepStatus, StreamStatus,
};
pub use crate::entry::members::members;
use crate::entry::{DeadReason, EVENT_ID, Entry, EntryId, REDACTED};
use crate::report::GateState;
use crate::store::Partition;
use crate::support::text::number;
pub use crate::support::text::{hex, parse_duration};

/// The reason with this word, in any case.
pub fn dead_reason(word: &str) -> Option<DeadReason> {
    DeadReason::from_word(word)
}

/// Why a letter died, in one word.
pub fn reason(letter: &Letter) -> &'static str {
    letter.letter.reason.map_or("unknown", DeadReason::as_str)
}

/// The state with this name, in any case and with any separator.
pub fn pending_state(name: &str) -> Option<PendingState> {
    let name = name.trim().to_lowercase().replace(['-', '_'], " ");
    PendingState::ALL.into_iter().find(|state| state.to_string() == name)
}

/// The name of one partition's own stream.
pub fn partition_name(stream: &str, index: u32, count: u32) -> String {
    Partition { stream, index, count }.name()
}

/// Whether a character can drive a terminal, or reorder or hide the text around it.
pub fn is_unsafe(letter: char) -> bool {
    letter.is_control()
        || matches!(letter, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Any bytes as one safe line, without loss: a backslash always begins an escape.
pub fn escaped(value: impl AsRef<[u8]>) -> String {
    let mut line = String::new();
    for chunk in value.as_ref().utf8_chunks() {
        for letter in chunk.valid().chars() {
            if is_unsafe(letter) || letter == '\\' { line.extend(letter.escape_default()) } else { line.push(letter) }
        }
        chunk.invalid().iter().for_each(|byte| _ = write!(line, "\\x{byte:02x}"));
    }
    line
}

/// A time by its two largest units, such as `3m 12s`, or a dash for none.
pub fn age(time: impl Into<Option<Duration>>) -> String {
    let Some(time) = time.into() else { return "-".to_owned() };
    match time.as_secs() {
        0 => format!("{}ms", time.as_millis()),
        seconds @ 1..60 => format!("{seconds}s"),
        seconds @ 60..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        seconds @ 3600..86_400 => format!("{}h {}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d {}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// When an entry is due, such as `in 3m 12s` or `now, deferred`.
pub fn due(entry: &PendingEntry) -> String {
    match (entry.state, entry.due_in.map_or(age(None), time_until)) {
        (PendingState::Deferred, time) => time + ", deferred",
        (PendingState::SetAside, _) if entry.cause.as_deref() == Some("key_limit") => {
            "when its key has room".to_owned()
        }
        (PendingState::SetAside, _) => "in its turn".to_owned(),
        (_, time) => match entry.cause.as_deref() {
            Some("behind_key") => "behind its key".to_owned(),
            None | Some("retry" | "step_retry") => time,
            Some(cause) => format!("{time}, {}", cause_in_words(cause)),
        },
    }
}

fn cause_in_words(cause: &str) -> &str {
    match cause {
        "replay" => "replayed",
        "behind_copy" => "behind a copy of its event",
        "breaker" => "held by the breaker",
        "halted" => "after a pause or a stop",
        "surplus" => "for another worker",
        "outage" => "after an outage",
        "sleep" => "after its sleep",
        "signal" => "or at its signal",
        "children" => "or when its children are settled",
        other => other,
    }
}

fn time_until(wait: Duration) -> String {
    if wait.is_zero() { "now".to_owned() } else { format!("in {}", age(wait)) }
}

/// When a scheduled message is due.
pub fn message_due(message: &ScheduledMessage) -> String {
    time_until(message.due_in)
}

/// How far a step has come, as a sentence that is not yet escaped.
pub fn step(it: &StepStatus) -> String {
    let children = it
        .children
        .map(|it| format!("{} succeeded, {} dead, {} unfinished", it.succeeded(), it.dead(), it.unfinished()));
    let wait = it.wait.map(|wait| format!(" for up to {}", age(wait))).unwrap_or_default();
    format!(
        "{}{wait}{}",
        it.state,
        children.or(it.error.clone()).map(|detail| format!(": {detail}")).unwrap_or_default()
    )
}

/// Why a key's entries wait, and for how long.
pub fn key_wait(key: &KeyCount) -> String {
    match (key.reason, key.wait) {
        (KeyWait::BreakerOpen, Some(wait)) => format!("breaker open, next trial {}", time_until(wait)),
        (reason, Some(wait)) => format!("{reason}, next {}", time_until(wait)),
        (reason, None) => reason.to_string(),
    }
}

/// Reads a rate as the attribute takes it, as its runs and its period.
pub fn parse_rate(text: &str) -> Result<(u32, Duration), String> {
    crate::limit::Rate::parse(text).map(|rate| (rate.runs, rate.period))
}

/// Why a group's runs wait, or `None` if they do not.
pub fn gate(group: &GroupStatus) -> Option<String> {
    match (group.gate, group.throttled_for) {
        (GateState::Open, _) => None,
        (state @ GateState::Throttled, Some(left)) => Some(format!("{state} for {}", age(left))),
        (state @ GateState::AtRate, _) if group.rate.is_some() => Some(format!("{state} of {}", group.rate.as_ref()?)),
        (state, _) => Some(state.to_string()),
    }
}

/// Why a retry or a replay will not run now, as a sentence. `None` if it will, or if that cannot be found out.
pub async fn obstacle(admin: &Admin, stream: &str, group: &str) -> Option<&'static str> {
    obstacle_in(admin.status(stream).await.ok()?.groups.iter().find(|it| it.group == group && it.error.is_none())?)
}

/// The same for a tick, which every group of its stream gets. It is `None` if any will run it.
pub async fn obstacle_to_tick(admin: &Admin, stream: &str) -> Option<&'static str> {
    let obstacles = Option::<Vec<_>>::from_iter(admin.status(stream).await.ok()?.groups.iter().map(obstacle_in))?;
    obstacles.first().copied().or(Some("Nothing runs until a worker starts, since the stream has no group."))
}

fn obstacle_in(status: &GroupStatus) -> Option<&'static str> {
    match status.gate {
        GateState::Paused => Some("Nothing runs until the group is resumed, since it is paused."),
        _ if !status.has_live_consumer() => {
            Some("Nothing runs until a worker starts, since the group has no live one.")
        }
        GateState::Throttled => Some("Nothing runs until the group's throttle ends."),
        GateState::BreakerOpen => Some("Only one entry at a time is tried, since the group's breaker is open."),
        _ => None,
    }
}

/// Adds an entry's fields, headers and event id to a JSON object. Bytes that are not UTF-8 become `{"hex": ".."}`.
pub fn add_to_json(entry: &Entry, object: &mut Value) {
    let bytes = |bytes: &[u8]| str::from_utf8(bytes).map_or_else(|_| json!({ "hex": hex(bytes) }), Value::from);
    let pair = |(name, value)| json!([bytes(name), bytes(value)]);
    object["fields"] = entry.fields().map(pair).collect();
    if entry.headers().next().is_some() {
        object["headers"] = entry.headers().map(pair).collect();
    }
    entry.hidden(EVENT_ID).inspect(|id| object["event_id"] = bytes(id));
    entry.hidden(REDACTED).inspect(|_| object["redacted"] = json!(true));
}

/// Whether `redact` has changed this value of an entry.
pub fn is_redacted(entry: &Entry, value: &[u8]) -> bool {
    entry.hidden(REDACTED).is_some() && String::from_utf8_lossy(value).contains("[redacted]")
}

/// An entry's state in one group, and why, as a sentence that is not yet escaped.
pub fn fate(Fate { state, pending, letter, .. }: &Fate) -> String {
    let error =
        pending.as_ref().and_then(|it| it.last_error.as_deref()).map(|error| format!(", after: {}", shortened(error)));
    match (pending, letter) {
        (Some(it), _) if it.state == PendingState::Held => {
            format!("{state}, with {}{}", it.owner, error.unwrap_or_default())
        }
        (Some(it), _) => {
            let retry = if matches!(it.cause.as_deref(), Some("retry" | "step_retry")) { " for a retry" } else { "" };
            format!("{state}{retry}, due {}{}", due(it), error.unwrap_or_default())
        }
        (_, Some(it)) => {
            format!("{state} since {}, {}: {}", time_of(it.letter_id), reason(it), shortened(&it.letter.error))
        }
        _ => state.to_string(),
    }
}

/// What an erasure has removed, as a sentence.
pub fn erased(Erased { entries, waiting, letters, scheduled, .. }: &Erased) -> String {
    let [entries, waiting, letters, scheduled] = [entries, waiting, letters, scheduled].map(number);
    format!(
        "Erased: {entries} from the stream, {waiting} that waited, {letters} of the dead letters, and {scheduled} that were scheduled."
    )
}

/// The time in an id.
pub fn time_of(id: EntryId) -> String {
    utc(UNIX_EPOCH.checked_add(Duration::from_millis(id.millis())))
}

/// Reads an age such as `2h`, or how long ago a time in UTC was, as `utc` writes one or with less of it.
pub fn parse_age(text: &str) -> Result<Duration, &'static str> {
    let time = text.trim().trim_end_matches("UTC").trim_end().trim_end_matches('Z');
    let whole = [time, "T00:00:00".get(time.len().saturating_sub(10)..).unwrap_or_default()].concat();
    let ago = humantime::parse_rfc3339_weak(&whole).map(|time| time.elapsed().unwrap_or_default());
    ago.or_else(|_| parse_duration(text))
        .map_err(|_| "write an age such as 90m or 2d, or a time in UTC such as 2026-01-31T09:00")
}

/// A dead letter as it is listed and exported.
pub fn letter_json(it: &Letter) -> Value {
    let letter = &it.letter;
    let mut json = json!({
        "id": letter.entry.id(), "letter_id": it.letter_id, "age_ms": it.age.as_millis() as u64,
        "stream": letter.stream, "group": letter.group, "handler": letter.handler, "key": letter.key,
        "reason": reason(it), "error": letter.error, "deliveries": letter.deliveries,
    });
    it.partition.inspect(|partition| json["partition"] = json!(partition));
    add_to_json(&letter.entry, &mut json);
    json
}

/// JSON on one line that is safe in a terminal. JSON escapes only the oldest control characters by itself.
pub fn safe_json(value: &impl serde::Serialize) -> serde_json::Result<String> {
    let mut safe = String::new();
    for letter in serde_json::to_string(value)?.chars() {
        if is_unsafe(letter) { safe += &format!("\\u{:04x}", u32::from(letter)) } else { safe.push(letter) }
    }
    Ok(safe)
}

/// The start of an entry's fields, for one cell of a table. It is not yet escaped.
pub fn preview(entry: &Entry) -> String {
    let start = |bytes: &[u8]| String::from_utf8_lossy(&bytes[..bytes.len().min(256)]).into_owned();
    let fields = entry.fields().take(50).map(|(name, value)| format!("{}={}", start(name), start(value)));
    shortened(&Vec::from_iter(fields).join(" "))
}

/// A time in UTC, such as `2026-01-31T03:00:00Z`, or a dash for none.
pub fn utc(time: impl Into<Option<SystemTime>>) -> String {
    // The formatter fails after the year 9999.
    let is_writable =
        |time: &SystemTime| time.duration_since(UNIX_EPOCH).is_ok_and(|it| it.as_secs() < 250_000_000_000);
    time.into().filter(is_writable).map_or("-".to_owned(), |time| humantime::format_rfc3339_seconds(time).to_string())
}

/// What a stream has scheduled, and its cron, each as a sentence that is not yet escaped.
pub fn schedule(stream: &StreamStatus) -> Vec<String> {
    let overdue =
        if stream.overdue > 0 { format!(", {} of them overdue", number(stream.overdue)) } else { String::new() };
    let cron = stream.cron.as_ref().map(|cron| {
        format!("cron {} in {}: last {}, next {}", cron.expression, cron.zone, utc(cron.last), utc(cron.next))
    });
    (stream.scheduled > 0)
        .then(|| format!("scheduled messages: {}{overdue}", number(stream.scheduled)))
        .into_iter()
        .chain(cron)
        .collect()
}

/// The names and values of an entry's headers.
pub fn headers(entry: &Entry) -> impl Iterator<Item = (&[u8], &[u8])> {
    entry.headers()
}

/// A stream's length, or a question mark if nothing of it could be read.
pub fn length(stream: &StreamStatus) -> String {
    let is_unknown = stream.error.is_some() && stream.length == 0 && stream.groups.is_empty();
    if is_unknown { "?".to_owned() } else { stream.length.to_string() }
}

/// An error for one cell of a table.
pub fn shortened(error: &str) -> String {
    crate::support::text::cut(error.to_owned(), 200)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_age_has_two_units_at_most() {
        let ages = [999, 59_999, 192_000, 3_660_000, 90_000_000].map(|millis| age(Duration::from_millis(millis)));
        assert_eq!(ages, ["999ms", "59s", "3m 12s", "1h 1m", "1d 1h"]);
    }

    #[test]
    fn escaping_tells_every_value_apart() {
        assert_eq!(escaped(b"\xff\\xff\x1b[2J\n\xc2\x9b\xe8\xae\xa2"), r"\xff\\xff\u{1b}[2J\n\u{9b}订");
    }
}
