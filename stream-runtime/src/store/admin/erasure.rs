//! Goes through all that holds a payload beside a stream, and erases entries.

use futures_util::future::join_all;

use super::stream::StreamFacts;
use crate::entry::{Entry, EntryId};
use crate::store::group::{EntryRef, GroupStore};
use crate::store::keys::{self, Keys, ScheduleKeys, StreamKeys};
use crate::store::reply::{Flat, FromReply, PackedFields, command};
use crate::store::script::{Key, List, scripts};
use crate::store::{Result, Store};

/// The name of a group or a cursor, and the keys of its losses, its owner and its pause.
type Reader<'a> = (&'a str, Key<(&'a str, &'a str, &'a str)>);

/// Names with their entries, and where the next page begins.
pub(crate) type HashPage<Name> = (Vec<(Name, Entry)>, Option<u64>);

scripts! {
    impl Store;
    fn delete_entries(keys: Key<(&str, &str, &str)>, is_recorded: bool, ids: List<'_, EntryId>, readers: &[Reader<'_>])
        -> (u64, Vec<(EntryId, String)>) = "stream/erase";
}

scripts! {
    impl GroupStore;
    /// Returns those that it has removed, and those that a worker has.
    pub(crate) fn erase_unsettled(entries: &[EntryRef]) -> (Vec<EntryRef>, Vec<EntryRef>)
        = "admin/erase_unsettled" with pending, room, terms, progress [cursors, ownership, paused];
}

impl GroupStore {
    pub(crate) async fn count_copies(&self) -> Result<u64> {
        self.ask(command!("HLEN", &self.keys.copies)).await
    }

    pub(crate) async fn copies(&self, from: u64, count: usize) -> Result<HashPage<EntryRef>> {
        self.store.scan_hash(&self.keys.copies, from, count, |entry_ref: &EntryRef| entry_ref.id).await
    }
}

impl Store {
    pub(crate) async fn scheduled_messages(&self, stream: &str, from: u64, count: usize) -> Result<HashPage<String>> {
        self.scan_hash(&ScheduleKeys::new(stream).messages, from, count, |_| EntryId::ZERO).await
    }

    async fn scan_hash<Name: FromReply>(
        &self,
        hash: &str,
        from: u64,
        count: usize,
        id_of: impl Fn(&Name) -> EntryId,
    ) -> Result<HashPage<Name>> {
        let scan = command!("HSCAN", hash, from, "COUNT", count);
        let (next, Flat(rows)): (u64, Flat<(Name, PackedFields)>) =
            self.for_large_replies().ask(keys::slot(hash), scan).await?;
        let open = |(name, fields): (Name, PackedFields)| {
            let entry = fields.with_id(id_of(&name));
            (name, entry)
        };
        Ok((rows.into_iter().map(open).collect(), Some(next).filter(|next| *next != 0)))
    }

    /// Returns how many it has deleted, and each that it has left with the group or cursor that has it.
    pub(crate) async fn erase(
        &self,
        stream: &StreamFacts,
        ids: &[EntryId],
        is_recorded: bool,
    ) -> Result<(u64, Vec<(EntryId, String)>)> {
        let StreamKeys { cursors, erased, .. } = StreamKeys::new(&stream.name);
        let keys = Vec::from_iter(stream.readers().map(|row| Keys::new(&stream.name, &row.name, None)));
        let readers =
            Vec::from_iter(keys.iter().map(|it| (&*it.group, Key((&*it.losses, &*it.ownership, &*it.paused)))));
        self.delete_entries(Key((&stream.name, &cursors, &erased)), is_recorded, List(ids), &readers).await
    }

    /// When an entry was erased, in Unix milliseconds.
    pub(crate) async fn erased_at(&self, stream: &str, id: EntryId) -> Result<Option<u64>> {
        self.ask(keys::slot(stream), command!("ZSCORE", StreamKeys::new(stream).erased, id.to_string())).await
    }

    /// What the stream's groups and cursors have recorded as their `redact`, and `also` one that may be gone.
    pub(crate) async fn redacted_names(&self, stream: &str, also: Option<&str>) -> Result<Vec<String>> {
        let facts = match self.describe(stream).await {
            Err(error) if error.code() == "WRONGTYPE" => None,
            facts => Some(facts?),
        };
        let groups = facts.iter().flat_map(StreamFacts::readers).map(|row| &*row.name).chain(also);
        let read = |group| command!("HMGET", Keys::new(stream, group, None).info, "redact");
        let commands = Vec::from_iter(groups.map(read));
        let mut names = Vec::new();
        for answer in
            join_all(commands.into_iter().map(|it| self.ask::<Vec<Option<String>>>(keys::slot(stream), it))).await
        {
            let stored =
                answer.or_else(|error| if error.code() == "WRONGTYPE" { Ok(Vec::new()) } else { Err(error) })?;
            names.extend(stored.iter().flatten().flat_map(|json| serde_json::from_str::<Vec<String>>(json)).flatten());
        }
        Ok(names)
    }
}
