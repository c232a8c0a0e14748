//! One stream: its bounds, what is unread, and safe retention.

use std::iter::Chain;
use std::slice::Iter;
use std::time::Duration;

use bytes::Bytes;

use super::next_page_size;
use crate::entry::EntryId;

use crate::store::keys::{self, Keys, StreamKeys};
use crate::store::reply::{Flat, Reply, command};
use crate::store::schedule::{ScheduleFacts, ScheduleStore};
use crate::store::script::{Key, scripts};
use crate::store::{Result, Store, StoreError};

const MAX_COUNTED: u64 = 10_000;
const MAX_COUNTED_BYTES: usize = 64 << 20;
const TRIM_STEP: usize = 10_000;

pub(crate) struct StreamFacts {
    pub(crate) name: String,
    /// Its name without the prefix.
    pub(crate) short_name: String,
    /// The server's clock, in Unix milliseconds.
    pub(crate) now: u64,
    pub(crate) length: u64,
    pub(crate) first: Option<EntryId>,
    /// `None` if there is no such stream.
    pub(crate) last: Option<EntryId>,
    /// How many entries it has ever had. Redis 6.2 does not know.
    pub(crate) added: Option<u64>,
    pub(crate) groups: Vec<GroupRow>,
    pub(crate) cursors: Vec<GroupRow>,
    /// Empty if an ACL or a migration hides it.
    pub(crate) schedule: ScheduleFacts,
    /// Why the cursors could not be read.
    pub(crate) cursors_error: Option<StoreError>,
}

#[derive(Clone)]
pub(crate) struct GroupRow {
    pub(crate) name: String,
    /// Whether the name is UTF-8. If not, `name` has replacement characters, and no command can use it.
    pub(crate) is_name_utf8: bool,
    /// The last id that was delivered.
    pub(crate) position: EntryId,
    pub(crate) read: Option<u64>,
    pub(crate) is_cursor: bool,
    /// The lag that the server reports, which can be wrong after a trim or a deletion.
    lag: Option<u64>,
}

#[derive(Default)]
pub(crate) struct Lag {
    pub(crate) entries: u64,
    pub(crate) at_least: bool,
    pub(crate) oldest: Option<EntryId>,
}

/// What a trim did.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Trimmed {
    /// How many entries it removed.
    pub removed: u64,
    /// The group that still needs the oldest entry, if that is outside the window.
    pub held_by: Option<String>,
}

impl Trimmed {
    pub(crate) fn add(&mut self, other: Self) {
        self.removed += other.removed;
        self.held_by = self.held_by.take().or(other.held_by);
    }
}

impl StreamFacts {
    /// Its groups, and then its cursors.
    pub(crate) fn readers(&self) -> Chain<Iter<'_, GroupRow>, Iter<'_, GroupRow>> {
        self.groups.iter().chain(&self.cursors)
    }

    pub(crate) fn age(&self, id: EntryId) -> Duration {
        Duration::from_millis(self.now.saturating_sub(id.millis()))
    }
}

/// The length, the first and the last id, and how many entries were ever added.
type Bounds = (u64, Option<EntryId>, Option<EntryId>, Option<u64>);
/// A group's name, position, entries read and lag. Redis may get the last two wrong, even below zero.
type Row = (Bytes, EntryId, Option<i64>, Option<i64>);

/// A group's name, and the keys that tell whether its waiting entries have copies.
type Room<'a> = (&'a str, Key<(&'a str, &'a str, &'a str)>);

scripts! { impl Store;
    fn read_stream(stream: Key<&str>) -> (u64, Bounds, Vec<Row>) = "stream/describe";
    fn count_page(stream: Key<&str>, after: EntryId, most: usize) -> Option<(usize, usize, EntryId, EntryId)> = "stream/count";
    fn trim_step(keys: Key<(&str, String)>, max_age: Option<Duration>, max_length: Option<u64>, most: usize, required: &str, rooms: &[Room<'_>]) -> (u64, Option<String>) = "stream/trim";
}

impl GroupRow {
    fn new((name, position, read, lag): Row, is_cursor: bool) -> Self {
        let [read, lag] = [read, lag].map(|count| count?.try_into().ok());
        let (is_name_utf8, name) = (str::from_utf8(&name).is_ok(), String::from_utf8_lossy(&name).into_owned());
        Self { name, is_name_utf8, position, read, is_cursor, lag }
    }
}

impl Store {
    pub(crate) async fn describe(&self, stream: &str) -> Result<StreamFacts> {
        let (cursors_key, schedule) = (StreamKeys::new(stream).cursors, ScheduleStore::new(self, stream));
        let cursors = self.ask::<Flat<(Bytes, String)>>(keys::slot(stream), command!("HGETALL", &cursors_key));
        let (described, cursors, schedule) = tokio::join!(self.read_stream(Key(stream)), cursors, schedule.inspect());
        let (now, (length, first, last, added), groups) = described?;
        let (cursors, cursors_error) = match cursors {
            Ok(Flat(cursors)) => (cursors, None),
            Err(error) if error.is_transient() => return Err(error),
            Err(error) => {
                (Vec::new(), Some(StoreError { message: format!("{cursors_key}: {}", error.message), ..error }))
            }
        };
        let cursor = |(name, at): (_, String)| GroupRow::new((name, at.parse().unwrap_or_default(), None, None), true);
        Ok(StreamFacts {
            name: stream.to_owned(),
            short_name: self.prefix().short(stream),
            now,
            length,
            first,
            last,
            added,
            groups: groups.into_iter().map(|row| GroupRow::new(row, false)).collect(),
            cursors: cursors.into_iter().map(cursor).collect(),
            schedule: schedule.unwrap_or_default(),
            cursors_error,
        })
    }

    /// The number of unread entries. They are counted, up to a limit, unless the server's figure is certain.
    pub(crate) async fn lag(&self, stream: &StreamFacts, reader: &GroupRow) -> Result<Lag> {
        if stream.first.is_none_or(|first| reader.position < first) {
            return Ok(Lag { entries: stream.length, at_least: false, oldest: stream.first });
        }
        let known = reader.lag.filter(|lag| (MAX_COUNTED..stream.length).contains(lag));
        let (mut lag, mut after, mut page, mut all_bytes) = (Lag::default(), reader.position, 2, 0);
        while Some(after) < stream.last {
            if lag.entries > MAX_COUNTED || all_bytes > MAX_COUNTED_BYTES {
                return Ok(Lag { entries: lag.entries.min(MAX_COUNTED), at_least: true, ..lag });
            }
            let Some((count, bytes, first, last)) = self.count_page(Key(&stream.name), after, page).await? else {
                break;
            };
            (lag.entries, lag.oldest, after) = (lag.entries + count as u64, lag.oldest.or(Some(first)), last);
            if let Some(entries) = known {
                return Ok(Lag { entries, ..lag });
            }
            (page, all_bytes) = (next_page_size(count, bytes), all_bytes + bytes);
        }
        Ok(lag)
    }

    /// Trims a stream to an age and a length.
    pub(crate) async fn trim_to(
        &self,
        stream: &str,
        limits: (Option<Duration>, Option<u64>),
        required: &str,
    ) -> Result<Trimmed> {
        let (mut trimmed, mut small_steps) = (Trimmed::default(), 0);
        if limits == (None, None) {
            return Ok(trimmed);
        }
        loop {
            let (removed, held_by) = self.trim(stream, limits, required).await?;
            trimmed = Trimmed { removed: trimmed.removed + removed, held_by };
            // A busy stream always has a few more entries to remove, and the next trim takes those.
            small_steps += u8::from(removed < 1000);
            if removed == 0 || small_steps > 4 {
                return Ok(trimmed);
            }
        }
    }

    /// One step. Returns how many entries it removed and, if none, who needs the next. It removes nothing while the
    /// group or cursor named `required` is missing.
    pub(crate) async fn trim(
        &self,
        stream: &str,
        (max_age, max_length): (Option<Duration>, Option<u64>),
        required: &str,
    ) -> Result<(u64, Option<String>)> {
        let groups = self.run(keys::slot(stream), command!("XINFO", "GROUPS", stream)).await.map(Reply::items);
        let names = groups.into_iter().flatten().map(|row| row.parts::<2>()[1].text());
        let mut groups = Vec::from_iter(names.map(|name| Keys::new(stream, &name, None)));
        loop {
            let rooms =
                Vec::from_iter(groups.iter().map(|it| (&*it.group, Key((&*it.times, &*it.records, &*it.copies)))));
            match self
                .trim_step(
                    Key((stream, StreamKeys::new(stream).cursors)),
                    max_age,
                    max_length,
                    TRIM_STEP,
                    required,
                    &rooms,
                )
                .await
            {
                // The waiting entries of a group whose keys an ACL hides are kept.
                Err(error) if error.code() == "NOPERM" && groups.iter().any(|it| it.group != required) => {
                    groups.retain(|it| it.group == required)
                }
                trimmed => return trimmed,
            }
        }
    }
}
