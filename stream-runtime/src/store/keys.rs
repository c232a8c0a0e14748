//! The names of a stream's companion keys. All lie in the stream's Cluster slot.

use std::borrow::Cow;
use std::sync::LazyLock;

use super::partitions::Partition;
use crate::support::text::{self, escape_colons};

pub(super) const SLOTS: u16 = 16384;
/// The longest key that ElastiCache Serverless takes.
const MAX_KEY_BYTES: usize = 4096;
/// How much of a longer name is kept. It includes the hash tag, since [`Keys::has_room_for_names`] is checked.
const KEPT_BYTES: usize = 4000;

/// A name as a key that every host takes. No escaped text has `%#`, so this is no other name's key.
pub(super) fn shortened<'a>(name: impl Into<Cow<'a, str>>) -> Cow<'a, str> {
    match name.into() {
        name if name.len() <= MAX_KEY_BYTES => name,
        name => {
            format!("{}%#{}", text::cut(name.to_string(), KEPT_BYTES), sha1_smol::Sha1::from(&*name).digest()).into()
        }
    }
}

fn hash_tag(key: &str) -> Option<&str> {
    let (tag, _) = key.split_once('{')?.1.split_once('}')?;
    Some(tag).filter(|tag| !tag.is_empty())
}

pub(super) fn crc(bytes: &[u8]) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(bytes)
}

pub(crate) fn slot(key: &str) -> u16 {
    crc(hash_tag(key).unwrap_or(key).as_bytes()) % SLOTS
}

/// The least number that, as a hash tag, puts a key in this slot.
pub(super) fn tag_of(wanted: u16) -> u32 {
    static TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
        let mut tags = vec![0; SLOTS.into()];
        // Every slot has such a number below this limit.
        (0..110_000).rev().for_each(|tag: u32| tags[usize::from(slot(itoa::Buffer::new().format(tag)))] = tag);
        tags
    });
    TAGS[usize::from(wanted)]
}

/// A name in the stream's slot that no other stream has, to be followed by segments without a colon.
fn prefix(stream: &str) -> String {
    let wrappable = |name: &str| !name.is_empty() && !name.contains('}');
    if hash_tag(stream).is_none() {
        if wrappable(stream) {
            return format!("{{{stream}}}:");
        }
        return format!("{{{}}}{stream}:", tag_of(slot(stream)));
    }
    // The stream `{orders}` must not get the keys of `orders`. No escaped group starts with `%%`.
    let taken = stream.strip_prefix('{').and_then(|rest| rest.split_once('}')).is_some_and(|(tag, rest)| {
        let numbered = tag.bytes().all(|byte| byte.is_ascii_digit()) && !wrappable(rest) && hash_tag(rest).is_none();
        rest.is_empty() || numbered
    });
    format!("{stream}:{}", if taken { "%%" } else { "" })
}

/// The keys that belong to a stream itself. Their last segments are none that a group's keys have.
pub(super) struct StreamKeys {
    pub(super) cursors: String,
    pub(super) partitions: String,
    /// How far the staged outputs of other streams have been added to this one.
    pub(super) forwarded: String,
    /// The ids of the entries that were erased last.
    pub(super) erased: String,
    /// Begins the names of what a deduplicating publisher keeps.
    pub(super) published: String,
}

impl StreamKeys {
    pub(super) fn new(stream: &str) -> Self {
        let [cursors, partitions, forwarded, erased, published] =
            ["cursors", "partitions", "forwarded", "erased", "published="].map(|last| prefix(stream) + last);
        Self { cursors, partitions, forwarded, erased, published }
    }

    /// What `events.lua` takes. No escaped event id, which followed in format 1, begins like these.
    pub(super) fn events(&self) -> [String; 2] {
        ["%ends", "%ids"].map(|end| self.published.clone() + end)
    }
}

/// The keys of a stream's scheduled messages and of its cron. One ACL pattern covers them all.
#[derive(Clone, Debug)]
pub(super) struct ScheduleKeys {
    pub(super) times: String,
    pub(super) messages: String,
    pub(super) quiet: String,
    pub(super) cron: String,
}

pub(super) const SCHEDULED: &str = "scheduled";

impl ScheduleKeys {
    pub(super) fn new(stream: &str) -> Self {
        let [times, messages, quiet, cron] =
            ["", "=messages", "=quiet", "=cron"].map(|end| [&prefix(stream), SCHEDULED, end].concat());
        Self { times, messages, quiet, cron }
    }

    /// The stream whose due times or whose cron have this key.
    pub(super) fn stream_of(key: &str) -> Option<&str> {
        let times = key.strip_suffix("=cron").unwrap_or(key);
        let start = times.strip_suffix(SCHEDULED)?.trim_end_matches('%').strip_suffix(':')?;
        let unwrapped = start.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
        let untagged = start.split_once('}').map(|(_, rest)| rest);
        [unwrapped, untagged, Some(start)].into_iter().flatten().find(|stream| Self::new(stream).times == times)
    }

    /// What `schedule_keys()` takes in a script.
    pub(super) fn for_script(&self) -> [&str; 3] {
        [&self.times, &self.messages, &self.quiet]
    }
}

/// What `signal_keys()` takes in a script, for the group whose signals have this key.
pub(super) fn signal_keys(signals: &str) -> Vec<String> {
    let base = signals.strip_suffix("signals").unwrap_or(signals);
    ["signals", "arrivals", "tallies", "holders", "progress", "retry", "records"].map(|end| [base, end].concat()).into()
}

/// The keys of a limit, which handlers of any streams may share.
pub(crate) struct LimitKeys {
    pub(crate) rate: String,
    pub(crate) throttle: String,
}

impl LimitKeys {
    pub(crate) fn new(limit: &str) -> Self {
        let [rate, throttle] = ["limit=rate", "limit=throttle"].map(|last| shortened(prefix(limit) + last).into());
        Self { rate, throttle }
    }
}

/// Some hosts hash on a key's last tag, so braces are escaped too.
pub(super) fn as_segment(text: &str) -> String {
    let escaped = escape_colons(text);
    if escaped.contains(['{', '}']) { escaped.replace('{', "%7B").replace('}', "%7D") } else { escaped.into() }
}

/// Declares each key of a group once, with the end of its name.
macro_rules! group_keys {
    ($($field:ident = $suffix:literal),+) => {
        const SUFFIXES: &[&str] = &[$($suffix),+];

        /// The keys of one stream and one group.
        #[derive(Clone, Debug)]
        pub(crate) struct Keys {
            pub(crate) stream: String,
            pub(crate) group: String,
            pub(crate) slot: u16,
            /// Its number, if the stream is a partition.
            pub(crate) partition: Option<u32>,
            pub(crate) dead: String,
            pub(super) cursors: String,
            $(pub(crate) $field: String,)+
        }

        impl Keys {
            pub(crate) fn new(stream: &str, group: &str, dead: Option<&str>) -> Self {
                let base = prefix(stream) + &escape_colons(group);
                Self {
                    stream: stream.to_owned(),
                    group: group.to_owned(),
                    slot: slot(stream),
                    partition: Partition::parse(stream).map(|partition| partition.index),
                    dead: dead.map_or_else(|| format!("{base}:dead"), str::to_owned),
                    cursors: StreamKeys::new(stream).cursors,
                    $($field: format!("{base}:{}", $suffix),)+
                }
            }
        }
    };
}

group_keys! {
    times = "retry", records = "records", copies = "copies", lanes = "lanes", unlisted = "unlisted", losses = "losses",
    slots = "slots",
    key_states = "key_states",
    key_times = "key_times",
    key_limits = "key_limits",
    shares = "shares",
    progress = "progress",
    dead_progress = "dead_progress",
    steps = "steps",
    tallies = "tallies",
    signals = "signals",
    arrivals = "arrivals",
    cancelled = "cancelled",
    holders = "holders", successes = "successes", staged = "staged", staging = "staging",
    info = "info", ownership = "turn", owner_candidates = "sharers", dealing = "dealing", gaps = "gaps",
    paused = "paused", throttle = "throttle", rate = "rate", gate = "gate", breaker = "breaker", tried = "tried",
    // Only format 1 has these.
    old_replays = "replay", old_failures = "errors", old_tickets = "order", old_turns = "turns", old_dedupe = "dedupe="
}

impl Keys {
    /// Whether a dead-letter stream of this name would take the place of another key of ours.
    pub(crate) fn clashes_with(&self, name: &str) -> bool {
        let suffix = name.strip_prefix(self.info.trim_end_matches("info"));
        name == self.stream || suffix.is_some_and(|suffix| SUFFIXES.contains(&suffix))
    }

    pub(super) fn staging_stream(&self, target: &str) -> String {
        shortened(format!("{}={}", self.staged, as_segment(target))).into()
    }

    /// Whether the names of the stream and the group leave room for the rest of each key.
    pub(crate) fn has_room_for_names(&self) -> bool {
        self.successes.len() < KEPT_BYTES
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn the_documented_names_hold() {
        for (stream, dead) in [
            ("orders", "{orders}:workers:dead"),
            ("x{t}y", "x{t}y:workers:dead"),
            ("a{b", "{a{b}:workers:dead"),
            ("a{}b", "{3991}a{}b:workers:dead"),
            ("a}b", "{20658}a}b:workers:dead"),
            ("{orders}", "{orders}:%%workers:dead"),
        ] {
            assert_eq!(Keys::new(stream, "workers", None).dead, dead);
        }
    }

    #[test]
    fn every_pair_has_its_own_keys_in_its_streams_slot() {
        let mut streams = vec!["{20658}a}b".to_owned(), "a}b".to_owned()];
        let mut longest = vec![String::new()];
        for _ in 0..4 {
            longest = longest.iter().flat_map(|name| "a{}:".chars().map(move |end| format!("{name}{end}"))).collect();
            streams.extend(longest.clone());
        }
        let mut seen = HashSet::new();
        for stream in &streams {
            let start = prefix(stream);
            assert_eq!(slot(&start), slot(stream), "{stream}");
            assert_eq!(ScheduleKeys::stream_of(&ScheduleKeys::new(stream).times), Some(&**stream));
            for group in ["a", ":a", "a:", "%3Aa", "%%a", "}"] {
                assert!(seen.insert(start.clone() + &escape_colons(group)), "{stream} {group}");
            }
        }
    }
}
