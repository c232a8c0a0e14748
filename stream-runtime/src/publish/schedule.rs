//! Messages that are added to their streams later.

use std::time::{Duration, SystemTime};

use super::{Partitioned, Publisher, Sink, failure, prepare};
use crate::Error;
use crate::codec::{Action, Message, When};
use crate::store::{Partition, ScheduleStore};

const CENTURY: Duration = Duration::from_secs(36_525 * 86_400);

impl Publisher {
    /// Adds the message to the stream once, at a time or after a delay, and never early.
    ///
    /// Any runtime that consumes the stream does that, within a second. A message with the same `key` replaces this one
    /// and its time. It may have up to 3,000 fields, and a time in the past means now.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # use stream_runtime::{Message, Publisher};
    /// # async fn remind(publisher: Publisher) -> Result<(), stream_runtime::Error> {
    /// publisher.schedule("reminders", "cart-7", Duration::from_secs(3600), Message::new().field("cart", "7")).await?;
    /// let was_in_time = publisher.cancel("reminders", "cart-7").await?;
    /// # Ok(()) }
    /// ```
    pub async fn schedule(
        &self,
        stream: &str,
        key: &str,
        when: impl Into<When>,
        message: Message,
    ) -> Result<(), Error> {
        let message = prepare([message], &self.headers, self.max_entry_bytes, true)?.remove(0);
        self.change_schedule(stream, scheduling(key, when.into(), message)?).await.map(drop)
    }

    /// Cancels a scheduled message. `true` means that it will never be added, and `false` that it has been, or that
    /// there was none.
    pub async fn cancel(&self, stream: &str, key: &str) -> Result<bool, Error> {
        self.change_schedule(stream, Action::Cancel { key: key.to_owned() }).await
    }

    async fn change_schedule(&self, stream: &str, action: Action) -> Result<bool, Error> {
        match &self.sink {
            Sink::Redis(store) => {
                let changed = ScheduleStore::new(store, &store.prefix().full(stream)).change(&action).await;
                changed.map_err(|(error, may_be_in)| failure(error, may_be_in))
            }
            #[cfg(feature = "testing")]
            Sink::Recording(recording) => Ok(recording.apply(stream, &action)),
        }
    }
}

impl Partitioned {
    /// As [`Publisher::schedule`], in the partition of `partition_key`.
    pub async fn schedule(
        &self,
        partition_key: impl AsRef<[u8]>,
        key: &str,
        when: impl Into<When>,
        message: Message,
    ) -> Result<(), Error> {
        let partition = Partition::of_key(&self.stream, self.partitions, partition_key.as_ref())?.name();
        self.publisher.schedule(&partition, key, when, message).await
    }

    /// As [`Publisher::cancel`], in the partition of `partition_key`.
    pub async fn cancel(&self, partition_key: impl AsRef<[u8]>, key: &str) -> Result<bool, Error> {
        let partition = Partition::of_key(&self.stream, self.partitions, partition_key.as_ref())?.name();
        self.publisher.cancel(&partition, key).await
    }
}

pub(super) fn scheduling(key: &str, when: When, message: Message) -> Result<Action, Error> {
    let delay = match when {
        When::After(delay) => delay,
        When::At(time) => time.duration_since(SystemTime::now()).unwrap_or_default(),
    };
    let problem = if key.is_empty() {
        "its key is empty; give each message one of its own, such as an order's id"
    } else if delay > CENTURY {
        "its time is more than 100 years off; check whether seconds and milliseconds were mixed up"
    } else {
        return Ok(Action::Schedule { key: key.to_owned(), when, message });
    };
    Err(Error::InvalidSchedule { problem: problem.to_owned() })
}
