//! Messages that are added to their streams in the step that acknowledges an entry.

use std::fmt;

use serde::Serialize;

use super::schedule::scheduling;
use super::{Headers, MAX_ENTRY_BYTES, prepare};
use crate::codec::{Action, Encode, Fields, Message, Outputs, When};
use crate::store::Partition;
use crate::{Delivery, Error};

/// One script adds them all, and holds the server for about 50 ms with this many.
const MAX_OUTPUTS: usize = 10_000;
const MAX_BYTES: usize = 64 << 20;

/// A handler argument, taken as `&mut Output`: messages that are added once if the entry is acknowledged, and never
/// otherwise, whatever is killed or frozen, and on a Cluster too.
///
/// Its methods only note a message. One without an event id gets a [`Delivery::child_id`]. A run may note up to 10,000
/// messages and 64 MiB, each with up to 3,000 fields.
///
/// ```
/// use stream_runtime::{Error, Output, stream_handler};
/// # #[derive(serde::Serialize, serde::Deserialize)] struct Order { order_id: u64 }
///
/// #[stream_handler(stream = "orders", group = "billing")]
/// async fn bill(order: Order, output: &mut Output) -> Result<(), Error> {
///     output.publish("invoices", &order)
/// }
/// ```
pub struct Output {
    pub(crate) noted: Outputs,
    /// What the default event ids are made from.
    parent: Option<Delivery>,
    headers: Headers,
    max_entry_bytes: usize,
}

impl Output {
    /// One for a unit test. Its messages get no default event id.
    pub fn new() -> Self {
        Self { noted: Outputs::default(), parent: None, headers: Headers::default(), max_entry_bytes: MAX_ENTRY_BYTES }
    }

    pub(crate) fn of(parent: Delivery, headers: Headers, max_entry_bytes: usize) -> Self {
        Self { noted: Outputs::default(), parent: Some(parent), headers, max_entry_bytes }
    }

    /// Notes a struct or a map as an entry of flat [`Fields`].
    pub fn publish<T: Serialize + ?Sized>(&mut self, stream: &str, value: &T) -> Result<(), Error> {
        self.send(stream, Fields.encode(value)?)
    }

    /// Notes a [`Message`].
    pub fn send(&mut self, stream: &str, message: Message) -> Result<(), Error> {
        self.note(stream.to_owned(), Action::Add(self.prepare(stream, message)?))
    }

    /// Notes a message for the partition that [`Publisher::partitioned`](crate::Publisher::partitioned) would choose.
    pub fn send_partitioned(
        &mut self,
        stream: &str,
        partitions: u32,
        key: impl AsRef<[u8]>,
        message: Message,
    ) -> Result<(), Error> {
        let partition = Partition::of_key(stream, partitions, key.as_ref())?;
        self.note(partition.name(), Action::Add(self.prepare(stream, message)?))
    }

    /// Notes what [`Publisher::schedule`](crate::Publisher::schedule) does. A delay counts from the acknowledgement.
    pub fn schedule(&mut self, stream: &str, key: &str, when: impl Into<When>, message: Message) -> Result<(), Error> {
        self.note(stream.to_owned(), scheduling(key, when.into(), self.prepare(stream, message)?)?)
    }

    /// Notes what [`Publisher::cancel`](crate::Publisher::cancel) does. It can come too late, and does not say so.
    pub fn cancel(&mut self, stream: &str, key: &str) -> Result<(), Error> {
        self.note(stream.to_owned(), Action::Cancel { key: key.to_owned() })
    }

    /// As [`schedule`](Self::schedule), in the partition of `partition_key`.
    pub fn schedule_partitioned(
        &mut self,
        stream: &str,
        partitions: u32,
        partition_key: impl AsRef<[u8]>,
        key: &str,
        when: impl Into<When>,
        message: Message,
    ) -> Result<(), Error> {
        self.schedule(&Partition::of_key(stream, partitions, partition_key.as_ref())?.name(), key, when, message)
    }

    /// As [`cancel`](Self::cancel), in the partition of `partition_key`.
    pub fn cancel_partitioned(
        &mut self,
        stream: &str,
        partitions: u32,
        partition_key: impl AsRef<[u8]>,
        key: &str,
    ) -> Result<(), Error> {
        self.cancel(&Partition::of_key(stream, partitions, partition_key.as_ref())?.name(), key)
    }

    /// What has been noted so far, for a unit test. Needs the feature `testing`.
    #[cfg(feature = "testing")]
    pub fn recording(&self) -> super::Recording {
        let recording = super::Recording::new();
        self.noted.messages.iter().for_each(|(stream, action)| _ = recording.apply(stream, action));
        recording
    }

    fn prepare(&self, stream: &str, mut message: Message) -> Result<Message, Error> {
        let place = self.noted.messages.len();
        if let Some(parent) = self.parent.as_ref().filter(|_| message.id().is_none()) {
            message = message.event_id(parent.child_id(&format!("{stream}:{place}")));
        }
        Ok(prepare([message], &self.headers, self.max_entry_bytes, true)?.remove(0))
    }

    pub(super) fn note(&mut self, stream: String, action: Action) -> Result<(), Error> {
        let bytes = self.noted.bytes + action.size();
        if self.noted.messages.len() == MAX_OUTPUTS || bytes > MAX_BYTES {
            let problem = "one run may have at most 10,000 outputs and 64 MiB of them; split the work over several \
                           entries, or lower `batch`";
            return Err(Error::OverLimit { problem: problem.to_owned() });
        }
        self.noted.messages.push((stream, action));
        self.noted.bytes = bytes;
        Ok(())
    }
}

impl Default for Output {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Output").field(&self.noted.messages).finish()
    }
}
