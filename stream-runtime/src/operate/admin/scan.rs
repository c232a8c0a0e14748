//! Goes through all that holds a stream's payloads, a small page at a time, so that Redis is never busy for long.

use std::collections::VecDeque;
use std::time::Duration;

use super::{Admin, Filter, Letter, Progress};
use crate::store::{EntryRef, GroupStore, Keys, Partition, Store, StreamFacts, next_page_size};
use crate::{DeadLetter, Entry, EntryId, Error};

/// A stream, or one partition, with its groups and then its cursors.
pub(super) struct Part {
    pub(super) stream: StreamFacts,
    pub(super) readers: Vec<GroupStore>,
}

impl Part {
    pub(super) fn partition(&self) -> Option<u32> {
        Partition::parse(&self.stream.name).map(|partition| partition.index)
    }
}

/// Each has where its next page begins, and the last two the number of their reader.
#[derive(Clone, Copy)]
enum Source {
    Scheduled(u64),
    /// It is read from its newest entry back.
    Stream(Option<EntryId>),
    Copies(usize, u64),
    Letters(usize, EntryId),
}

/// The matches on one page. A copy of a replayed letter comes as the original entry.
pub(super) enum Page {
    Scheduled(Vec<(String, Entry)>),
    Stream(Vec<Entry>),
    Copies(usize, Vec<(EntryRef, Entry)>),
    Letters(usize, Vec<Letter>),
}

pub(super) struct Scan {
    pub(super) store: Store,
    pub(super) parts: Vec<Part>,
    pub(super) filter: Filter,
    pub(super) progress: Progress,
    /// In the order in which an entry passes through them, so that one which moves meanwhile is still met.
    sources: VecDeque<(usize, Source)>,
    /// Where each dead-letter stream has ended.
    ended: Vec<(usize, Source)>,
    page_size: usize,
}

impl Scan {
    pub(super) async fn begin(admin: &Admin, stream: &str, filter: &Filter) -> Result<Self, Error> {
        let (store, mut parts, mut sources, mut total) = (admin.store.clone(), Vec::new(), Vec::new(), 0);
        for (at, stream) in admin.parts(stream).await?.into_iter().enumerate() {
            let mut readers = Vec::new();
            for row in stream.readers().filter(|row| row.is_name_utf8) {
                let reader = |dead| GroupStore::for_operator(&store, Keys::new(&stream.name, &row.name, dead));
                let dead = reader(None).inspect().await?.dead;
                total += reader(None).count_copies().await? + reader(None).count_letters(&dead).await?;
                sources.extend(
                    [Source::Copies(readers.len(), 0), Source::Letters(readers.len(), EntryId::ZERO)]
                        .map(|it| (at, it)),
                );
                readers.push(GroupStore::for_operator(&store, Keys::new(&stream.name, &row.name, Some(&dead))));
            }
            let newest = stream.now.saturating_sub(filter.older_than.as_millis() as u64) + 1;
            let before = (!filter.older_than.is_zero()).then_some(EntryId::new(newest, 0));
            sources.extend([(at, Source::Scheduled(0)), (at, Source::Stream(before))]);
            total += stream.length + stream.schedule.scheduled;
            parts.push(Part { stream, readers });
        }
        sources.sort_by_key(|(_, source)| match source {
            Source::Scheduled(_) => 0,
            Source::Stream(_) => 1,
            Source::Copies(..) => 2,
            Source::Letters(..) => 3,
        });
        let (filter, progress) = (filter.clone(), Progress { total, ..Progress::default() });
        Ok(Self { store, parts, filter, progress, sources: sources.into(), ended: Vec::new(), page_size: 2 })
    }

    pub(super) fn is_done(&self) -> bool {
        self.sources.is_empty()
    }

    /// Leaves out the older entries of the stream that it is in.
    pub(super) fn skip_rest_of_stream(&mut self, part: usize) {
        self.sources.retain(|source| !matches!(source, (at, Source::Stream(_)) if *at == part));
    }

    /// Goes on with the letters that have come since it was done.
    pub(super) fn add_new_letters(&mut self) {
        self.sources.extend(self.ended.drain(..));
    }

    /// Returns the number of a part, and its next matches. A copy or a letter also matches if it `is_known` by its id.
    pub(super) async fn next(
        &mut self,
        is_known: impl Fn(usize, EntryId) -> bool,
    ) -> Result<Option<(usize, Page)>, Error> {
        let Some(&(at, source)) = self.sources.front() else { return Ok(None) };
        let (Self { store, filter, page_size, .. }, Part { stream, readers }) = (&*self, &self.parts[at]);
        let is_match = |entry: &Entry| filter.matches_entry(entry, stream.age(entry.id()));
        let is_wanted = |entry: &Entry| is_known(at, entry.id()) || is_match(entry);
        let (page, sizes, following): (_, Vec<_>, _) = match source {
            Source::Scheduled(from) => {
                let (mut messages, next) = store.scheduled_messages(&stream.name, from, *page_size).await?;
                let sizes = messages.iter().map(|(_, entry)| entry.size()).collect();
                messages.retain(|(_, entry)| filter.matches_scheduled(entry));
                (Page::Scheduled(messages), sizes, next.map(Source::Scheduled))
            }
            Source::Stream(before) => {
                let mut entries = self.entries_before(stream, before).await?;
                let (sizes, last) = (entries.iter().map(Entry::size).collect(), entries.last().map(Entry::id));
                let last = last.filter(|id| stream.age(*id) < filter.newer_than.unwrap_or(Duration::MAX));
                entries.retain(is_match);
                (Page::Stream(entries), sizes, last.map(|id| Source::Stream(Some(id))))
            }
            Source::Copies(reader, from) => {
                let (copies, next) = readers[reader].copies(from, *page_size).await?;
                let sizes = copies.iter().map(|(_, entry)| entry.size()).collect();
                let original = |(entry_ref, entry): (EntryRef, Entry)| {
                    let letter = entry_ref.replay.then(|| DeadLetter::parse(&entry)).flatten();
                    (entry_ref, letter.map_or(entry, |letter| letter.entry))
                };
                let copies = copies.into_iter().map(original).filter(|(_, entry)| is_wanted(entry)).collect();
                (Page::Copies(reader, copies), sizes, next.map(|next| Source::Copies(reader, next)))
            }
            Source::Letters(reader, after) => {
                let stored = store.entries_between(&readers[reader].keys.dead, (after, None), *page_size).await?;
                let opened = stored.iter().filter_map(|it| Letter::open(&readers[reader], it, stream.now));
                let is_wanted = |it: &Letter| {
                    is_known(at, it.letter.entry.id()) || filter.matches_at_age(it, stream.age(it.letter.entry.id()))
                };
                let following = stored.last().map(|last| Source::Letters(reader, last.id()));
                let sizes = stored.iter().map(Entry::size).collect();
                (Page::Letters(reader, opened.filter(is_wanted).collect()), sizes, following)
            }
        };
        // A page that is not full is the last, or letters that keep coming would never let it end.
        let is_last_of_letters = matches!(source, Source::Letters(..)) && sizes.len() < self.page_size;
        self.progress.seen = self.progress.total.min(self.progress.seen + sizes.len() as u64);
        self.sources.pop_front();
        self.ended.extend(is_last_of_letters.then_some((at, following.unwrap_or(source))));
        self.page_size = 2;
        if let Some(following) = following.filter(|_| !is_last_of_letters) {
            self.sources.push_front((at, following));
            self.page_size = next_page_size(sizes.len(), sizes.iter().sum());
        }
        Ok(Some((at, page)))
    }

    /// With ids in the filter, this is the next of those that the stream has.
    async fn entries_before(&self, stream: &StreamFacts, before: Option<EntryId>) -> Result<Vec<Entry>, Error> {
        let Some(ids) = &self.filter.ids else {
            return Ok(self.store.entries_before(&stream.name, before, self.page_size).await?);
        };
        for id in Vec::from_iter(ids.iter().rev().copied().filter(|id| before.is_none_or(|before| *id < before))) {
            if let Some(entry) = self.store.entry(&stream.name, id).await? {
                return Ok(vec![entry]);
            }
        }
        Ok(Vec::new())
    }
}
