//! A dead-letter stream.

use crate::entry::{DeadLetter, EntryId};
use crate::store::Result;
use crate::store::group::GroupStore;
use crate::store::keys::StreamKeys;
use crate::store::reply::{command, replies};
use crate::store::script::{Key, Packed, pack, scripts};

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

replies!(Removed { taken, spared, held_by });

scripts! { impl GroupStore;
    fn take_letters(cursors: Key<String>,  action: &str, is_forced: bool, letters: &[(EntryId, Option<Packed>)])
        -> Removed = "admin/remove_letters" with pending, room, progress [dead];
}

impl GroupStore {
    /// The number of letters, which is 0 for a key of the wrong type.
    pub(crate) async fn count_letters(&self, dead: &str) -> Result<u64> {
        Ok(self.letter_count(dead).await?.unwrap_or(0))
    }

    /// Returns `None` for a key of the wrong type.
    pub(crate) async fn letter_count(&self, dead: &str) -> Result<Option<u64>> {
        match self.ask(command!("XLEN", dead)).await {
            Err(error) if error.code() == "WRONGTYPE" => Ok(None),
            length => length.map(Some),
        }
    }

    /// Takes those of these letters that are still there, and that no reader of their stream needs unless it `is_forced`.
    pub(crate) async fn remove_letters(
        &self,
        letters: &[EntryId],
        action: LetterAction,
        is_forced: bool,
    ) -> Result<Removed> {
        let letters = Vec::from_iter(letters.iter().map(|id| (*id, None)));
        self.remove_corrected_letters(&letters, action, is_forced).await
    }

    /// The same. A replay takes a letter that is given in place of the stored one.
    pub(crate) async fn remove_corrected_letters(
        &self,
        letters: &[(EntryId, Option<DeadLetter>)],
        action: LetterAction,
        is_forced: bool,
    ) -> Result<Removed> {
        let packed = |letter: &DeadLetter| {
            let mut items = Vec::new();
            letter.write(|name, value| items.extend([name.to_vec(), value.to_vec()]));
            pack(items.iter().map(Vec::as_slice), letter.entry.size())
        };
        let letters = Vec::from_iter(letters.iter().map(|(id, corrected)| (*id, corrected.as_ref().map(packed))));
        let word = ["replay", "purge", "count"][action as usize];
        self.take_letters(Key(StreamKeys::new(&self.keys.dead).cursors), word, is_forced, &letters).await
    }
}
