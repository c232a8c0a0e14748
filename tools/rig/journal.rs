//! A record of runs, events and log lines that outlives the workers.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub worker: String,
    pub n: u64,
    pub id: String,
    pub group: String,
    pub attempt: u32,
    pub deliveries: u64,
    pub started: Duration,
    /// When, and whether in success.
    pub ended: Option<(Duration, bool)>,
}

impl Run {
    pub fn succeeded(&self) -> bool {
        self.ended.is_some_and(|(_, success)| success)
    }
}

/// The most of these runs that have been under way at one time. Those that have not ended are left out.
pub fn most_at_once<'a>(runs: impl IntoIterator<Item = &'a Run>) -> usize {
    let mut changes =
        Vec::from_iter(runs.into_iter().filter_map(|run| Some([(run.started, 1), (run.ended?.0, -1)])).flatten());
    changes.sort_unstable();
    let counts = changes.iter().scan(0_isize, |count, (_, change)| {
        *count += change;
        Some(*count)
    });
    counts.max().unwrap_or(0) as usize
}

/// The most of these runs that have started within any such time.
pub fn most_starts_within<'a>(runs: impl IntoIterator<Item = &'a Run>, window: Duration) -> usize {
    let mut starts = Vec::from_iter(runs.into_iter().map(|run| run.started));
    starts.sort_unstable();
    let count_from = |at: usize| starts[at..].partition_point(|start| *start < starts[at] + window);
    (0..starts.len()).map(count_from).max().unwrap_or(0)
}

#[derive(Serialize, Deserialize)]
pub enum Note {
    /// Noted at its start, and again at its end.
    Run(Run),
    Line(String),
}

#[derive(Default)]
struct Pages {
    runs: Vec<Run>,
    open: HashMap<(String, u64, Duration), usize>,
    lines: Vec<String>,
}

#[derive(Clone, Default)]
pub struct Journal {
    pages: Arc<Mutex<Pages>>,
    /// In a child process, notes go to the parent at once, so that `kill -9` loses none.
    to_parent: bool,
}

impl Journal {
    pub fn of_child() -> Self {
        Self { to_parent: true, ..Self::default() }
    }

    fn pages(&self) -> MutexGuard<'_, Pages> {
        self.pages.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note(&self, note: Note) {
        if self.to_parent {
            return print!("{}", serde_json::to_string(&note).unwrap() + "\n");
        }
        let pages = &mut *self.pages();
        match note {
            Note::Line(line) => pages.lines.push(line),
            Note::Run(run) => {
                let key = (run.worker.clone(), run.n, run.started);
                if let Some(at) = pages.open.remove(&key) {
                    pages.runs[at] = run;
                } else {
                    pages.open.extend(run.ended.is_none().then_some((key, pages.runs.len())));
                    pages.runs.push(run);
                }
            }
        }
    }

    pub fn runs(&self) -> Vec<Run> {
        self.pages().runs.clone()
    }

    /// When each run started, in order.
    pub fn starts(&self) -> Vec<Duration> {
        let mut starts = Vec::from_iter(self.pages().runs.iter().map(|run| run.started));
        starts.sort_unstable();
        starts
    }

    /// The most runs that have started within any such time.
    pub fn most_starts_within(&self, window: Duration) -> usize {
        most_starts_within(&self.pages().runs, window)
    }

    pub fn run_count(&self) -> usize {
        self.pages().runs.len()
    }

    pub fn runs_of(&self, n: u64) -> Vec<Run> {
        self.pages().runs.iter().filter(|run| run.n == n).cloned().collect()
    }

    pub fn attempts_of(&self, n: u64) -> Vec<u32> {
        self.runs_of(n).iter().map(|run| run.attempt).collect()
    }

    /// The number of each run that succeeded, sorted.
    pub fn successes(&self) -> Vec<u64> {
        let mut numbers: Vec<_> = self.pages().runs.iter().filter(|run| run.succeeded()).map(|run| run.n).collect();
        numbers.sort_unstable();
        numbers
    }

    /// The events and log lines that hold this text.
    pub fn lines(&self, text: &str) -> Vec<String> {
        self.pages().lines.iter().filter(|line| line.contains(text)).cloned().collect()
    }

    pub fn has(&self, text: &str) -> bool {
        !self.lines(text).is_empty()
    }
}
