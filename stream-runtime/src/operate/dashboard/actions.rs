//! The changes that take one command. Each leads back to the page that it came from, which shows its result.

use std::time::{Duration, Instant};

use axum::extract::State;
use axum::response::{IntoResponse, Redirect};

use super::Dashboard;
use super::banners::{Follow, present_outcome};
use super::frame::{Frame, Message, Page, Shared, chosen_group, render};
use super::jobs::Outcome;
use super::query::Query;
use super::stream::chosen_schedule;
use crate::admin::{Cancelled, Retried};

/// A second click may land on the page that the first has loaded, so only Redis can tell it from a new wish.
const LEAST_GAP_OF_TICKS: Duration = Duration::from_secs(3);

/// A request that names no page to go back to, as a program's, gets the result itself.
async fn finish(dashboard: &Dashboard, query: &Query, outcome: Outcome) -> Page {
    let (polled, job) = (dashboard.watcher.poll_now(), dashboard.jobs.record(outcome.clone()));
    let Some(back) = query.back() else {
        let Outcome { headline: title, text, .. } = present_outcome(dashboard, &job).await.unwrap_or(outcome);
        let back = query.back_or(if query.group().is_empty() { "stream" } else { "group" });
        return Ok(render(&Message { frame: Frame::default(), title, text, back }));
    };
    polled.await;
    Ok(Redirect::to(&format!("{back}&done={}", job.id)).into_response())
}

pub(super) async fn retry(State(dashboard): Shared, query: Query) -> Page {
    let (group, id, at) = (chosen_group(&dashboard, &query).await?, query.id()?, Instant::now());
    let before = group.pending_entry(id).await?;
    let (failures, original) = before.map_or((0, id), |(it, entry)| (it.failures, entry.map_or(id, |it| it.id())));
    let outcome = match group.retry(id, false).await? {
        Retried::Due => Outcome::new("Retrying", format!("{id} is due now.")).following(Follow::Retry {
            query: query.clone(),
            original,
            failures,
            at,
        }),
        refusal => Outcome::new("Not retried", format!("{id} {refusal}.")),
    };
    finish(&dashboard, &query, outcome).await
}

pub(super) async fn cancel_entry(State(dashboard): Shared, query: Query) -> Page {
    let (group, id) = (chosen_group(&dashboard, &query).await?, query.id()?);
    let cancelled = group.cancel(id).await?;
    let headline = if cancelled == Cancelled::NotPending { "Not cancelled" } else { "Cancelled" };
    finish(&dashboard, &query, Outcome::new(headline, format!("{id} {cancelled}."))).await
}

pub(super) async fn pause(State(dashboard): Shared, query: Query) -> Page {
    let group = chosen_group(&dashboard, &query).await?;
    group.pause().await?;
    let text = match group.has_had_a_worker() {
        true => "Running work finishes, and nothing more starts until the group is resumed.",
        false => "No stream-runtime worker has used this group, and other programs ignore a pause.",
    };
    finish(&dashboard, &query, Outcome::new("Paused", text).following(Follow::Pause(query.clone()))).await
}

pub(super) async fn resume(State(dashboard): Shared, query: Query) -> Page {
    chosen_group(&dashboard, &query).await?.resume().await?;
    let outcome = Outcome::new("Resumed", "Its workers go on within a second.");
    finish(&dashboard, &query, outcome.following(Follow::Resume(query.clone()))).await
}

pub(super) async fn clear_losses(State(dashboard): Shared, query: Query) -> Page {
    chosen_group(&dashboard, &query).await?.clear_losses().await?;
    finish(&dashboard, &query, Outcome::new("Cleared", "Its losses are forgotten.")).await
}

const GONE: &str = "There is no such scheduled message. It may have been added or cancelled.";

pub(super) async fn send(State(dashboard): Shared, query: Query) -> Page {
    let is_sent = chosen_schedule(&dashboard, &query).await?.send_now(query.key()).await?;
    let (headline, text) = if is_sent { ("Sent", "The message is in its stream.") } else { ("Not sent", GONE) };
    finish(&dashboard, &query, Outcome::new(headline, text)).await
}

pub(super) async fn cancel(State(dashboard): Shared, query: Query) -> Page {
    let is_cancelled = chosen_schedule(&dashboard, &query).await?.cancel(query.key()).await?;
    let (headline, text) =
        if is_cancelled { ("Cancelled", "It will never be added.") } else { ("Not cancelled", GONE) };
    finish(&dashboard, &query, Outcome::new(headline, text)).await
}

pub(super) async fn fire(State(dashboard): Shared, query: Query) -> Page {
    let cron = dashboard.watcher.admin.cron_of(query.stream()).await?;
    let outcome = match cron.fire(LEAST_GAP_OF_TICKS).await.map_err(crate::Error::from)? {
        Some(id) => Outcome::new("Fired", format!("The tick is the entry {id}.")),
        None => Outcome::new("Fired once", "A tick was added a moment ago, and this click has added no other."),
    };
    finish(&dashboard, &query, outcome.following(Follow::Tick(query.clone()))).await
}

pub(super) async fn remove_cron(State(dashboard): Shared, query: Query) -> Page {
    dashboard.watcher.admin.remove_cron(query.stream()).await?;
    finish(&dashboard, &query, Outcome::new("Removed", "A worker that still has the cron records it again.")).await
}
