//! Opens a socket and logs in. Every kind of connection starts here.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::greeting::Greeting;
use super::login::{FETCH_TIMEOUT, Login, Renewals};
use super::options::ConnectOptions;
use super::url::{Address, Target};
use crate::store::{Cause, Result, StoreError};

pub(in crate::store) const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// Well below the few minutes after which load balancers forget a silent connection.
const KEEPALIVE_AFTER: Duration = Duration::from_secs(30);

pub(in crate::store) trait Io: AsyncRead + AsyncWrite + Unpin + Send + Sync {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Io for T {}

pub(in crate::store) type Socket = Box<dyn Io>;

#[derive(Clone, Copy, PartialEq)]
pub(in crate::store) enum Peer {
    Server,
    Sentinel,
}

pub(in crate::store) struct Dialer {
    login: Option<Arc<Login>>,
    sentinel_login: Option<Arc<Login>>,
    database: u32,
    #[cfg(feature = "tls")]
    tls: Option<super::tls::Tls>,
}

impl Dialer {
    pub(in crate::store) fn new(options: &ConnectOptions, target: &Target) -> std::result::Result<Self, String> {
        if target.tls && cfg!(not(feature = "tls")) {
            return Err("a rediss:// URL needs TLS; add `features = [\"tls\"]` to the stream-runtime dependency".into());
        }
        #[cfg(feature = "tls")]
        if !target.tls && options.tls != super::tls::TlsSettings::default() {
            return Err(
                "certificates or other TLS settings were given, but the URL asks for no TLS; start it with rediss"
                    .into(),
            );
        }
        Ok(Self {
            login: options.login.clone().map(Login::new),
            sentinel_login: options.sentinel_login.clone().map(Login::new),
            database: target.database,
            #[cfg(feature = "tls")]
            tls: target.tls.then(|| super::tls::Tls::new(&options.tls, &target.seeds)).transpose()?,
        })
    }

    /// How long the user's callbacks for credentials may take, on top of any time to connect.
    pub(in crate::store) fn login_time(&self) -> Duration {
        let logins = [&self.login, &self.sentinel_login].into_iter().flatten();
        FETCH_TIMEOUT * logins.filter(|login| login.may_be_slow()).count() as u32
    }

    /// Call it before [`Self::dial`], so that no change is missed.
    pub(in crate::store) fn renewals(&self) -> Option<Renewals> {
        self.login.as_ref()?.renewals()
    }

    pub(in crate::store) async fn dial(&self, address: &Address, peer: Peer, name: &str) -> Result<Socket> {
        let unreachable = |problem: &str| StoreError::new(address, Cause::Unreachable, problem);
        let login = match if peer == Peer::Server { &self.login } else { &self.sentinel_login } {
            Some(login) => Some((login, login.credentials().await.map_err(|problem| unreachable(&problem))?)),
            None => None,
        };
        let dialing = async {
            let socket = self.open(address).await.map_err(|error| cannot_connect(address, &error))?;
            let mut greeting = Greeting::new(socket, address);
            if let Some((login, credentials)) = &login {
                greeting.log_in(login, credentials).await?;
            }
            greeting.give_name(name, peer).await?;
            if peer == Peer::Server && self.database != 0 {
                greeting.select(self.database).await?;
            }
            Ok(greeting.into_socket())
        };
        let silence = "no answer within 4 s; check the address, and whether the server expects TLS";
        tokio::time::timeout(CONNECT_TIMEOUT, dialing).await.unwrap_or_else(|_| Err(unreachable(silence)))
    }

    async fn open(&self, address: &Address) -> io::Result<Socket> {
        match address {
            Address::Tcp(host, port) => {
                let socket = connect_tcp(host, *port).await?;
                #[cfg(feature = "tls")]
                if let Some(tls) = &self.tls {
                    return tls.secure(host, socket).await;
                }
                Ok(Box::new(socket))
            }
            #[cfg(unix)]
            Address::Unix(path) => Ok(Box::new(tokio::net::UnixStream::connect(path).await?)),
            #[cfg(not(unix))]
            Address::Unix(_) => Err(io::ErrorKind::Unsupported.into()),
        }
    }
}

async fn connect_tcp(host: &str, port: u16) -> io::Result<TcpStream> {
    let socket = TcpStream::connect((host, port)).await?;
    socket.set_nodelay(true)?;
    SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE_AFTER))?;
    Ok(socket)
}

pub(in crate::store) fn cannot_connect(address: &Address, error: &io::Error) -> StoreError {
    let (cause, advice) = match error.kind() {
        io::ErrorKind::InvalidData => (
            Cause::Rejected,
            "check the CA and client certificates, the name (see `tls_server_name`), and that the server speaks TLS",
        ),
        io::ErrorKind::ConnectionReset => (Cause::Unreachable, "check whether the server expects TLS"),
        _ => (Cause::Unreachable, "check the address, and that the server is running"),
    };
    StoreError::new(address, cause, format!("cannot connect: {error}; {advice}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_connection_has_tcp_keepalive() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let socket = connect_tcp("127.0.0.1", listener.local_addr().unwrap().port()).await.unwrap();
        assert!(SockRef::from(&socket).keepalive().unwrap());
    }
}
