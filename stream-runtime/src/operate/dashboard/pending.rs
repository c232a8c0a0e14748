//! A group's pending and waiting entries, a page at a time, and one of them.

use std::time::Duration;

use askama::Template;
use axum::extract::State;

use super::Dashboard;
use super::frame::{Frame, LIVE, Page, Problem, Shared, chosen_group, render};
use super::query::{Pager, Query, in_partition, pair};
use super::values::{Fields, as_text};
use crate::admin::pending::PendingPosition;
use crate::admin::{PendingEntry, PendingState, StepStatus};
use crate::entry::Entry;
use crate::operate::view::{age, due, escaped, pending_state, shortened, step};
use crate::store::EntryRef;
use crate::support::text::number;

const ROWS: usize = 50;

/// The table, which a group's page has too.
#[derive(Template)]
#[template(path = "pending_rows.html")]
pub(super) struct Rows<'a> {
    pub(super) entries: &'a [PendingEntry],
    pub(super) of: String,
    pub(super) here: String,
    /// The group's `idle`, unless nothing can be retried from this page.
    pub(super) idle: Option<Duration>,
}

/// Whether a retry would make it run sooner.
fn can_retry(entry: &PendingEntry, idle: &Option<Duration>) -> bool {
    let waits_in_a_step = matches!(entry.cause.as_deref(), Some("sleep" | "signal" | "children"));
    idle.is_some_and(|idle| match entry.state {
        PendingState::Held => entry.idle >= idle,
        _ => entry.due_in > Some(Duration::ZERO) && !waits_in_a_step,
    })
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
    let (frame, idle) =
        (Frame::new(&dashboard, &query).await.refreshing(LIVE), group.idle.filter(|_| !dashboard.read_only));
    let rows = Rows { entries: &entries, of: query.of_group(), here: query.here("pending"), idle };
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
    steps: Vec<StepStatus>,
    idle: Option<Duration>,
}

impl One<'_> {
    /// The query of its actions.
    fn target(&self) -> String {
        let (of, back) = (self.query.of_group(), pair("back", &self.query.back_or("pending")));
        format!("{of}&id={}{}&{back}", self.it.id, in_partition(&self.it.partition))
    }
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
    let group = chosen_group(&dashboard, &query).await?;
    let (frame, steps) = (Frame::new(&dashboard, &query).await.refreshing(LIVE), group.steps(it.id).await?);
    Ok(render(&One { frame, query: &query, it, fields, steps, idle: group.idle.filter(|_| !dashboard.read_only) }))
}
