//! The scripts of a saved cursor. Those that only its owner may send return `None` once the ownership has ended.

use std::collections::HashMap;
use std::time::Duration;

use super::Result;

use super::group::outputs::Targets;
use super::group::{EntryRef, GroupStore, Position, millis};
use super::keys::StreamKeys;
use super::reply::{Reply, command};
use super::script::{Call, lua};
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
    pub(crate) records: HashMap<EntryRef, FailureRecord>,
}

/// The least that makes a cursor halt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum HaltsAt {
    PossibleGap,
    CertainGap,
    NoGap,
}

impl HaltsAt {
    fn as_str(self) -> &'static str {
        match self {
            Self::PossibleGap => "possible",
            Self::CertainGap => "certain",
            Self::NoGap => "none",
        }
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
    /// The owner's name, and the time since it last saved the position.
    pub(crate) owner: Option<(String, Duration)>,
    pub(crate) halted: bool,
    pub(crate) waiting: Vec<EntryRef>,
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

/// A cursor keeps its records, dead letters and replays as a group of its name would.
#[derive(Clone)]
pub(crate) struct CursorStore {
    pub(crate) group: GroupStore,
    pub(crate) idle: Duration,
}

fn or_nothing(number: Option<u64>) -> String {
    number.map(|number| number.to_string()).unwrap_or_default()
}

/// Gives a script what `cursor_save.lua` takes.
fn add_checkpoint(mut call: Call, at: Checkpoint) -> Call {
    call.arg(at.epoch).arg(at.position.to_string()).arg(or_nothing(at.read)).arg(u8::from(at.is_sure));
    call
}

impl CursorStore {
    fn prepare(&self, call: Call) -> Call {
        self.add_cursor(self.group.prepare(call))
    }

    /// Gives a script what `ownership.lua` and `cursor.lua` take.
    fn add_cursor(&self, call: Call) -> Call {
        let mut call = self.group.add_ownership(call, self.idle);
        call.key(StreamKeys::new(&self.group.keys.stream).cursors);
        call
    }

    fn saving(&self, call: Call, at: Checkpoint) -> Call {
        add_checkpoint(self.prepare(call), at)
    }

    async fn run(&self, call: &Call) -> Result<Option<Reply>> {
        Ok(Some(self.group.run(call).await?).filter(|reply| !reply.is_nil()))
    }

    /// `was_owner` says that an ownership under our name is this process's own, and not that of one that died.
    pub(crate) async fn take_ownership(
        &self,
        connected_for: Duration,
        was_owner: bool,
        start: Position,
        halts_at: HaltsAt,
    ) -> Result<Option<CursorOwnership>> {
        let mut call = self.prepare(lua!("cursor/take_ownership" with "pending", "group", "ownership", "cursor"));
        call.key(&self.group.keys.gaps).arg(millis(connected_for)).arg(u8::from(was_owner)).arg(halts_at.as_str());
        self.group.add_start_and_settings(&mut call, start, Some(self.idle));
        Ok(self.run(&call).await?.map(Reply::parts).map(|[epoch, position, state, records]| {
            let ([read, deaths, halted], position) = (state.parts(), position.id().unwrap_or_default());
            let record = |(entry_ref, record): (Reply, Reply)| {
                Some((EntryRef::parse(&entry_ref)?, FailureRecord::parse(record.bytes())))
            };
            CursorOwnership {
                checkpoint: Checkpoint {
                    epoch: epoch.count(),
                    position,
                    read: read.number(),
                    is_sure: deaths.count() == 0,
                },
                deaths: deaths.count(),
                halted: !halted.is_nil(),
                records: records.pairs().filter_map(record).collect(),
            }
        }))
    }

    pub(crate) async fn save(&self, at: Checkpoint) -> Result<Option<Saved>> {
        let mut call =
            self.saving(lua!("cursor/checkpoint" with "pending", "group", "ownership", "cursor", "cursor_save"), at);
        let keys = &self.group.keys;
        let reply = self.run(call.key(&keys.paused).key(&keys.staged).key(&keys.throttle)).await?;
        let flags = reply.map(|reply| reply.parts().map(|flag| flag.count() > 0));
        Ok(flags.map(|[is_paused, has_replays, has_staged_outputs, is_throttled]| Saved {
            is_throttled,
            is_paused,
            has_replays,
            has_staged_outputs,
        }))
    }

    pub(crate) async fn write_record(
        &self,
        at: Checkpoint,
        entry_ref: EntryRef,
        record: &FailureRecord,
        delay: Option<Duration>,
    ) -> Result<Option<()>> {
        let mut call =
            self.saving(lua!("cursor/write_record" with "pending", "group", "ownership", "cursor", "cursor_save"), at);
        call.arg(entry_ref.to_string()).arg(record.stored()).arg(or_nothing(delay.map(millis)));
        Ok(self.run(&call).await?.map(drop))
    }

    /// `dedupe` is the idempotency key of a success, and how long to remember it.
    pub(crate) async fn complete(
        &self,
        at: Checkpoint,
        entry_ref: EntryRef,
        letter: Option<&DeadLetter>,
        dedupe: Option<(&str, Duration)>,
    ) -> Result<Option<()>> {
        match (self.complete_at_once(at, entry_ref, letter, dedupe).await, dedupe) {
            (Err(error), Some((key, window))) if error.wants_one_key() => {
                self.group.record_successes(&[key], window).await?;
                self.complete_at_once(at, entry_ref, letter, None).await
            }
            (passed, _) => passed,
        }
    }

    async fn complete_at_once(
        &self,
        at: Checkpoint,
        entry_ref: EntryRef,
        letter: Option<&DeadLetter>,
        dedupe: Option<(&str, Duration)>,
    ) -> Result<Option<()>> {
        let mut call =
            self.saving(lua!("cursor/complete" with "pending", "group", "ownership", "cursor", "cursor_save"), at);
        call.key(&self.group.keys.dead).arg(entry_ref.to_string()).arg(or_nothing(at.after(entry_ref.id).read));
        call.key(dedupe.map(|(key, _)| self.group.keys.dedupe(key)))
            .arg(dedupe.map_or(0, |(_, window)| millis(window)));
        letter.inspect(|letter| letter.write(|name, value| _ = call.arg(name).arg(value)));
        Ok(self.run(&call).await?.map(drop))
    }

    /// The same for a success with outputs. Returns whether any was staged.
    pub(crate) async fn complete_with_outputs(
        &self,
        (at, entry_ref): (Checkpoint, EntryRef),
        (outputs, frees_memory): (&Outputs, bool),
        dedupe: Option<(&str, Duration)>,
    ) -> Result<Option<bool>> {
        let script = |targets: &Targets<'_>| {
            let call = lua!("cursor/complete_with_outputs" with
                "pending", "group", "schedule", "outputs", "ownership", "cursor", "cursor_save");
            let call = targets.declare(self.group.prepare(call), &self.group.keys, frees_memory);
            let mut call = add_checkpoint(self.add_cursor(call), at);
            call.arg(entry_ref.to_string()).arg(or_nothing(at.after(entry_ref.id).read));
            call.key(dedupe.map(|(key, _)| self.group.keys.dedupe(key)));
            targets.add_outputs(call.arg(dedupe.map_or(0, |(_, window)| millis(window))), outputs);
            call
        };
        Ok(self.group.run_with_outputs(&[outputs], script).await?.number().map(|has_staged| has_staged == 1))
    }

    pub(crate) async fn check_gap(
        &self,
        at: Checkpoint,
        search: GapSearch,
        halts_at: HaltsAt,
    ) -> Result<Option<GapCheck>> {
        let mut call =
            self.saving(lua!("cursor/check_gap" with "pending", "group", "ownership", "cursor", "cursor_save"), at);
        call.key(&self.group.keys.gaps).arg(halts_at.as_str()).arg(u8::from(search == GapSearch::Holes));
        let reply = Some(call.run(&self.group.store.for_large_replies(), self.group.keys.slot).await?)
            .filter(|reply| !reply.is_nil());
        Ok(reply.map(Reply::parts).map(|[gap, has_halted, position, read, next]| {
            let ([id, fields], position) = (next.parts(), position.id().unwrap_or(at.position));
            let (gap, next) = (Gap::parse(&gap.text()), id.id().map(|id| fields.into_entry(id)));
            GapCheck {
                has_halted: has_halted.count() == 1,
                gap,
                checkpoint: Checkpoint { position, read: read.number(), ..at },
                next,
            }
        }))
    }

    pub(crate) async fn leave(&self, at: Checkpoint, cancelled: bool) -> Result<Option<()>> {
        let mut call =
            self.saving(lua!("cursor/leave" with "pending", "group", "ownership", "cursor", "cursor_save"), at);
        Ok(self.run(call.arg(u8::from(cancelled))).await?.map(drop))
    }

    pub(crate) async fn first_replay(&self) -> Result<Option<Entry>> {
        let first = command!("XRANGE", &self.group.keys.replay, "-", "+", "COUNT", 1);
        Ok(self.group.store.entries(&self.group.keys.stream, first).await?.pop())
    }

    pub(crate) async fn is_drained(&self) -> Result<bool> {
        let mut call = self.prepare(lua!("cursor/is_drained" with "pending", "group", "ownership", "cursor"));
        Ok(self.group.run(call.key(&self.group.keys.staged)).await?.count() == 1)
    }

    pub(crate) async fn inspect(&self) -> Result<CursorFacts> {
        let mut call = self.prepare(lua!("admin/inspect_cursor" with "pending", "group", "ownership", "cursor"));
        let [now, turn, waiting, gaps] = self.group.run(call.key(&self.group.keys.gaps)).await?.parts();
        let [owner, until, halted] = turn.parts();
        let silence = Duration::from_millis((now.count() + millis(self.idle)).saturating_sub(until.count()));
        Ok(CursorFacts {
            owner: (!owner.is_nil()).then(|| (owner.text(), silence)),
            halted: !halted.is_nil(),
            waiting: waiting.items().filter_map(|entry_ref| EntryRef::parse(&entry_ref)).collect(),
            gaps: gaps.items().filter_map(|gap| Gap::parse(&gap.text())).collect(),
        })
    }

    /// Moves the cursor to this id, or with `None` to the latest entry.
    pub(crate) async fn reset(&self, after: Option<EntryId>) -> Result<()> {
        let mut call = self.prepare(lua!("admin/reset_cursor" with "pending", "group", "ownership", "cursor"));
        self.group.run(call.arg(after.map_or("$".to_owned(), |id| id.to_string()))).await.map(drop)
    }

    pub(crate) async fn clear_gaps(&self) -> Result<()> {
        self.group.store.run(self.group.keys.slot, command!("DEL", &self.group.keys.gaps)).await.map(drop)
    }

    /// Deletes the cursor, but not its dead letters.
    pub(crate) async fn remove(&self) -> Result<()> {
        let (store, keys) = (&self.group.store, &self.group.keys);
        store.run(keys.slot, command!("HDEL", StreamKeys::new(&keys.stream).cursors, &keys.group)).await?;
        store.run(keys.slot, command!("DEL", &keys.ownership, &keys.gaps, &keys.retry, &keys.errors)).await.map(drop)
    }
}
