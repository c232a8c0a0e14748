//! Where Redis is, and how to log in.

use super::login::CredentialSource;
use super::url::{self, Target};
use crate::retry::HandlerError;

/// A password, with or without a user. Any characters work, unescaped.
#[derive(Clone, PartialEq, Eq)]
pub struct Credentials {
    pub(in crate::store) user: Option<Vec<u8>>,
    pub(in crate::store) password: Vec<u8>,
    /// It is the lone word in `redis://word@host`, which some clients read as a user that has no password.
    pub(in crate::store) may_be_user: bool,
}

impl Credentials {
    /// An ACL user and its password.
    pub fn new(user: impl AsRef<[u8]>, password: impl AsRef<[u8]>) -> Self {
        Self { user: Some(user.as_ref().to_vec()), ..Self::password(password) }
    }

    /// The password of the default user.
    pub fn password(password: impl AsRef<[u8]>) -> Self {
        Self { user: None, password: password.as_ref().to_vec(), may_be_user: false }
    }
}

crate::support::text::debug_fields!(Credentials {});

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
///
/// ```
/// use stream_runtime::{ConnectOptions, Credentials};
///
/// let to = ConnectOptions::new("redis://127.0.0.1").credentials(Credentials::new("worker", "secret")).prefix("staging:");
/// ```
#[derive(Clone)]
pub struct ConnectOptions {
    /// A bad URL is reported by whoever connects, so that `From` can be used.
    pub(in crate::store) target: Result<Target, String>,
    pub(in crate::store) login: Option<CredentialSource>,
    pub(in crate::store) sentinel_login: Option<CredentialSource>,
    #[cfg(feature = "tls")]
    pub(in crate::store) tls: super::tls::TlsSettings,
}

impl ConnectOptions {
    /// The settings in this URL.
    pub fn new(url: impl AsRef<str>) -> Self {
        let target = url::parse(url.as_ref());
        let found = target.as_ref().ok();
        Self {
            login: found.and_then(|target| target.credentials.clone()).map(CredentialSource::Fixed),
            sentinel_login: found.and_then(|target| target.sentinel_credentials.clone()).map(CredentialSource::Fixed),
            target,
            #[cfg(feature = "tls")]
            tls: super::tls::TlsSettings::default(),
        }
    }

    /// Puts this before the name of every stream and channel, as `?prefix=staging:` in the URL does.
    ///
    /// It keeps environments on one server apart. Code and reports go on using the short names.
    #[must_use]
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self { target: self.target.map(|target| Target { prefix: prefix.into(), ..target }), ..self }
    }

    /// How many replicas must confirm a write before it is called safe, as `?replicas=` in the URL does. With fewer, it fails.
    ///
    /// The default, `None`, is every replica that the primary had lately, and goes on without one that has gone. 0 waits for
    /// none, so that a failover can lose what was published.
    #[must_use]
    pub fn replicas(mut self, replicas: impl Into<Option<u32>>) -> Self {
        if let Ok(target) = &mut self.target {
            target.durability.replicas = replicas.into();
        }
        self
    }

    /// Also waits until the primary has synced its append-only file, as `?fsync=true` in the URL does. It needs Redis 7.2,
    /// and takes up to a second with `appendfsync everysec`.
    #[must_use]
    pub fn fsync(mut self, fsync: bool) -> Self {
        if let Ok(target) = &mut self.target {
            target.durability.fsync = fsync;
        }
        self
    }

    /// Logs in with these, in place of any in the URL.
    #[must_use]
    pub fn credentials(self, credentials: Credentials) -> Self {
        Self { login: Some(CredentialSource::Fixed(credentials)), ..self }
    }

    /// For tokens that expire: asks for credentials at each connect and every 15 s, and logs the open connections in again
    /// when they have changed. An error is logged, and the connect tried again.
    ///
    /// It may take up to 30 s. Connections that open at about the same time share one answer.
    #[must_use]
    pub fn credentials_from<F, E>(self, fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Credentials, E>> + Send + 'static,
        E: Into<HandlerError>,
    {
        Self { login: Some(CredentialSource::callback(fetch)), ..self }
    }

    /// Logs in to the Sentinels themselves with these.
    #[must_use]
    pub fn sentinel_credentials(self, credentials: Credentials) -> Self {
        Self { sentinel_login: Some(CredentialSource::Fixed(credentials)), ..self }
    }

    /// Asks for the Sentinels' own credentials at each connect.
    #[must_use]
    pub fn sentinel_credentials_from<F, E>(self, fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Credentials, E>> + Send + 'static,
        E: Into<HandlerError>,
    {
        Self { sentinel_login: Some(CredentialSource::callback(fetch)), ..self }
    }

    /// Trusts the certificates in this PEM text, in place of the system's. Needs the feature `tls`.
    #[cfg(feature = "tls")]
    #[must_use]
    pub fn ca_certificate(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.tls.authority = Some(pem.into());
        self
    }

    /// Trusts only a server that shows one of the certificates in this PEM text, whatever its issuer, names and dates.
    /// Needs the feature `tls`.
    #[cfg(feature = "tls")]
    #[must_use]
    pub fn pinned_certificate(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.tls.pinned = Some(pem.into());
        self
    }

    /// Trusts any server, and logs a warning. Anyone on the way to Redis can then read the password and every entry,
    /// so use it only where a host offers no certificate to check. Needs the feature `tls`.
    #[cfg(feature = "tls")]
    #[must_use]
    pub fn insecure_skip_tls_verification(mut self) -> Self {
        self.tls.skips_verification = true;
        self
    }

    /// Asks every node for this name and checks its certificate against it, in place of the node's own name or address.
    /// Needs the feature `tls`.
    #[cfg(feature = "tls")]
    #[must_use]
    pub fn tls_server_name(mut self, name: impl Into<String>) -> Self {
        self.tls.server_name = Some(name.into());
        self
    }

    /// Shows the server this certificate chain and its private key, both as PEM text. Needs the feature `tls`.
    #[cfg(feature = "tls")]
    #[must_use]
    pub fn client_certificate(mut self, chain: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        self.tls.client = Some((chain.into(), key.into()));
        self
    }
}

impl<T: AsRef<str>> From<T> for ConnectOptions {
    fn from(url: T) -> Self {
        Self::new(url)
    }
}

crate::support::text::debug_fields!(ConnectOptions { target });
