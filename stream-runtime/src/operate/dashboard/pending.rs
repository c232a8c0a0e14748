//! A group's pending and waiting entries, a page at a time, and one of them.

use askama::Template;
use axum::extract::State;

use super::Dashboard;
use super::frame::{Frame, LIVE, Page, Problem, Shared, chosen_group, render};
use super::query::{Pager, Query, in_partition, pair};
use super::values::{Fields, as_text};
use crate::admin::pending::PendingPosition;
use crate::admin::{PendingEntry, PendingState};
use crate::entry::Entry;
use crate::operate::view::{age, due, escaped, pending_state, shortened};
use crate::store::EntryRef;

const ROWS: usize = 50;

/// The table, which a group's page has too.
#[derive(Template)]
#[template(path = "pending_rows.html")]
pub(super) struct Rows<'a> {
    pub(super) entries: &'a [PendingEntry],
    pub(super) of: String,
    pub(super) here: String,
    pub(super) can_retry: bool,
}

impl Rows<'_> {
    fn name_of(&self, entry: &PendingEntry) -> String {
        format!("{}&id={}{}", self.of, entry.id, in_partition(&entry.partition))
    }
}

#[derive(Template)]
#[template(path = "pending.html")]
struct List<'a> {
    frame: Frame,
    query: &'a Query,
    state: Option<PendingState>,
    has_partitions: bool,
    rows: Rows<'a>,
    pager: Pager,
}

fn position_text((partition, EntryRef { replay, id }): PendingPosition) -> String {
    format!("{partition}_{}_{id}", u8::from(replay))
}

fn parse_position(text: &str) -> Option<PendingPosition> {
    let [partition, replay, id] = Vec::from_iter(text.split('_')).try_into().ok()?;
    Some((partition.parse().ok()?, EntryRef { replay: replay == "1", id: id.parse().ok()? }))
}

pub(super) async fn list(State(dashboard): Shared, query: Query) -> Page {
    let (group, state) = (chosen_group(&dashboard, &query).await?, pending_state(query.state()));
    let (entries, next) = group.pending_page(parse_position(query.at()), state, ROWS).await?;
    let (frame, can_retry) =
        (Frame::new(&dashboard, &query).refreshing(LIVE), group.idle.is_some() && !dashboard.read_only);
    let rows = Rows { entries: &entries, of: query.of_group(), here: query.here("pending"), can_retry };
    let pager = query.pager("pending", "at", next.map(position_text));
    Ok(render(&List { frame, query: &query, state, has_partitions: group.has_partitions(), rows, pager }))
}

#[derive(Template)]
#[template(path = "pending_entry.html")]
struct One<'a> {
    frame: Frame,
    query: &'a Query,
    it: PendingEntry,
    fields: Option<Fields>,
}

pub(super) async fn chosen_entry(
    dashboard: &Dashboard,
    query: &Query,
) -> Result<(PendingEntry, Option<Entry>), Problem> {
    let found = chosen_group(dashboard, query).await?.pending_entry(query.id()?).await?;
    found.ok_or(Problem::missing("No such entry is pending. It may have succeeded, or become a dead letter."))
}

pub(super) async fn entry(State(dashboard): Shared, query: Query) -> Page {
    let (it, entry) = chosen_entry(&dashboard, &query).await?;
    let fields = entry.map(|entry| Fields::new(&entry, "pending", &query));
    Ok(render(&One { frame: Frame::new(&dashboard, &query), query: &query, it, fields }))
}
