//! A stream's newest entries, and those that follow.

use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};

use super::{Admin, Pages};
use crate::store::partitions::{Partition, names};
use crate::store::{Store, next_page_size};
use crate::{Entry, EntryId, Error};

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
    store: Store,
    stream: String,
    last: EntryId,
    page_size: usize,
}

impl Follower {
    async fn newest(&mut self, count: usize, most_bytes: usize) -> Result<Vec<StreamEntry>, Error> {
        let (mut entries, mut bytes) = (Vec::<Entry>::new(), 0);
        while entries.len() < count && bytes < most_bytes {
            let (before, wanted) = (entries.last().map(Entry::id), self.page_size.min(count - entries.len()));
            let page = self.store.entries_before(&self.stream, before, wanted).await?;
            if page.is_empty() {
                break;
            }
            bytes += self.note(&page);
            entries.extend(page);
        }
        Ok(self.with_partition(entries))
    }

    async fn news(&mut self) -> Result<Vec<StreamEntry>, Error> {
        let page = self.store.entries_between(&self.stream, (self.last, None), self.page_size).await?;
        self.note(&page);
        Ok(self.with_partition(page))
    }

    /// Returns the bytes of the page.
    fn note(&mut self, page: &[Entry]) -> usize {
        let bytes = page.iter().map(Entry::size).sum();
        self.last = page.iter().map(Entry::id).fold(self.last, EntryId::max);
        self.page_size = next_page_size(page.len(), bytes);
        bytes
    }

    fn with_partition(&self, entries: Vec<Entry>) -> Vec<StreamEntry> {
        let partition = Partition::parse(&self.stream).map(|partition| partition.index);
        entries.into_iter().map(|entry| StreamEntry { partition, entry }).collect()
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
        let follower = |stream| Follower { store: self.store.clone(), stream, last: EntryId::ZERO, page_size: 2 };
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
        match (partition, &streams[..]) {
            (None, [only]) => Ok(self.store.entry(only, id).await?),
            (Some(partition), _) if partition < streams.len() as u32 => {
                Ok(self.store.entry(&streams[partition as usize], id).await?)
            }
            _ => Err(Error::Partitions { problem: format!("name a partition from 0 to {}", streams.len() - 1) }),
        }
    }
}
