//! Opens a socket and logs in. Every kind of connection starts here.

use std::io;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use redis::{Cmd, cmd};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::options::{ConnectOptions, Login};
use super::url::{Address, Target};
use super::{Cause, Result, StoreError};
use crate::retry::verdict::error_text;

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);

pub(super) trait Io: AsyncRead + AsyncWrite + Unpin + Send + Sync {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Io for T {}

pub(super) type Socket = Box<dyn Io>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Peer {
    Server,
    Sentinel,
}

pub(super) struct Dialer {
    login: Option<Login>,
    sentinel_login: Option<Login>,
    database: u32,
    #[cfg(feature = "tls")]
    tls: Option<super::tls::Tls>,
}

impl Dialer {
    pub(super) fn new(options: &ConnectOptions, target: &Target) -> std::result::Result<Self, String> {
        if target.tls && cfg!(not(feature = "tls")) {
            return Err("a rediss:// URL needs TLS; add `features = [\"tls\"]` to the stream-runtime dependency".into());
        }
        #[cfg(feature = "tls")]
        if !target.tls && (options.certificates.authority.is_some() || options.certificates.client.is_some()) {
            return Err("certificates were given, but the URL asks for no TLS; start it with rediss".into());
        }
        Ok(Self {
            login: options.login.clone(),
            sentinel_login: options.sentinel_login.clone(),
            database: target.database,
            #[cfg(feature = "tls")]
            tls: target.tls.then(|| super::tls::Tls::new(&options.certificates)).transpose()?,
        })
    }

    pub(super) async fn dial(&self, address: &Address, peer: Peer, name: &str) -> Result<Socket> {
        let dialing = async {
            let socket = self.open(address).await.map_err(|error| unreachable(address, &error))?;
            self.greet(Greeting { socket: BufReader::new(socket), address }, peer, name).await
        };
        let silence = "no answer within 4 s; check the address, and whether the server expects TLS";
        let dialed = tokio::time::timeout(CONNECT_TIMEOUT, dialing).await;
        dialed.unwrap_or_else(|_| Err(StoreError::new(address, Cause::Unreachable, silence)))
    }

    async fn open(&self, address: &Address) -> io::Result<Socket> {
        match address {
            Address::Tcp(host, port) => {
                let socket = TcpStream::connect((host.as_str(), *port)).await?;
                socket.set_nodelay(true)?;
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

    async fn greet(&self, mut greeting: Greeting<'_>, peer: Peer, name: &str) -> Result<Socket> {
        let address = greeting.address;
        let rejected = |message: &str| StoreError::new(address, Cause::Rejected, message);
        if let Some(login) = if peer == Peer::Server { &self.login } else { &self.sentinel_login } {
            let fetched = AssertUnwindSafe(async { login().await }).catch_unwind().await;
            let credentials = fetched.unwrap_or_else(|_| Err("it panicked".into())).map_err(|error| {
                let message = format!("the credentials callback failed: {}", error_text(&error));
                StoreError::new(address, Cause::Unreachable, message)
            })?;
            // The reply's text is dropped, since a server that does not know AUTH quotes the password.
            match greeting.ask(cmd("AUTH").arg(&credentials.user).arg(&credentials.password)).await? {
                Some(error) if error.is_passing() => return Err(error),
                Some(error) if error.code() == "WRONGPASS" => {
                    return Err(rejected("the user or password was refused (WRONGPASS); check both"));
                }
                Some(_) => return Err(rejected("the password was refused; check whether the server has one set")),
                None => {}
            }
        }
        // A name is a courtesy, which an ACL or a proxy may decline.
        match greeting.ask(cmd("CLIENT").arg("SETNAME").arg(name)).await? {
            Some(error) if error.code() == "NOAUTH" && peer == Peer::Sentinel => {
                return Err(rejected(
                    "this Sentinel needs a password (NOAUTH); add `?sentinel_password=..` to the URL",
                ));
            }
            Some(error) if matches!(error.code(), "NOAUTH" | "DENIED") => return Err(rejected(&error.message)),
            _ => {}
        }
        if peer == Peer::Server
            && self.database != 0
            && let Some(error) = greeting.ask(cmd("SELECT").arg(self.database)).await?
        {
            let message = format!("cannot use database {}: {}", self.database, error.message);
            return Err(if error.is_passing() { error } else { rejected(&message) });
        }
        Ok(greeting.socket.into_inner())
    }
}

struct Greeting<'a> {
    socket: BufReader<Socket>,
    address: &'a Address,
}

impl Greeting<'_> {
    /// Sends a command whose reply is one line, and gives the server's objection if it has one.
    async fn ask(&mut self, command: &Cmd) -> Result<Option<StoreError>> {
        let mut line = Vec::new();
        let exchange = async {
            self.socket.write_all(&command.get_packed_command()).await?;
            self.socket.flush().await?;
            (&mut self.socket).take(4096).read_until(b'\n', &mut line).await
        };
        exchange.await.map_err(|error| unreachable(self.address, &error))?;
        let problem = match line.split_first() {
            Some((b'+', _)) => return Ok(None),
            Some((b'-', error)) => {
                return Ok(Some(StoreError::from_reply(self.address, String::from_utf8_lossy(error).trim_end())));
            }
            Some(_) => "the answer is not from Redis; check the port, and whether the server expects TLS",
            None => "the connection was closed at once; check whether the server expects TLS",
        };
        Err(StoreError::new(self.address, Cause::Unreachable, problem))
    }
}

fn unreachable(address: &Address, error: &io::Error) -> StoreError {
    let advice = match error.kind() {
        io::ErrorKind::InvalidData => "check the CA and client certificates, and that the server speaks TLS",
        io::ErrorKind::ConnectionReset => "check whether the server expects TLS",
        _ => "check the address, and that the server is running",
    };
    StoreError::new(address, Cause::Unreachable, format!("cannot connect: {error}; {advice}"))
}
