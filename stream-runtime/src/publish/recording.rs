//! A publisher for unit tests, which sends nothing.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use serde::de::DeserializeOwned;

use super::{Publisher, Sink};
use crate::codec::{Action, Codec, CodecError, Fields, Json, Message, When};
use crate::delivery::{Delivery, Origin};
use crate::entry::EntryId;
use crate::store::Partition;
use crate::support::lock;

impl Publisher {
    /// A publisher that needs no server, and the record of what it is given. Needs the feature `testing`.
    ///
    /// ```
    /// # #[derive(serde::Serialize, serde::Deserialize, PartialEq, Debug)] struct Paid { order_id: u64 }
    /// # #[tokio::main] async fn main() -> Result<(), stream_runtime::Error> {
    /// let (publisher, recording) = stream_runtime::Publisher::recording();
    /// publisher.publish("paid", &Paid { order_id: 7 }).await?;
    /// assert_eq!(recording.decode::<Paid>("paid")?, [Paid { order_id: 7 }]);
    /// # Ok(()) }
    /// ```
    pub fn recording() -> (Self, Recording) {
        let recording = Recording::new();
        (Self::with_sink(Sink::Recording(recording.clone())), recording)
    }
}

/// What a unit test has sent. Needs the feature `testing`.
#[derive(Clone)]
pub struct Recording(Arc<Mutex<Vec<Delivery>>>, Arc<Mutex<Changes>>, Arc<Mutex<Signals>>);

/// By stream, group, key and name.
type Signals = HashMap<[String; 4], Vec<u8>>;

/// The last change for each stream and key. `None` is a cancellation.
type Changes = HashMap<(String, String), Option<(When, Delivery)>>;

impl Recording {
    pub(crate) fn new() -> Self {
        Self(Arc::default(), Arc::default(), Arc::default())
    }

    /// Every message in the order of sending, each as a handler would get it.
    pub fn sent(&self) -> Vec<Delivery> {
        lock(&self.0).clone()
    }

    /// The payloads for one stream or channel, as a handler with the default codec would get them.
    pub fn decode<T: DeserializeOwned>(&self, stream: &str) -> Result<Vec<T>, CodecError> {
        let decode = |sent: &Delivery| match sent.id() {
            EntryId::ZERO => Json::field("payload").decode(sent.entry()),
            _ => Fields.decode(sent.entry()),
        };
        self.sent().iter().filter(|sent| sent.stream() == stream).map(decode).collect()
    }

    /// The same with another codec.
    pub fn decode_with<T>(&self, stream: &str, codec: impl Codec<T>) -> Result<Vec<T>, CodecError> {
        self.sent().iter().filter(|sent| sent.stream() == stream).map(|sent| codec.decode(sent.entry())).collect()
    }

    /// The message that is scheduled under this key, unless it has been cancelled since.
    pub fn scheduled(&self, stream: &str, key: &str) -> Option<(When, Delivery)> {
        lock(&self.1).get(&(stream.to_owned(), key.to_owned()))?.clone()
    }

    /// Whether the last thing that happened to this key was a cancellation.
    pub fn was_cancelled(&self, stream: &str, key: &str) -> bool {
        lock(&self.1).get(&(stream.to_owned(), key.to_owned())).is_some_and(Option::is_none)
    }

    /// The signal of this name that was sent, as its wait would return it.
    pub fn signal<T: DeserializeOwned>(&self, stream: &str, group: &str, key: &str, name: &str) -> Option<T> {
        serde_json::from_slice(lock(&self.2).get(&[stream, group, key, name].map(str::to_owned))?).ok()
    }

    /// Returns whether it has replaced or cancelled a scheduled message.
    pub(crate) fn apply(&self, stream: &str, action: &Action) -> bool {
        let logical = Partition::parse(stream).map_or(stream, |partition| partition.stream);
        let (key, change) = match action {
            Action::Add(message) => {
                self.add(stream, message);
                return false;
            }
            Action::Schedule { key, when, message } => {
                (key, Some((*when, delivery(stream, message, EntryId::new(1, 0)))))
            }
            Action::Cancel { key } => (key, None),
            Action::Signal { group, key, name, json } => {
                lock(&self.2).entry([logical, group, key, name].map(str::to_owned)).or_insert(json.clone());
                return false;
            }
            Action::Report { .. } => return false,
        };
        lock(&self.1).insert((logical.to_owned(), key.clone()), change).flatten().is_some()
    }

    /// Entries get the ids `1-0`, `2-0` and so on.
    pub(super) fn add(&self, stream: &str, message: &Message) -> EntryId {
        let mut sent = lock(&self.0);
        let id = EntryId::new(sent.len() as u64 + 1, 0);
        sent.push(delivery(stream, message, id));
        id
    }

    /// The same, unless the stream has had this event id.
    pub(super) fn add_once(&self, stream: &str, message: &Message) -> EntryId {
        let is_first = |sent: &&Delivery| sent.source() == stream && sent.event_id() == message.id();
        let first = lock(&self.0).iter().find(is_first).map(Delivery::id);
        first.unwrap_or_else(|| self.add(stream, message))
    }

    /// A channel's messages have no id.
    pub(super) fn notify(&self, channel: &str, message: &Message) {
        lock(&self.0).push(Delivery::new(channel, "", message.to_entry(EntryId::ZERO)));
    }
}

fn delivery(stream: &str, message: &Message, id: EntryId) -> Delivery {
    let partition = Partition::parse(stream);
    let origin = Origin {
        stream: partition.map_or(stream, |partition| partition.stream).to_owned(),
        partition: partition.map(|partition| partition.index),
        ..Origin::new("", stream.to_owned(), String::new())
    };
    Delivery::of(Arc::new(origin), message.to_entry(id), None)
}

impl fmt::Debug for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.sent()).finish()
    }
}
