//! Adds entries and sends messages, and waits out a failover for that.

use std::time::Duration;

use redis::Cmd;

use super::connect::link::pipeline;
use super::group::{SCRIPT_BYTES, SCRIPT_PAGE};
use super::keys::{self, StreamKeys};
use super::reply::Reply;
use super::script::{Key, List, Packed, pack_fields, scripts};
use super::{Patience, Result, Store, StoreError};
use crate::support::Backoff;
use crate::{EntryId, Message};

/// Long enough for a failover with common settings.
const PATIENCE: Duration = Duration::from_secs(8);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// How many of the entries with these sizes are within the bytes of one script. The first always is.
pub(super) fn fitting_a_script(sizes: impl Iterator<Item = usize>) -> usize {
    let totals = sizes.scan(0, |total, size| {
        *total += size;
        Some(*total)
    });
    totals.take_while(|total| *total <= SCRIPT_BYTES).count().max(1)
}

/// For a step that is harmless to repeat within `window`. An error comes with whether the step may have been made.
pub(super) async fn patiently<T, F: Future<Output = Result<T>>>(
    window: Duration,
    step: impl Fn() -> F,
) -> std::result::Result<T, (StoreError, bool)> {
    let (mut backoff, mut is_in_doubt) = (Backoff::up_to(LONGEST_PAUSE), false);
    loop {
        let error = match step().await {
            Ok(reply) => return Ok(reply),
            Err(error) => error,
        };
        is_in_doubt |= error.may_have_run();
        if !error.is_transient()
            || !backoff.pause_within(if is_in_doubt { PATIENCE.min(window) } else { PATIENCE }).await
        {
            return Err((error, is_in_doubt));
        }
    }
}

scripts! { impl Store;
    fn add_unless_recorded(events: Key<&[String; 2]>, stream: Key<&str>, window: Duration, old_prefix: &str, ids: List<'_, String>, messages: &[Packed]) -> Vec<EntryId>
        = "stream/add_once" with events;
    fn forget_page_of_events(events: Key<&[String; 2]>) -> bool = "stream/forget_events" with events;
    #[cfg(any(feature = "postgres", feature = "sqlite"))]
    fn add_each(stream: Key<&str>, entries: &[List<'_, Packed>]) -> () = "stream/add";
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
        results.into_iter().map(|result| result.map(|reply| reply.read().unwrap_or_default())).collect()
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
            let page = messages.split_off(..count)?;
            let events = page.iter().map(|it| keys::as_segment(it.id().unwrap_or_default()));
            Some((Vec::from_iter(events), Vec::from_iter(page.iter().map(pack_fields))))
        };
        let (mut page, kept, window) = (next_page(), stream_keys.events(), window.max(Duration::from_millis(1)));
        let store = self.confirming(Patience::Brief);
        while let Some((events, fields)) = page {
            let add = || {
                store.add_unless_recorded(
                    Key(&kept),
                    Key(stream),
                    window,
                    &stream_keys.published,
                    List(&events),
                    &fields,
                )
            };
            // Pages go one after another to keep their order, and the next is built while the server runs this one.
            let building = async {
                tokio::task::yield_now().await;
                next_page()
            };
            let (added, next) = tokio::join!(patiently(window, add), building);
            ids.extend(added.map_err(|(error, is_in_doubt)| (error, is_in_doubt || !ids.is_empty()))?);
            page = next;
        }
        Ok(ids)
    }

    /// Forgets the event ids whose windows have ended. Publishers do so too, but only while they publish.
    pub(crate) async fn forget_events(&self, stream: &str) -> Result<()> {
        while self.forget_page_of_events(Key(&StreamKeys::new(stream).events())).await? {}
        Ok(())
    }

    /// Records or checks the number of partitions, and waits out a failover for that too.
    pub(crate) async fn check_partition_count_patiently(&self, partition: &str) -> Result<()> {
        patiently(PATIENCE, || self.check_partition_count(partition)).await.map_err(|(error, _)| error)
    }

    /// Waits out a failover, but sends no command again that may have run.
    pub(super) async fn run_patiently(
        &self,
        slot: u16,
        count: usize,
        command: impl Fn(usize) -> Cmd,
    ) -> Vec<Result<Reply>> {
        let mut backoff = Backoff::up_to(LONGEST_PAUSE);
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
            if refused == 0 || !backoff.pause_within(PATIENCE).await {
                return results;
            }
            results.truncate(count - refused);
        }
    }

    pub(crate) async fn notify(&self, channel: &str, message: &[u8], sharded: bool) -> Result<()> {
        let command = |_| super::reply::command!(if sharded { "SPUBLISH" } else { "PUBLISH" }, channel, message);
        self.run_patiently(keys::slot(channel), 1, command).await.pop().transpose().map(drop)
    }
}

#[cfg(any(feature = "postgres", feature = "sqlite"))]
impl Store {
    /// Adds packed entries up to the first that fails, so that none overtakes it. Returns how many, and the error.
    pub(crate) async fn add_in_order(&self, stream: &str, entries: &[Vec<u8>]) -> (usize, Option<StoreError>) {
        let items = |entry| {
            Vec::from_iter(
                crate::entry::packed::Pairs { rest: entry }.flat_map(<[_; 2]>::from).map(|it| Packed(it.to_vec())),
            )
        };
        let entries: Vec<_> = entries.iter().map(|entry| items(entry)).collect();
        // A script cannot pass on very many values, so such an entry goes by itself.
        let (is_long, mut added) = (|entry: &Vec<_>| entry.len() > 6000, 0);
        for page in entries.chunk_by(|a, b| !is_long(a) && !is_long(b)).flat_map(|run| run.chunks(500)) {
            let adding = async {
                self.check_partition_count(stream).await?;
                if let [entry] = page {
                    let items = Vec::from_iter(entry.iter().map(|item| &item.0[..]));
                    return self.ask(keys::slot(stream), super::reply::command!("XADD", stream, "*", items)).await;
                }
                self.add_each(Key(stream), &Vec::from_iter(page.iter().map(|entry| List(entry)))).await
            };
            if let Err(error) = adding.await {
                return (added, Some(error));
            }
            added += page.len();
        }
        (added, None)
    }
}
