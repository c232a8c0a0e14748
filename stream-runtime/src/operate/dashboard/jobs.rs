//! The actions that are under way or have just ended. They live in this process, apart from any request.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use tokio::sync::watch;

use super::banners::Follow;
use crate::support::{lock, text};

/// How many results are kept after their jobs have ended.
const KEPT: usize = 100;

#[derive(Default)]
pub(super) struct Job {
    pub(super) id: String,
    /// What it does, such as "Replaying 3 dead letters of workers on orders".
    pub(super) title: String,
    /// The query that names its group. A group has one job at a time, since two would each count only a part.
    pub(super) group: String,
    pub(super) back: String,
    /// How many letters the operator has agreed to.
    pub(super) total: Option<u64>,
    pub(super) done: AtomicU64,
    pub(super) is_stopped: AtomicBool,
    pub(super) outcome: watch::Sender<Option<Outcome>>,
}

#[derive(Clone)]
pub(super) struct Outcome {
    pub(super) headline: String,
    pub(super) text: String,
    /// Whether all was done that had been asked for.
    pub(super) is_complete: bool,
    pub(super) follow: Follow,
}

impl Outcome {
    pub(super) fn new(headline: &str, text: impl Into<String>) -> Self {
        Self { headline: headline.to_owned(), text: text.into(), is_complete: true, follow: Follow::Nothing }
    }

    pub(super) fn following(self, follow: Follow) -> Self {
        Self { follow, ..self }
    }
}

impl Job {
    pub(super) fn count(&self) -> u64 {
        self.done.load(Relaxed)
    }

    pub(super) fn ended(&self) -> Option<Outcome> {
        self.outcome.borrow().clone()
    }

    pub(super) async fn until_ended(&self) -> Option<Outcome> {
        self.outcome.subscribe().wait_for(Option::is_some).await.ok()?.clone()
    }
}

#[derive(Default)]
pub(super) struct Jobs(Mutex<VecDeque<Arc<Job>>>);

pub(super) enum Start {
    New(Arc<Job>),
    /// The same request has come before.
    Repeated(Arc<Job>),
    GroupIsBusy,
}

impl Jobs {
    pub(super) fn find(&self, id: &str) -> Option<Arc<Job>> {
        lock(&self.0).iter().find(|job| job.id == id).cloned()
    }

    pub(super) fn running(&self) -> Vec<Arc<Job>> {
        lock(&self.0).iter().filter(|job| job.ended().is_none()).cloned().collect()
    }

    pub(super) fn start(&self, job: Job) -> Start {
        let (mut jobs, job) = (lock(&self.0), Arc::new(job));
        if let Some(earlier) = jobs.iter().find(|earlier| earlier.id == job.id) {
            return Start::Repeated(Arc::clone(earlier));
        } else if jobs.iter().any(|other| other.group == job.group && other.ended().is_none()) {
            return Start::GroupIsBusy;
        }
        if let Some(oldest) = jobs.iter().position(|job| job.ended().is_some()).filter(|_| jobs.len() >= KEPT) {
            jobs.remove(oldest);
        }
        jobs.push_back(Arc::clone(&job));
        Start::New(job)
    }

    /// Keeps the result of an action that took no time.
    pub(super) fn record(&self, outcome: Outcome) -> Arc<Job> {
        let job = Job { id: text::random_id(), outcome: watch::Sender::new(Some(outcome)), ..Job::default() };
        match self.start(job) {
            Start::New(job) | Start::Repeated(job) => job,
            Start::GroupIsBusy => Arc::default(),
        }
    }
}
