//! The changes that take one command. Each leads back to the page that it came from, which shows its result.

use axum::extract::State;
use axum::response::{IntoResponse, Redirect};

use super::Dashboard;
use super::frame::{Frame, Message, Page, Shared, chosen_group, render};
use super::jobs::Outcome;
use super::query::Query;
use super::stream::chosen_schedule;
use crate::admin::Retried;
use crate::operate::view::obstacle;

/// A request that names no page to go back to, as a program's, gets the result itself.
async fn finish(dashboard: &Dashboard, query: &Query, headline: &str, text: String) -> Page {
    let polled = dashboard.watcher.poll_now();
    let Some(back) = query.back() else {
        let back = query.back_or(if query.group().is_empty() { "stream" } else { "group" });
        return Ok(render(&Message { frame: Frame::default(), title: headline.to_owned(), text, back }));
    };
    polled.await;
    let id = dashboard.jobs.record(Outcome { headline: headline.to_owned(), text, is_complete: true });
    Ok(Redirect::to(&format!("{back}&done={id}")).into_response())
}

pub(super) async fn retry(State(dashboard): Shared, query: Query) -> Page {
    let (group, id) = (chosen_group(&dashboard, &query).await?, query.id()?);
    let (headline, text) = match group.retry(id, false).await? {
        Retried::Due => match obstacle(&dashboard.watcher.admin, query.stream(), query.group()).await {
            Some(obstacle) => ("Not running yet", format!("{id} is due now. {obstacle}")),
            None => ("Retrying", format!("{id} is due now.")),
        },
        refusal => ("Not retried", format!("{id} {refusal}.")),
    };
    finish(&dashboard, &query, headline, text).await
}

pub(super) async fn pause(State(dashboard): Shared, query: Query) -> Page {
    let group = chosen_group(&dashboard, &query).await?;
    group.pause().await?;
    let text = match group.has_had_a_worker() {
        true => "Running work finishes, and nothing more starts until the group is resumed.",
        false => "No stream-runtime worker has used this group, and other programs ignore a pause.",
    };
    finish(&dashboard, &query, "Paused", text.to_owned()).await
}

pub(super) async fn resume(State(dashboard): Shared, query: Query) -> Page {
    chosen_group(&dashboard, &query).await?.resume().await?;
    finish(&dashboard, &query, "Resumed", "Its workers go on within a second.".to_owned()).await
}

pub(super) async fn clear_losses(State(dashboard): Shared, query: Query) -> Page {
    chosen_group(&dashboard, &query).await?.clear_losses().await?;
    finish(&dashboard, &query, "Cleared", "Its losses are forgotten.".to_owned()).await
}

const GONE: &str = "There is no such scheduled message. It may have been added or cancelled.";

pub(super) async fn send(State(dashboard): Shared, query: Query) -> Page {
    let is_sent = chosen_schedule(&dashboard, &query).await?.send_now(query.key()).await?;
    let (headline, text) = if is_sent { ("Sent", "The message is in its stream.") } else { ("Not sent", GONE) };
    finish(&dashboard, &query, headline, text.to_owned()).await
}

pub(super) async fn cancel(State(dashboard): Shared, query: Query) -> Page {
    let is_cancelled = chosen_schedule(&dashboard, &query).await?.cancel(query.key()).await?;
    let (headline, text) =
        if is_cancelled { ("Cancelled", "It will never be added.") } else { ("Not cancelled", GONE) };
    finish(&dashboard, &query, headline, text.to_owned()).await
}

pub(super) async fn fire(State(dashboard): Shared, query: Query) -> Page {
    let id = dashboard.watcher.admin.fire_cron(query.stream()).await?;
    finish(&dashboard, &query, "Fired", format!("The tick is the entry {id}.")).await
}
