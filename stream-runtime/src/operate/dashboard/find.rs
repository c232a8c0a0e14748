//! Finds entries, and erases them. A search goes on only while its page asks for more, so leaving the page stops it.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use askama::Template;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect};

use super::Dashboard;
use super::frame::{Frame, Page, Problem, Shared, render};
use super::jobs::{Job, Outcome};
use super::query::{Query, in_partition, pair};
use super::removal::launch;
use crate::admin::{Erasure, Fate, Filter, Found, Match, Progress, Search, Unreached};
use crate::operate::view::{erased, escaped, fate, preview, time_of, utc};
use crate::support::lock;
use crate::support::text::{number, random_id};

const MATCHES: usize = 50;
const KEPT: usize = 32;
/// One request searches for this long.
const STRETCH: Duration = Duration::from_millis(700);

type SharedSearch = Arc<tokio::sync::Mutex<Search>>;

/// The latest searches by their ids and their filters, the oldest first.
#[derive(Default)]
pub(super) struct Finds(Mutex<VecDeque<((String, String), SharedSearch)>>);

impl Finds {
    async fn join(
        &self,
        dashboard: &Dashboard,
        id: &str,
        query: &Query,
        filter: &Filter,
    ) -> Result<SharedSearch, Problem> {
        let name = (id.to_owned(), query.of_filter());
        if let Some((_, search)) = lock(&self.0).iter().find(|(known, _)| *known == name) {
            return Ok(Arc::clone(search));
        }
        let search = Arc::new(dashboard.watcher.admin.begin_find(query.stream(), filter, MATCHES).await?.into());
        let mut finds = lock(&self.0);
        finds.push_back((name, Arc::clone(&search)));
        if finds.len() > KEPT {
            finds.pop_front();
        }
        Ok(search)
    }
}

enum View {
    Refused(&'static str),
    Searching(Progress, usize),
    Found(Found),
}

#[derive(Template)]
#[template(path = "find.html")]
struct Find<'a> {
    frame: Frame,
    query: &'a Query,
    view: View,
    /// Leads to this search.
    link: String,
    can_erase: bool,
    /// The id that an erasure will have, so that a second click finds it.
    job: String,
}

fn name_of(it: &Match) -> String {
    format!("id={}{}", it.entry.id(), in_partition(&it.partition))
}

impl Find<'_> {
    fn link_of(&self, Fate { group, pending, letter, .. }: &Fate) -> Option<String> {
        let (of, back) = ([self.query.of_stream(), pair("group", group)].join("&"), self.query.here("find"));
        let of_letter =
            letter.as_ref().map(|it| format!("letter?{of}&letter={}_{}&{back}", it.position().0, it.letter_id));
        of_letter.or(pending
            .as_ref()
            .map(|it| format!("pending-entry?{of}&id={}{}&{back}", it.id, in_partition(&it.partition))))
    }
}

pub(super) async fn page(State(dashboard): Shared, query: Query) -> Page {
    let id = Some(query.search()).filter(|id| !id.is_empty()).map_or_else(random_id, str::to_owned);
    let (link, mut can_erase) = (format!("find?{}&{}", query.of_filter(), pair("search", &id)), false);
    let mut frame = Frame::new(&dashboard, &query).await;
    let view = match query.entry_filter() {
        Err(problem) => View::Refused(problem),
        Ok(filter) => {
            let (search, began) = (dashboard.finds.join(&dashboard, &id, &query, &filter).await?, Instant::now());
            let (mut search, mut goes_on) = (search.lock().await, query.action() != "stop");
            while goes_on && began.elapsed() < STRETCH {
                goes_on = search.step().await?;
            }
            can_erase = filter.names_entries() && !dashboard.read_only;
            frame.refresh = goes_on.then_some(Duration::from_millis(50));
            match goes_on {
                true if query.search().is_empty() => return Ok(Redirect::to(&link).into_response()),
                true => View::Searching(search.progress(), search.count()),
                false => View::Found(search.found().await?),
            }
        }
    };
    Ok(render(&Find { frame, query: &query, view, link, can_erase, job: random_id() }))
}

pub(super) async fn erase(State(dashboard): Shared, query: Query) -> Page {
    let filter = query.entry_filter().map_err(Problem::missing)?;
    let erasure = dashboard.watcher.admin.begin_erase(query.stream(), &filter).await?;
    let (title, back) =
        (format!("Erasing entries of {}", escaped(query.stream())), format!("find?{}", query.of_filter()));
    let job = Job { title, group: query.of_stream(), back, ..Job::default() };
    launch(&dashboard, &query, job, |job| run(Arc::clone(&dashboard), job, erasure)).await
}

async fn run(dashboard: Arc<Dashboard>, job: Arc<Job>, mut erasure: Erasure) -> Outcome {
    let ending = loop {
        match erasure.step().await {
            Ok(true) if job.is_stopped.load(Relaxed) => break Some("It was stopped, so there may be more.".to_owned()),
            Ok(true) => job.done.store(erasure.progress().removed, Relaxed),
            Ok(false) => break None,
            Err(error) => break Some(format!("There may be more, since it has ended at this error: {error}.")),
        }
    };
    // Earlier searches hold what has been erased.
    lock(&dashboard.finds.0).retain(|((_, filter), _)| !filter.starts_with(&format!("{}&", job.group)));
    let unreached = erasure.erased().unreached.iter().take(20).map(|Unreached { stream, id, group }| {
        format!(
            "{id} in {} was not reached, since {} is running it; erase again later.",
            escaped(stream),
            escaped(group)
        )
    });
    let sentences = Vec::from_iter([erased(erasure.erased())].into_iter().chain(ending).chain(unreached));
    let headline = if sentences.len() == 1 { "Done" } else { "Not all is erased" };
    Outcome { is_complete: sentences.len() == 1, ..Outcome::new(headline, sentences.join(" ")) }
}
