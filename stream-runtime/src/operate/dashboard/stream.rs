//! The page of one stream, with its newest entries, scheduled messages and cron, and the pages of those.

use askama::Template;
use axum::extract::State;

use super::Dashboard;
use super::findings::{cure, link_of, severity};
use super::frame::{Frame, LIVE, Page, Problem, Shared, render};
use super::query::{Pager, Query, in_partition, pair};
use super::values::Fields;
use crate::admin::{Finding, ScheduleAdmin, ScheduledMessage, StreamEntry, StreamStatus};
use crate::entry::{Entry, EntryId};
use crate::operate::view::{escaped, message_due, preview, time_of, utc};
use crate::support::text::number;

const ENTRIES: usize = 20;
const MESSAGES: usize = 20;

#[derive(Template)]
#[template(path = "stream.html")]
struct Stream<'a> {
    frame: Frame,
    query: &'a Query,
    stream: &'a StreamStatus,
    partitions: Option<u32>,
    findings: &'a [Finding],
    more_findings: usize,
    newest: Vec<StreamEntry>,
    messages: Vec<ScheduledMessage>,
    pager: Pager,
}

fn name_of_message(message: &ScheduledMessage) -> String {
    pair("key", &message.key) + &in_partition(&message.partition)
}

fn name_of_entry(it: &StreamEntry) -> String {
    format!("id={}{}", it.entry.id(), in_partition(&it.partition))
}

pub(super) fn length(stream: &StreamStatus) -> String {
    number(crate::operate::view::length(stream))
}

pub(super) async fn chosen_schedule(dashboard: &Dashboard, query: &Query) -> Result<ScheduleAdmin, Problem> {
    let all = dashboard.watcher.admin.scheduled(query.stream()).await?;
    Ok(query.partition()?.map(|partition| all.partition(partition)).transpose()?.unwrap_or(all))
}

pub(super) async fn page(State(dashboard): Shared, query: Query) -> Page {
    let (admin, name) = (&dashboard.watcher.admin, query.stream());
    let (stream, partitions, mut tail) =
        tokio::try_join!(admin.status(name), admin.partitions(name), admin.tail(name, ENTRIES))?;
    let newest = Vec::from_iter(tail.next_page().await?.into_iter().flatten().rev());

    // Skipping is cheap only within one sorted set, so several partitions have only their first page together.
    let has_pages = partitions.is_none() || query.partition()?.is_some();
    let skipped = query.at().parse::<u32>().ok().filter(|_| has_pages).unwrap_or(0) as usize;
    let mut messages = Vec::new();
    if stream.scheduled > 0 {
        messages =
            chosen_schedule(&dashboard, &query).await?.list_after(skipped).next_page().await?.unwrap_or_default();
    }
    let next = (has_pages && messages.len() > MESSAGES).then(|| (skipped + MESSAGES).to_string());
    messages.truncate(MESSAGES);
    Ok(render(&Stream {
        frame: Frame::new(&dashboard, &query).await.refreshing(LIVE),
        query: &query,
        stream: &stream,
        partitions,
        findings: &stream.findings,
        more_findings: 0,
        newest,
        messages,
        pager: query.pager("stream", "at", next),
    }))
}

#[derive(Template)]
#[template(path = "entry.html")]
struct OneEntry<'a> {
    frame: Frame,
    query: &'a Query,
    id: EntryId,
    fields: Fields,
}

pub(super) async fn chosen_entry(dashboard: &Dashboard, query: &Query) -> Result<Entry, Problem> {
    let entry = dashboard.watcher.admin.entry(query.stream(), query.partition()?, query.id()?).await?;
    entry.ok_or(Problem::missing("The stream has no such entry. It may have been trimmed."))
}

pub(super) async fn entry(State(dashboard): Shared, query: Query) -> Page {
    let entry = chosen_entry(&dashboard, &query).await?;
    let fields = Fields::new(&entry, "entry", &query);
    Ok(render(&OneEntry { frame: Frame::new(&dashboard, &query).await, query: &query, id: entry.id(), fields }))
}

#[derive(Template)]
#[template(path = "scheduled.html")]
struct OneMessage<'a> {
    frame: Frame,
    query: &'a Query,
    it: ScheduledMessage,
    fields: Fields,
}

impl OneMessage<'_> {
    /// The query of its actions.
    fn target(&self) -> String {
        [self.query.of_stream(), name_of_message(&self.it), pair("back", &self.query.back_or("stream"))].join("&")
    }
}

#[derive(Template)]
#[template(path = "scheduled_keys.html")]
struct Keys<'a> {
    frame: Frame,
    query: &'a Query,
    keys: Vec<(String, Option<u32>)>,
}

pub(super) async fn chosen_message(dashboard: &Dashboard, query: &Query) -> Result<(ScheduledMessage, Entry), Problem> {
    let found = chosen_schedule(dashboard, query).await?.get(query.key()).await?;
    found.ok_or(Problem::missing("No scheduled message has that in its key. It may have been added or cancelled."))
}

pub(super) async fn scheduled(State(dashboard): Shared, query: Query) -> Page {
    let schedule = chosen_schedule(&dashboard, &query).await?;
    if schedule.get(query.key()).await?.is_none()
        && let keys = schedule.keys_containing(query.key()).await?
        && !keys.is_empty()
    {
        return Ok(render(&Keys { frame: Frame::new(&dashboard, &query).await, query: &query, keys }));
    }
    let (it, entry) = chosen_message(&dashboard, &query).await?;
    let fields = Fields::new(&entry, "scheduled", &query);
    Ok(render(&OneMessage { frame: Frame::new(&dashboard, &query).await, query: &query, it, fields }))
}
