//! The scripts of a saved cursor. Those that only its owner may send return `None` once the ownership has ended.

use std::time::Duration;

use super::Result;

use super::group::outputs::{OutputList, Targets};
use super::group::{EntryRef, GroupStore, IdempotencyKey, Position, Settings, Taken, WaitingEntry, copy_to_send};
use super::reply::{command, replies};
use super::script::{Argument, Call, List, Packed, arguments, scripts};
use crate::codec::Outputs;
use crate::entry::{DeadLetter, Entry, EntryId, Gap};
use crate::retry::verdict::FailureRecord;

/// How far a cursor has come, and under which ownership.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Checkpoint {
    pub(crate) epoch: u64,
    pub(crate) position: EntryId,
    /// How many entries the stream had ever had up to there, which tells a certain gap from none.
    pub(crate) read: Option<u64>,
    /// It is past everything that a dead owner may have run.
    pub(crate) is_sure: bool,
    /// A position that Redis has saved. If it now has an earlier one, it has gone back in time, and the ownership ends.
    pub(crate) saved: EntryId,
}

impl Checkpoint {
    pub(crate) fn after(self, position: EntryId) -> Self {
        Self { position, read: self.read.map(|read| read + 1), ..self }
    }
}

pub(crate) struct CursorOwnership {
    pub(crate) checkpoint: Checkpoint,
    /// How many owners in a row have ended without a graceful stop.
    pub(crate) deaths: u64,
    pub(crate) halted: bool,
}

/// The least that makes a cursor halt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum GapToHaltAt {
    Possible,
    Certain,
    None,
}

impl<S> Argument<S> for GapToHaltAt {
    fn add_to(&self, call: &mut Call, _: &S) {
        call.arg(match self {
            Self::Possible => "possible",
            Self::Certain => "certain",
            Self::None => "none",
        });
    }
}

/// Where to look for a gap.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum GapSearch {
    /// Anywhere, since the entry at the position is gone.
    Anywhere,
    /// Only between entries that are still there, where a read cannot show it.
    Holes,
}

pub(crate) struct GapCheck {
    pub(crate) has_halted: bool,
    pub(crate) gap: Option<Gap>,
    pub(crate) checkpoint: Checkpoint,
    /// The entry right after the checkpoint, which may be trimmed before a read could get it.
    pub(crate) next: Option<Entry>,
}

pub(crate) struct CursorFacts {
    pub(crate) owner: Option<String>,
    /// How long its ownership still lasts, in milliseconds. It is negative once that has passed.
    pub(crate) owned_for: i64,
    pub(crate) halted: bool,
    pub(crate) waiting: Option<EntryRef>,
    pub(crate) gaps: Vec<Gap>,
}

/// What Redis answers when the position is saved.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Saved {
    pub(crate) is_paused: bool,
    /// Whether dead letters wait to be replayed.
    pub(crate) has_replays: bool,
    pub(crate) has_staged_outputs: bool,
    pub(crate) is_throttled: bool,
}

replies! {
    Gap: |reply| Gap::parse(&reply.text());
    Saved { is_paused, has_replays, has_staged_outputs, is_throttled }
    CursorFacts { owner, owned_for, halted, waiting, gaps }
}

arguments! {
    for Checkpoint: |it, call, store| ((it.epoch, it.saved), it.position, it.read, it.is_sure).add_to(call, store);
}

/// A cursor keeps its records, dead letters and replays as a group of its name would.
#[derive(Clone)]
pub(crate) struct CursorStore(pub(crate) GroupStore);

impl std::ops::Deref for CursorStore {
    type Target = GroupStore;

    fn deref(&self) -> &GroupStore {
        &self.0
    }
}

/// The epoch, the position, the entries read, the deaths in a row, and whether it has halted.
type Owned = (u64, EntryId, Option<u64>, u64, bool);
/// An entry, and how many entries the cursor has read after it.
type Passed = (EntryRef, Option<u64>);

scripts! { impl CursorStore;
    fn take(connected_for: Duration, was_owner: bool, halts_at: GapToHaltAt, start: Position, settings: Settings<'_>)
        -> Option<Owned> = "cursor/take_ownership" with pending, room, ownership, terms, cursor [gaps];
    pub(crate) fn save(at: Checkpoint) -> Option<Saved>
        = "cursor/checkpoint" with pending, room, ownership, cursor, cursor_save [paused, staged, throttle];
    /// Returns whether the room has a copy of the entry.
    fn enter_room(at: Checkpoint, entry: EntryRef, wait: (&str, Duration), record: &FailureRecord, copy: Packed) -> Option<bool>
        = "cursor/wait" with pending, room, ownership, cursor, cursor_save;
    fn hand_out_first(most_bytes: usize, is_replay: bool) -> Taken
        = large "cursor/first_waiting" with pending, room, ownership, cursor, lookup, hand_out;
    fn pass(at: Checkpoint, entry: Passed, keys: List<'_, IdempotencyKey<'_>>, letter: &[&DeadLetter]) -> Option<()>
        = "cursor/complete" with pending, room, ownership, cursor, old_records, dedupe, cursor_save [dead];
    fn pass_with_outputs(targets: &Targets<'_>, at: Checkpoint, entry: Passed, keys: List<'_, IdempotencyKey<'_>>, outputs: OutputList<'_>)
        -> Option<bool> = "cursor/complete_with_outputs" with pending, room, ownership, cursor, old_records, dedupe, schedule, signals, outputs, cursor_save;
    fn find_gap(at: Checkpoint, halts_at: GapToHaltAt, only_holes: bool)
        -> Option<(Option<Gap>, bool, EntryId, Option<u64>, Option<Entry>)>
        = large "cursor/check_gap" with pending, room, ownership, cursor, cursor_save [gaps];
    pub(crate) fn leave(at: Checkpoint, was_cancelled: bool) -> Option<()>
        = "cursor/leave" with pending, room, ownership, cursor, cursor_save;
    pub(crate) fn is_drained() -> bool = "cursor/is_drained" with pending, room, ownership, cursor [staged, old_replays];
    pub(crate) fn inspect() -> CursorFacts = "admin/inspect_cursor" with pending, room, ownership, cursor [gaps];
    /// Moves the cursor to this id, or with `None` to the latest entry.
    pub(crate) fn reset(after: Option<EntryId>) -> () = "admin/reset_cursor" with pending, room, ownership, cursor;
}

impl CursorStore {
    /// `was_owner` says that an ownership under our name is this process's own, and not that of one that died.
    pub(crate) async fn take_ownership(
        &self,
        connected_for: Duration,
        was_owner: bool,
        start: Position,
        halts_at: GapToHaltAt,
    ) -> Result<Option<CursorOwnership>> {
        let taken = self.take(connected_for, was_owner, halts_at, start, Settings(self)).await?;
        Ok(taken.map(|(epoch, position, read, deaths, halted)| {
            let checkpoint = Checkpoint { epoch, position, read, is_sure: deaths == 0, saved: position };
            CursorOwnership { checkpoint, deaths, halted }
        }))
    }

    /// Keeps an entry in the waiting room. Without a `wait`, it is about to run as a suspect.
    pub(crate) async fn wait(
        &self,
        at: Checkpoint,
        it: WaitingEntry<'_>,
        record: &FailureRecord,
    ) -> Result<Option<()>> {
        let wait = it.wait.map_or(("", Duration::ZERO), |(delay, cause)| (cause.as_str(), delay));
        let enter = |is_needed| {
            let copy = it.entry.map(|entry| copy_to_send(entry, is_needed, it.lease.is_in_room));
            self.enter_room(at, it.entry_ref, wait, record, Packed(copy.unwrap_or_default()))
        };
        match enter(false).await? {
            Some(false) => Ok(enter(true).await?.map(drop)),
            answer => Ok(answer.map(drop)),
        }
    }

    /// The first replayed letter in the room, or the entry of the stream that waits there.
    pub(crate) async fn first_waiting(&self, is_replay: bool) -> Result<Taken> {
        self.hand_out_first(1, is_replay).await
    }

    /// `key` is the idempotency key of a success.
    pub(crate) async fn complete(
        &self,
        at: Checkpoint,
        entry: EntryRef,
        letter: Option<&DeadLetter>,
        key: Option<&str>,
    ) -> Result<Option<()>> {
        self.pass(at, (entry, at.after(entry.id).read), List(key.map(IdempotencyKey).as_slice()), letter.as_slice())
            .await
    }

    /// The same for a success with outputs. Returns whether any was staged.
    pub(crate) async fn complete_with_outputs(
        &self,
        (at, entry): (Checkpoint, EntryRef),
        (outputs, frees_memory): (&Outputs, bool),
        key: Option<&str>,
    ) -> Result<Option<bool>> {
        let (mut targets, passed) =
            (Targets::of(&[outputs], self, frees_memory).await, (entry, at.after(entry.id).read));
        let key = key.map(IdempotencyKey);
        loop {
            let answer = self
                .pass_with_outputs(&targets, at, passed, List(key.as_slice()), OutputList(&targets, &[outputs]))
                .await;
            if !targets.stage_all_after(&answer) {
                return answer;
            }
        }
    }

    pub(crate) async fn check_gap(
        &self,
        at: Checkpoint,
        search: GapSearch,
        halts_at: GapToHaltAt,
    ) -> Result<Option<GapCheck>> {
        let found = self.find_gap(at, halts_at, search == GapSearch::Holes).await?;
        Ok(found.map(|(gap, has_halted, position, read, next)| GapCheck {
            has_halted,
            gap,
            checkpoint: Checkpoint { position, read, ..at },
            next,
        }))
    }

    pub(crate) async fn clear_gaps(&self) -> Result<()> {
        self.ask(command!("DEL", &self.keys.gaps)).await
    }

    /// Deletes the cursor, but not its dead letters.
    pub(crate) async fn remove(&self) -> Result<()> {
        let keys = &self.keys;
        self.ask::<()>(command!("HDEL", &keys.cursors, &keys.group)).await?;
        let room = [&keys.times, &keys.records, &keys.copies, &keys.unlisted, &keys.losses, &keys.successes];
        self.ask(command!("DEL", &keys.ownership, &keys.gaps, &keys.old_failures, &room)).await
    }
}
