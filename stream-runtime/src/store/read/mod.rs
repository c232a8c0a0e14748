//! The connection on which entries arrive. It is the hot path, so it parses its own replies.

mod parse;
mod subscriber;
#[cfg(test)]
mod tests;

use std::sync::OnceLock;
use std::time::Duration;

use bytes::{BufMut, BytesMut};
use redis::Cmd;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::watch;
use tokio::time::timeout;

use self::parse::{Parser, Progress};
pub(crate) use self::subscriber::{Push, Subscriber, Subscription};
use super::connect::dial::Socket;
use super::connect::link::RESPONSE_TIMEOUT;
use super::connect::login::Renewals;
use super::connect::url::Address;
use super::reply::command;
use super::script::{Script, lua};
use super::{Cause, ConsumerRole, GroupStore, Result, Store, StoreError};
use crate::entry::{Entry, EntryId};

/// An entry keeps its piece of the buffer alive, so pieces are small.
const MAX_PIECE: usize = 64 << 10;
/// Each piece is twice the last, so that a quiet stream takes little memory.
const FIRST_PIECE: usize = 1 << 10;
const MAX_READ: usize = 1 << 20;

/// Where to read, which outlasts any one connection.
pub(crate) struct Source {
    store: Store,
    slot: u16,
    /// The node to which the slot is migrating, once our keys are there.
    importer: Option<Address>,
}

impl Source {
    pub(crate) fn new(store: &Store, slot: u16) -> Self {
        Self { store: store.clone(), slot, importer: None }
    }

    /// Opens a connection that reads this stream.
    pub(crate) async fn open(&mut self, stream: String) -> Result<Reader> {
        let failovers = self.store.topology.failovers();
        let (address, asking) = match self.importer.take() {
            Some(importer) => (importer, true),
            None => (self.store.primary(self.slot).await?, false),
        };
        let renewals = self.store.topology.dialer.renewals();
        let socket = self.store.dial(&address).await?;
        let (buffer, parser) = (BytesMut::new(), Parser::default());
        let (piece, patience) = (FIRST_PIECE, RESPONSE_TIMEOUT);
        Ok(Reader {
            socket,
            address,
            asking,
            failovers,
            renewals,
            stream,
            counting: None,
            buffer,
            piece,
            parser,
            needs: 0,
            patience,
        })
    }

    /// Learns from the error that ended a connection.
    pub(crate) fn failed(&mut self, error: &mut StoreError) {
        self.store.update_routes(error);
        self.importer = error.redirection().filter(|_| error.code() == "ASK");
    }
}

/// Goes before each read of a group, in the same write.
static COUNT_TRIMMED: Script = Script {
    source: concat!(lua!("lib/prelude"), lua!("stream/count_trimmed")),
    has_large_reply: false,
    hash: OnceLock::new(),
};

#[derive(Default)]
struct Counting {
    is_script_loaded: bool,
    trimmed: u64,
}

pub(crate) struct Reader {
    socket: Socket,
    address: Address,
    asking: bool,
    failovers: Option<watch::Receiver<Option<Address>>>,
    renewals: Option<Renewals>,
    stream: String,
    /// `None` unless it reads for a group.
    counting: Option<Counting>,
    buffer: BytesMut,
    /// The size of the buffer's next piece.
    piece: usize,
    parser: Parser,
    needs: usize,
    patience: Duration,
}

impl Reader {
    /// Asks for new entries as a consumer of a group.
    pub(crate) async fn request(&mut self, group: &GroupStore, count: usize, block: Option<Duration>) -> Result<()> {
        let (keys, noack) = (&group.keys, (!group.terms.has_leases).then_some("NOACK"));
        let script = match self.counting.get_or_insert_default().is_script_loaded {
            true => ("EVALSHA", COUNT_TRIMMED.hash()),
            false => ("EVAL", COUNT_TRIMMED.source),
        };
        let counting = command!(script.0, script.1, 2, &keys.stream, &keys.losses, &keys.group, count);
        let read = command!("XREADGROUP", "GROUP", &keys.group, group.name(ConsumerRole::Reader), noack);
        self.send(Some(counting), read, (count, block), ">").await
    }

    /// How many entries were found trimmed before the group had read them, since the last call.
    pub(crate) fn take_trimmed(&mut self) -> u64 {
        self.counting.as_mut().map_or(0, |counting| std::mem::take(&mut counting.trimmed))
    }

    /// Asks for the entries after an id.
    pub(crate) async fn request_after(&mut self, id: EntryId, count: usize, block: Option<Duration>) -> Result<()> {
        self.send(None, command!("XREAD"), (count, block), &id.to_string()).await
    }

    async fn send(
        &mut self,
        before: Option<Cmd>,
        mut read: Cmd,
        (count, block): (usize, Option<Duration>),
        after: &str,
    ) -> Result<()> {
        // BLOCK 0 would wait for ever.
        let millis = block.map(|block| ("BLOCK", block.as_millis().max(1) as u64));
        read.arg("COUNT").arg(count).arg(millis).arg("STREAMS").arg(&self.stream).arg(after);
        let mut bytes = Vec::new();
        let auth = self.renewals.as_mut().and_then(Renewals::take);
        auth.into_iter()
            .chain(before)
            .chain(self.asking.then(|| command!("ASKING")))
            .for_each(|it| it.write_packed_command(&mut bytes));
        read.write_packed_command(&mut bytes);
        self.patience = RESPONSE_TIMEOUT + block.unwrap_or_default();
        self.write(&bytes).await
    }

    async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let writing = async {
            self.socket.write_all(bytes).await?;
            self.socket.flush().await
        };
        let written = timeout(RESPONSE_TIMEOUT, writing).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
        written.map_err(|error| self.broken(format_args!("the connection was lost: {error}")))
    }

    /// Moves the entries that have arrived to `out`. Returns the bytes that the
    /// next entry needs at least, or `None` at the end of a reply.
    pub(crate) fn take(&mut self, out: &mut Vec<Entry>) -> Result<Option<usize>> {
        match self.parser.parse(&mut self.buffer, self.counting.is_some(), out) {
            Progress::Counted(count) => {
                let counting = self.counting.get_or_insert_default();
                (counting.is_script_loaded, counting.trimmed) =
                    (count.is_some(), counting.trimmed + count.unwrap_or(0));
                self.take(out)
            }
            Progress::Done => Ok(None),
            Progress::Needs(bytes) => {
                self.needs = bytes;
                Ok(Some(bytes))
            }
            Progress::Refused(length) => {
                let line = String::from_utf8_lossy(&self.buffer[..length]);
                Err(StoreError::from_reply(&self.address, line.trim_end()))
            }
            Progress::Malformed => Err(self.broken("the reply to a read is malformed")),
        }
    }

    /// Waits for more bytes.
    pub(crate) async fn fill(&mut self) -> Result<()> {
        let (have, missing) = (self.buffer.len(), self.needs.saturating_sub(self.buffer.len()));
        if self.buffer.capacity() - have < self.piece / 16 {
            // A large entry gets room as its bytes really arrive, by doubling.
            let mut larger = BytesMut::with_capacity(have + missing.clamp(have / 4, have) + self.piece);
            larger.extend_from_slice(&self.buffer);
            (self.buffer, self.piece) = (larger, (2 * self.piece).min(MAX_PIECE));
        }
        let mut room = (&mut self.buffer).limit(MAX_READ);
        let read = tokio::select! {
            biased;
            Some(()) = is_replaced(&mut self.failovers, &self.address) => {
                return Err(StoreError::from_reply(&self.address, "REDIRECT Sentinel has named another primary"));
            }
            read = timeout(self.patience, self.socket.read_buf(&mut room)) => read,
        };
        match read {
            Ok(Ok(0)) => Err(self.broken("the connection was closed")),
            Ok(Ok(_)) => Ok(()),
            Ok(Err(error)) => Err(self.broken(format_args!("the connection was lost: {error}"))),
            Err(_) => Err(self.broken(format_args!("no answer within {:.1?}", self.patience))),
        }
    }

    /// Returns once the server has closed its side too, after which it delivers nothing more.
    pub(crate) async fn close(mut self) {
        let closing = async {
            self.socket.shutdown().await?;
            tokio::io::copy(&mut self.socket, &mut tokio::io::sink()).await
        };
        _ = timeout(Duration::from_millis(300), closing).await;
    }

    fn broken(&self, problem: impl std::fmt::Display) -> StoreError {
        StoreError::new(&self.address, Cause::Broken, problem)
    }
}

/// Waits until a Sentinel announces another primary than this one. Returns `None` at once where there is no Sentinel.
async fn is_replaced(failovers: &mut Option<watch::Receiver<Option<Address>>>, node: &Address) -> Option<()> {
    let failovers = failovers.as_mut()?;
    loop {
        failovers.changed().await.ok()?;
        if failovers.borrow().as_ref() != Some(node) {
            return Some(());
        }
    }
}
