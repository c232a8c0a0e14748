//! A group's counts and ages, for its gauges and for operating tools.

use std::time::Duration;

use super::group::{ConsumerFacts, GateFacts, GroupFacts};
use super::stream::{GroupRow, Lag, StreamFacts};
use crate::store::Result;
use crate::store::cursor::{CursorFacts, CursorStore};
use crate::store::group::{GroupStore, RECOVERY, Staged, WAITING};

/// After this much silence, a consumer of another program counts as dead, since we do not know its `idle`.
pub(crate) const FOREIGN_SILENCE: Duration = Duration::from_secs(300);

/// No entry counts twice among `lag`, `pending`, `waiting`, `set_aside` and `dead`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Figures {
    pub(crate) lag: u64,
    /// What more workers could run now.
    pub(crate) backlog: u64,
    pub(crate) pending: u64,
    pub(crate) waiting: u64,
    pub(crate) set_aside: u64,
    pub(crate) dead: u64,
    pub(crate) staged: u64,
    /// Scheduled messages of its stream.
    pub(crate) overdue: u64,
    pub(crate) oldest_unread: Option<Duration>,
    pub(crate) oldest_pending: Option<Duration>,
    pub(crate) oldest_staged: Option<Duration>,
}

impl Figures {
    /// With those of another partition.
    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            lag: self.lag + other.lag,
            backlog: self.backlog + other.backlog,
            pending: self.pending + other.pending,
            waiting: self.waiting + other.waiting,
            set_aside: self.set_aside + other.set_aside,
            dead: self.dead + other.dead,
            staged: self.staged + other.staged,
            overdue: self.overdue + other.overdue,
            oldest_unread: self.oldest_unread.max(other.oldest_unread),
            oldest_pending: self.oldest_pending.max(other.oldest_pending),
            oldest_staged: self.oldest_staged.max(other.oldest_staged),
        }
    }
}

/// All that Redis tells about one group or cursor on one stream.
pub(crate) struct Survey {
    pub(crate) figures: Figures,
    pub(crate) facts: GroupFacts,
    pub(crate) unread: Lag,
    pub(crate) staged: Vec<Staged>,
    pub(crate) gate: GateFacts,
    pub(crate) cursor: Option<CursorFacts>,
}

impl GroupStore {
    pub(crate) async fn survey(&self, stream: &StreamFacts, row: &GroupRow) -> Result<Survey> {
        let (mut facts, unread) = tokio::try_join!(self.inspect(), self.store.lag(stream, row))?;
        let dead = self.letter_count(&facts.dead).await?;
        facts.wrong_types.extend(dead.is_none().then(|| facts.dead.clone()));
        let staged = if facts.has_staged_outputs { self.staged().await? } else { Vec::new() };
        let gate = if facts.has_gate_keys { self.inspect_gate().await? } else { GateFacts::default() };
        let cursor = if row.is_cursor { Some(CursorStore(self.clone()).inspect().await?) } else { None };
        for lease in if facts.leased > 0 { self.leases(1).await? } else { Vec::new() } {
            facts
                .consumers
                .iter_mut()
                .find(|it| it.name == lease.owner || Some(&*it.name) == lease.owner.strip_suffix(RECOVERY))
                .into_iter()
                .for_each(|it| it.pending += 1);
        }
        // The entry that a cursor retries may be unread too, but counts only as waiting.
        let retried =
            cursor.as_ref().and_then(|cursor| cursor.waiting).filter(|it| !it.replay && Some(it.id) >= stream.first);
        let mut figures = Figures {
            backlog: 0,
            lag: unread.entries.saturating_sub(retried.is_some().into()),
            pending: facts.pending,
            waiting: facts.waiting,
            set_aside: facts.set_aside,
            dead: dead.unwrap_or(0),
            staged: staged.iter().map(|target| target.count).sum(),
            overdue: stream.schedule.overdue,
            oldest_unread: unread.oldest.map(|id| stream.age(id)),
            oldest_pending: facts.oldest_pending.map(|id| stream.age(id)),
            oldest_staged: staged.iter().filter_map(|target| target.oldest).min().map(|id| stream.age(id)),
        };
        figures.backlog = backlog(&figures, &facts, &gate, cursor.as_ref(), stream);
        Ok(Survey { figures, facts, unread, staged, gate, cursor })
    }

    /// Returns `None` while the group does not exist.
    pub(crate) async fn figures(&self) -> Result<Option<Figures>> {
        let stream = self.store.describe(&self.keys.stream).await?;
        match stream.readers().find(|row| row.name == self.keys.group) {
            Some(row) => Ok(Some(self.survey(&stream, row).await?.figures)),
            None => stream.cursors_error.map_or(Ok(None), Err),
        }
    }
}

/// Where something holds the whole group back, one worker can do all that may be done.
fn backlog(
    figures: &Figures,
    facts: &GroupFacts,
    gate: &GateFacts,
    cursor: Option<&CursorFacts>,
    stream: &StreamFacts,
) -> u64 {
    let is_dead = |it: &&ConsumerFacts| {
        it.name != WAITING && it.silence >= if facts.idle.is_some() { it.idle } else { FOREIGN_SILENCE }
    };
    let abandoned: u64 = facts.consumers.iter().filter(is_dead).map(|consumer| consumer.pending).sum();
    let entries = figures.lag + abandoned + facts.runnable + figures.overdue;
    let has_cron = facts.cron.as_ref().is_some_and(|cron| !cron.is_empty());
    let is_tick_due =
        has_cron && stream.schedule.cron.as_ref().and_then(|cron| cron.next).is_some_and(|next| next < stream.now);
    let work = entries.max(u64::from(is_tick_due || figures.staged > 0));
    if facts.paused || !gate.throttled_for.is_zero() || cursor.is_some_and(|it| it.halted) {
        0
    } else if gate.is_breaker_open || gate.wait_reason == "at_rate" || cursor.is_some_and(|it| it.waiting.is_some()) {
        work.min(1)
    } else {
        work
    }
}
