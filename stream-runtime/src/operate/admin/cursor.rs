//! Saved cursors, which otherwise are operated as groups are.

use serde::Serialize;

use super::{Admin, not_found};
use crate::store::{CursorStore, GroupStore, Keys};
use crate::{EntryId, Error, Gap};

/// What a cursor has that a group has not.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CursorStatus {
    /// The id after which it goes on.
    pub position: EntryId,
    /// Whether it has stopped at a gap, until it is reset.
    pub halted: bool,
    /// Its last 100 gaps, newest first.
    pub gaps: Vec<Gap>,
}

impl Admin {
    async fn cursor(&self, stream: &str, name: &str) -> Result<CursorStore, Error> {
        let names = self.existing(stream).await?.cursors.into_iter().map(|row| row.name);
        if !names.clone().any(|known| known == name) {
            return Err(not_found(format!("cursor {name:?} of stream {stream:?}"), names));
        }
        Ok(CursorStore(GroupStore::for_operator(&self.store, Keys::new(&self.store.prefix().full(stream), name, None))))
    }

    /// Makes a cursor go on after this id, or with `None` after the latest entry. This also ends a halt.
    pub async fn reset_cursor(&self, stream: &str, cursor: &str, after: Option<EntryId>) -> Result<(), Error> {
        Ok(self.cursor(stream, cursor).await?.reset(after).await?)
    }

    /// Forgets a cursor's gaps, once they are repaired.
    pub async fn clear_gaps(&self, stream: &str, cursor: &str) -> Result<(), Error> {
        Ok(self.cursor(stream, cursor).await?.clear_gaps().await?)
    }

    /// Removes a cursor that no process uses any more, so that it holds retention back no longer. Dead letters stay.
    pub async fn remove_cursor(&self, stream: &str, cursor: &str) -> Result<(), Error> {
        Ok(self.cursor(stream, cursor).await?.remove().await?)
    }
}
