//! Options that come from a file or the environment, and not from code.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::table::{Mode, Options, ROWS};
use super::value::{Checked, FromSetting, Value, plain};
use crate::Error;
use crate::store::Subscription;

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

/// The settings that change the mode, in the order in which they are applied: a flag comes after the name whose mode it
/// changes.
const MODES: [(&str, Setter); 6] = [
    ("group", |it, value| Ok(it.group(String::read(value)?))),
    ("cursor", |it, value| Ok(it.cursor(String::read(value)?))),
    ("channel", |it, value| Ok(it.channel(String::read(value)?))),
    ("pattern", |it, value| Ok(it.pattern(String::read(value)?))),
    ("noack", |it, value| Ok(switch_mode(it, bool::read(value)?, Mode::Noack, Mode::Group))),
    ("sharded", |it, value| {
        Ok(switch_mode(
            it,
            bool::read(value)?,
            Mode::Channel(Subscription::Sharded),
            Mode::Channel(Subscription::Channel),
        ))
    }),
];

const ENABLED: &str = "enabled";
const CODE: [&str; 7] = ["codec", "retry", "idempotency_key", "key", "order_by", "fair_by", "middleware"];
/// Each of a pair would replace the other.
const RIVALS: [[&str; 2]; 2] = [["group", "cursor"], ["channel", "pattern"]];

fn switch_mode(options: Options, is_on: bool, on: Mode, off: Mode) -> Options {
    match is_on {
        true => Options { mode: on, ..options },
        false if options.mode == on => Options { mode: off, ..options },
        false => options,
    }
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
            let is_enabled = values.get(ENABLED).map(|value| bool::read(value)).transpose();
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
    let known = ROWS.iter().map(|row| row.name).chain(MODES.map(|(name, _)| name)).chain([ENABLED]);
    let mut found = BTreeMap::new();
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

fn set(mut options: Options, values: &BTreeMap<String, &Value>) -> Checked<Options> {
    for (row, value) in ROWS.iter().filter_map(|row| Some((row, values.get(row.name)?))) {
        (row.set)(&mut options, value).map_err(|problem| format!("`{}` {problem}", row.name))?;
    }
    for (name, setter, value) in MODES.iter().filter_map(|(name, setter)| Some((name, setter, values.get(*name)?))) {
        options = setter(options, value).map_err(|problem| format!("`{name}` {problem}"))?;
    }
    // Turning an option off also ends the one that only goes with it.
    options.zone.take_if(|_| options.cron.is_none() && values.contains_key("cron") && !values.contains_key("zone"));
    options
        .weight
        .take_if(|_| options.limit.is_none() && values.contains_key("limit") && !values.contains_key("weight"));
    Ok(options)
}
