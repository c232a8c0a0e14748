//! One shared connection for commands that do not block.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{Arg, AsyncConnectionConfig, Cmd, Pipeline, RedisConnectionInfo, Value};
use tokio::task::AbortHandle;

use tokio::time::{Instant, timeout_at};

use super::dial::Socket;
use super::login::Renewals;
use super::silence::WatchedSocket;
use super::url::Address;
use crate::store::reply::Reply;
use crate::store::{Cause, Result, StoreError};
use crate::support::{OnDrop, lock};

pub(in crate::store) const RESPONSE_TIMEOUT: Duration = Duration::from_secs(5);
/// Bytes that have left this process lie unseen in the buffers of kernels and proxies. A timeout allows for up to this
/// many of them to drain, at the speed of the slowest link that we support.
const MAX_BUFFERED: usize = 8 << 20;
const MIN_BYTES_A_SECOND: usize = 256 << 10;

pub(in crate::store) struct Link {
    last_sign_of_life: Arc<Mutex<Instant>>,
    /// The size of the commands that have not been answered.
    bytes_in_flight: AtomicUsize,
    pub(super) address: Address,
    connection: MultiplexedConnection,
    driver: AbortHandle,
    is_retired: AtomicBool,
}

impl Link {
    pub(in crate::store) async fn over(socket: Socket, address: &Address, renewals: Option<Renewals>) -> Result<Self> {
        let info = RedisConnectionInfo::default().set_skip_set_lib_name();
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let last_sign_of_life = Arc::new(Mutex::new(Instant::now()));
        let socket = WatchedSocket::new(socket, Arc::clone(&last_sign_of_life));
        let (connection, driver) = MultiplexedConnection::new_with_config(&info, socket, config)
            .await
            .map_err(|error| StoreError::new(address, Cause::Unreachable, error))?;
        let logging_in = keep_logging_in(connection.clone(), renewals);
        let driver = async {
            tokio::select! {
                () = driver => {}
                () = logging_in => {}
            }
        };
        let (address, driver) = (address.clone(), tokio::spawn(driver).abort_handle());
        Ok(Self {
            last_sign_of_life,
            bytes_in_flight: AtomicUsize::new(0),
            address,
            connection,
            driver,
            is_retired: false.into(),
        })
    }

    pub(in crate::store) fn is_open(&self) -> bool {
        !self.driver.is_finished() && !self.is_retired.load(Relaxed)
    }

    /// Has it replaced, but lets the commands in flight get their answers.
    pub(in crate::store) fn retire(&self) {
        self.is_retired.store(true, Relaxed);
    }

    /// Fails every command in flight.
    pub(in crate::store) fn close(&self) {
        self.driver.abort();
    }

    /// Returns one result for each command, in order. It fails once the server has been silent for `timeout`.
    pub(in crate::store) async fn send(&self, commands: &Pipeline, timeout: Duration) -> Result<Vec<Result<Reply>>> {
        let broken = |problem: String| StoreError::new(&self.address, Cause::Broken, problem);
        let (mut connection, bytes) = (self.connection.clone(), size(commands));
        let unseen = (self.bytes_in_flight.fetch_add(bytes, Relaxed) + bytes).min(MAX_BUFFERED);
        let _when_answered = OnDrop(|| _ = self.bytes_in_flight.fetch_sub(bytes, Relaxed));
        let timeout = timeout + Duration::from_secs((unseen / MIN_BYTES_A_SECOND) as u64);
        let (mut sending, mut since) =
            (std::pin::pin!(connection.send_packed_commands(commands, 0, commands.len())), Instant::now());
        let replies = loop {
            match timeout_at(since + timeout, &mut sending).await {
                Ok(replies) => break replies.map_err(|error| broken(format!("the connection was lost: {error}")))?,
                Err(_) if *lock(&self.last_sign_of_life) > since => since = *lock(&self.last_sign_of_life),
                Err(_) => return Err(broken(format!("no answer within {timeout:.1?}"))),
            }
        };
        let result = |reply| match reply {
            Value::ServerError(error) => {
                let line = format!("{} {}", error.code(), error.details().unwrap_or_default());
                Err(StoreError::from_reply(&self.address, &line))
            }
            reply => Ok(Reply(reply)),
        };
        Ok(replies.into_iter().map(result).collect())
    }

    pub(in crate::store) async fn send_one(&self, command: Cmd, timeout: Duration) -> Result<Reply> {
        only(self.send(&pipeline([command]), timeout).await?)
    }
}

/// Never returns. After a refusal the connection keeps its old token, and is replaced once that has expired.
async fn keep_logging_in(mut connection: MultiplexedConnection, renewals: Option<Renewals>) {
    if let Some(mut renewals) = renewals {
        while let Some(auth) = renewals.next().await {
            _ = connection.send_packed_command(&auth).await;
        }
    }
    std::future::pending().await
}

impl Drop for Link {
    fn drop(&mut self) {
        self.close();
    }
}

pub(super) fn size(commands: &Pipeline) -> usize {
    let size = |argument| if let Arg::Simple::<&[u8]>(bytes) = argument { bytes.len() } else { 0 };
    commands.cmd_iter().flat_map(Cmd::args_iter).map(size).sum()
}

pub(in crate::store) fn pipeline(commands: impl IntoIterator<Item = Cmd>) -> Pipeline {
    let commands = commands.into_iter();
    let mut pipeline = Pipeline::with_capacity(commands.size_hint().0);
    for command in commands {
        pipeline.add_command(command);
    }
    pipeline
}

pub(in crate::store) fn only(mut results: Vec<Result<Reply>>) -> Result<Reply> {
    results.pop().unwrap_or(Ok(Reply::NIL))
}
