//! Ranges of any stream's entries.

use crate::entry::{Entry, EntryId};
use crate::store::reply::command;
use crate::store::{Cause, Result, Store, keys};

impl Store {
    /// The newest entries below an id, newest first.
    pub(crate) async fn entries_before(&self, stream: &str, id: Option<EntryId>, count: usize) -> Result<Vec<Entry>> {
        let end = id.map_or("+".to_owned(), |id| id.previous().to_string());
        // Asked for what lies before its first entry, Redis walks through the whole stream.
        if id.is_some() && self.entries(stream, command!("XRANGE", stream, "-", &end, "COUNT", 1)).await?.is_empty() {
            return Ok(Vec::new());
        }
        self.page(stream, count, |count| command!("XREVRANGE", stream, &end, "-", "COUNT", count)).await
    }

    /// The oldest entries above one id and up to another, oldest first.
    pub(crate) async fn entries_between(
        &self,
        stream: &str,
        (after, last): (EntryId, Option<EntryId>),
        count: usize,
    ) -> Result<Vec<Entry>> {
        let (start, end) = (format!("({after}"), last.map_or("+".to_owned(), |id| id.to_string()));
        self.page(stream, count, |count| command!("XRANGE", stream, &start, &end, "COUNT", count)).await
    }

    pub(crate) async fn entry(&self, stream: &str, id: EntryId) -> Result<Option<Entry>> {
        Ok(self.entries(stream, command!("XRANGE", stream, id.to_string(), id.to_string())).await?.pop())
    }

    /// Asks for fewer if the connection breaks, as it does when a reply passes the server's output buffer limit.
    pub(in crate::store) async fn page(
        &self,
        stream: &str,
        mut count: usize,
        range: impl Fn(usize) -> redis::Cmd,
    ) -> Result<Vec<Entry>> {
        loop {
            match self.entries(stream, range(count)).await {
                Err(error) if error.cause == Cause::Broken && count > 1 => count /= 2,
                page => return page,
            }
        }
    }

    pub(in crate::store) async fn entries(&self, stream: &str, range: redis::Cmd) -> Result<Vec<Entry>> {
        self.for_large_replies().ask(keys::slot(stream), range).await
    }
}
