//! Replays and purges: the question, the job on the server, and its progress.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use askama::Template;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect};

use super::Dashboard;
use super::dead::searching;
use super::frame::{Frame, PROGRESS, Page, Problem, Shared, chosen_group, number, render};
use super::jobs::{Job, Outcome, Start};
use super::query::Query;
use crate::admin::{GroupAdmin, Letter};
use crate::operate::view::{age, escaped, obstacle, reason, shortened};
use crate::store::LetterAction;
use crate::support::text;
use crate::{EntryId, Error};

/// A count that takes longer shows its progress.
const COUNTING_PATIENCE: Duration = Duration::from_secs(4);
/// A job that ends within this time leads straight back to the list.
const JOB_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
struct Action {
    replay: bool,
    /// All that the filter chooses, and not the ticked letters.
    all: bool,
}

impl Action {
    fn of(query: &Query) -> Result<Self, Problem> {
        let (verb, all) = query.action().strip_suffix("-all").map_or((query.action(), false), |it| (it, true));
        let action = ["replay", "purge"].contains(&verb).then_some(Self { replay: verb == "replay", all });
        action.ok_or(Problem::missing("There is no such action."))
    }
}

fn letters(count: u64) -> String {
    format!("{count} dead letter{}", if count == 1 { "" } else { "s" })
}

#[derive(Template)]
#[template(path = "confirm.html")]
struct Confirm<'a> {
    frame: Frame,
    query: &'a Query,
    action: Action,
    count: u64,
    examples: Vec<Letter>,
    last_letters: BTreeMap<u32, EntryId>,
    are_letters_read: bool,
    /// The id that the job will have, so that a second click finds it.
    job: String,
}

impl Confirm<'_> {
    fn link_to_apply(&self) -> String {
        let last = String::from_iter(self.last_letters.iter().map(|(partition, id)| format!("&last={partition}_{id}")));
        format!("apply?job={}&total={}&{}{last}", self.job, self.count, self.query.whole())
    }
}

pub(super) async fn confirm(State(dashboard): Shared, query: Query) -> Page {
    let (action, group) = (Action::of(&query)?, chosen_group(&dashboard, &query).await?);
    let frame = Frame::new(&dashboard, &query);
    let (count, positions, last_letters) = if action.all {
        let search = dashboard.searches.join(&group, &query).await?;
        if !search.wait(COUNTING_PATIENCE, true).await? {
            return searching(frame, &query, &search);
        }
        let found = search.found();
        (Some(found.count), found.examples.clone(), found.last_letters.clone())
    } else {
        (None, query.letters(), BTreeMap::new())
    };
    let mut examples = group.letters_at(positions).await?;
    let count = count.unwrap_or(examples.len() as u64);
    examples.truncate(10);
    let are_letters_read = group.are_letters_read().await?;
    let job = text::random_id();
    Ok(render(&Confirm { frame, query: &query, action, count, examples, last_letters, are_letters_read, job }))
}

/// A page's form has a `job`, and is sent on to a page that can be reloaded. A program gets the result when it is there.
pub(super) async fn apply(State(dashboard): Shared, query: Query) -> Page {
    let (action, group) = (Action::of(&query)?, chosen_group(&dashboard, &query).await?);
    let given = Some(query.job()).filter(|id| !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_alphanumeric()));
    let (verb, total) = (if action.replay { "Replaying" } else { "Purging" }, query.total().parse().ok());
    let what = total.map_or("dead letters".to_owned(), letters);
    let job = Job {
        id: given.map_or_else(text::random_id, str::to_owned),
        title: format!("{verb} {what} of {} on {}", escaped(query.group()), escaped(query.stream())),
        group: query.of_group(),
        back: query.back_or("dead"),
        total,
        ..Job::default()
    };
    let job = match dashboard.jobs.start(job) {
        Start::New(job) => {
            tokio::spawn(run(Arc::clone(&dashboard), Arc::clone(&job), group, query.clone(), action));
            job
        }
        Start::Repeated(job) => job,
        Start::GroupIsBusy => {
            return Err(Problem::conflict("A replay or purge of this group is under way. Wait for it, or stop it."));
        }
    };
    if given.is_none() {
        let outcome = job.until_ended().await;
        return Ok(render(&Progress { frame: Frame::default(), job: &job, outcome }));
    }
    let location = match tokio::time::timeout(JOB_PATIENCE, job.until_ended()).await {
        Ok(Some(Outcome { is_complete: true, .. })) => format!("{}&done={}", job.back, job.id),
        _ => format!("job?job={}", job.id),
    };
    Ok(Redirect::to(&location).into_response())
}

async fn run(dashboard: Arc<Dashboard>, job: Arc<Job>, group: GroupAdmin, query: Query, action: Action) {
    let mut held_by = BTreeSet::new();
    let (ending, count) = (remove(&job, &group, &query, action, &mut held_by).await, job.count());
    dashboard.searches.forget();
    drop(dashboard.watcher.poll_now());
    let left = job.total.map(|total| total.saturating_sub(count));
    let rest = left.map_or("The others".to_owned(), |left| format!("The other {left}"));
    let mut text = match &ending {
        Err(error) => {
            format!("{rest} were not, though up to 512 of those may have been just before this error: {error}.")
        }
        Ok(false) => format!("{rest} were not, since it was stopped. They are still dead letters."),
        Ok(true) if !held_by.is_empty() => {
            let readers = escaped(Vec::from_iter(held_by.iter().map(String::as_str)).join(", "));
            format!("{rest} were spared, since they are still to be handled by: {readers}.")
        }
        Ok(true) if count == 0 => "None was there any more.".to_owned(),
        Ok(true) if left > Some(0) => format!("{rest} were gone already."),
        Ok(true) if action.replay => "Each runs again, with fresh attempts.".to_owned(),
        Ok(true) => "That is for good.".to_owned(),
    };
    if action.replay && count > 0 && ending.is_ok() {
        let obstacle = obstacle(&dashboard.watcher.admin, query.stream(), query.group()).await;
        text.extend(obstacle.map(|obstacle| format!(" {obstacle}")));
    }
    let headline = format!("{} {}", if action.replay { "Replayed" } else { "Purged" }, letters(count));
    job.outcome.send_replace(Some(Outcome {
        headline,
        text,
        is_complete: matches!(ending, Ok(true)) && held_by.is_empty(),
    }));
}

/// Returns whether it has got to the end without being stopped. `held_by` gets those for whom letters were spared.
async fn remove(
    job: &Job,
    group: &GroupAdmin,
    query: &Query,
    Action { replay, all }: Action,
    held_by: &mut BTreeSet<String>,
) -> Result<bool, Error> {
    let (action, is_forced) = (if replay { LetterAction::Replay } else { LetterAction::Purge }, query.force() == "1");
    if !all {
        for position in query.letters() {
            if job.is_stopped.load(Relaxed) {
                return Ok(false);
            }
            let removed = group.remove_letter(position, action, is_forced).await?;
            job.done.fetch_add(removed.taken, Relaxed);
            held_by.extend(removed.held_by);
        }
        return Ok(true);
    }
    // What died while the question was open has not been agreed to, so the question's form names the last letters.
    let filter = if is_forced { query.filter().force() } else { query.filter() };
    let mut removal = group.begin_removal(&filter, action).await?;
    while !job.is_stopped.load(Relaxed) {
        if !removal.step().await? {
            return Ok(true);
        }
        job.done.store(removal.progress().removed, Relaxed);
        held_by.extend(removal.held_by().map(str::to_owned));
    }
    Ok(false)
}

#[derive(Template)]
#[template(path = "job.html")]
struct Progress<'a> {
    frame: Frame,
    job: &'a Job,
    outcome: Option<Outcome>,
}

fn chosen_job(dashboard: &Dashboard, query: &Query) -> Result<Arc<Job>, Problem> {
    let gone = "This dashboard knows no such job. If it was restarted, the job has stopped, and the letters that it had \
                not reached are still there.";
    dashboard.jobs.find(query.job()).ok_or(Problem::missing(gone))
}

pub(super) async fn job(State(dashboard): Shared, query: Query) -> Page {
    let job = chosen_job(&dashboard, &query)?;
    let outcome = job.ended();
    let frame = Frame { refresh: outcome.is_none().then_some(PROGRESS), age: None, ..Frame::new(&dashboard, &query) };
    Ok(render(&Progress { frame, job: &job, outcome }))
}

pub(super) async fn stop(State(dashboard): Shared, query: Query) -> Page {
    let job = chosen_job(&dashboard, &query)?;
    job.is_stopped.store(true, Relaxed);
    Ok(Redirect::to(&format!("job?job={}", job.id)).into_response())
}
