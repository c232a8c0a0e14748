//! Finds, replays and purges dead letters.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use serde::Serialize;

use super::{Correction, Filter, GroupAdmin, Pages};
use crate::entry::Redaction;
use crate::store::{GroupStore, Keys, LetterAction, Partition, Prefix, Removed, next_page_size};
use crate::{DeadLetter, Entry, EntryId, Error};

/// Bounds the memory for counting by error, since errors that quote an id are all different.
const MAX_DISTINCT_ERRORS: usize = 1000;

/// A dead letter as it lies in its stream.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Letter {
    /// Its own id in the dead-letter stream.
    pub letter_id: EntryId,
    /// Its partition, if the stream has any.
    pub partition: Option<u32>,
    /// The time since it died.
    pub age: Duration,
    /// What it says.
    pub letter: DeadLetter,
}

impl Letter {
    pub(super) fn redacted(self, redaction: &Redaction) -> Self {
        Self { letter: redaction.letter(self.letter), ..self }
    }

    /// Several groups may share a dead-letter stream, and each has only its own letters.
    pub(crate) fn open(store: &GroupStore, stored: &Entry, now: u64) -> Option<Self> {
        let letter = DeadLetter::parse(stored)?;
        let age = Duration::from_millis(now.saturating_sub(stored.id().millis()));
        let is_of_group = letter.group.is_empty() || letter.group == store.keys.group;
        (is_of_group && is_of_stream(&letter.stream, store)).then_some(Self {
            letter_id: stored.id(),
            partition: store.keys.partition,
            age,
            letter,
        })
    }
}

/// A letter has its stream's short name. An operator who has not given the prefix knows only the full one, and still
/// gets the letters in the group's own dead-letter stream.
fn is_of_stream(written: &str, GroupStore { store, keys, .. }: &GroupStore) -> bool {
    fn logical(name: &str) -> &str {
        Partition::parse(name).map_or(name, |partition| partition.stream).trim_start_matches('{')
    }
    let has_default_name = || keys.dead == Keys::new(&keys.stream, &keys.group, None).dead;
    let has_prefix = |prefix| Prefix::new(prefix).is_ok_and(|prefix| prefix.full(written) == keys.stream);
    written.is_empty()
        || store.prefix().full(written) == keys.stream
        || (logical(&keys.stream).strip_suffix(logical(written)).is_some_and(has_prefix) && has_default_name())
}

/// How many dead letters have one error.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ErrorCount {
    /// The error, or `None` for all beyond the first 1,000 different ones.
    pub error: Option<String>,
    /// How many.
    pub count: u64,
}

/// How far a pass over entries or dead letters has come.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Progress {
    /// How many it has looked at.
    pub seen: u64,
    /// How many there were when it began.
    pub total: u64,
    /// How many it has replayed, purged or erased.
    pub removed: u64,
    /// How many it has left, since a group or a cursor on the dead-letter stream has not finished with them.
    pub spared: u64,
}

struct Page {
    store: GroupStore,
    letters: Vec<Letter>,
    seen: u64,
}

/// A pass over the letters that one stream had when the pass reached it.
struct Pass {
    store: GroupStore,
    redaction: Redaction,
    filter: Filter,
    after: EntryId,
    last: EntryId,
    now: u64,
    page_size: usize,
}

impl Pass {
    async fn begin(store: GroupStore, redaction: Redaction, filter: Filter) -> Result<Self, Error> {
        let facts = store.store.describe(&store.keys.dead).await?;
        let after = filter.seen_letters.get(&store.keys.partition.unwrap_or(0)).copied().unwrap_or_default();
        Ok(Self { store, redaction, filter, after, last: facts.last.unwrap_or_default(), now: facts.now, page_size: 2 })
    }

    async fn step(mut self) -> Result<Option<(Page, Self)>, Error> {
        let GroupStore { store, keys, .. } = &self.store;
        let stored = store.entries_between(&keys.dead, (self.after, Some(self.last)), self.page_size).await?;
        let Some(last) = stored.last() else { return Ok(None) };
        (self.after, self.page_size) = (last.id(), next_page_size(stored.len(), stored.iter().map(Entry::size).sum()));
        let opened = stored.iter().filter_map(|stored| Letter::open(&self.store, stored, self.now));
        // People choose by the error that they see, and by values that they know from elsewhere.
        let shown =
            opened.filter(|it| self.filter.matches_but_for_error(it, it.age)).map(|it| it.redacted(&self.redaction));
        let letters = shown.filter(|it| self.filter.matches_error(&it.letter.error)).collect();
        Ok(Some((Page { store: self.store.clone(), letters, seen: stored.len() as u64 }, self)))
    }
}

impl GroupAdmin {
    fn pages(&self, filter: &Filter) -> BoxStream<'static, Result<Page, Error>> {
        let passes: Vec<_> = self
            .partitions
            .iter()
            .map(|store| Pass::begin(store.clone(), self.redaction.clone(), filter.clone()))
            .collect();
        let walk = |passes| stream::iter(passes).flat_map(|pass| stream::try_unfold(pass, Pass::step));
        stream::once(futures_util::future::try_join_all(passes)).map_ok(walk).try_flatten().boxed()
    }

    /// The dead letters that are there now and that the filter chooses, oldest first.
    pub fn dead_letters(&self, filter: &Filter) -> Pages<Letter> {
        Pages(self.pages(filter).map_ok(|page| page.letters).boxed())
    }

    /// Counts them by error, the most frequent first.
    pub async fn dead_errors(&self, filter: &Filter, progress: impl FnMut(Progress)) -> Result<Vec<ErrorCount>, Error> {
        let (mut walk, mut counts) = (self.walk(filter, progress).await?, HashMap::new());
        while let Some(page) = walk.next().await? {
            page.letters.into_iter().for_each(|letter| count_error(&mut counts, letter.letter.error));
        }
        Ok(ranked(counts))
    }

    /// How many letters [`replay`](Self::replay) or [`purge`](Self::purge) would take now. It fails as they do for an
    /// ambiguous id.
    pub async fn count_dead_letters(&self, filter: &Filter, progress: impl FnMut(Progress)) -> Result<u64, Error> {
        self.remove(filter, progress, LetterAction::Count).await
    }

    /// Shows each chosen letter to `look`, and returns how many there are. It fails for an ambiguous id.
    pub(crate) async fn inspect_chosen(
        &self,
        filter: &Filter,
        progress: impl FnMut(Progress),
        mut look: impl FnMut(Letter),
    ) -> Result<u64, Error> {
        let (mut walk, mut count) = (self.walk(filter, progress).await?, 0);
        let mut partitions_by_id = BTreeMap::<_, BTreeSet<_>>::new();
        while let Some(page) = walk.next().await? {
            count += page.letters.len() as u64;
            for letter in page.letters {
                if filter.ids.is_some() {
                    partitions_by_id.entry(letter.letter.entry.id()).or_default().extend(letter.partition);
                }
                look(letter);
            }
        }
        match partitions_by_id.into_iter().find(|(_, partitions)| partitions.len() > 1) {
            Some((id, partitions)) => Err(Error::Ambiguous { id, partitions: partitions.into_iter().collect() }),
            None => Ok(count),
        }
    }

    /// Sends them back to the handler, with their original ids and fresh attempts, and returns how many.
    ///
    /// Each is moved in one step, so an interruption or a second operator loses and repeats nothing. If the filter
    /// has an id that chooses letters in several partitions, nothing is moved: name the [`partition`](Self::partition).
    ///
    /// It spares the letters that a group or a cursor on the dead-letter stream has pending or unread, unless the filter has
    /// [`force`](Filter::force).
    pub async fn replay(&self, filter: &Filter, progress: impl FnMut(Progress)) -> Result<u64, Error> {
        self.remove(filter, progress, LetterAction::Replay).await
    }

    /// Deletes them for good, and returns how many. It spares letters and refuses an ambiguous id as
    /// [`replay`](Self::replay) does.
    pub async fn purge(&self, filter: &Filter, progress: impl FnMut(Progress)) -> Result<u64, Error> {
        self.remove(filter, progress, LetterAction::Purge).await
    }

    async fn remove(
        &self,
        filter: &Filter,
        mut progress: impl FnMut(Progress),
        action: LetterAction,
    ) -> Result<u64, Error> {
        let mut removal = self.begin_removal(filter, action).await?;
        loop {
            progress(removal.progress());
            if !removal.step().await? {
                return Ok(removal.progress().removed);
            }
        }
    }

    /// A [`replay`](Self::replay) that the caller takes step by step, and may stop between two.
    pub async fn begin_replay(&self, filter: &Filter) -> Result<Removal, Error> {
        self.begin_removal(filter, LetterAction::Replay).await
    }

    /// A [`purge`](Self::purge) that the caller takes step by step, and may stop between two.
    pub async fn begin_purge(&self, filter: &Filter) -> Result<Removal, Error> {
        self.begin_removal(filter, LetterAction::Purge).await
    }

    /// Takes the steps of a replay or a purge, and changes nothing.
    pub async fn begin_dry_run(&self, filter: &Filter) -> Result<Removal, Error> {
        self.begin_removal(filter, LetterAction::Count).await
    }

    pub(crate) async fn begin_removal(&self, filter: &Filter, action: LetterAction) -> Result<Removal, Error> {
        if filter.ids.is_some() && self.partitions.len() > 1 {
            self.inspect_chosen(filter, drop, drop).await?;
        }
        Ok(Removal {
            walk: self.walk(filter, drop as fn(Progress)).await?,
            action,
            is_forced: filter.is_forced,
            held_by: BTreeSet::new(),
            correction: Correction::new(),
        })
    }

    async fn walk<F>(&self, filter: &Filter, report: F) -> Result<Walk<F>, Error> {
        let mut progress = Progress::default();
        for store in &self.partitions {
            progress.total += store.count_letters(&store.keys.dead).await?;
        }
        Ok(Walk { pages: self.pages(filter), progress, report })
    }
}

/// A replay or a purge that is under way. Dropping it between two steps stops it.
pub struct Removal {
    walk: Walk<fn(Progress)>,
    action: LetterAction,
    is_forced: bool,
    held_by: BTreeSet<String>,
    correction: Correction,
}

impl Removal {
    /// Changes the fields of each letter that it replays. The letter still goes to its own group alone, with its own id.
    ///
    /// A step fails, and replays nothing, if the correction does not fit one of its letters.
    #[must_use]
    pub fn corrected(self, correction: Correction) -> Self {
        Self { correction, ..self }
    }

    /// Replays or purges the next page of up to 512 letters. Returns `false` once there is none.
    ///
    /// After an error, that page may or may not have been taken, and it is not counted. Begin again to take the rest.
    pub async fn step(&mut self) -> Result<bool, Error> {
        let Some(Page { store, letters, .. }) = self.walk.next().await? else { return Ok(false) };
        let ids: Vec<_> = letters.iter().map(|letter| letter.letter_id).collect();
        if !ids.is_empty() {
            let Removed { taken, spared, held_by } =
                take_letters(&store, &ids, (self.action, self.is_forced), &self.correction).await?;
            self.walk.progress.removed += taken;
            self.walk.progress.spared += spared;
            self.held_by.extend(held_by);
        }
        Ok(true)
    }

    /// For whom it has spared letters so far, each as `group <name>` or `cursor <name>`.
    pub fn held_by(&self) -> impl Iterator<Item = &str> {
        self.held_by.iter().map(String::as_str)
    }

    /// How far it has come.
    pub fn progress(&self) -> Progress {
        self.walk.progress
    }
}

impl std::fmt::Debug for Removal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Removal").field("progress", &self.progress()).finish_non_exhaustive()
    }
}

pub(super) async fn take_letters(
    store: &GroupStore,
    ids: &[EntryId],
    (action, is_forced): (LetterAction, bool),
    correction: &Correction,
) -> Result<Removed, Error> {
    let mut letters = Vec::from_iter(ids.iter().map(|id| (*id, None)));
    for (id, corrected) in letters.iter_mut().filter(|_| !correction.is_empty()) {
        if let Some(letter) = store.store.entry(&store.keys.dead, *id).await?.as_ref().and_then(DeadLetter::parse) {
            *corrected = Some(DeadLetter { entry: correction.apply(&letter.entry)?, ..letter });
        }
    }
    Ok(store.remove_corrected_letters(&letters, action, is_forced).await?)
}

struct Walk<F> {
    pages: BoxStream<'static, Result<Page, Error>>,
    progress: Progress,
    report: F,
}

impl<F: FnMut(Progress)> Walk<F> {
    async fn next(&mut self) -> Result<Option<Page>, Error> {
        (self.report)(self.progress);
        Ok(self.pages.try_next().await?.inspect(|page| self.progress.seen += page.seen))
    }
}

pub(crate) fn count_error(counts: &mut HashMap<Option<String>, u64>, error: String) {
    let error = Some(error);
    let has_room = counts.len() < MAX_DISTINCT_ERRORS || counts.contains_key(&error);
    *counts.entry(error.filter(|_| has_room)).or_default() += 1;
}

pub(crate) fn ranked(counts: HashMap<Option<String>, u64>) -> Vec<ErrorCount> {
    let mut ranked: Vec<_> = counts.into_iter().map(|(error, count)| ErrorCount { error, count }).collect();
    ranked.sort_by_cached_key(|it| (Reverse(it.count), it.error.clone()));
    ranked
}
