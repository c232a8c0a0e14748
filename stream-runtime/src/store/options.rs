//! Where Redis is, and how to log in.

use std::fmt;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::url::{self, Target};
use crate::retry::HandlerError;

/// A password, with or without a user. Any characters work, unescaped.
#[derive(Clone, PartialEq, Eq)]
pub struct Credentials {
    pub(super) user: Option<Vec<u8>>,
    pub(super) password: Vec<u8>,
}

impl Credentials {
    /// An ACL user and its password.
    pub fn new(user: impl AsRef<[u8]>, password: impl AsRef<[u8]>) -> Self {
        Self { user: Some(user.as_ref().to_vec()), ..Self::password(password) }
    }

    /// The password of the default user.
    pub fn password(password: impl AsRef<[u8]>) -> Self {
        Self { user: None, password: password.as_ref().to_vec() }
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

pub(super) type Login = Arc<dyn Fn() -> BoxFuture<'static, Result<Credentials, HandlerError>> + Send + Sync>;

fn fixed(credentials: Credentials) -> Login {
    login(move || std::future::ready(Ok::<_, HandlerError>(credentials.clone())))
}

fn login<F, E>(fetch: impl Fn() -> F + Send + Sync + 'static) -> Login
where
    F: Future<Output = Result<Credentials, E>> + Send + 'static,
    E: Into<HandlerError>,
{
    Arc::new(move || {
        let fetching = fetch();
        Box::pin(async move { fetching.await.map_err(Into::into) })
    })
}

/// A URL, and the settings that do not fit in one. A `&str` or `String` converts into it.
///
/// | URL | Reaches |
/// |---|---|
/// | `redis://user:password@host:6379/0` | One server. All but the host is optional |
/// | `redis+unix:///run/redis.sock?db=0` | One server, by its socket |
/// | `redis+sentinel://host:26379,host:26379/name/0` | The primary that Sentinel names |
/// | `redis+cluster://host:6379,host:6379` | A Cluster, from any of its nodes |
///
/// `rediss://`, `rediss+sentinel://` and `rediss+cluster://` use TLS, and need the feature `tls`.
#[derive(Clone)]
pub struct ConnectOptions {
    /// A bad URL is reported by whoever connects, so that `From` can be used.
    pub(super) target: Result<Target, String>,
    pub(super) login: Option<Login>,
    pub(super) sentinel_login: Option<Login>,
    #[cfg(feature = "tls")]
    pub(super) certificates: super::tls::Certificates,
}

impl ConnectOptions {
    /// The settings in this URL.
    pub fn new(url: impl AsRef<str>) -> Self {
        let target = url::parse(url.as_ref());
        let found = target.as_ref().ok();
        Self {
            login: found.and_then(|target| target.credentials.clone()).map(fixed),
            sentinel_login: found.and_then(|target| target.sentinel_credentials.clone()).map(fixed),
            target,
            #[cfg(feature = "tls")]
            certificates: super::tls::Certificates::default(),
        }
    }

    /// Logs in with these, in place of any in the URL.
    #[must_use]
    pub fn credentials(self, credentials: Credentials) -> Self {
        Self { login: Some(fixed(credentials)), ..self }
    }

    /// Asks for credentials at each connect, for tokens that expire. An error is logged, and the connect tried again.
    #[must_use]
    pub fn credentials_from<F, E>(self, fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Credentials, E>> + Send + 'static,
        E: Into<HandlerError>,
    {
        Self { login: Some(login(fetch)), ..self }
    }

    /// Logs in to the Sentinels themselves with these.
    #[must_use]
    pub fn sentinel_credentials(self, credentials: Credentials) -> Self {
        Self { sentinel_login: Some(fixed(credentials)), ..self }
    }

    /// Asks for the Sentinels' own credentials at each connect.
    #[must_use]
    pub fn sentinel_credentials_from<F, E>(self, fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Credentials, E>> + Send + 'static,
        E: Into<HandlerError>,
    {
        Self { sentinel_login: Some(login(fetch)), ..self }
    }

    /// Trusts the certificates in this PEM text, in place of the system's. Needs the feature `tls`.
    #[cfg(feature = "tls")]
    #[must_use]
    pub fn ca_certificate(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.certificates.authority = Some(pem.into());
        self
    }

    /// Shows the server this certificate chain and its private key, both as PEM text. Needs the feature `tls`.
    #[cfg(feature = "tls")]
    #[must_use]
    pub fn client_certificate(mut self, chain: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        self.certificates.client = Some((chain.into(), key.into()));
        self
    }
}

impl<T: AsRef<str>> From<T> for ConnectOptions {
    fn from(url: T) -> Self {
        Self::new(url)
    }
}

impl fmt::Debug for ConnectOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConnectOptions").field("target", &self.target).finish_non_exhaustive()
    }
}
