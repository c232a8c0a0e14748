//! The list of dead letters, one letter, and their export.

use std::time::Duration;

use askama::Template;
use axum::body::Body;
use axum::extract::State;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::IntoResponse;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::frame::{Frame, PROGRESS, Page, Problem, Shared, chosen_group, render};
use super::query::{Pager, Query};
use super::search::{MAX_LISTED, Search};
use super::values::{Fields, as_text};
use crate::admin::{ErrorCount, GroupAdmin, Letter, Progress};
use crate::entry::{DeadReason, EntryId};
use crate::operate::view::{age, escaped, letter_json, preview, reason, safe_json, shortened, time_of};
use crate::support::text::number;

const ROWS: usize = 50;
/// A search that takes longer shows its progress.
const PATIENCE: Duration = Duration::from_secs(2);

/// What the counts on a page are from.
#[derive(Clone, Copy)]
enum Counted {
    All(u64),
    Sample(usize),
}

#[derive(Template)]
#[template(path = "dead.html")]
struct List<'a> {
    frame: Frame,
    query: &'a Query,
    has_partitions: bool,
    errors: Vec<ErrorCount>,
    rows: Vec<Letter>,
    counted: Counted,
    /// The letters in the group's dead-letter streams.
    total: u64,
    pager: Pager,
}

#[derive(Template)]
#[template(path = "searching.html")]
struct Searching<'a> {
    frame: Frame,
    query: &'a Query,
    progress: Progress,
    matches: u64,
}

pub(super) fn searching(frame: Frame, query: &Query, search: &Search) -> Page {
    let found = search.found();
    Ok(render(&Searching { frame: frame.refreshing(PROGRESS), query, progress: found.progress, matches: found.count }))
}

/// How many of these ids, newest first, make a page, and the id below which the next begins. Letters of several
/// partitions can have one id, and stay on one page.
fn cut_page(ids: &[EntryId]) -> (usize, Option<EntryId>) {
    let edge = ids.get(ROWS - 1).copied();
    let rows = ids.partition_point(|id| Some(*id) >= edge);
    (rows, edge.filter(|_| rows < ids.len()))
}

pub(super) async fn list(State(dashboard): Shared, query: Query) -> Page {
    let (group, mut frame) = (chosen_group(&dashboard, &query).await?, Frame::new(&dashboard, &query).await);
    let before = query.before().parse().ok();
    let is_search = query.count() == "all" || query.conditions().iter().any(|(name, _)| *name != "partition");
    let (rows, errors, counted, older) = if is_search {
        let search = dashboard.searches.join(&group, &query).await?;
        if !search.wait(PATIENCE, false).await? {
            return searching(frame, &query, &search);
        }
        frame.age = Some(search.began.elapsed());
        let mut positions = Vec::from_iter(search.found().before(before).take(ROWS + 256));
        let (rows, older) = cut_page(&Vec::from_iter(positions.iter().map(|(_, id)| *id)));
        positions.truncate(rows);
        let (letters, found) = (group.letters_at(positions).await?, search.found());
        (letters, found.errors(), Counted::All(found.count), older)
    } else {
        let mut sample = group.sample(before).await?;
        let (errors, seen) = (sample.errors(), sample.letters.len());
        let counted = if sample.rest.or(before).is_some() { Counted::Sample(seen) } else { Counted::All(seen as u64) };
        let (rows, older) = cut_page(&Vec::from_iter(sample.letters.iter().map(|letter| letter.letter_id)));
        sample.letters.truncate(rows);
        (sample.letters, errors, counted, older.or(sample.rest))
    };
    let total = group.letter_bounds().await?.values().map(|(length, _)| length).sum();
    let pager = query.pager("dead", "before", older.map(|id| id.to_string()));
    Ok(render(&List {
        frame,
        query: &query,
        has_partitions: group.has_partitions(),
        errors,
        rows,
        counted,
        total,
        pager,
    }))
}

#[derive(Template)]
#[template(path = "letter.html")]
struct One<'a> {
    frame: Frame,
    query: &'a Query,
    it: &'a Letter,
    fields: Fields,
}

pub(super) async fn chosen_letter(group: &GroupAdmin, query: &Query) -> Result<Letter, Problem> {
    let letter = group.letters_at(query.letters().into_iter().take(1).collect()).await?.pop();
    letter.ok_or(Problem::missing("There is no such dead letter. It may have been replayed or purged."))
}

pub(super) async fn letter(State(dashboard): Shared, query: Query) -> Page {
    let it = chosen_letter(&chosen_group(&dashboard, &query).await?, &query).await?;
    let fields = Fields::new(&it.letter.entry, "letter", &query);
    Ok(render(&One { frame: Frame::new(&dashboard, &query).await, query: &query, it: &it, fields }))
}

/// The ticked letters, or with `action=export-all` all that match, as JSON lines. They are sent as they are read.
pub(super) async fn export(State(dashboard): Shared, query: Query) -> Page {
    let group = chosen_group(&dashboard, &query).await?;
    let pages = match (query.action(), query.letters()) {
        ("export-all", _) => group.dead_letters(&query.filter()).0,
        (_, ticked) if ticked.is_empty() => {
            return Err(Problem::missing("No dead letter is chosen. Go back and tick some."));
        }
        (_, ticked) => stream::iter([Ok(group.letters_at(ticked).await?)]).boxed(),
    };
    let line = |letter: &Letter| safe_json(&letter_json(letter)).unwrap_or_default() + "\n";
    let lines = pages.map_ok(move |letters| letters.iter().map(line).collect::<String>());
    let headers =
        [(CONTENT_TYPE, "application/jsonl"), (CONTENT_DISPOSITION, "attachment; filename=\"dead-letters.jsonl\"")];
    Ok((headers, Body::from_stream(lines)).into_response())
}
