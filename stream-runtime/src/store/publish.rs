use std::time::{Duration, Instant};

use redis::Cmd;

use super::connect::link::pipeline;
use super::group::{SCRIPT_BYTES, SCRIPT_PAGE, millis};
use super::keys::{self, StreamKeys};
use super::reply::Reply;
use super::script::{Call, lua};
use super::{Cause, Result, Store, StoreError};
use crate::codec::Message;
use crate::entry::EntryId;

/// Long enough for a failover with common settings.
const PATIENCE: Duration = Duration::from_secs(8);

/// How many of the entries with these sizes are within the bytes of one script. The first always is.
pub(super) fn fitting_a_script(sizes: impl Iterator<Item = usize>) -> usize {
    let totals = sizes.scan(0, |total, size| {
        *total += size;
        Some(*total)
    });
    totals.take_while(|total| *total <= SCRIPT_BYTES).count().max(1)
}

impl Store {
    /// Adds the messages in order, and returns a result for each.
    pub(crate) async fn add(&self, stream: &str, messages: &[Message]) -> Vec<Result<EntryId>> {
        let command = |at: usize| {
            let mut command = Cmd::with_capacity(16, stream.len() + messages[at].stored_size() + 8);
            command.arg("XADD").arg(stream).arg("*");
            messages[at].stored_fields().for_each(|(name, value)| _ = command.arg(name).arg(value));
            command
        };
        let results = self.run_patiently(keys::slot(stream), messages.len(), command).await;
        results.into_iter().map(|result| result.map(|reply| reply.id().unwrap_or_default())).collect()
    }

    /// Adds in order those messages whose event ids the stream has not had within `window`. Returns the id of each
    /// event's first entry, or an error and whether any may have been added.
    pub(crate) async fn add_once(
        &self,
        stream: &str,
        mut messages: &[Message],
        window: Duration,
    ) -> std::result::Result<Vec<EntryId>, (StoreError, bool)> {
        let (stream_keys, mut ids) = (StreamKeys::new(stream), Vec::with_capacity(messages.len()));
        let mut next_page = || {
            let count = fitting_a_script(messages.iter().take(SCRIPT_PAGE).map(Message::stored_size));
            let (page, mut call) = (messages.split_off(..count)?, lua!("stream/add_once" with "records"));
            call.key(stream).arg(millis(window).max(1));
            call.records(page.iter().map(|it| stream_keys.published(it.id().unwrap_or_default())));
            page.iter().for_each(|it| _ = call.fields(it));
            Some(call)
        };
        let mut page = next_page();
        while let Some(call) = page {
            // Pages go one after another to keep their order, and the next is built while the server runs this one.
            let building = async {
                tokio::task::yield_now().await;
                next_page()
            };
            let (added, next) = tokio::join!(self.run_until_answered(&call, keys::slot(stream), window), building);
            let added = added.map_err(|(error, is_in_doubt)| (error, is_in_doubt || !ids.is_empty()))?;
            ids.extend(added.items().map(|id| id.id().unwrap_or_default()));
            page = next;
        }
        Ok(ids)
    }

    /// For a script that is harmless to repeat within `window`. An error comes with whether the script may have run.
    pub(super) async fn run_until_answered(
        &self,
        call: &Call,
        slot: u16,
        window: Duration,
    ) -> std::result::Result<Reply, (StoreError, bool)> {
        let (started, mut pause, mut is_in_doubt) = (Instant::now(), Duration::from_millis(20), false);
        loop {
            let error = match call.run(self, slot).await {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            is_in_doubt |= error.cause == Cause::Broken;
            let patience = if is_in_doubt { PATIENCE.min(window) } else { PATIENCE };
            if !error.is_transient() || started.elapsed() + pause > patience {
                return Err((error, is_in_doubt));
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(500));
        }
    }

    /// Records or checks the number of partitions, and waits out a failover for that too.
    pub(crate) async fn check_partition_count_patiently(&self, partition: &str) -> Result<()> {
        let started = Instant::now();
        loop {
            match self.check_partition_count(partition).await {
                Err(error) if error.is_transient() && started.elapsed() < PATIENCE => {
                    tokio::time::sleep(PATIENCE / 80).await
                }
                agreed => return agreed,
            }
        }
    }

    /// Waits out a failover, but sends no command again that may have run.
    pub(super) async fn run_patiently(
        &self,
        slot: u16,
        count: usize,
        command: impl Fn(usize) -> Cmd,
    ) -> Vec<Result<Reply>> {
        let (started, mut pause) = (Instant::now(), Duration::from_millis(20));
        let mut results: Vec<Result<Reply>> = Vec::with_capacity(count);
        loop {
            let from = results.len();
            match self.run_all(slot, pipeline((from..count).map(&command))).await {
                Ok(replies) => results.extend(replies),
                Err(error) => results.resize(count, Err(error)),
            }
            // Only a refused tail is sent again, which keeps the order.
            let refused =
                results.iter().rev().take_while(|it| it.as_ref().is_err_and(StoreError::is_temporary)).count();
            if refused == 0 || started.elapsed() + pause > PATIENCE {
                return results;
            }
            results.truncate(count - refused);
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(500));
        }
    }
}

impl Store {
    pub(crate) async fn notify(&self, channel: &str, message: &[u8], sharded: bool) -> Result<()> {
        let command = |_| super::reply::command!(if sharded { "SPUBLISH" } else { "PUBLISH" }, channel, message);
        self.run_patiently(keys::slot(channel), 1, command).await.pop().transpose().map(drop)
    }
}

#[cfg(any(feature = "postgres", feature = "sqlite"))]
impl Store {
    /// Adds packed entries up to the first that fails, so that none overtakes it. Returns how many, and the error.
    pub(crate) async fn add_in_order(&self, stream: &str, entries: &[Vec<u8>]) -> (usize, Option<StoreError>) {
        let items = |entry| Vec::from_iter(crate::entry::packed::Pairs { rest: entry }.flat_map(<[_; 2]>::from));
        let entries: Vec<_> = entries.iter().map(|entry| items(entry)).collect();
        // A script cannot pass on very many values, so such an entry goes by itself.
        let (is_long, mut added) = (|entry: &Vec<_>| entry.len() > 6000, 0);
        for page in entries.chunk_by(|a, b| !is_long(a) && !is_long(b)).flat_map(|run| run.chunks(500)) {
            let adding = async {
                self.check_partition_count(stream).await?;
                if let [entry] = page {
                    return self.run(keys::slot(stream), super::reply::command!("XADD", stream, "*", entry)).await;
                }
                let mut call = lua!("stream/add");
                page.iter().for_each(|entry| _ = call.list(entry.iter()));
                call.key(stream).run(self, keys::slot(stream)).await
            };
            if let Err(error) = adding.await {
                return (added, Some(error));
            }
            added += page.len();
        }
        (added, None)
    }
}
