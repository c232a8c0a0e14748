//! Every stream, the most harmed first.

use std::cmp::Reverse;

use askama::Template;
use axum::extract::State;
use axum::response::Response;

use super::findings::{cure, link_of, severity};
use super::frame::{Frame, Shared, render};
use super::query::{Pager, Query, encode, pair};
use super::stream::length;
use crate::admin::{Finding, GroupStatus, StreamStatus};
use crate::operate::view::{age, escaped, gate, schedule};
use crate::support::text::number;

const STREAMS: usize = 50;
const FINDINGS: usize = 14;
/// Hundreds of findings of one kind must not push the other kinds off the page.
const FINDINGS_OF_A_KIND: usize = 2;

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview<'a> {
    frame: Frame,
    query: &'a Query,
    streams: &'a [&'a StreamStatus],
    matches: usize,
    truncated: bool,
    findings: &'a [&'a Finding],
    more_findings: usize,
    pager: Pager,
}

fn of(stream: &StreamStatus, group: &GroupStatus) -> String {
    encode([("stream", &*stream.stream), ("group", &*group.group)])
}

fn live(group: &GroupStatus) -> usize {
    group.consumers.iter().filter(|consumer| consumer.live).count()
}

/// The rank of the most harmful of these findings. Having none comes last.
fn harm<'a>(findings: impl Iterator<Item = &'a Finding>) -> impl Ord {
    let worst = findings.map(Finding::rank).min();
    (worst.is_none(), worst)
}

fn ranked(stream: &StreamStatus) -> Vec<&GroupStatus> {
    let mut groups = Vec::from_iter(&stream.groups);
    groups.sort_by_key(|group| (harm(group.findings.iter()), Reverse(group.backlog)));
    groups
}

pub(super) async fn page(State(dashboard): Shared, query: Query) -> Response {
    let (snapshot, wanted) = (dashboard.watcher.snapshot().await, query.q().trim().to_lowercase());
    let is_wanted = |name: &str| name.to_lowercase().contains(&wanted);
    let polled = snapshot.last.as_deref();
    let mut streams = Vec::from_iter(polled.iter().flat_map(|polled| &polled.overview.streams));
    let has_cron =
        |it: &StreamStatus| it.cron.as_ref().is_some_and(|cron| is_wanted(&format!("cron {}", cron.expression)));
    streams.retain(|it| is_wanted(&it.stream) || has_cron(it) || it.groups.iter().any(|group| is_wanted(&group.group)));
    streams.sort_by_cached_key(|it| {
        (it.error.is_none(), harm(it.groups.iter().flat_map(|group| &group.findings).chain(&it.findings)))
    });
    let findings =
        Vec::from_iter(polled.iter().flat_map(|polled| &polled.findings).filter(|it| is_wanted(&it.subject)));
    let mut shown = Vec::<&Finding>::new();
    for finding in &findings {
        if shown.len() < FINDINGS && shown.iter().filter(|it| it.kind == finding.kind).count() < FINDINGS_OF_A_KIND {
            shown.push(finding);
        }
    }

    let start = query.at().parse().unwrap_or(0).min(streams.len());
    let link = |at: usize| format!("overview?{}", encode([("q", query.q()), ("at", &at.to_string())]));
    let pager = Pager {
        first: (start > STREAMS).then(|| link(0)),
        previous: (start > 0).then(|| link(start.saturating_sub(STREAMS))),
        next: (start + STREAMS < streams.len()).then(|| link(start + STREAMS)),
    };
    render(&Overview {
        frame: Frame::new(&dashboard, &query).await.of_poll(&snapshot),
        query: &query,
        streams: &streams[start..streams.len().min(start + STREAMS)],
        matches: streams.len(),
        truncated: polled.is_some_and(|polled| polled.overview.truncated),
        findings: &shown,
        more_findings: findings.len() - shown.len(),
        pager,
    })
}
