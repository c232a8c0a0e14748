//! From a URL to open connections: credentials, TLS, which node serves a key, and sending commands to it.

pub(super) mod confirm;
pub(super) mod dial;
mod greeting;
pub(super) mod link;
pub(super) mod login;
pub(super) mod options;
pub(super) mod pool;
pub(super) mod replicas;
mod sentinel;
mod silence;
#[cfg(feature = "tls")]
mod tls;
mod topology;
pub(super) mod url;
