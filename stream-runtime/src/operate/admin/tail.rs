//! A stream's newest entries, and those that follow.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};

use super::{Admin, Pages};
use crate::entry::Redaction;
use crate::store::next_page_size;
use crate::store::partitions::{Partition, names};
use crate::{DeadLetter, Entry, EntryId, Error};

const POLL: Duration = Duration::from_millis(250);
/// The first page has fewer entries than were asked for if they are larger than this together.
const MAX_BYTES: usize = 32 << 20;

/// An entry of a stream, from [`Admin::tail`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StreamEntry {
    /// Its partition, if the stream has any.
    pub partition: Option<u32>,
    /// Its id and its fields.
    pub entry: Entry,
}

/// One partition, as far as it has been read.
struct Follower {
    admin: Admin,
    redaction: Redaction,
    stream: String,
    last: EntryId,
    page_size: usize,
}

impl Follower {
    async fn newest(&mut self, count: usize, most_bytes: usize) -> Result<Vec<StreamEntry>, Error> {
        let (mut entries, mut bytes) = (Vec::<Entry>::new(), 0);
        while entries.len() < count && bytes < most_bytes {
            let (before, wanted) = (entries.last().map(Entry::id), self.page_size.min(count - entries.len()));
            let page = self.admin.store.entries_before(&self.stream, before, wanted).await?;
            if page.is_empty() {
                break;
            }
            bytes += self.note(&page);
            entries.extend(page);
        }
        self.shown(entries).await
    }

    async fn news(&mut self) -> Result<Vec<StreamEntry>, Error> {
        let page = self.admin.store.entries_between(&self.stream, (self.last, None), self.page_size).await?;
        self.note(&page);
        self.shown(page).await
    }

    /// Returns the bytes of the page.
    fn note(&mut self, page: &[Entry]) -> usize {
        let bytes = page.iter().map(Entry::size).sum();
        self.last = page.iter().map(Entry::id).fold(self.last, EntryId::max);
        self.page_size = next_page_size(page.len(), bytes);
        bytes
    }

    async fn shown(&self, entries: Vec<Entry>) -> Result<Vec<StreamEntry>, Error> {
        let partition = Partition::parse(&self.stream).map(|partition| partition.index);
        let entries = self.admin.hide(&self.redaction, entries).await?;
        Ok(entries.into_iter().map(|entry| StreamEntry { partition, entry }).collect())
    }
}

fn by_id(pages: Vec<Vec<StreamEntry>>) -> Vec<StreamEntry> {
    let mut entries = Vec::from_iter(pages.into_iter().flatten());
    entries.sort_by_key(|it| it.entry.id());
    entries
}

async fn next_page(mut followers: Vec<Follower>) -> Result<Option<(Vec<StreamEntry>, Vec<Follower>)>, Error> {
    loop {
        let entries = by_id(try_join_all(Vec::from_iter(followers.iter_mut().map(Follower::news))).await?);
        if !entries.is_empty() {
            return Ok(Some((entries, followers)));
        }
        tokio::time::sleep(POLL).await;
    }
}

impl Admin {
    /// How many partitions a stream has, or `None` if it has none.
    pub async fn partitions(&self, stream: &str) -> Result<Option<u32>, Error> {
        Ok(self.store.partition_count(&self.store.prefix().full(stream)).await?)
    }

    /// The first page has the stream's newest `count` entries, oldest first. Each later page waits for new ones, so the
    /// list has no end. Looking changes nothing.
    pub async fn tail(&self, stream: &str, count: usize) -> Result<Pages<StreamEntry>, Error> {
        let redaction = self.redaction(stream).await?;
        let follower = |stream| Follower {
            admin: self.clone(),
            redaction: redaction.clone(),
            stream,
            last: EntryId::ZERO,
            page_size: 2,
        };
        let mut followers = Vec::from_iter(self.parts(stream).await?.into_iter().map(|part| follower(part.name)));
        let most_bytes = MAX_BYTES / followers.len();
        let reading = followers.iter_mut().map(|follower| follower.newest(count.max(1), most_bytes));
        let mut newest = by_id(try_join_all(Vec::from_iter(reading)).await?);
        newest.drain(..newest.len().saturating_sub(count));
        Ok(Pages(stream::iter([Ok(newest)]).chain(stream::try_unfold(followers, next_page)).boxed()))
    }

    /// One entry of a stream, or of one of its partitions.
    pub async fn entry(&self, stream: &str, partition: Option<u32>, id: EntryId) -> Result<Option<Entry>, Error> {
        let streams = names(&self.store.prefix().full(stream), self.partitions(stream).await?);
        let name = match (partition, &streams[..]) {
            (None, [only]) => only,
            (Some(partition), _) if partition < streams.len() as u32 => &streams[partition as usize],
            _ => {
                return Err(Error::Partitions { problem: format!("name a partition from 0 to {}", streams.len() - 1) });
            }
        };
        let entries = Vec::from_iter(self.store.entry(name, id).await?);
        Ok(self.hide(&self.redaction(stream).await?, entries).await?.pop())
    }

    /// An entry of a dead-letter stream also hides what the stream hides that it has died in.
    async fn hide(&self, redaction: &Redaction, entries: Vec<Entry>) -> Result<Vec<Entry>, Error> {
        let (mut of_sources, mut shown) = (HashMap::new(), Vec::new());
        for mut entry in entries {
            if let Some(DeadLetter { stream, .. }) = DeadLetter::parse(&entry).filter(|it| !it.stream.is_empty()) {
                if !of_sources.contains_key(&stream) {
                    of_sources
                        .insert(stream.clone(), self.redaction_in(&[self.store.prefix().full(&stream)], None).await?);
                }
                entry = of_sources[&stream].entry(entry);
            }
            shown.push(redaction.entry(entry));
        }
        Ok(shown)
    }
}
