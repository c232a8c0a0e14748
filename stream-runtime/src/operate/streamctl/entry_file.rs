//! Reads the file of `publish --file`. What cannot be published as it is written is an error.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use encoding_rs::UTF_8;
use serde::Deserialize;
use serde_json::value::RawValue;
use stream_runtime::__private::view::members;
use stream_runtime::Message;

/// What `dead export` and `tail --json` say about an entry, beside the entry itself.
const ABOUT_THE_ENTRY: [&str; 10] =
    ["id", "letter_id", "age_ms", "stream", "group", "handler", "key", "reason", "error", "deliveries"];

/// A message, and the partition that it came from.
pub(crate) type Line = (Message, Option<u32>);

#[derive(Deserialize)]
struct Exported {
    fields: Box<RawValue>,
    headers: Option<Box<RawValue>>,
    event_id: Option<Box<RawValue>>,
    partition: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Binary {
    hex: String,
}

/// A string stands for its text. Any other JSON stays as it was written, so that a number keeps its digits.
fn bytes(value: &RawValue) -> Result<Vec<u8>> {
    match value.get() {
        json if json.starts_with('"') => {
            let text: String = serde_json::from_str(json).context("a text has half of a surrogate pair")?;
            Ok(text.into_bytes())
        }
        json if json.starts_with('{') => match serde_json::from_str(json) {
            Ok(Binary { hex }) => hex::decode(hex).context("bad `hex`"),
            Err(_) => Ok(json.into()),
        },
        json => Ok(json.into()),
    }
}

/// An export has a list of pairs. People write an object.
fn pairs(value: &RawValue) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
    let pair = |name: Vec<u8>, value: &RawValue| {
        let shown = String::from_utf8_lossy(&name);
        ensure!(
            value.get() != "null",
            "{shown:?} is null, which Redis cannot store; leave it out, or write \"\" or \"null\""
        );
        Ok((name, bytes(value)?))
    };
    if let Some(members) = members(value.get()) {
        return members.into_iter().map(|(name, value)| pair(name.into_bytes(), value)).collect();
    }
    let list: Vec<(&RawValue, &RawValue)> = serde_json::from_str(value.get())
        .ok()
        .context("write `fields` and `headers` as an object, or as a list of names and values in pairs")?;
    list.into_iter().map(|(name, value)| pair(bytes(name)?, value)).collect()
}

fn line(object: &RawValue) -> Result<Line> {
    let keys: BTreeMap<String, &RawValue> =
        serde_json::from_str(object.get()).ok().context("write each entry as an object, with no list around them")?;
    let Exported { fields, headers, event_id, partition } = serde_json::from_str(object.get())?;
    ensure!(!keys.contains_key("redacted"), "it has redacted values; export it again with --reveal");
    let is_known =
        |key: &str| ["fields", "headers", "event_id", "partition"].contains(&key) || ABOUT_THE_ENTRY.contains(&key);
    if let Some(key) = keys.keys().find(|key| !is_known(key)) {
        bail!("{key:?} would be dropped; move it into `fields`, or write `headers`, `event_id` or `partition`");
    }
    let text = |bytes| String::from_utf8(bytes).context("a header or an event id is not UTF-8; remove it");
    let mut message = pairs(&fields)?.into_iter().fold(Message::new(), |it, (name, value)| it.field(name, value));
    let mut header_names = BTreeSet::new();
    for (name, value) in headers.as_deref().map(pairs).transpose()?.unwrap_or_default() {
        let name = text(name)?;
        ensure!(header_names.insert(name.clone()), "the header {name:?} is given twice; remove one");
        message = message.header(name, text(value)?);
    }
    let event_id = event_id.map(|id| text(bytes(&id)?)).transpose()?;
    Ok((event_id.into_iter().fold(message, Message::event_id), partition))
}

/// The whole file is checked before anything is sent. `-` is standard input.
pub(crate) fn read(path: &Path) -> Result<Vec<Line>> {
    let mut bytes = Vec::new();
    let read = match path == Path::new("-") {
        true => std::io::stdin().read_to_end(&mut bytes),
        false => std::fs::File::open(path).and_then(|mut file| file.read_to_end(&mut bytes)),
    };
    read.with_context(|| format!("cannot read {}", path.display()))?;
    let (text, _, is_malformed) = UTF_8.decode(&bytes);
    ensure!(
        !is_malformed,
        "nothing was published: save {} as UTF-8, or as UTF-16 with a byte order mark",
        path.display()
    );
    let entry = |(at, object): (usize, serde_json::Result<&RawValue>)| {
        object.map_err(Into::into).and_then(line).with_context(|| format!("nothing was published: entry {}", at + 1))
    };
    serde_json::Deserializer::from_str(&text).into_iter().enumerate().map(entry).collect()
}
