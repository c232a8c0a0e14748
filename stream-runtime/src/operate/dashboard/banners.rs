//! The banners of jobs and of results. A result that can cease to be true is checked each time that it is shown.

use std::sync::Arc;
use std::time::{Duration, Instant};

use askama::Template;
use axum::extract::State;
use axum::response::Response;

use super::Dashboard;
use super::frame::{Problem, Shared, chosen_group, render};
use super::jobs::{Job, Outcome};
use super::query::{Query, encode};
use crate::EntryId;
use crate::admin::PendingState;
use crate::operate::view::{escaped, obstacle, obstacle_to_tick, shortened};
use crate::support::text::number;

/// A result is shown as it was if Redis takes longer than this.
const PATIENCE: Duration = Duration::from_secs(2);

/// What a result depends on. Each has the query of its action.
#[derive(Clone, Default)]
pub(super) enum Follow {
    #[default]
    Nothing,
    Pause(Query),
    Resume(Query),
    Replay(Query),
    Tick(Query),
    Retry {
        query: Query,
        /// A replayed letter is pending under another id than its original one.
        original: EntryId,
        failures: u32,
        at: Instant,
    },
}

#[derive(Default, Template)]
#[template(path = "banners.html")]
pub(super) struct Banners {
    result: Option<Outcome>,
    running: Vec<Arc<Job>>,
    /// Where to ask for them again, while they may change.
    follow: Option<String>,
}

impl Banners {
    pub(super) async fn new(dashboard: &Dashboard, query: &Query) -> Self {
        let running = Vec::from_iter(dashboard.jobs.running().into_iter().filter(|job| job.id != query.job()));
        let shown = dashboard.jobs.find(query.done()).or(running.first().cloned());
        let result = match &shown {
            Some(job) => present_outcome(dashboard, job).await,
            None => None,
        };
        let may_change = !running.is_empty() || result.as_ref().is_some_and(|it| !matches!(it.follow, Follow::Nothing));
        let follow = shown
            .filter(|_| may_change)
            .map(|it| format!("banners?{}", encode([("done", &*it.id), ("job", query.job())])));
        Self { result, running, follow }
    }
}

pub(super) async fn fragment(State(dashboard): Shared, query: Query) -> Response {
    render(&Banners::new(&dashboard, &query).await)
}

pub(super) async fn present_outcome(dashboard: &Dashboard, job: &Job) -> Option<Outcome> {
    let recorded = job.ended()?;
    let present = tokio::time::timeout(PATIENCE, check(dashboard, recorded.clone())).await;
    let present = present.ok().and_then(Result::ok).unwrap_or(recorded);
    if matches!(present.follow, Follow::Nothing) {
        job.outcome.send_replace(Some(present.clone()));
    }
    Some(present)
}

async fn check(dashboard: &Dashboard, recorded: Outcome) -> Result<Outcome, Problem> {
    let admin = &dashboard.watcher.admin;
    let is_paused = async |query: &Query| {
        let groups = admin.status(query.stream()).await?.groups;
        Ok::<_, Problem>(groups.iter().any(|it| it.group == query.group() && it.paused))
    };
    let obstacle = match &recorded.follow {
        Follow::Pause(query) if !is_paused(query).await? => {
            return Ok(Outcome::new("No longer paused", "The group has been resumed since."));
        }
        Follow::Resume(query) if is_paused(query).await? => {
            return Ok(Outcome::new("Paused again", "That was after this resume."));
        }
        Follow::Nothing | Follow::Pause(_) => None,
        Follow::Resume(query) | Follow::Replay(query) => obstacle(admin, query.stream(), query.group()).await,
        Follow::Tick(query) => obstacle_to_tick(admin, query.stream()).await,
        Follow::Retry { query, original, failures, at } => {
            let (group, id) = (chosen_group(dashboard, query).await?, query.id()?);
            let because = |error: &str| escaped(shortened(error));
            match group.pending_entry(id).await? {
                Some((it, _)) if it.state == PendingState::Held => {
                    return Ok(Outcome {
                        headline: "Running".to_owned(),
                        text: format!("A worker has {id}."),
                        ..recorded
                    });
                }
                Some((it, _)) if it.failures > *failures => {
                    return Ok(Outcome::new(
                        "The retry has failed",
                        format!("{id}: {}", because(&it.last_error.unwrap_or_default())),
                    ));
                }
                Some((it, _)) if it.due_in > Some(Duration::ZERO) => {
                    return Ok(Outcome::new("Retried", format!("{id} has run, and waits again.")));
                }
                Some(_) => obstacle(admin, query.stream(), query.group()).await,
                None => {
                    let letters = group.sample(None).await?.letters;
                    let letter = letters.iter().find(|it| it.letter.entry.id() == *original && it.age <= at.elapsed());
                    return Ok(match letter {
                        Some(it) => Outcome::new(
                            "The retry has failed",
                            format!("{id} is a dead letter now: {}", because(&it.letter.error)),
                        ),
                        None => Outcome::new("The retry has succeeded", format!("{id} is done.")),
                    });
                }
            }
        }
    };
    Ok(match (obstacle, &recorded.follow) {
        (None, _) => recorded,
        (Some(obstacle), Follow::Resume(_)) => Outcome { text: obstacle.to_owned(), ..recorded },
        (Some(obstacle), Follow::Retry { .. } | Follow::Tick(_)) => Outcome {
            headline: "Not running yet".to_owned(),
            text: format!("{} {obstacle}", recorded.text),
            ..recorded
        },
        (Some(obstacle), _) => Outcome { text: format!("{} {obstacle}", recorded.text), ..recorded },
    })
}
