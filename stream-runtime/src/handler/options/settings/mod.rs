//! Options that come from a file or the environment, and not from code.

mod value;

use std::collections::BTreeMap;

use serde::Deserialize;

use self::value::{Checked, Value};
use super::{Mode, Options};
use crate::Error;
use crate::store::read::Subscription;

/// Handlers' options from a file or the environment, for [`Builder::settings`](crate::Builder::settings).
///
/// It is a map from a handler's name to options in the attribute's spelling, and any serde format can load it.
/// `name@stream` chooses one mount of a handler that has several, and `enabled = false` leaves a handler out. A blank
/// value is not set.
///
/// ```
/// let text = r#"{"export": {"concurrency": 4, "idle": "30s"}, "audit@orders:eu": {"enabled": false}}"#;
/// let settings: stream_runtime::Settings = serde_json::from_str(text)?;
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(transparent)]
pub struct Settings(BTreeMap<String, Option<BTreeMap<String, Value>>>);

type Setter = fn(Options, &Value) -> Checked<Options>;

/// In the order in which they are applied: a flag comes after the name whose mode it changes.
const SETTERS: &[(&str, Setter)] = &[
    ("stream", |it, value| Ok(it.stream(value.name()?))),
    ("group", |it, value| Ok(it.group(value.name()?))),
    ("cursor", |it, value| Ok(it.cursor(value.name()?))),
    ("channel", |it, value| Ok(it.channel(value.name()?))),
    ("pattern", |it, value| Ok(it.pattern(value.name()?))),
    ("noack", |it, value| Ok(switch_mode(it, value.flag()?, Mode::Noack, Mode::Group))),
    ("sharded", |it, value| {
        Ok(switch_mode(it, value.flag()?, Mode::Channel(Subscription::Sharded), Mode::Channel(Subscription::Channel)))
    }),
    ("stop_on_gap", |it, value| Ok(Options { stop_on_gap: value.flag()?, ..it })),
    ("skip_gaps", |it, value| Ok(Options { skip_gaps: value.flag()?, ..it })),
    ("max_retries", |it, value| Ok(it.max_retries(value.number()?))),
    ("idle", |it, value| Ok(it.idle(value.duration()?))),
    ("alert_after", |it, value| Ok(it.alert_after(value.number()?))),
    ("alert_age", |it, value| Ok(Options { alert_age: value.unless_off(Value::duration)?, ..it })),
    ("retention", |it, value| Ok(it.retention(value.retention()?))),
    ("dead_letter_retention", |it, value| Ok(it.dead_letter_retention(value.retention()?))),
    ("timeout", |it, value| Ok(it.timeout(value.unless_off(Value::duration)?))),
    ("concurrency", |it, value| Ok(it.concurrency(value.number()?))),
    ("start", |it, value| Ok(it.start(value.text()?))),
    ("dead_letter", |it, value| Ok(it.dead_letter(value.name()?))),
    ("batch", |it, value| Ok(it.batch(value.number()?))),
    ("batch_wait", |it, value| Ok(Options { batch_wait: value.unless_off(Value::duration)?, ..it })),
    ("expire", |it, value| Ok(Options { expire: value.unless_off(Value::duration)?, ..it })),
    ("cron", |it, value| {
        let cron = value.unless_off(Value::text)?;
        Ok(Options { zone: it.zone.clone().filter(|_| cron.is_some()), cron, ..it })
    }),
    ("zone", |it, value| Ok(it.zone(value.text()?))),
    ("rate", |it, value| Ok(Options { rate: value.unless_off(Value::rate)?, ..it })),
    ("breaker", |it, value| Ok(Options { breaker: value.unless_off(Value::number)?, ..it })),
    ("limit", |it, value| {
        let limit = value.unless_off(Value::name)?;
        Ok(Options { weight: it.weight.filter(|_| limit.is_some()), limit, ..it })
    }),
    ("weight", |it, value| Ok(it.weight(value.number()?))),
    ("dedupe", |it, value| Ok(Options { dedupe: value.unless_off(Value::duration)?, ..it })),
    ("inbox_window", |it, value| Ok(Options { inbox_window: value.unless_off(Value::duration)?, ..it })),
    ("partitions", |it, value| Ok(Options { partitions: value.unless_off(Value::number)?, ..it })),
    ("buffer", |it, value| Ok(it.buffer(value.number()?))),
    ("read_ahead", |it, value| Ok(Options { read_ahead: value.unless_off(Value::number)?, ..it })),
    ("read_ahead_bytes", |it, value| Ok(it.read_ahead_bytes(value.number()?))),
    ("sweep_interval", |it, value| Ok(it.sweep_interval(value.duration()?))),
    ("sweep_page_size", |it, value| Ok(it.sweep_page_size(value.number()?))),
    ("sweep_share", |it, value| Ok(it.sweep_share(value.fraction()?))),
];

const ENABLED: &str = "enabled";
const CODE: [&str; 6] = ["codec", "retry", "idempotency_key", "order_by", "fair_by", "middleware"];
/// Each of a pair would replace the other.
const RIVALS: [[&str; 2]; 2] = [["group", "cursor"], ["channel", "pattern"]];

fn switch_mode(options: Options, is_on: bool, on: Mode, off: Mode) -> Options {
    match is_on {
        true => Options { mode: on, ..options },
        false if options.mode == on => Options { mode: off, ..options },
        false => options,
    }
}

/// The environment has names in capitals, and files often have dashes.
fn plain(name: &str) -> String {
    name.trim().to_lowercase().replace('-', "_")
}

fn closest(written: &str, known: impl Iterator<Item = String>) -> String {
    let likeness = |name: &String| strsim::jaro(&plain(written), &plain(name));
    known.max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or_default()
}

fn invalid(problem: String) -> Error {
    Error::InvalidSettings { problem }
}

impl Settings {
    /// Only those that name this handler. One that is added to a running runtime needs none, and the others have been
    /// checked.
    pub(crate) fn of_mount(&self, name: &str, stream: &str) -> Self {
        let mut settings = self.clone();
        settings.0.retain(|subject, _| choose(subject, &[(name, stream.to_owned())]).is_ok());
        settings
    }

    /// Changes the options of the handlers that a builder would run, and leaves out those that are not enabled.
    pub(crate) fn apply<H>(
        &self,
        handlers: Vec<(H, Options)>,
        name_of: impl Fn(&H) -> &'static str,
    ) -> Result<Vec<(H, Options)>, Error> {
        let mounts = Vec::from_iter(handlers.iter().map(|(handler, it)| (name_of(handler), it.stream.clone())));
        let mut handlers = Vec::from_iter(handlers.into_iter().map(|(handler, options)| (handler, options, true)));
        // What is set for one mount wins over what is set for all.
        let (of_one, of_all): (Vec<_>, Vec<_>) = self.0.iter().partition(|(subject, _)| subject.contains('@'));
        for (subject, values) in of_all.into_iter().chain(of_one) {
            let problem = |problem| invalid(format!("in those of {subject:?}, {problem}"));
            let values = by_name(values.iter().flatten()).map_err(problem)?;
            let is_enabled = values.get(ENABLED).map(|value| value.flag()).transpose();
            let is_enabled = is_enabled.map_err(|cause| problem(format!("`{ENABLED}` {cause}")))?;
            for at in choose(subject, &mounts)? {
                let (_, options, runs) = &mut handlers[at];
                (*options, *runs) = (set(options.clone(), &values).map_err(problem)?, is_enabled.unwrap_or(*runs));
            }
        }
        Ok(handlers.into_iter().filter(|(.., runs)| *runs).map(|(handler, options, _)| (handler, options)).collect())
    }
}

/// The positions of the mounts that `name` or `name@stream` means.
fn choose(subject: &str, mounts: &[(&str, String)]) -> Result<Vec<usize>, Error> {
    let (name, stream) = subject.split_once('@').map_or((subject, None), |(name, stream)| (name, Some(stream.trim())));
    let find = |is_same: fn(&str, &str) -> bool| {
        let is_meant = |(handler, its_stream): &(&str, String)| {
            plain(handler) == plain(name) && stream.is_none_or(|stream| is_same(stream, its_stream))
        };
        Some(Vec::from_iter((0..mounts.len()).filter(|at| is_meant(&mounts[*at])))).filter(|found| !found.is_empty())
    };
    find(|a, b| a == b).or_else(|| find(str::eq_ignore_ascii_case)).ok_or_else(|| {
        let known =
            mounts.iter().map(|(name, its)| if stream.is_some() { format!("{name}@{its}") } else { (*name).into() });
        invalid(format!("no handler that runs here is named {subject:?}; the closest is {:?}", closest(subject, known)))
    })
}

/// Leaves out what is blank, as a template or an empty variable leaves it.
fn by_name<'a>(values: impl Iterator<Item = (&'a String, &'a Value)>) -> Checked<BTreeMap<String, &'a Value>> {
    let (known, mut found) = (SETTERS.iter().map(|(name, _)| *name).chain([ENABLED]), BTreeMap::new());
    for (written, value) in values {
        let name = plain(written);
        if CODE.contains(&&*name) {
            return Err(format!("`{name}` is code, and cannot be a setting; set it in the program"));
        } else if !known.clone().any(|known| known == name) {
            return Err(format!(
                "{written:?} is no option; the closest is `{}`",
                closest(written, known.map(Into::into))
            ));
        } else if !value.is_blank() && found.insert(name, value).is_some() {
            return Err(format!("{written:?} is given twice; remove one"));
        }
    }
    match RIVALS.iter().find(|pair| pair.iter().all(|name| found.contains_key(*name))) {
        Some([first, second]) => Err(format!("`{first}` cannot go with `{second}`; remove one")),
        None => Ok(found),
    }
}

fn set(options: Options, values: &BTreeMap<String, &Value>) -> Checked<Options> {
    let mut given = SETTERS.iter().filter_map(|(name, setter)| Some((name, setter, values.get(*name)?)));
    given.try_fold(options, |options, (name, setter, value)| {
        setter(options, value).map_err(|problem| format!("`{name}` {problem}"))
    })
}
