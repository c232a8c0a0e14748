//! What the records of an entry say about each of its steps. Nothing here does I/O.
//!
//! Records are only ever appended, and a later one about a step takes the place of an earlier one.

use std::collections::HashMap;

use bytes::Bytes;
use rmp::{decode, encode};

use super::Tally;
use crate::DeadReason;

/// Times are Unix milliseconds by the server's clock.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Record {
    /// With its result as JSON.
    Finished(Bytes),
    /// With how often it has failed so far.
    Failed(u32, String),
    FailedForGood(DeadReason, String),
    Sleeps(u64),
    AwaitsSignal(u64),
    TimedOut,
    /// Children that are stored before any is added, so that a crash halfway cannot change the list.
    Page(Bytes),
    /// Its children are those of the `pages` records right before it.
    FansOut {
        token: String,
        children: u64,
        deadline: u64,
        pages: usize,
    },
    PageSent,
    ChildrenEnded(Tally),
}

impl Record {
    /// MessagePack strings: its kind, its step's name, and its values.
    pub(crate) fn stored(&self, name: &str) -> Vec<u8> {
        let text = |value: &dyn ToString| Bytes::from(value.to_string());
        let (kind, values) = match self {
            Self::Finished(json) => ("finished", vec![json.clone()]),
            Self::Failed(failures, error) => ("failed", vec![text(failures), text(error)]),
            Self::FailedForGood(reason, error) => ("failed_for_good", vec![text(reason), text(error)]),
            Self::Sleeps(until) => ("sleeps", vec![text(until)]),
            Self::AwaitsSignal(until) => ("awaits_signal", vec![text(until)]),
            Self::TimedOut => ("timed_out", vec![]),
            Self::Page(children) => ("page", vec![children.clone()]),
            Self::FansOut { token, children, deadline, pages } => {
                ("fans_out", vec![text(token), text(children), text(deadline), text(pages)])
            }
            Self::PageSent => ("page_sent", vec![]),
            Self::ChildrenEnded(it) => {
                ("children_ended", vec![text(&it.succeeded), text(&it.dead), text(&it.unfinished)])
            }
        };
        let mut stored = Vec::with_capacity(32 + name.len() + values.iter().map(Bytes::len).sum::<usize>());
        for part in [kind.as_bytes(), name.as_bytes()].into_iter().chain(values.iter().map(|value| &value[..])) {
            // Writing to a `Vec` cannot fail.
            _ = encode::write_str_len(&mut stored, part.len() as u32);
            stored.extend_from_slice(part);
        }
        stored
    }

    pub(crate) fn is_finished(stored: &[u8]) -> bool {
        stored.starts_with(b"\xa8finished")
    }

    fn parse(kind: &[u8], values: &[Bytes]) -> Option<Self> {
        let text = |at: usize| Some(String::from_utf8_lossy(values.get(at)?).into_owned());
        let number = |at| text(at)?.parse::<u64>().ok();
        Some(match kind {
            b"finished" => Self::Finished(values.first()?.clone()),
            b"failed" => Self::Failed(number(0)? as u32, text(1)?),
            b"failed_for_good" => Self::FailedForGood(DeadReason::from_word(&text(0)?)?, text(1)?),
            b"sleeps" => Self::Sleeps(number(0)?),
            b"awaits_signal" => Self::AwaitsSignal(number(0)?),
            b"timed_out" => Self::TimedOut,
            b"page" => Self::Page(values.first()?.clone()),
            b"fans_out" => Self::FansOut {
                token: text(0)?,
                children: number(1)?,
                deadline: number(2)?,
                pages: number(3)? as usize,
            },
            b"page_sent" => Self::PageSent,
            b"children_ended" => Self::ChildrenEnded(Tally::new(number(0)?, number(1)?, number(2)?)),
            _ => return None,
        })
    }
}

fn parts(stored: &Bytes) -> Vec<Bytes> {
    let mut rest = &stored[..];
    let next = || {
        let length = decode::read_str_len(&mut rest).ok()?;
        Some(stored.slice_ref(rest.split_off(..length as usize)?))
    };
    std::iter::from_fn(next).collect()
}

#[derive(Default)]
struct Step {
    /// The position of its first record, and of its latest.
    first: usize,
    latest: usize,
    state: Option<Record>,
    /// The pages of its children that have not been added, by position.
    pages: Vec<(usize, Bytes)>,
}

#[derive(Default)]
pub(crate) struct Log {
    steps: HashMap<String, Step>,
    length: usize,
    /// The position at which a step has last finished.
    last_finished: usize,
}

impl Log {
    pub(crate) fn parse(records: &[Bytes]) -> Self {
        let mut log = Self::default();
        for parts in records.iter().map(parts) {
            match &parts[..] {
                [kind, name, values @ ..] => match Record::parse(kind, values) {
                    Some(record) => _ = log.append(&String::from_utf8_lossy(name), record),
                    None => log.length += 1,
                },
                [kind] if kind == "died" => log.append_death(),
                // A page that has been sent is left empty.
                _ => log.length += 1,
            }
        }
        log
    }

    /// Returns its position, from 1.
    pub(crate) fn append(&mut self, name: &str, record: Record) -> usize {
        self.length += 1;
        let step = self.steps.entry(name.to_owned()).or_insert(Step { first: self.length, ..Step::default() });
        match record {
            Record::Page(children) => step.pages.push((self.length, children)),
            Record::PageSent => {}
            record => {
                // Earlier pages are from a try that was cut short.
                if let Record::FansOut { pages, .. } = record {
                    step.pages.retain(|(position, _)| *position > self.length.saturating_sub(pages + 1));
                }
                if matches!(record, Record::Finished(_) | Record::ChildrenEnded(_)) {
                    self.last_finished = self.length;
                }
                (step.latest, step.state) = (self.length, Some(record));
            }
        }
        self.length
    }

    /// A replay tries a failed step again, unless the handler has acted on that failure.
    fn append_death(&mut self) {
        self.length += 1;
        for step in self.steps.values_mut() {
            step.state.take_if(|state| match state {
                Record::FailedForGood(..) => step.latest > self.last_finished,
                state => matches!(state, Record::Failed(..)),
            });
        }
    }

    pub(crate) fn state(&self, name: &str) -> Option<&Record> {
        self.steps.get(name)?.state.as_ref()
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.steps.contains_key(name)
    }

    pub(crate) fn step_count(&self) -> usize {
        self.steps.len()
    }

    pub(crate) fn take_unsent_pages(&mut self, name: &str) -> Vec<(usize, Bytes)> {
        self.steps.get_mut(name).map(|step| std::mem::take(&mut step.pages)).unwrap_or_default()
    }

    /// The most failures of a step that is still being tried.
    pub(crate) fn failures(&self) -> u32 {
        let failures = |step: &Step| if let Some(Record::Failed(failures, _)) = step.state { failures } else { 0 };
        self.steps.values().map(failures).max().unwrap_or(0)
    }

    /// In the order in which they began.
    pub(crate) fn states(&self) -> Vec<(&str, &Record)> {
        let mut steps = Vec::from_iter(&self.steps);
        steps.sort_by_key(|(_, step)| step.first);
        steps.into_iter().filter_map(|(name, step)| Some((&**name, step.state.as_ref()?))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn log(records: &[(&str, Option<Record>)]) -> Log {
        let stored = |(name, record): &(&str, Option<Record>)| {
            record.as_ref().map_or(b"\xa4died".to_vec(), |it| it.stored(name)).into()
        };
        Log::parse(&Vec::from_iter(records.iter().map(stored)))
    }

    #[test]
    fn every_record_reads_back_as_it_was_stored() {
        for record in [
            Record::Finished("[1]".into()),
            Record::Failed(2, "no".into()),
            Record::FailedForGood(DeadReason::Exhausted, "no".into()),
            Record::Sleeps(5),
            Record::AwaitsSignal(5),
            Record::TimedOut,
            Record::FansOut { token: "t".into(), children: 3, deadline: 4, pages: 1 },
            Record::ChildrenEnded(Tally::new(1, 2, 3)),
        ] {
            assert_eq!(log(&[("a b", Some(record.clone()))]).state("a b"), Some(&record));
        }
    }

    #[test]
    fn a_replay_tries_a_failed_step_again_unless_another_has_finished_since() {
        let (failed, finished) =
            (Some(Record::FailedForGood(DeadReason::Permanent, String::new())), Some(Record::Finished("1".into())));
        assert_eq!(log(&[("create", finished.clone()), ("charge", failed.clone()), ("", None)]).state("charge"), None);
        assert_eq!(log(&[("charge", failed.clone()), ("undo", finished), ("", None)]).state("charge"), failed.as_ref());
        assert_eq!(log(&[("charge", Some(Record::Failed(3, String::new()))), ("", None)]).failures(), 0);
    }

    #[test]
    fn the_pages_of_a_try_that_was_cut_short_are_never_sent() {
        let [old, new] = ["old", "new"].map(|it| ("f", Some(Record::Page(it.into()))));
        let fans_out = Record::FansOut { token: String::new(), children: 1, deadline: 0, pages: 1 };
        assert_eq!(log(&[old, new, ("f", Some(fans_out))]).take_unsent_pages("f"), [(2, "new".into())]);
    }
}
