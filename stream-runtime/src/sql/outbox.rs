//! Adds events to the user's own transaction.

use serde::Serialize;

use super::dialect::Dialect;
use super::{Database, Inbox};
use crate::store::partitions;
use crate::{Encode, Error, Fields, Message, publish};

/// A `sqlx::Transaction` or an [`Inbox`].
pub trait Transaction: Sealed {}

impl<T: Sealed> Transaction for T {}

use self::sealed::Sealed;

mod sealed {
    pub trait Sealed: Send {
        type Database: super::Database;

        fn connection(&mut self) -> &mut <Self::Database as sqlx::Database>::Connection;

        /// The headers that its messages inherit.
        fn headers(&self) -> &[(String, String)] {
            &[]
        }
    }
}

impl<D: Database> Sealed for sqlx::Transaction<'_, D> {
    type Database = D;

    fn connection(&mut self) -> &mut D::Connection {
        self
    }
}

impl<D: Database> Sealed for Inbox<D> {
    type Database = D;

    fn headers(&self) -> &[(String, String)] {
        &self.headers
    }

    fn connection(&mut self) -> &mut D::Connection {
        self
    }
}

/// Adds a value, as flat [`Fields`], that the relay publishes if this transaction commits. Returns its new event id.
pub async fn publish<T: Serialize + ?Sized>(
    transaction: &mut impl Transaction,
    stream: &str,
    value: &T,
) -> Result<String, Error> {
    send(transaction, stream, Fields.encode(value)?).await
}

/// The same for a [`Message`], which keeps its event id if it has one.
pub async fn send<T: Transaction>(transaction: &mut T, stream: &str, message: Message) -> Result<String, Error> {
    let message =
        publish::prepare([message.with_event_id()], transaction.headers(), publish::MAX_ENTRY_BYTES, false)?.remove(0);
    T::Database::add(transaction.connection(), stream, message.to_stored()).await?;
    Ok(message.id().unwrap_or_default().to_owned())
}

/// The same for the partition that [`Publisher::partitioned`](crate::Publisher::partitioned) would choose.
pub async fn send_partitioned(
    transaction: &mut impl Transaction,
    stream: &str,
    partitions: u32,
    key: impl AsRef<[u8]>,
    message: Message,
) -> Result<String, Error> {
    let partition = partitions::Partition::of_key(stream, partitions, key.as_ref())?;
    send(transaction, &partition.name(), message).await
}
