//! Saves the position and so renews the ownership, on a thread that no handler can block.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use crate::consume::drive::flow::Flow;
use crate::consume::engine::safe_time;

use crate::store::{Checkpoint, CursorStore, Saved};
use crate::support::lock;

/// The most entries that a crash repeats.
pub(super) const MAX_UNSAVED: u64 = 4096;

/// Why this process stops working on the cursor.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum End {
    /// Another process owns it now.
    Lost,
    Stopped,
    /// A stop has cut a run short.
    Cancelled,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    /// `None` until this process has owned the cursor.
    pub(super) reached: Option<Checkpoint>,
    /// No other process can own the cursor before this time. `None` while we do not own it.
    pub(super) owned_until: Option<Instant>,
    /// How often the position has moved, and how many of those moves Redis has saved.
    moves: u64,
    saved_moves: u64,
    is_paused: bool,
    has_replays: bool,
}

impl Progress {
    pub(super) fn has_unsaved_moves(&self) -> bool {
        self.owned_until.is_some() && self.saved_moves < self.moves
    }

    #[inline]
    pub(super) fn may_start(&self, now: Instant) -> Result<bool, End> {
        let owned_until = self.owned_until.ok_or(End::Lost)?;
        Ok(!self.is_paused && now < owned_until && self.moves - self.saved_moves < MAX_UNSAVED)
    }
}

/// What the runner and the task that saves its position share.
#[derive(Default)]
pub(super) struct Checkpointer {
    progress: Mutex<Progress>,
    /// Idempotency keys that have succeeded. Their records are written before the position moves past their entries.
    pub(super) unsaved_keys: Mutex<Vec<String>>,
    moved: Notify,
    answered: Notify,
}

impl Checkpointer {
    #[inline]
    pub(super) fn progress(&self) -> Progress {
        *lock(&self.progress)
    }

    /// Begins an ownership that was asked for at `asked`. It counts as paused until the first save says otherwise.
    pub(super) fn begin(&self, at: Checkpoint, asked: Instant, idle: Duration) {
        let mut progress = lock(&self.progress);
        let (owned_until, moves) = (Some(asked + safe_time(idle)), progress.moves);
        *progress =
            Progress { reached: Some(at), owned_until, moves, saved_moves: moves, is_paused: true, has_replays: false };
        self.moved.notify_one();
    }

    pub(super) fn end(&self) {
        lock(&self.progress).owned_until = None;
    }

    #[inline]
    pub(super) fn move_to(&self, at: Checkpoint) {
        let mut progress = lock(&self.progress);
        let saved = progress.reached.map_or(at.saved, |earlier| earlier.saved);
        (progress.reached, progress.moves) = (Some(Checkpoint { saved, ..at }), progress.moves + 1);
        if progress.moves == progress.saved_moves + 1 {
            self.moved.notify_one();
        }
    }

    /// Notes that Redis has saved this position.
    pub(super) fn note_saved(&self, at: Checkpoint) {
        if let Some(reached) = lock(&self.progress).reached.as_mut().filter(|reached| reached.epoch == at.epoch) {
            reached.saved = reached.saved.max(at.position);
        }
    }

    /// The same checkpoint, with the latest position that Redis has saved.
    pub(super) fn with_saved(&self, at: Checkpoint) -> Checkpoint {
        Checkpoint { saved: self.progress().reached.map_or(at.saved, |reached| reached.saved), ..at }
    }

    /// Whether dead letters wait to be replayed. It is true only once for each answer from Redis.
    #[inline]
    pub(super) fn take_replays(&self) -> bool {
        std::mem::take(&mut lock(&self.progress).has_replays)
    }

    /// Checks the condition now and after each save, until it holds.
    pub(super) async fn until(&self, condition: impl Fn(&Progress) -> bool) {
        loop {
            let answered = self.answered.notified();
            if condition(&self.progress()) {
                return;
            }
            answered.await;
        }
    }

    pub(super) async fn until_keys_are_saved(&self) {
        self.until(|_| lock(&self.unsaved_keys).is_empty()).await;
    }

    pub(super) async fn save(&self, store: &CursorStore, flow: &Flow) -> crate::store::Result<Saved> {
        let (asked, Progress { reached, owned_until, moves, .. }) = (Instant::now(), self.progress());
        let keys = lock(&self.unsaved_keys).clone();
        if !keys.is_empty() {
            store.record_successes(&keys).await?;
            lock(&self.unsaved_keys).drain(..keys.len());
            self.answered.notify_waiters();
        }
        let Some(reached) = reached.filter(|_| owned_until.is_some()) else { return Ok(Saved::default()) };
        let answer = store.save(reached).await?;
        answer.inspect(|_| self.note_saved(reached));
        let saved @ Saved { is_paused, has_replays, is_throttled, .. } = answer.unwrap_or_default();
        // A new owner must know of a throttle before it may start its first run.
        flow.note_poll(is_throttled);
        let mut progress = lock(&self.progress);
        // The answer says nothing about an ownership that has begun since.
        if progress.owned_until == owned_until {
            (progress.is_paused, progress.has_replays) = (is_paused, has_replays);
            (progress.saved_moves, progress.owned_until) = (moves, answer.map(|_| asked + safe_time(store.terms.idle)));
            self.answered.notify_waiters();
        }
        Ok(saved)
    }

    /// Waits until the position has moved, or until this time.
    pub(super) async fn rest(&self, until: tokio::time::Instant) {
        if !self.progress().has_unsaved_moves() {
            _ = tokio::time::timeout_at(until, self.moved.notified()).await;
        }
    }
}
