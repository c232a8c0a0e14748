//! The connection on which Pub/Sub messages arrive.

use std::time::Duration;

use bytes::Buf;

use super::Reader;
use super::parse::{Progress, Scanner};
use crate::entry::{Entry, EntryId};
use crate::store::reply::command;
use crate::store::{Result, Store, StoreError, keys};

/// The field under which a codec finds a message.
const PAYLOAD: &str = "payload";
/// After this long without a byte, the server is asked whether it is there.
const QUIET: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Subscription {
    Channel,
    Pattern,
    Sharded,
}

pub(crate) enum Push<'a> {
    Confirmed,
    Message { channel: &'a [u8], entry: Entry },
}

pub(crate) struct Subscriber(Reader);

impl Subscriber {
    pub(crate) async fn open(store: &Store, subscription: Subscription, name: &str) -> Result<Self> {
        let mut reader = super::Source::new(store, keys::slot(name)).open(String::new()).await?;
        let verb = match subscription {
            Subscription::Channel => "SUBSCRIBE",
            Subscription::Pattern => "PSUBSCRIBE",
            Subscription::Sharded => "SSUBSCRIBE",
        };
        reader.write(&command!(verb, name).get_packed_command()).await?;
        Ok(Self(reader))
    }

    /// Waits for more bytes, and passes on what is complete.
    pub(crate) async fn receive(&mut self, mut take: impl FnMut(Push<'_>)) -> Result<()> {
        let reader = &mut self.0;
        if let Ok(filled) = tokio::time::timeout(QUIET, reader.fill()).await {
            filled?;
        } else {
            reader.write(&command!("PING").get_packed_command()).await?;
            reader.fill().await?;
        }
        loop {
            if let Some(line) = reader.buffer.strip_prefix(b"-") {
                let line = String::from_utf8_lossy(line);
                let line = line.lines().next().unwrap_or_default();
                return Err(StoreError::from_reply(&reader.address, line));
            }
            let mut scanner = Scanner::new(&reader.buffer);
            match scanner.frame() {
                Ok([b"message" | b"smessage", channel, payload, _] | [b"pmessage", _, channel, payload]) => {
                    take(Push::Message { channel, entry: Entry::new(EntryId::ZERO, [(PAYLOAD, payload)]) });
                }
                Ok([b"subscribe" | b"psubscribe" | b"ssubscribe", ..]) => take(Push::Confirmed),
                Ok([b"pong", ..]) => {}
                Ok([b"sunsubscribe", ..]) => return Err(reader.broken("the channel's slot has moved")),
                Err(Progress::Needs(bytes)) => {
                    reader.needs = bytes;
                    return Ok(());
                }
                _ => return Err(reader.broken("a Pub/Sub message is malformed")),
            }
            let length = scanner.at;
            reader.buffer.advance(length);
        }
    }
}
