//! Replays and purges: the question, the job on the server, and its progress.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use askama::Template;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect};

use super::Dashboard;
use super::banners::{Follow, present_outcome};
use super::dead::searching;
use super::frame::{Frame, PROGRESS, Page, Problem, Shared, chosen_group, render};
use super::jobs::{Job, Outcome, Start};
use super::query::Query;
use crate::admin::{Correction, GroupAdmin, Letter};
use crate::operate::view::{age, escaped, preview, reason, shortened};
use crate::store::LetterAction;
use crate::support::text;
use crate::support::text::number;
use crate::{EntryId, Error};

const EXAMPLES: usize = 100;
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
    format!("{} dead letter{}", number(count), if count == 1 { "" } else { "s" })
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
    is_corrected: bool,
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
    let frame = Frame::new(&dashboard, &query).await;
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
    examples.truncate(EXAMPLES);
    let correction = query.correction()?;
    for example in examples.iter_mut().filter(|_| action.replay && !correction.is_empty()) {
        let corrected = group.corrected(example.position(), &correction).await?;
        example.letter.entry = corrected.unwrap_or(example.letter.entry.clone());
    }
    let are_letters_read = group.are_letters_read().await?;
    let job = text::random_id();
    Ok(render(&Confirm {
        frame,
        query: &query,
        action,
        count,
        examples,
        last_letters,
        are_letters_read,
        job,
        is_corrected: action.replay && !correction.is_empty(),
    }))
}

pub(super) async fn apply(State(dashboard): Shared, query: Query) -> Page {
    let (action, group) = (Action::of(&query)?, chosen_group(&dashboard, &query).await?);
    let correction = query.correction()?;
    let (verb, total) = (if action.replay { "Replaying" } else { "Purging" }, query.total().parse().ok());
    let what = total.map_or("dead letters".to_owned(), letters);
    let job = Job {
        title: format!("{verb} {what} of {} on {}", escaped(query.group()), escaped(query.stream())),
        group: query.of_group(),
        back: query.back_or("dead"),
        total,
        ..Job::default()
    };
    launch(&dashboard, &query, job, |job| run(Arc::clone(&dashboard), job, group, query.clone(), (action, correction)))
        .await
}

/// A page's form has a `job`, and is sent on to a page that can be reloaded. A program gets the result when it is there.
pub(super) async fn launch<F: Future<Output = Outcome> + Send + 'static>(
    dashboard: &Dashboard,
    query: &Query,
    job: Job,
    work: impl FnOnce(Arc<Job>) -> F,
) -> Page {
    let given = Some(query.job()).filter(|id| !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_alphanumeric()));
    let job = match dashboard.jobs.start(Job { id: given.map_or_else(text::random_id, str::to_owned), ..job }) {
        Start::New(job) => {
            let (working, ending) = (work(Arc::clone(&job)), Arc::clone(&job));
            tokio::spawn(async move { ending.outcome.send_replace(Some(working.await)) });
            job
        }
        Start::Repeated(job) => job,
        Start::GroupIsBusy => {
            return Err(Problem::conflict(
                "Another replay, purge or erasure is under way here. Wait for it, or stop it.",
            ));
        }
    };
    if given.is_none() {
        job.until_ended().await;
        let outcome = present_outcome(dashboard, &job).await;
        return Ok(render(&Progress { frame: Frame::default(), job: &job, outcome }));
    }
    let location = match tokio::time::timeout(JOB_PATIENCE, job.until_ended()).await {
        Ok(Some(Outcome { is_complete: true, .. })) => format!("{}&done={}", job.back, job.id),
        _ => format!("job?job={}", job.id),
    };
    Ok(Redirect::to(&location).into_response())
}

async fn run(
    dashboard: Arc<Dashboard>,
    job: Arc<Job>,
    group: GroupAdmin,
    query: Query,
    (action, correction): (Action, Correction),
) -> Outcome {
    let mut held_by = BTreeSet::new();
    let (ending, count) = (remove(&job, &group, &query, (action, correction), &mut held_by).await, job.count());
    dashboard.searches.forget_ended(&query.of_group());
    drop(dashboard.watcher.poll_now());
    let left = job.total.map(|total| total.saturating_sub(count));
    let rest = left.map_or("The others".to_owned(), |left| format!("The other {}", number(left)));
    let text = match &ending {
        Err(error @ Error::InvalidRequest { .. }) => format!("{rest} were not: {error}."),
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
    let follow = if action.replay && count > 0 && ending.is_ok() { Follow::Replay(query) } else { Follow::Nothing };
    let headline = format!("{} {}", if action.replay { "Replayed" } else { "Purged" }, letters(count));
    Outcome { headline, text, is_complete: matches!(ending, Ok(true)) && held_by.is_empty(), follow }
}

/// Returns whether it has got to the end without being stopped. `held_by` gets those for whom letters were spared.
async fn remove(
    job: &Job,
    group: &GroupAdmin,
    query: &Query,
    (Action { replay, all }, correction): (Action, Correction),
    held_by: &mut BTreeSet<String>,
) -> Result<bool, Error> {
    let (action, is_forced) = (if replay { LetterAction::Replay } else { LetterAction::Purge }, query.force() == "1");
    if !all {
        for position in query.letters() {
            if job.is_stopped.load(Relaxed) {
                return Ok(false);
            }
            let removed = group.remove_letter(position, (action, is_forced), &correction).await?;
            job.done.fetch_add(removed.taken, Relaxed);
            held_by.extend(removed.held_by);
        }
        return Ok(true);
    }
    // What died while the question was open has not been agreed to, so the question's form names the last letters.
    let filter = if is_forced { query.filter().force() } else { query.filter() };
    let mut removal = group.begin_removal(&filter, action).await?.corrected(correction);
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
    let outcome = present_outcome(&dashboard, &job).await;
    let frame =
        Frame { refresh: outcome.is_none().then_some(PROGRESS), age: None, ..Frame::new(&dashboard, &query).await };
    Ok(render(&Progress { frame, job: &job, outcome }))
}

pub(super) async fn stop(State(dashboard): Shared, query: Query) -> Page {
    let job = chosen_job(&dashboard, &query)?;
    job.is_stopped.store(true, Relaxed);
    Ok(Redirect::to(&format!("job?job={}", job.id)).into_response())
}
