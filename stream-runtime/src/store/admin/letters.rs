//! A dead-letter stream.

use crate::entry::EntryId;
use crate::store::Result;
use crate::store::group::GroupStore;
use crate::store::keys::{self, StreamKeys};
use crate::store::reply::command;
use crate::store::script::lua;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LetterAction {
    Replay,
    Purge,
    /// Changes nothing, and answers as the others would.
    Count,
}

#[derive(Debug, Default)]
pub(crate) struct Removed {
    pub(crate) taken: u64,
    pub(crate) spared: u64,
    /// The readers of the dead-letter stream that need those, each as `group <name>` or `cursor <name>`.
    pub(crate) held_by: Vec<String>,
}

impl GroupStore {
    /// The number of letters, which is 0 for a key of the wrong type.
    pub(crate) async fn count_letters(&self, dead: &str) -> Result<u64> {
        Ok(self.letter_count(dead).await?.unwrap_or(0))
    }

    /// Returns `None` for a key of the wrong type.
    pub(crate) async fn letter_count(&self, dead: &str) -> Result<Option<u64>> {
        match self.store.run(self.keys.slot, command!("XLEN", dead)).await {
            Err(error) if error.code() == "WRONGTYPE" => Ok(None),
            length => Ok(Some(length?.count())),
        }
    }

    /// Takes those of these letters that are still there, and that no reader of their stream needs unless it `is_forced`.
    pub(crate) async fn remove_letters(
        &self,
        letters: &[EntryId],
        action: LetterAction,
        is_forced: bool,
    ) -> Result<Removed> {
        let (word, replay) = match action {
            LetterAction::Replay => ("replay", Some(&self.keys.replay)),
            LetterAction::Purge => ("purge", None),
            LetterAction::Count => ("count", None),
        };
        let mut call = lua!("admin/remove_letters");
        call.key(&self.keys.dead)
            .key(StreamKeys::new(&self.keys.dead).cursors)
            .key(replay)
            .arg(word)
            .arg(u8::from(is_forced));
        letters.iter().for_each(|id| _ = call.arg(id.to_string()));
        let [taken, spared, held_by] = call.run(&self.store, keys::slot(&self.keys.dead)).await?.parts();
        Ok(Removed {
            taken: taken.count(),
            spared: spared.count(),
            held_by: held_by.items().map(|it| it.text()).collect(),
        })
    }
}
