//! Describes the mounted handlers as an AsyncAPI 3 document.

use std::collections::{BTreeMap, BTreeSet};

use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::mount::Mount;
use crate::codec::Layout;
use crate::handler::Handler;
use crate::handler::description::Description;
use crate::options::Mode;
use crate::store::{Keys, Subscription};

/// What the document says about one handler.
pub(super) struct Operation {
    description: Description,
    mode: Mode,
    layout: Layout,
    /// The stream, channel or pattern, as Redis knows it.
    address: String,
    partitions: Vec<String>,
    dead_letters: Vec<String>,
}

impl Operation {
    pub(super) fn new(description: Description, handler: &Handler, address: String, keys: &[Keys]) -> Self {
        let mode = handler.options.mode;
        Self {
            description,
            mode,
            layout: handler.callable.signature().layout.clone(),
            address,
            partitions: keys.iter().filter(|it| it.partition.is_some()).map(|it| it.stream.clone()).collect(),
            dead_letters: keys.iter().filter(|_| mode.retries()).map(|it| it.dead.clone()).collect(),
        }
    }

    fn kind(&self) -> &'static str {
        match self.mode {
            Mode::Channel(Subscription::Channel) => "channel",
            Mode::Channel(Subscription::Pattern) => "pattern",
            Mode::Channel(Subscription::Sharded) => "sharded channel",
            Mode::Group | Mode::Noack | Mode::Cursor => "stream",
        }
    }

    fn message(&self, schemas: &mut SchemaGenerator) -> Value {
        let mut message = json!({ "name": short_type_name((self.description.payload)()) });
        if let Some(make) = self.description.schema {
            let mut schema = make(schemas);
            schemas.transforms_mut().for_each(|transform| transform.transform(&mut schema));
            message["payload"] = schema.into();
        }
        self.layout.content_type.inspect(|content_type| message["contentType"] = json!(content_type));
        self.layout.codec.inspect(|_| message["x-redis-layout"] = json!(self.layout));
        message
    }
}

#[derive(Default)]
struct Channels {
    /// By kind and address, since a stream and a channel may have the same name.
    ids: BTreeMap<(&'static str, String), String>,
    objects: Map<String, Value>,
}

impl Channels {
    /// The id and the object of a channel, which is added if it is new.
    fn get(&mut self, kind: &'static str, address: &str) -> (String, &mut Value) {
        let id = self.ids.entry((kind, address.to_owned())).or_insert_with(|| unused_id(&self.objects, address));
        (id.clone(), self.objects.entry(id.clone()).or_insert_with(|| channel(kind, address)))
    }
}

pub(super) fn document<'a>(mounts: impl Iterator<Item = &'a Mount>) -> String {
    let mut handlers = Vec::from_iter(mounts.filter_map(|mount| Some((mount.origin(), mount.operation.as_ref()?))));
    // The linker decides the order in which handlers are found.
    handlers.sort_by_key(|(origin, it)| (origin.handler, &it.address, &origin.group, it.kind(), it.description.docs));
    let settings = SchemaSettings::draft07().with(|settings| settings.definitions_path = "/components/schemas".into());
    let (mut schemas, mut channels, mut operations) = (settings.into_generator(), Channels::default(), Map::new());

    for (origin, it) in &handlers {
        let id = unused_id(&operations, origin.handler);
        let (channel_id, channel) = channels.get(it.kind(), &it.address);
        channel["messages"][&id] = it.message(&mut schemas);
        if !it.partitions.is_empty() {
            channel["x-redis-partitions"] = json!(it.partitions);
        }
        let mut operation = json!({
            "action": "receive",
            "title": origin.handler,
            "channel": { "$ref": format!("#/channels/{channel_id}") },
            "messages": [{ "$ref": format!("#/channels/{channel_id}/messages/{id}") }],
        });
        if !it.description.docs.trim().is_empty() {
            operation["description"] = json!(markdown(it.description.docs));
        }
        match it.mode {
            Mode::Group | Mode::Noack => operation["x-redis-group"] = json!(origin.group),
            Mode::Cursor => operation["x-redis-cursor"] = json!(origin.group),
            Mode::Channel(_) => {}
        }
        if !it.dead_letters.is_empty() {
            operation["x-redis-dead-letters"] = json!(it.dead_letters);
        }
        for address in &it.dead_letters {
            channels.get("stream", address).1["description"] =
                json!("Dead letters: entries that have failed for good.");
        }
        operations.insert(id, operation);
    }

    let packages = BTreeSet::from_iter(handlers.iter().map(|(_, it)| it.description.package));
    let (names, versions): (Vec<_>, Vec<_>) =
        packages.into_iter().map(|(name, version)| (name.unwrap_or("handlers"), version.unwrap_or("0.0.0"))).unzip();
    // It names no server, so it is the same in every environment and cannot hold a password.
    let document = json!({
        "asyncapi": "3.0.0",
        "info": { "title": names.join(", "), "version": versions.join(", ") },
        "channels": channels.objects,
        "operations": operations,
        "components": { "schemas": schemas.take_definitions(true) },
    });
    format!("{document:#}")
}

/// AsyncAPI reads braces in an address as a parameter, and refuses `?` and `#`. So the part of a name that has them
/// becomes a parameter whose only value is that text.
fn channel(kind: &str, address: &str) -> Value {
    let mut channel =
        json!({ "title": address, "address": address, "x-redis-type": kind, "bindings": { "redis": {} } });
    let special = ['{', '}', '?', '#'];
    if let (Some(first), Some(last)) = (address.find(special), address.rfind(special)) {
        let literal = &address[first..=last];
        channel["address"] = json!(format!("{}{{literal}}{}", &address[..first], &address[last + 1..]));
        channel["parameters"] = json!({ "literal": { "enum": [literal], "default": literal } });
    }
    channel
}

/// A key that is not taken yet, of characters that need no escaping in a reference.
fn unused_id(taken: &Map<String, Value>, name: &str) -> String {
    let words = name.split(|letter: char| !letter.is_ascii_alphanumeric() && !"_-".contains(letter));
    let stem = Vec::from_iter(words.filter(|word| !word.is_empty())).join("_");
    let stem = if stem.is_empty() { "unnamed" } else { &stem };
    let (mut id, mut number) = (stem.to_owned(), 1);
    while taken.contains_key(&id) {
        number += 1;
        id = format!("{stem}_{number}");
    }
    id
}

/// Takes off the space that follows each `///`.
fn markdown(docs: &str) -> String {
    Vec::from_iter(docs.lines().map(|line| line.strip_prefix(' ').unwrap_or(line))).join("\n").trim().to_owned()
}

/// `core::option::Option<shop::Order>` becomes `Option<Order>`.
fn short_type_name(name: &str) -> String {
    let paths = name.split_inclusive(|letter: char| !letter.is_alphanumeric() && !"_:".contains(letter));
    paths.filter_map(|path| path.rsplit("::").next()).collect()
}
