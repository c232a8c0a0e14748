//! A transaction around a run, which holds the record of its idempotency key.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use sha2::{Digest, Sha256};
use sqlx::Pool;
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::Database;
use crate::consume::drive::outage::until_ok;
use crate::handler::argument::{Binder, Lent, Provider};
use crate::handler::call::AlreadyRecorded;
use crate::handler::effects::Effects;
use crate::handler::role::Role;
use crate::publish::Headers;
use crate::report::{EventKind, Reporter};
use crate::{Delivery, Error, HandlerError};

/// PostgreSQL cannot index much more than 2 KB.
const MAX_KEY_BYTES: usize = 512;
const SERIALIZATION_FAILURE: &str = "40001";

/// A handler argument, taken as `&mut Inbox<Postgres>` or `&mut Inbox<Sqlite>`: a transaction that already holds the
/// record of the run's idempotency key. Give its `Pool` to [`Builder::state`](crate::Builder::state).
///
/// It is committed when the handler and every middleware succeed, and only then is the entry acknowledged. An error, a panic or a timeout
/// rolls it back. For a key that is recorded already, the handler is not called. Use it as you would a
/// `&mut sqlx::Transaction`: `query.execute(&mut **inbox)`.
///
/// Needs the feature `postgres` or `sqlite`.
///
/// ```
/// # #[cfg(feature = "sqlite")] mod example {
/// use stream_runtime::{Entry, Inbox, stream_handler};
///
/// #[stream_handler(stream = "orders", group = "statistics")]
/// async fn count(order: Entry, inbox: &mut Inbox<sqlx::Sqlite>) -> sqlx::Result<()> {
///     sqlx::query("UPDATE totals SET orders = orders + 1").execute(&mut **inbox).await.map(drop)
/// }
/// # }
/// ```
pub struct Inbox<D: Database> {
    transaction: sqlx::Transaction<'static, D>,
    pub(super) headers: Headers,
    _writer: Option<OwnedMutexGuard<()>>,
}

/// For a unit test, with a transaction of the test's own.
impl<D: Database> From<sqlx::Transaction<'static, D>> for Inbox<D> {
    fn from(transaction: sqlx::Transaction<'static, D>) -> Self {
        Self { transaction, headers: Headers::default(), _writer: None }
    }
}

impl<D: Database> Deref for Inbox<D> {
    type Target = D::Connection;

    fn deref(&self) -> &D::Connection {
        &self.transaction
    }
}

impl<D: Database> DerefMut for Inbox<D> {
    fn deref_mut(&mut self) -> &mut D::Connection {
        &mut self.transaction
    }
}

crate::support::text::debug_fields!(Inbox<D: Database> {});

struct Shared<D: Database> {
    pool: Pool<D>,
    /// The stream and the group.
    names: [String; 2],
    reporter: Arc<Reporter>,
    /// Runs queue here, since SQLite's own lock is not fair and gives up after a while.
    writer: Option<Arc<Mutex<()>>>,
}

/// A transaction that a run is about to begin.
pub struct Opening<D: Database>(Arc<Shared<D>>, Delivery, Headers);

#[diagnostic::do_not_recommend]
impl<D: Database> Lent for Inbox<D> {
    const ROLE: Role = Role::Inbox;
    type Prepared = Opening<D>;

    fn bind(binder: &Binder<'_>) -> Result<Provider<Opening<D>>, Error> {
        let (options, reporter) = (binder.options, Arc::clone(binder.reporter));
        let (names, writer) =
            ([&options.stream, &options.group].map(|name| storable(name)), D::HAS_ONE_WRITER.then(Arc::default));
        let shared = Arc::new(Shared { pool: binder.state::<Pool<D>>()?, names, reporter, writer });
        if let Some(window) = options.inbox_window {
            let shared = Arc::clone(&shared);
            binder.needs.background_task.set(Some(Arc::new(move || Box::pin(prune(Arc::clone(&shared), window)))));
        }
        binder.needs.effects.set(true);
        let propagated = Arc::clone(binder.propagated);
        Ok(Box::new(move |run| Ok(Opening(Arc::clone(&shared), run.delivery(), run.headers(&propagated)))))
    }

    /// Returns `None` for a duplicate. A database that is away is no fault of the entry's, so this waits for it.
    async fn lend(Opening(shared, delivery, headers): Opening<D>, effects: &Effects) -> Option<Self> {
        let key = storable(delivery.idempotency_key());
        let writer = match &shared.writer {
            Some(writer) => Some(Arc::clone(writer).lock_owned().await),
            None => None,
        };
        let open = async || -> Result<_, Error> {
            loop {
                let mut transaction = shared.pool.begin().await?;
                match D::record(&mut transaction, &shared.names, &key).await {
                    // Above READ COMMITTED, this is how a copy that has just committed shows. The next try sees its
                    // record.
                    Err(sqlx::Error::Database(error)) if error.code().as_deref() == Some(SERIALIZATION_FAILURE) => {}
                    is_new => return Ok(is_new?.then_some(transaction)),
                }
            }
        };
        let Some(transaction) = until_ok!(shared.reporter, open()).await else {
            effects.end_with(async move {
                shared.reporter.emit(EventKind::Duplicate { id: delivery.id() });
                Err(AlreadyRecorded.into())
            });
            return None;
        };
        Some(Self { transaction, headers, _writer: writer })
    }

    fn take_back(self, effects: &Effects) {
        effects.end_with(commit(self));
    }
}

async fn commit<D: Database>(mut inbox: Inbox<D>) -> Result<(), HandlerError> {
    // After a failed statement that the handler ignored, PostgreSQL would roll back and report a commit.
    if !D::HAS_ONE_WRITER {
        D::script(&mut inbox, "SELECT 1").await?;
    }
    Ok(inbox.transaction.commit().await?)
}

/// Text that either database can index. No two keys give the same.
fn storable(key: &str) -> String {
    if key.len() <= MAX_KEY_BYTES && !key.contains('\0') && !key.starts_with("sha256:") {
        return key.to_owned();
    }
    format!("sha256:{}", crate::support::text::hex(&Sha256::digest(key)))
}

async fn prune<D: Database>(shared: Arc<Shared<D>>, window: Duration) {
    loop {
        let prune_page =
            async || D::prune(&shared.pool, &shared.names, window.as_millis() as i64).await.map_err(Error::from);
        let has_more = until_ok!(shared.reporter, prune_page()).await;
        if !has_more {
            tokio::time::sleep((window / 4).min(Duration::from_secs(60))).await;
        }
    }
}
