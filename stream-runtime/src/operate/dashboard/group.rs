//! The page of one group or cursor.

use std::time::Duration;

use askama::Template;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;

use super::chart::Chart;
use super::findings::{cure, link_of, severity};
use super::frame::{Frame, Page, Problem, SLOW, Shared, headline, render};
use super::pending::Rows;
use super::query::Query;
use super::watcher::Held;
use crate::admin::browse::SAMPLE;
use crate::admin::{Finding, GroupStatus, StreamStatus};
use crate::operate::view::{age, escaped, gate};
use crate::report::GateState;
use crate::support::text::number;

/// The polled figures are shown without the pending entries if those take longer than this.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Template)]
#[template(path = "group.html")]
struct Group<'a> {
    frame: Frame,
    query: &'a Query,
    stream: &'a StreamStatus,
    group: &'a GroupStatus,
    findings: &'a [Finding],
    more_findings: usize,
    charts: [Chart; 3],
    held: Option<&'a Held>,
}

impl Group<'_> {
    fn spread(&self, consumer: &str) -> [(&'static str, u64); 5] {
        let spread = self.held.and_then(|held| held.spreads.iter().find(|spread| spread.consumer == consumer));
        let counts = spread.map_or([0; 5], |it| [it.under_1s, it.under_10s, it.under_1m, it.under_10m, it.longer]);
        std::array::from_fn(|at| (["Idle < 1s", "< 10s", "< 1m", "< 10m", "Longer"][at], counts[at]))
    }

    fn rows<'a>(&'a self, held: &'a Held) -> Rows<'a> {
        let idle = held.idle.filter(|_| !self.frame.read_only);
        Rows { entries: &held.entries, of: self.query.of_group(), here: self.query.here("group"), idle }
    }

    fn can_resume(&self) -> bool {
        matches!(self.group.gate, GateState::Paused | GateState::Throttled | GateState::BreakerOpen)
    }
}

pub(super) async fn page(State(dashboard): Shared, query: Query) -> Page {
    let (watcher, name) = (&dashboard.watcher, (query.stream().to_owned(), query.group().to_owned()));
    let snapshot = watcher.snapshot().await;
    let stream = match snapshot.stream(&name.0).filter(|it| it.groups.iter().any(|group| group.group == name.1)) {
        Some(stream) => stream.clone(),
        None => watcher.admin.status(&name.0).await?,
    };
    let group =
        stream.groups.iter().find(|it| it.group == name.1).ok_or(Problem::missing("The stream has no such group."))?;
    let (mut frame, mut held) = (Frame::new(&dashboard, &query).await.of_poll(&snapshot), None);
    if frame.alarm.is_none() && group.error.is_none() {
        match tokio::time::timeout(PATIENCE, watcher.held(&name)).await {
            Ok(Ok(found)) => held = Some(found),
            Ok(Err(error)) => frame.alarm = Some((headline(&error), error.to_string())),
            Err(_) => frame.alarm = Some((SLOW, "The pending entries are missing here.".to_owned())),
        }
    }
    let (charts, findings, held) = (watcher.history(&name).charts(), &*group.findings, held.as_deref());
    Ok(render(&Group { frame, query: &query, stream: &stream, group, findings, more_findings: 0, charts, held }))
}

/// For an autoscaler.
pub(super) async fn backlog(State(dashboard): Shared, query: Query) -> Page {
    let backlog = dashboard.watcher.admin.backlog(query.stream(), query.group()).await?;
    Ok(([(CONTENT_TYPE, "application/json")], serde_json::json!({ "backlog": backlog }).to_string()).into_response())
}
