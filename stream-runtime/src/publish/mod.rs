//! Adds entries to streams, and sends messages to channels.

mod output;
#[cfg(feature = "testing")]
mod recording;
mod schedule;
mod signal;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

pub use self::output::Output;
#[cfg(feature = "testing")]
pub use self::recording::Recording;
pub(crate) use self::signal::MAX_RESULT_BYTES;
use crate::codec::{Encode, Fields, Json, MAX_SCRIPT_FIELDS, Message};
use crate::store::{ConnectOptions, Partition, Patience, Receipt, Store, StoreError};
use crate::{EntryId, Error};

/// Entries in one round trip.
const PIPELINE: usize = 2048;
pub(crate) const MAX_ENTRY_BYTES: usize = 64 << 20;
const MAX_HEADERS: usize = 64;
const MAX_HEADER_BYTES: usize = 16 << 10;

/// The names and values of the headers that a run passes on to what it sends.
pub(crate) type Headers = Arc<[(String, String)]>;

#[derive(Clone)]
enum Sink {
    Redis(Store),
    #[cfg(feature = "testing")]
    Recording(Recording),
}

/// Adds entries to streams. Clones share one connection, and a handler can take it as an argument.
///
/// `Ok` means that the primary's [replicas](ConnectOptions::replicas) have the entry too, so that no failover loses it.
///
/// It follows a failover, and waits up to 8 s for one. It never sends an entry again that may have arrived:
/// [`Error::may_have_been_published`] says so, and if you then send it again, the stream may hold it twice. With
/// [`dedupe`](Self::dedupe) it sends again by itself. To pass work on from a handler exactly once, take an [`Output`].
///
/// ```no_run
/// # use stream_runtime::{Encode, Json, Publisher};
/// # #[derive(serde::Serialize)] struct Order { order_id: u64 }
/// # async fn publish(order: Order) -> Result<(), stream_runtime::Error> {
/// let publisher = Publisher::connect("redis://127.0.0.1").await?;
/// publisher.publish("orders", &order).await?;
/// publisher.send("audit", Json::field("payload").encode(&order)?.event_id("order-7")).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Publisher {
    sink: Sink,
    headers: Headers,
    pub(crate) max_entry_bytes: usize,
    channel_prefix: Arc<str>,
    dedupe: Option<Duration>,
}

impl Publisher {
    /// Connects, and fails if Redis is out of reach or refuses the password.
    pub async fn connect(to: impl Into<ConnectOptions>) -> Result<Self, Error> {
        let store = Store::new(&to.into(), "publisher")?;
        store.confirming(Patience::Brief).check().await?;
        Ok(Self::over(store))
    }

    pub(crate) fn over(store: Store) -> Self {
        Self::with_sink(Sink::Redis(store))
    }

    fn with_sink(sink: Sink) -> Self {
        let (headers, channel_prefix) = Default::default();
        Self { sink, headers, max_entry_bytes: MAX_ENTRY_BYTES, channel_prefix, dedupe: None }
    }

    /// A clone whose messages get these headers.
    pub(crate) fn inheriting(&self, headers: Headers) -> Self {
        Self { headers, ..self.clone() }
    }

    /// Refuses an entry whose names and values are larger than this. The default is 64 MiB.
    #[must_use]
    pub fn max_entry_bytes(self, max_entry_bytes: usize) -> Self {
        Self { max_entry_bytes, ..self }
    }

    /// Puts this before every channel, as [`Builder::channel_prefix`](crate::Builder::channel_prefix) does.
    #[must_use]
    pub fn channel_prefix(self, prefix: impl Into<String>) -> Self {
        Self { channel_prefix: prefix.into().into(), ..self }
    }

    /// A publisher that adds each event id to a stream once within this time. For a repeat it returns the first id.
    ///
    /// It gives an event id to a message that has none, and sends again by itself if a reply is lost. A message may have
    /// up to 3,000 fields. With partitions this holds within each one, and channels are not deduplicated.
    #[must_use]
    pub fn dedupe(&self, window: Duration) -> Self {
        Self { dedupe: Some(window), ..self.clone() }
    }

    /// Adds a struct or a map as an entry of flat [`Fields`].
    pub async fn publish<T: Serialize + ?Sized>(&self, stream: &str, value: &T) -> Result<EntryId, Error> {
        self.send(stream, Fields.encode(value)?).await
    }

    /// Adds many values in order, pipelined. If one cannot be encoded or is too large, none is sent.
    ///
    /// It is no transaction: after an error from Redis, some may have been added.
    pub async fn publish_all<T: Serialize>(
        &self,
        stream: &str,
        values: impl IntoIterator<Item = T>,
    ) -> Result<Vec<EntryId>, Error> {
        let messages = values.into_iter().map(|value| Fields.encode(&value)).collect::<Result<Vec<_>, _>>()?;
        self.send_all(stream, messages).await
    }

    /// Adds a [`Message`], which any codec can make and which may carry an event id.
    pub async fn send(&self, stream: &str, message: Message) -> Result<EntryId, Error> {
        Ok(self.send_all(stream, [message]).await?.pop().unwrap_or_default())
    }

    /// Adds many messages, as [`publish_all`](Self::publish_all) adds values.
    pub async fn send_all(
        &self,
        stream: &str,
        messages: impl IntoIterator<Item = Message>,
    ) -> Result<Vec<EntryId>, Error> {
        self.add(stream, &self.prepare(messages)?).await
    }

    fn prepare(&self, messages: impl IntoIterator<Item = Message>) -> Result<Vec<Message>, Error> {
        let with_event_id = |message: Message| if self.dedupe.is_some() { message.with_event_id() } else { message };
        prepare(messages.into_iter().map(with_event_id), &self.headers, self.max_entry_bytes, self.dedupe.is_some())
    }

    async fn add(&self, stream: &str, messages: &[Message]) -> Result<Vec<EntryId>, Error> {
        match (&self.sink, self.dedupe) {
            (Sink::Redis(store), None) => add(store, &store.prefix().full(stream), messages).await,
            (Sink::Redis(store), Some(window)) => {
                let added = store.add_once(&store.prefix().full(stream), messages, window).await;
                added.map_err(|(error, may_be_in)| failure(error, may_be_in))
            }
            #[cfg(feature = "testing")]
            (Sink::Recording(recording), window) => {
                let add = if window.is_some() { Recording::add_once } else { Recording::add };
                Ok(messages.iter().map(|message| add(recording, stream, message)).collect())
            }
        }
    }

    async fn add_to_partition(&self, partition: &str, messages: &[Message]) -> Result<Vec<EntryId>, Error> {
        match &self.sink {
            Sink::Redis(store) => store.check_partition_count_patiently(&store.prefix().full(partition)).await?,
            #[cfg(feature = "testing")]
            Sink::Recording(_) => {}
        }
        self.add(partition, messages).await
    }

    /// Sends a value as JSON to whoever listens on a channel now.
    pub async fn notify<T: Serialize + ?Sized>(&self, channel: &str, value: &T) -> Result<(), Error> {
        self.broadcast(channel, value, false).await
    }

    /// The same for a sharded channel, which needs Redis 7.
    pub async fn notify_sharded<T: Serialize + ?Sized>(&self, channel: &str, value: &T) -> Result<(), Error> {
        self.broadcast(channel, value, true).await
    }

    async fn broadcast<T: Serialize + ?Sized>(&self, channel: &str, value: &T, sharded: bool) -> Result<(), Error> {
        let message = Json::field("payload").encode(value)?;
        let json = message.stored_fields().next().map_or(&[][..], |(_, json)| json);
        if json.len() > self.max_entry_bytes {
            return Err(Error::TooLarge { size: json.len(), limit: self.max_entry_bytes });
        }
        match &self.sink {
            Sink::Redis(store) => {
                let channel = [store.prefix().as_str(), &self.channel_prefix, channel].concat();
                store
                    .notify(&channel, json, sharded)
                    .await
                    .map_err(|error| failure(error.clone(), error.may_have_run()))
            }
            #[cfg(feature = "testing")]
            Sink::Recording(recording) => {
                recording.notify(channel, &message);
                Ok(())
            }
        }
    }

    /// A handle that spreads entries over the partitions of a stream by their keys. This does no I/O.
    pub fn partitioned(&self, stream: impl Into<String>, partitions: u32) -> Partitioned {
        Partitioned { publisher: self.clone(), stream: stream.into(), partitions }
    }
}

async fn add(store: &Store, key: &str, messages: &[Message]) -> Result<Vec<EntryId>, Error> {
    let mut ids = Vec::with_capacity(messages.len());
    // One wait at the end covers all pages, so the replicas take each while the primary takes the next.
    let receipt = (messages.len() > PIPELINE).then(Receipt::default);
    let store = receipt
        .as_ref()
        .map_or_else(|| store.confirming(Patience::Brief), |it| store.with_receipt(Patience::Brief, it));
    for chunk in messages.chunks(PIPELINE) {
        let results = store.add(key, chunk).await;
        if let Some(error) = results.iter().find_map(|added| added.as_ref().err()) {
            let may_be_in = |added: &Result<_, StoreError>| added.as_ref().err().is_none_or(StoreError::may_have_run);
            return Err(failure(error.clone(), !ids.is_empty() || results.iter().any(may_be_in)));
        }
        ids.extend(results.into_iter().flatten());
    }
    if let Some(receipt) = receipt {
        receipt.confirm().await.map_err(|error| failure(error, true))?;
    }
    Ok(ids)
}

fn failure(error: impl Into<Error>, may_have_been_published: bool) -> Error {
    if may_have_been_published { error.into().perhaps_published() } else { error.into() }
}

fn check_limits(message: &Message, limit: usize) -> Result<(), Error> {
    let (count, bytes) = message.header_sizes();
    if count > MAX_HEADERS || bytes > MAX_HEADER_BYTES {
        let problem = format!(
            "a message has {count} headers of {bytes} bytes together, and the limits are {MAX_HEADERS} headers and \
             {MAX_HEADER_BYTES} bytes; move some into the payload"
        );
        return Err(Error::OverLimit { problem });
    }
    if message.stored_size() > limit && message.size() > limit {
        return Err(Error::TooLarge { size: message.size(), limit });
    }
    Ok(())
}

fn check_fits_a_script(message: &Message) -> Result<(), Error> {
    // Counting is needed only if it is large enough to hold that many.
    if message.stored_size() > MAX_SCRIPT_FIELDS && message.stored_fields().nth(MAX_SCRIPT_FIELDS).is_some() {
        let problem = "an output, or a scheduled or deduplicated message, may have at most 3,000 fields, with its event \
                       id and headers; put the payload into one field, as `Json::field` does";
        return Err(Error::OverLimit { problem: problem.to_owned() });
    }
    Ok(())
}

/// Gives each message these headers and the trace context of the current span, and refuses any that is over a limit.
pub(crate) fn prepare(
    messages: impl IntoIterator<Item = Message>,
    headers: &[(String, String)],
    max_entry_bytes: usize,
    is_for_script: bool,
) -> Result<Vec<Message>, Error> {
    #[cfg(feature = "opentelemetry")]
    let trace = crate::delivery::trace::current();
    let prepare = |message: Message| {
        let message = message.inheriting(headers);
        #[cfg(feature = "opentelemetry")]
        let message = message.traced(trace.clone());
        check_limits(&message, max_entry_bytes)?;
        if is_for_script {
            check_fits_a_script(&message)?;
        }
        Ok(message)
    };
    messages.into_iter().map(prepare).collect()
}

crate::support::text::debug_fields!(Publisher {});

/// Publishes to a partitioned stream, from [`Publisher::partitioned`]. Entries with one key go to one partition.
///
/// The first use records the number of partitions in Redis. Another number is an error.
#[derive(Clone, Debug)]
pub struct Partitioned {
    publisher: Publisher,
    stream: String,
    partitions: u32,
}

impl Partitioned {
    /// Adds a struct or a map as an entry of flat [`Fields`]. Its id is unique only within its partition.
    pub async fn publish<T: Serialize + ?Sized>(&self, key: impl AsRef<[u8]>, value: &T) -> Result<EntryId, Error> {
        self.send(key, Fields.encode(value)?).await
    }

    /// Adds a [`Message`].
    pub async fn send(&self, key: impl AsRef<[u8]>, message: Message) -> Result<EntryId, Error> {
        Ok(self.send_all([(key, message)]).await?.pop().unwrap_or_default())
    }

    /// Adds many messages, each with its key, as [`Publisher::send_all`] does.
    pub async fn send_all<K: AsRef<[u8]>>(
        &self,
        messages: impl IntoIterator<Item = (K, Message)>,
    ) -> Result<Vec<EntryId>, Error> {
        let (mut partitions, mut ids) = (BTreeMap::<_, (Vec<_>, Vec<_>)>::new(), Vec::new());
        let (keys, messages): (Vec<_>, Vec<_>) = messages.into_iter().unzip();
        for (key, message) in keys.into_iter().zip(self.publisher.prepare(messages)?) {
            let (places, messages) =
                partitions.entry(Partition::of_key(&self.stream, self.partitions, key.as_ref())?.index).or_default();
            places.push(ids.len());
            messages.push(message);
            ids.push(EntryId::ZERO);
        }
        let send = |(index, (places, messages)): (u32, (Vec<usize>, Vec<Message>))| async move {
            let name = Partition { stream: &self.stream, index, count: self.partitions }.name();
            Ok::<_, Error>(places.into_iter().zip(self.publisher.add_to_partition(&name, &messages).await?))
        };
        let results = futures_util::future::join_all(partitions.into_iter().map(send)).await;
        let some_may_be_in = results.iter().any(|sent| sent.as_ref().err().is_none_or(Error::may_have_been_published));
        for sent in results {
            sent.map_err(|error| failure(error, some_may_be_in))?.for_each(|(place, id)| ids[place] = id);
        }
        Ok(ids)
    }
}
