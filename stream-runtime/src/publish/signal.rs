//! Signals for entries that have steps.

use serde::Serialize;

use super::{Output, Partitioned, Publisher, Sink, failure};
use crate::Error;
use crate::codec::{Action, CodecError};
use crate::store::Partition;

/// The most JSON of a signal, or of a step's result.
pub(crate) const MAX_RESULT_BYTES: usize = 1 << 20;

fn signalling<T: Serialize + ?Sized>(group: &str, key: &str, name: &str, value: &T) -> Result<Action, Error> {
    let json = serde_json::to_vec(value).map_err(CodecError::new)?;
    let problem = if key.is_empty() {
        "a signal's key is empty, and no entry has that; give the entry's idempotency key".to_owned()
    } else if json.len() > MAX_RESULT_BYTES {
        format!("a signal has {} bytes, and the limit is 1 MiB; store it elsewhere, and send where", json.len())
    } else {
        return Ok(Action::Signal { group: group.to_owned(), key: key.to_owned(), name: name.to_owned(), json });
    };
    Err(Error::OverLimit { problem })
}

impl Publisher {
    /// Gives a value to the entry of this group that has this idempotency key, for its [`wait_for`](crate::Steps::wait_for).
    ///
    /// The first signal of a name counts, so sending it again does no harm. One whose entry has not come is kept for 7 days.
    pub async fn signal<T: Serialize + ?Sized>(
        &self,
        stream: &str,
        group: &str,
        key: &str,
        name: &str,
        value: &T,
    ) -> Result<(), Error> {
        let signal = signalling(group, key, name, value)?;
        match &self.sink {
            Sink::Redis(store) => store
                .signal(&store.prefix().full(stream), group, &signal)
                .await
                .map_err(|(error, may_be_in)| failure(error, may_be_in)),
            #[cfg(feature = "testing")]
            Sink::Recording(recording) => {
                recording.apply(stream, &signal);
                Ok(())
            }
        }
    }
}

impl Partitioned {
    /// As [`Publisher::signal`], for an entry that was published under `partition_key`.
    pub async fn signal<T: Serialize + ?Sized>(
        &self,
        partition_key: impl AsRef<[u8]>,
        group: &str,
        key: &str,
        name: &str,
        value: &T,
    ) -> Result<(), Error> {
        let partition = Partition::of_key(&self.stream, self.partitions, partition_key.as_ref())?.name();
        self.publisher.signal(&partition, group, key, name, value).await
    }
}

impl Output {
    /// Notes what [`Publisher::signal`] does.
    pub fn signal<T: Serialize + ?Sized>(
        &mut self,
        stream: &str,
        group: &str,
        key: &str,
        name: &str,
        value: &T,
    ) -> Result<(), Error> {
        self.note(stream.to_owned(), signalling(group, key, name, value)?)
    }

    /// Notes what [`Partitioned::signal`] does.
    #[allow(clippy::too_many_arguments, reason = "it follows `send_partitioned` and `signal`")]
    pub fn signal_partitioned<T: Serialize + ?Sized>(
        &mut self,
        stream: &str,
        partitions: u32,
        partition_key: impl AsRef<[u8]>,
        group: &str,
        key: &str,
        name: &str,
        value: &T,
    ) -> Result<(), Error> {
        self.signal(&Partition::of_key(stream, partitions, partition_key.as_ref())?.name(), group, key, name, value)
    }
}
