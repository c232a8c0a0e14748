//! One logical stream as N streams: their names, the hash that picks one, and the record of N.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::connect::link;
use super::keys::{self, SLOTS, StreamKeys};
use super::reply::command;
use super::{Cause, Result, Store, StoreError};
use crate::Error;
use crate::support::lock;

pub(crate) const MAX_PARTITIONS: u32 = 256;
/// How long to go without checking the recorded number of partitions again.
const RECHECK_AFTER: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Partition<'a> {
    pub(crate) stream: &'a str,
    pub(crate) index: u32,
    pub(crate) count: u32,
}

impl<'a> Partition<'a> {
    pub(crate) fn of_key(stream: &'a str, count: u32, key: &[u8]) -> std::result::Result<Self, Error> {
        if !(1..=MAX_PARTITIONS).contains(&count) {
            return Err(Error::Partitions { problem: format!("{count} partitions cannot work; choose from 1 to 256") });
        }
        Ok(Self { stream, index: u32::from(keys::crc(key)) % count, count })
    }

    /// Its hash tag puts the partitions at equal distances among the slots.
    pub(crate) fn name(self) -> String {
        let Self { stream, index, count } = self;
        let slot = (u32::from(keys::slot(stream)) + index * u32::from(SLOTS) / count) % u32::from(SLOTS);
        format!("{{{}}}{stream}:{index}/{count}", keys::tag_of(slot as u16))
    }

    pub(crate) fn parse(name: &'a str) -> Option<Self> {
        let (stream, numbers) = name.split_once('}')?.1.rsplit_once(':')?;
        let (index, count) = numbers.split_once('/')?;
        let partition = Self { stream, index: index.parse().ok()?, count: count.parse().ok()? };
        (partition.index < partition.count && partition.count <= MAX_PARTITIONS && partition.name() == name)
            .then_some(partition)
    }
}

/// The streams that a logical one consists of.
pub(crate) fn names(stream: &str, count: Option<u32>) -> Vec<String> {
    let all = |count| (0..count).map(|index| Partition { stream, index, count }.name()).collect();
    count.map_or_else(|| vec![stream.to_owned()], all)
}

/// When each stream's number of partitions was last checked against the record in Redis.
pub(super) type CheckedCounts = Mutex<HashMap<(String, u32), Instant>>;

impl Store {
    pub(crate) async fn partition_count(&self, stream: &str) -> Result<Option<u32>> {
        let count = self.run(keys::slot(stream), command!("GET", StreamKeys::new(stream).partitions)).await?;
        Ok(count.number().filter(|count| (1..=MAX_PARTITIONS).contains(count)))
    }

    /// If this is a partition's name, records their number or checks it against the record.
    pub(crate) async fn check_partition_count(&self, name: &str) -> Result<()> {
        let Some(Partition { stream, count, .. }) = Partition::parse(name) else { return Ok(()) };
        let (subject, key) = ((stream.to_owned(), count), StreamKeys::new(stream).partitions);
        let agreed = lock(&self.checked_counts).get(&subject).copied();
        if agreed.is_some_and(|agreed| agreed.elapsed() < RECHECK_AFTER) {
            return Ok(());
        }
        let asking = async {
            let commands = link::pipeline([command!("SET", &key, count, "NX"), command!("GET", &key)]);
            let mut replies = self.with_timeout(Duration::from_secs(1)).run_all(keys::slot(stream), commands).await?;
            // A server that takes no writes can still tell a number that it has recorded.
            match (replies.remove(0), link::only(replies)?) {
                (Err(refusal), recorded) if recorded.is_nil() && refusal.is_temporary() => Err(refusal),
                (_, recorded) => Ok(recorded),
            }
        };
        match asking.await.map(|recorded| recorded.number::<u64>()) {
            Ok(Some(recorded)) if recorded != u64::from(count) => {
                let problem = format!(
                    "the stream {:?} has {recorded} partitions, and this program says {count}; \
                     use {recorded}, or follow the manual's steps for changing it",
                    self.prefix().short(stream)
                );
                return Err(StoreError::new(
                    &self.primary(keys::slot(stream)).await?,
                    Cause::PartitionCountDiffers,
                    problem,
                ));
            }
            Ok(_) => {}
            // An outage of the record's node must not stall other partitions. One that exists has been checked before.
            Err(_) if agreed.is_some() || self.ask(keys::slot(name), command!("EXISTS", name)).await? => {}
            Err(error) => return Err(error),
        }
        lock(&self.checked_counts).insert(subject, Instant::now());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_streams_partitions_spread_evenly_and_are_known_by_their_names() {
        for stream in ["orders", "x{t}y", "a}b:1/2"] {
            let mut thirds = [0; 3];
            for (index, name) in (0..).zip(names(stream, Some(24))) {
                thirds[usize::from(keys::slot(&name)) * 3 / 16384] += 1;
                assert_eq!(Partition::parse(&name), Some(Partition { stream, index, count: 24 }));
            }
            assert_eq!(thirds, [8; 3]);
        }
        assert_eq!(["{1}orders:0/8", "{1}orders:0/0", "orders"].map(Partition::parse), [None; 3]);
    }
}
