//! Searches all dead letters of a group in the background, a page at a time, so that no request has to.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::frame::Problem;
use super::query::Query;
use crate::admin::browse::LetterPosition;
use crate::admin::dead::{count_error, ranked};
use crate::admin::{ErrorCount, GroupAdmin, Letter, Progress};
use crate::support::lock;
use crate::{EntryId, Error};

const MAX_SEARCHES: usize = 8;
/// All matches are counted, and the newest so many can be listed.
pub(super) const MAX_LISTED: usize = 100_000;
const EXAMPLES: usize = 10;
/// For this long, a search that took longer than `QUICK` is not made anew, but goes on with the letters that have come since.
const REUSE: Duration = Duration::from_secs(30);
const QUICK: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub(super) struct Found {
    pub(super) progress: Progress,
    pub(super) count: u64,
    errors: HashMap<Option<String>, u64>,
    by_id: BTreeSet<(EntryId, u32)>,
    /// The first matches.
    pub(super) examples: Vec<LetterPosition>,
    /// The last match in each partition.
    pub(super) last_letters: BTreeMap<u32, EntryId>,
}

impl Found {
    fn add(&mut self, letter: Letter) {
        let position @ (partition, id) = letter.position();
        self.count += 1;
        self.examples.extend((self.examples.len() < EXAMPLES).then_some(position));
        self.last_letters.insert(partition, id);
        self.by_id.insert((id, partition));
        if self.by_id.len() > MAX_LISTED {
            self.by_id.pop_first();
        }
        count_error(&mut self.errors, letter.letter.error);
    }

    pub(super) fn errors(&self) -> Vec<ErrorCount> {
        ranked(self.errors.clone())
    }

    /// The matches below an id, newest first.
    pub(super) fn before(&self, id: Option<EntryId>) -> impl Iterator<Item = LetterPosition> {
        let end = id.map_or(std::ops::Bound::Unbounded, |id| std::ops::Bound::Excluded((id, 0)));
        self.by_id.range((std::ops::Bound::Unbounded, end)).rev().map(|&(id, partition)| (partition, id))
    }
}

type Bounds = BTreeMap<u32, (u64, EntryId)>;
type Ending = (Instant, Result<(), Arc<Error>>);

pub(super) struct Search {
    filter: String,
    /// What the dead-letter streams looked like when it began.
    bounds: Bounds,
    pub(super) began: Instant,
    /// When the search of all letters ended that this one goes on from, if any.
    goes_on_from: Option<Instant>,
    /// Whether a page has shown its result. One that has not is shown even if letters have come meanwhile.
    was_shown: AtomicBool,
    found: Mutex<Found>,
    ending: watch::Sender<Option<Ending>>,
}

impl Search {
    pub(super) fn found(&self) -> MutexGuard<'_, Found> {
        lock(&self.found)
    }

    /// Returns whether it has ended within this time. An ambiguous id fails only an action, and not a list.
    pub(super) async fn wait(&self, patience: Duration, is_for_action: bool) -> Result<bool, Problem> {
        let mut ending = self.ending.subscribe();
        _ = tokio::time::timeout(patience, ending.wait_for(Option::is_some)).await;
        match &*ending.borrow() {
            Some((_, Err(error))) if is_for_action || !matches!(**error, Error::Ambiguous { .. }) => {
                Err((&**error).into())
            }
            ending => {
                self.was_shown.fetch_or(ending.is_some(), Relaxed);
                Ok(ending.is_some())
            }
        }
    }

    fn is_good_for(&self, bounds: &Bounds) -> bool {
        match &*self.ending.borrow() {
            None => true,
            // A page that is waiting for it must get to see its error.
            Some((ended, Err(_))) => ended.elapsed() < 2 * QUICK,
            Some((ended, Ok(()))) => {
                self.bounds == *bounds || (!self.was_shown.load(Relaxed) && ended.elapsed() < 2 * QUICK)
            }
        }
    }

    /// When its search of all letters ended, if that was slow and is recent.
    fn recent_slow_end(&self) -> Option<Instant> {
        let ended = self.ending.borrow().as_ref().filter(|(_, result)| result.is_ok())?.0;
        self.goes_on_from.or((ended - self.began > QUICK).then_some(ended)).filter(|ended| ended.elapsed() < REUSE)
    }
}

/// The latest searches, the oldest first. One that is dropped from here stops.
#[derive(Default)]
pub(super) struct Searches(Mutex<VecDeque<(Arc<Search>, tokio::task::AbortHandle)>>);

impl Searches {
    /// Joins the search for this filter, or begins it.
    pub(super) async fn join(&self, group: &GroupAdmin, query: &Query) -> Result<Arc<Search>, Error> {
        let (bounds, filter) = (group.letter_bounds().await?, query.of_filter());
        let mut searches = lock(&self.0);
        let earlier = searches.iter().map(|(search, _)| search).find(|search| search.filter == filter).cloned();
        if let Some(search) = earlier.as_ref().filter(|search| search.is_good_for(&bounds)) {
            return Ok(Arc::clone(search));
        }
        searches.retain(|(search, _)| search.filter != filter);
        let (mut rest, goes_on_from) = (query.filter(), earlier.as_ref().and_then(|search| search.recent_slow_end()));
        let mut found = Found::default();
        if let Some(earlier) = earlier.filter(|_| goes_on_from.is_some()) {
            found = earlier.found().clone();
            let last_seen = |(partition, (_, last)): (&u32, &(u64, EntryId))| {
                (*partition, *last.max(found.last_letters.get(partition).unwrap_or(last)))
            };
            rest.seen_letters = earlier.bounds.iter().map(last_seen).collect();
        }
        let (found, (was_shown, ending)) = (Mutex::new(found), Default::default());
        let search = Arc::new(Search { filter, bounds, began: Instant::now(), goes_on_from, was_shown, found, ending });
        let (group, filter, running) = (group.clone(), rest, Arc::clone(&search));
        let task = tokio::spawn(async move {
            let progress = |progress| running.found().progress = progress;
            let result = group.inspect_chosen(&filter, progress, |letter| running.found().add(letter)).await;
            running.ending.send_replace(Some((Instant::now(), result.map(drop).map_err(Arc::new))));
        });
        searches.push_back((Arc::clone(&search), task.abort_handle()));
        if searches.len() > MAX_SEARCHES {
            searches.pop_front().inspect(|(_, task)| task.abort());
        }
        Ok(search)
    }

    /// For when letters of this group have been removed. A search that is under way goes on, since somebody waits for it.
    pub(super) fn forget_ended(&self, of_group: &str) {
        let is_of_group =
            |filter: &str| filter.strip_prefix(of_group).is_some_and(|rest| rest.is_empty() || rest.starts_with('&'));
        lock(&self.0).retain(|(search, _)| !is_of_group(&search.filter) || !search.was_shown.load(Relaxed));
    }
}
