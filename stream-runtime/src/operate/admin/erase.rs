//! Removes entries from all that holds them.

use serde::Serialize;

use super::scan::{Page, Part, Scan};
use super::{Admin, Filter, Progress};
use crate::codec::Action;
use crate::store::{EntryRef, GroupStore, Keys, LetterAction, ScheduleStore, Store, StreamFacts};
use crate::{Entry, EntryId, Error};

/// What an [`Erasure`] has removed, and what it has not.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Erased {
    /// Entries of the stream.
    pub entries: u64,
    /// Entries that were waiting or abandoned, with their copies and their steps. One counts for each group.
    pub waiting: u64,
    /// Dead letters, with their steps.
    pub letters: u64,
    /// Scheduled messages.
    pub scheduled: u64,
    /// What a worker was at work on. Erase again once that has ended.
    pub unreached: Vec<Unreached>,
}

/// An entry that an [`Erasure`] has left where it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Unreached {
    /// The stream or the partition, or a dead-letter stream that has a reader of its own.
    pub stream: String,
    /// Its id there.
    pub id: EntryId,
    /// The group or the cursor whose worker has it.
    pub group: String,
}

/// An erasure that is under way, from [`Admin::begin_erase`]. Dropping it between two steps stops it.
pub struct Erasure {
    scan: Scan,
    erased: Erased,
}

impl Admin {
    /// Removes for good what [`find`](Self::find) finds, with no limit. No group or cursor takes that for a loss or a gap.
    ///
    /// It refuses a filter with no condition.
    pub async fn erase(&self, stream: &str, filter: &Filter) -> Result<Erased, Error> {
        let mut erasure = self.begin_erase(stream, filter).await?;
        while erasure.step().await? {}
        Ok(erasure.erased)
    }

    /// An [`erase`](Self::erase) that the caller takes step by step, and may stop between two.
    pub async fn begin_erase(&self, stream: &str, filter: &Filter) -> Result<Erasure, Error> {
        if !filter.names_entries() {
            let problem = "nothing was erased: say which entries, by a field, a text or an id".to_owned();
            return Err(Error::InvalidRequest { problem });
        }
        Ok(Erasure { scan: Scan::begin(self, stream, filter).await?, erased: Erased::default() })
    }
}

impl Erasure {
    /// Erases the matches among the next page of up to 512 entries. Returns `false` once there is none.
    ///
    /// After an error, begin again.
    pub async fn step(&mut self) -> Result<bool, Error> {
        let Some((part, page)) = self.scan.next(|_, _| false).await? else { return Ok(false) };
        let (store, Part { stream, readers }, erased) = (&self.scan.store, &self.scan.parts[part], &mut self.erased);
        match page {
            Page::Scheduled(messages) => {
                for (key, _) in messages {
                    let cancelled = ScheduleStore::new(store, &stream.name).change(&Action::Cancel { key }).await;
                    erased.scheduled += u64::from(cancelled.map_err(|(error, _)| error)?);
                }
            }
            Page::Stream(entries) => {
                let ids = Vec::from_iter(entries.iter().map(Entry::id));
                erased.entries += erased.in_stream(store, stream, &ids, true).await?;
            }
            Page::Copies(reader, copies) if !copies.is_empty() => {
                let (refs, ids): (Vec<_>, Vec<_>) = copies.iter().map(|(it, entry)| (*it, entry.id())).unzip();
                erased.in_room(&readers[reader], &refs).await?;
                erased.entries += erased.in_stream(store, stream, &ids, true).await?;
            }
            Page::Letters(reader, letters) if !letters.is_empty() => {
                let (reader, own_ids) = (&readers[reader], Vec::from_iter(letters.iter().map(|it| it.letter_id)));
                let dead = store.describe(&reader.keys.dead).await?;
                erased.letters += erased.in_stream(store, &dead, &own_ids, false).await?;
                let is_left =
                    |id: &EntryId| erased.unreached.iter().any(|it| (&it.stream, it.id) == (&dead.short_name, *id));
                // The letters are gone by now, and this takes their steps.
                let gone = Vec::from_iter(own_ids.into_iter().filter(|id| !is_left(id)));
                reader.remove_letters(&gone, LetterAction::Purge, true).await?;
                let ids = Vec::from_iter(letters.iter().map(|it| it.letter.entry.id()));
                erased.entries += erased.in_stream(store, stream, &ids, true).await?;
            }
            Page::Copies(..) | Page::Letters(..) => {}
        }
        Ok(true)
    }

    /// How far it has come.
    pub fn progress(&self) -> Progress {
        let Erased { entries, waiting, letters, scheduled, .. } = self.erased;
        Progress { removed: entries + waiting + letters + scheduled, ..self.scan.progress }
    }

    /// What it has removed so far.
    pub fn erased(&self) -> &Erased {
        &self.erased
    }
}

impl Erased {
    /// The waiting rooms come first, since an entry that waits without a copy would be a loss once its stream lacks it.
    async fn in_stream(
        &mut self,
        store: &Store,
        stream: &StreamFacts,
        ids: &[EntryId],
        is_recorded: bool,
    ) -> Result<u64, Error> {
        let mut deleted = 0;
        // A script with more ids would keep Redis busy for too long.
        for ids in ids.chunks((512 / stream.readers().count().max(1)).clamp(1, 128)) {
            let refs = Vec::from_iter(ids.iter().copied().map(EntryRef::from));
            for row in Vec::from_iter(stream.readers()) {
                self.in_room(&GroupStore::for_operator(store, Keys::new(&stream.name, &row.name, None)), &refs).await?;
            }
            let (count, left) = store.erase(stream, ids, is_recorded).await?;
            left.into_iter().for_each(|(id, group)| self.leave(stream.short_name.clone(), id, group));
            deleted += count;
        }
        Ok(deleted)
    }

    async fn in_room(&mut self, reader: &GroupStore, refs: &[EntryRef]) -> Result<(), Error> {
        for refs in refs.chunks(128) {
            let (removed, running) = reader.erase_unsettled(refs).await?;
            self.waiting += removed.len() as u64;
            for EntryRef { replay, id } in running {
                let stream = reader.store.prefix().short(if replay { &reader.keys.dead } else { &reader.keys.stream });
                self.leave(stream, id, reader.keys.group.clone());
            }
        }
        Ok(())
    }

    fn leave(&mut self, stream: String, id: EntryId, group: String) {
        let unreached = Unreached { stream, id, group };
        if !self.unreached.contains(&unreached) {
            self.unreached.push(unreached);
        }
    }
}

crate::support::text::debug_fields!(Erasure { erased });
