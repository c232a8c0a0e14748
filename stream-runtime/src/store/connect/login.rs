//! Gets the credentials for a new connection, and new ones for the open connections before a token expires.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use redis::{Cmd, cmd};
use tokio::sync::{Mutex, watch};
use tokio::task::JoinSet;

use super::options::Credentials;
use crate::retry::HandlerError;
use crate::retry::verdict::error_text;
use crate::support::{GuardedFuture, lock};

pub(in crate::store) const FETCH_TIMEOUT: Duration = Duration::from_secs(30);

/// A token does not say when it expires. Providers hand out the next one minutes before, so this finds it in time.
const REFRESH_INTERVAL: Duration = Duration::from_secs(15);

type Fetch = Arc<dyn Fn() -> BoxFuture<'static, Result<Credentials, HandlerError>> + Send + Sync>;

#[derive(Clone)]
pub(in crate::store) enum CredentialSource {
    Fixed(Credentials),
    Callback(Fetch),
}

impl CredentialSource {
    pub(in crate::store) fn callback<F, E>(fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Credentials, E>> + Send + 'static,
        E: Into<HandlerError>,
    {
        let fetch = Arc::new(fetch);
        Self::Callback(Arc::new(move || {
            let fetch = Arc::clone(&fetch);
            Box::pin(async move { fetch().await.map_err(Into::into) })
        }))
    }
}

pub(in crate::store) struct Login {
    source: CredentialSource,
    /// The last credentials that were fetched, and until when other connections may use them.
    fetched: Mutex<Option<(Credentials, Instant)>>,
    /// Whether the lone word before the URL's host has turned out to be a user, and not a password.
    pub(in crate::store) word_is_user: AtomicBool,
    /// What the callback has given last.
    latest: watch::Sender<Option<Credentials>>,
    refresher: std::sync::Mutex<JoinSet<()>>,
}

impl Login {
    pub(in crate::store) fn new(source: CredentialSource) -> Arc<Self> {
        let (fetched, word_is_user, latest, refresher) = Default::default();
        Arc::new(Self { source, fetched, word_is_user, latest, refresher })
    }

    /// For a connection that is about to log in. `None` if the credentials never change.
    pub(in crate::store) fn renewals(self: &Arc<Self>) -> Option<Renewals> {
        matches!(self.source, CredentialSource::Callback(_)).then_some(())?;
        // It is started again if the tokio runtime that ran it has ended.
        let mut refresher = lock(&self.refresher);
        if refresher.is_empty() || refresher.try_join_next().is_some() {
            refresher.spawn(refresh(Arc::downgrade(self)));
        }
        Some(Renewals(self.latest.subscribe()))
    }

    pub(in crate::store) fn may_be_slow(&self) -> bool {
        matches!(self.source, CredentialSource::Callback(_))
    }

    pub(in crate::store) async fn credentials(&self) -> Result<Credentials, String> {
        let fetch = match &self.source {
            CredentialSource::Fixed(credentials) => return Ok(credentials.clone()),
            CredentialSource::Callback(fetch) => fetch,
        };
        let fetched = tokio::time::timeout(FETCH_TIMEOUT, self.fetch_once_for_all(fetch)).await;
        let fetched = fetched.unwrap_or_else(|_| Err(format!("it gave no answer within {FETCH_TIMEOUT:?}")));
        fetched.map_err(|problem| format!("the credentials callback failed: {problem}"))
    }

    /// A handler opens its connections one after another, and must not wait out a slow fetch for each.
    async fn fetch_once_for_all(&self, fetch: &Fetch) -> Result<Credentials, String> {
        let (mut fetched, started) = (self.fetched.lock().await, Instant::now());
        if let Some((credentials, _)) = fetched.as_ref().filter(|(_, usable_until)| started < *usable_until) {
            return Ok(credentials.clone());
        }
        // A panic's message is left out, since it may quote a token.
        let answer = GuardedFuture::new(fetch()).await.map_err(|_| "it panicked")?;
        let credentials = answer.map_err(|error| error_text(&error))?;
        self.latest.send_if_modified(|latest| latest.replace(credentials.clone()).is_some_and(|it| it != credentials));
        *fetched = Some((credentials.clone(), Instant::now() + 2 * started.elapsed()));
        Ok(credentials)
    }

    /// The server has refused what was fetched. If a fetch is under way, that replaces it anyway.
    pub(in crate::store) fn forget(&self) {
        if let Ok(mut fetched) = self.fetched.try_lock() {
            *fetched = None;
        }
    }
}

/// A failure is only logged, since the open connections still have their token.
async fn refresh(login: Weak<Login>) {
    loop {
        tokio::time::sleep(REFRESH_INTERVAL).await;
        let Some(login) = login.upgrade() else { return };
        if login.latest.receiver_count() > 0
            && let Err(problem) = login.credentials().await
        {
            tracing::warn!("cannot renew the login of open connections to Redis: {problem}");
        }
    }
}

/// Tells an open connection when to log in again. Some hosts close one whose token has expired.
pub(in crate::store) struct Renewals(watch::Receiver<Option<Credentials>>);

impl Renewals {
    /// The command to send, if there are new credentials.
    pub(in crate::store) fn take(&mut self) -> Option<Cmd> {
        self.0.has_changed().ok().filter(|has_changed| *has_changed)?;
        self.command()
    }

    /// Waits for new credentials, and returns the command to send.
    pub(in crate::store) async fn next(&mut self) -> Option<Cmd> {
        self.0.changed().await.ok()?;
        self.command()
    }

    fn command(&mut self) -> Option<Cmd> {
        let Credentials { user, password, .. } = self.0.borrow_and_update().clone()?;
        Some(cmd("AUTH").arg(user).arg(password).clone())
    }
}
