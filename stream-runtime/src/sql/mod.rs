//! One effect for one event, on PostgreSQL or SQLite: an inbox for handlers, and an outbox for producers.
//!
//! A handler that takes a `&mut` [`Inbox`] runs in a transaction that holds the record of its idempotency key. A
//! producer calls [`publish`] in its own transaction, and [`Builder::outbox_relay`](crate::Builder::outbox_relay)
//! sends what was committed. [`migrate`] creates the tables.
//!
//! All of it needs the feature `postgres` or `sqlite`.

mod dialect;
pub(crate) mod inbox;
mod outbox;
pub(crate) mod relay;
mod unconfirmed;

use sqlx::Pool;

pub use self::inbox::Inbox;
pub use self::outbox::{Transaction, publish, send, send_partitioned};
use crate::Error;

/// `sqlx::Postgres` or `sqlx::Sqlite`, each behind the feature of its name.
pub trait Database: dialect::Dialect {}

impl<D: dialect::Dialect> Database for D {}

/// Creates the tables, or brings them up to date. Any number of processes may call it at once.
///
/// It leaves sqlx's own migration table alone. To use your own migrations, copy in the files of the crate's `sql`
/// folder.
pub async fn migrate<D: Database>(pool: &Pool<D>) -> Result<(), Error> {
    let mut transaction = pool.begin_with(D::BEGIN_ALONE).await?;
    // Even a CREATE INDEX that finds its index waits for every open transaction on the table.
    for migration in D::MIGRATIONS.iter().skip(D::version(&mut transaction).await?) {
        D::script(&mut transaction, migration).await?;
    }
    Ok(transaction.commit().await?)
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        Self::Database { source: Box::new(error) }
    }
}
