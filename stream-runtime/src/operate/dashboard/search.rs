//! Searches all dead letters of a group in the background, a page at a time, so that no request has to.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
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
/// While letters keep coming, a search that took longer than `QUICK` is shown for this long before it is made anew.
const REUSE: Duration = Duration::from_secs(30);
const QUICK: Duration = Duration::from_secs(1);

#[derive(Default)]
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

type Ending = (Instant, Result<(), Arc<Error>>);

pub(super) struct Search {
    filter: String,
    /// What the dead-letter streams looked like when it began.
    bounds: Vec<(u64, Option<EntryId>)>,
    pub(super) began: Instant,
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
            ending => Ok(ending.is_some()),
        }
    }

    fn is_good_for(&self, bounds: &[(u64, Option<EntryId>)]) -> bool {
        match &*self.ending.borrow() {
            None => true,
            // A page that is waiting for it must get to see its error.
            Some((ended, Err(_))) => ended.elapsed() < 2 * QUICK,
            Some((ended, Ok(()))) => self.bounds == bounds || (*ended - self.began > QUICK && ended.elapsed() < REUSE),
        }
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
        searches.retain(|(search, _)| search.filter != filter || search.is_good_for(&bounds));
        if let Some((search, _)) = searches.iter().find(|(search, _)| search.filter == filter) {
            return Ok(Arc::clone(search));
        }
        let (found, ending) = Default::default();
        let search = Arc::new(Search { filter, bounds, began: Instant::now(), found, ending });
        let (group, filter, running) = (group.clone(), query.filter(), Arc::clone(&search));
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

    /// For when letters have been removed.
    pub(super) fn forget(&self) {
        lock(&self.0).drain(..).for_each(|(_, task)| task.abort());
    }
}
