//! Finds entries wherever they are, and says what each group and cursor has done with them.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::Serialize;

use super::pending::{describe, row_of};
use super::scan::{Page, Part, Scan};
use super::{Admin, Filter, Letter, PendingEntry, PendingState, Progress};
use crate::entry::Redaction;
use crate::store::{CursorStore, EntryRef, GroupRow, GroupStore, StreamFacts};
use crate::{Entry, EntryId, Error};

/// What a [`Search`] has found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Found {
    /// The newest first.
    pub matches: Vec<Match>,
    /// The scheduled messages that match.
    pub scheduled: Vec<ScheduledMatch>,
    /// Those of the filter's ids that were erased, and when. A stream remembers its last 10,000.
    pub erased: Vec<(EntryId, SystemTime)>,
    /// Whether there may be more matches than the limit allows.
    pub truncated: bool,
}

/// One entry that a [`Search`] has found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Match {
    /// Its id and its fields.
    pub entry: Entry,
    /// Its partition, if the stream has any.
    pub partition: Option<u32>,
    /// If not, only a copy in a waiting room or a dead letter still holds it.
    pub is_in_stream: bool,
    /// One for each group and cursor.
    pub fates: Vec<Fate>,
}

/// A scheduled message that a [`Search`] has found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ScheduledMatch {
    /// The key under which it was scheduled.
    pub key: String,
    /// Its partition, if the stream has any.
    pub partition: Option<u32>,
    /// Its fields, as an entry that has no id yet.
    pub entry: Entry,
}

/// What one group or cursor has done with an entry.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Fate {
    /// The name of the group or the cursor.
    pub group: String,
    /// In one word.
    pub state: EntryState,
    /// Who has it or why it waits, unless it is unread or settled.
    pub pending: Option<PendingEntry>,
    /// Its letter, if it is dead.
    pub letter: Option<Letter>,
}

/// How far an entry has come in one group or cursor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum EntryState {
    /// It has not been read yet.
    Unread,
    /// A worker has it.
    Running,
    /// It waits in Redis.
    Waiting,
    /// It was acknowledged, or came before the group's start, or its letter was purged.
    Done,
    /// It is a dead letter.
    Dead,
    /// It was trimmed before it was read.
    Lost,
    /// It is trimmed, and the group has losses on record that it may be among.
    DoneOrLost,
    /// The search was stopped before it had seen the dead letters.
    DoneOrDead,
}

impl std::fmt::Display for EntryState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(["unread", "running", "waiting", "done", "dead", "lost", "done or lost", "done or dead"][*self as usize])
    }
}

/// Where an entry was seen. The numbers are those of its part's readers.
struct Sighting {
    entry: Entry,
    is_in_stream: bool,
    replays: HashMap<usize, EntryRef>,
    letters: HashMap<usize, Letter>,
}

/// A search that is under way, from [`Admin::begin_find`]. Dropping it between two steps stops it.
pub struct Search {
    scan: Scan,
    redaction: Redaction,
    limit: usize,
    /// By id, and then by the number of the part.
    sightings: BTreeMap<(EntryId, usize), Sighting>,
    scheduled: Vec<ScheduledMatch>,
    is_truncated: bool,
}

impl Admin {
    /// The newest 100 entries that a filter chooses in a stream, in its groups' waiting rooms and dead letters, and among its
    /// scheduled messages. An age in the filter is that of the entry's id.
    pub async fn find(&self, stream: &str, filter: &Filter) -> Result<Found, Error> {
        let mut search = self.begin_find(stream, filter, 100).await?;
        while search.step().await? {}
        search.found().await
    }

    /// A [`find`](Self::find) for the newest `limit` matches that the caller takes step by step, and may stop between two.
    pub async fn begin_find(&self, stream: &str, filter: &Filter, limit: usize) -> Result<Search, Error> {
        let (scan, redaction) = tokio::try_join!(Scan::begin(self, stream, filter), self.redaction(stream))?;
        Ok(Search { scan, redaction, limit, sightings: BTreeMap::new(), scheduled: Vec::new(), is_truncated: false })
    }
}

impl Search {
    /// Looks at the next page of up to 512 entries. Returns `false` once there is none. After an error it can go on.
    pub async fn step(&mut self) -> Result<bool, Error> {
        let sightings = &self.sightings;
        let Some((part, page)) = self.scan.next(|part, id| sightings.contains_key(&(id, part))).await? else {
            return Ok(false);
        };
        let partition = self.scan.parts[part].partition();
        match page {
            Page::Scheduled(messages) => {
                let shown = |(key, entry)| ScheduledMatch { key, partition, entry: self.redaction.entry(entry) };
                self.scheduled.extend(messages.into_iter().map(shown));
                self.is_truncated |= self.scheduled.len() > self.limit;
                self.scheduled.truncate(self.limit);
            }
            Page::Stream(entries) => {
                let oldest = entries.last().map(Entry::id);
                entries.into_iter().for_each(|entry| self.note(part, entry, |it| it.is_in_stream = true));
                if oldest.is_some_and(|id| !self.sightings.contains_key(&(id, part))) {
                    self.scan.skip_rest_of_stream(part);
                }
            }
            Page::Copies(reader, copies) => copies.into_iter().for_each(|(entry_ref, entry)| {
                self.note(part, entry, |it| it.replays.extend(entry_ref.replay.then_some((reader, entry_ref))));
            }),
            Page::Letters(reader, letters) => letters.into_iter().for_each(|letter| {
                self.note(part, letter.letter.entry.clone(), |it| _ = it.letters.insert(reader, letter));
            }),
        }
        Ok(true)
    }

    fn note(&mut self, part: usize, entry: Entry, add: impl FnOnce(&mut Sighting)) {
        let (key, (is_in_stream, replays, letters)) = ((entry.id(), part), Default::default());
        add(self.sightings.entry(key).or_insert(Sighting { entry, is_in_stream, replays, letters }));
        if self.sightings.len() > self.limit {
            self.is_truncated |= self.sightings.pop_first().is_some();
        }
    }

    /// How far it has come.
    pub fn progress(&self) -> Progress {
        self.scan.progress
    }

    /// How many matches it has so far.
    pub fn count(&self) -> usize {
        self.sightings.len() + self.scheduled.len()
    }

    /// The matches so far, each with its present state in every group and cursor.
    pub async fn found(&mut self) -> Result<Found, Error> {
        let (is_complete, mut fates) = (self.scan.is_done(), HashMap::new());
        let mut asked = Vec::from_iter(self.sightings.keys().copied());
        // An entry that dies after the letters were searched must not count as done.
        while !asked.is_empty() {
            for (at, part) in self.scan.parts.iter().enumerate() {
                let sightings = Vec::from_iter(asked.iter().filter(|key| key.1 == at).map(|key| &self.sightings[key]));
                let found = fates_in(part, &sightings, &self.redaction).await?;
                fates.extend(sightings.iter().map(|it| (it.entry.id(), at)).zip(found));
            }
            if is_complete {
                self.scan.add_new_letters();
                while self.step().await? {}
            }
            let newest_known = asked.last().copied();
            asked = self
                .sightings
                .keys()
                .copied()
                .filter(|key| !fates.contains_key(key) && Some(*key) < newest_known)
                .collect();
        }
        let mut found = Found { scheduled: self.scheduled.clone(), truncated: self.is_truncated, ..Found::default() };
        for (key, Sighting { entry, is_in_stream, letters, .. }) in self.sightings.iter().rev() {
            let Some(mut fates) = fates.remove(key) else { continue };
            for (reader, fate) in fates.iter_mut().enumerate().filter(|(_, fate)| fate.pending.is_none()) {
                fate.letter = letters.get(&reader).map(|letter| letter.clone().redacted(&self.redaction));
                fate.state = match fate.state {
                    _ if fate.letter.is_some() => EntryState::Dead,
                    EntryState::Done | EntryState::DoneOrLost if !is_complete => EntryState::DoneOrDead,
                    state => state,
                };
            }
            let (entry, partition) = (self.redaction.entry(entry.clone()), self.scan.parts[key.1].partition());
            found.matches.push(Match { entry, partition, is_in_stream: *is_in_stream, fates });
        }
        for id in Vec::from_iter(self.scan.filter.ids.iter().flatten().copied()) {
            for part in &self.scan.parts {
                let time = self.scan.store.erased_at(&part.stream.name, id).await?;
                found.erased.extend(
                    time.and_then(|time| UNIX_EPOCH.checked_add(Duration::from_millis(time))).map(|time| (id, time)),
                );
            }
        }
        Ok(found)
    }
}

/// For each sighting, a fate for each reader. It knows nothing of dead letters.
async fn fates_in(part: &Part, sightings: &[&Sighting], redaction: &Redaction) -> Result<Vec<Vec<Fate>>, Error> {
    let mut fates = vec![Vec::new(); sightings.len()];
    let Some(first) = part.readers.first().filter(|_| !sightings.is_empty()) else { return Ok(fates) };
    // The positions come first: an entry that is read after that is found pending, or still counts as unread.
    let stream = first.store.describe(&part.stream.name).await?;
    for (reader, store) in part.readers.iter().enumerate() {
        let (row, facts) = (stream.readers().find(|row| row.name == store.keys.group), store.inspect().await?);
        let running = if facts.paused { None } else { entry_at_cursor(store, &stream, row).await? };
        for (Sighting { entry, is_in_stream, replays, .. }, fates) in sightings.iter().copied().zip(&mut fates) {
            let entry_ref = replays.get(&reader).copied().unwrap_or(entry.id().into());
            let pending = describe(store, redaction, Vec::from_iter(row_of(store, entry_ref).await?)).await?.pop();
            let state = match (&pending, row.is_none_or(|row| row.position < entry.id())) {
                (Some(it), _) if it.state == PendingState::Held => EntryState::Running,
                (Some(_), _) => EntryState::Waiting,
                _ if running == Some(entry.id()) => EntryState::Running,
                (None, true) if *is_in_stream => EntryState::Unread,
                (None, true) => EntryState::Lost,
                _ if !is_in_stream && facts.lost_unread + facts.lost_pending > 0 => EntryState::DoneOrLost,
                _ => EntryState::Done,
            };
            fates.push(Fate { group: store.keys.group.clone(), state, pending, letter: None });
        }
    }
    Ok(fates)
}

/// A cursor has no pending list. While it has an owner, it is at work on the entry after its position.
async fn entry_at_cursor(
    store: &GroupStore,
    stream: &StreamFacts,
    row: Option<&GroupRow>,
) -> Result<Option<EntryId>, Error> {
    let Some(row) = row.filter(|row| row.is_cursor) else { return Ok(None) };
    let cursor = CursorStore(store.clone()).inspect().await?;
    let next = store.store.entries_between(&stream.name, (row.position, None), 1).await?;
    Ok(next.first().map(Entry::id).filter(|_| cursor.owner.is_some() && cursor.owned_for > 0 && !cursor.halted))
}

crate::support::text::debug_fields!(Search { limit });
