//! Dead letters a page at a time, newest first, at a cost that does not grow with their number.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::dead::{count_error, ranked, take_letters};
use super::{Correction, ErrorCount, GroupAdmin, Letter};
use crate::store::{GroupStore, LetterAction, Removed, next_page_size};
use crate::{Entry, EntryId, Error};

pub(crate) const SAMPLE: usize = 1000;
const SAMPLE_BYTES: usize = 8 << 20;

/// A letter's partition, or 0, and its own id.
pub(crate) type LetterPosition = (u32, EntryId);

impl Letter {
    pub(crate) fn position(&self) -> LetterPosition {
        (self.partition.unwrap_or(0), self.letter_id)
    }
}

pub(crate) struct Sample {
    pub(crate) letters: Vec<Letter>,
    /// The id below which there are letters that were not looked at.
    pub(crate) rest: Option<EntryId>,
}

impl Sample {
    pub(crate) fn errors(&self) -> Vec<ErrorCount> {
        let mut counts = HashMap::new();
        self.letters.iter().for_each(|it| count_error(&mut counts, it.letter.error.clone()));
        ranked(counts)
    }
}

impl GroupAdmin {
    pub(crate) async fn sample(&self, before: Option<EntryId>) -> Result<Sample, Error> {
        let (mut letters, mut rest, partitions) = (Vec::new(), None, self.partitions.len());
        for group @ GroupStore { store, keys, .. } in &self.partitions {
            let dead = store.describe(&keys.dead).await?;
            let (mut edge, mut left, mut bytes, mut page) = (before, SAMPLE.div_ceil(partitions), 0, 2);
            while left > 0 && bytes < SAMPLE_BYTES / partitions {
                let stored = store.entries_before(&keys.dead, edge, page.min(left)).await?;
                let (Some(oldest), size) = (stored.last(), stored.iter().map(Entry::size).sum()) else { break };
                (edge, left, bytes, page) =
                    (Some(oldest.id()), left - stored.len(), bytes + size, next_page_size(stored.len(), size));
                letters.extend(
                    stored
                        .iter()
                        .filter_map(|it| Letter::open(group, it, dead.now))
                        .map(|it| it.redacted(&self.redaction)),
                );
            }
            rest = rest.max(edge.filter(|edge| dead.first.is_some_and(|first| first < *edge)));
        }
        // One partition was read only down to `rest`, so older letters of the others wait for the next page too.
        letters.retain(|letter| Some(letter.letter_id) >= rest);
        letters.sort_by_key(|letter| Reverse(letter.letter_id));
        Ok(Sample { letters, rest })
    }

    /// For each partition: how many letters it has, and the id of its last. That changes whenever a letter comes or goes.
    pub(crate) async fn letter_bounds(&self) -> Result<BTreeMap<u32, (u64, EntryId)>, Error> {
        let partitions = self.partitions.iter().map(|store| store.keys.partition.unwrap_or(0));
        Ok(partitions
            .zip(self.dead_streams().await?)
            .map(|(it, dead)| (it, (dead.length, dead.last.unwrap_or_default())))
            .collect())
    }

    async fn dead_streams(&self) -> crate::store::Result<Vec<crate::store::admin::StreamFacts>> {
        try_join_all(Vec::from_iter(self.partitions.iter().map(|it| it.store.describe(&it.keys.dead)))).await
    }

    fn store_of(&self, partition: u32) -> Option<&GroupStore> {
        self.partitions.iter().find(|store| store.keys.partition.unwrap_or(0) == partition)
    }

    /// Those of these letters that are still there.
    pub(crate) async fn letters_at(&self, positions: Vec<LetterPosition>) -> Result<Vec<Letter>, Error> {
        let Some(first) = positions.iter().find_map(|(partition, _)| self.store_of(*partition)) else {
            return Ok(Vec::new());
        };
        let now = first.store.describe(&first.keys.dead).await?.now;
        let fetched = stream::iter(positions).map(|position| self.letter_at(position, now)).buffered(16);
        Ok(fetched
            .try_collect::<Vec<_>>()
            .await?
            .into_iter()
            .flatten()
            .map(|it| it.redacted(&self.redaction))
            .collect())
    }

    async fn letter_at(&self, (partition, id): LetterPosition, now: u64) -> Result<Option<Letter>, Error> {
        let Some(group) = self.store_of(partition) else { return Ok(None) };
        Ok(group.store.entry(&group.keys.dead, id).await?.and_then(|stored| Letter::open(group, &stored, now)))
    }

    /// Replays or purges one letter, if it is still there.
    pub(crate) async fn remove_letter(
        &self,
        position @ (partition, id): LetterPosition,
        how: (LetterAction, bool),
        correction: &Correction,
    ) -> Result<Removed, Error> {
        let (Some(store), Some(_)) = (self.store_of(partition), self.letter_at(position, 0).await?) else {
            return Ok(Removed::default());
        };
        take_letters(store, &[id], how, correction).await
    }

    /// A letter's entry as its corrected replay would have it.
    pub(crate) async fn corrected(
        &self,
        position: LetterPosition,
        correction: &Correction,
    ) -> Result<Option<Entry>, Error> {
        let corrected = self.letter_at(position, 0).await?.map(|it| correction.apply(&it.letter.entry)).transpose()?;
        Ok(corrected.map(|entry| self.redaction.entry(entry)))
    }

    /// Whether a group or a cursor reads the dead letters, so that a replay or a purge may spare some.
    pub(crate) async fn are_letters_read(&self) -> Result<bool, Error> {
        Ok(self.dead_streams().await?.iter().any(|dead| !dead.groups.is_empty() || !dead.cursors.is_empty()))
    }
}
