//! Saves the position and keeps the turn, on a thread that no handler can block.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::{Cursor, End};
use crate::contact::safe_time;
use crate::store::cursor::{Bookmark, CursorStore};
use crate::sync::{lock, next_tick};

/// The most entries that a crash repeats.
pub(super) const MAX_UNSAVED: u64 = 4096;

struct State {
    reached: Bookmark,
    passed: u64,
    saved: u64,
    /// Nobody else can have the turn before this, with time to spare.
    safe_until: Instant,
    lost: bool,
    /// Until the first save has said otherwise.
    paused: bool,
    replays: bool,
}

/// Where the runner and the saving meet, for one turn.
pub(super) struct Keeper {
    state: Mutex<State>,
    progress: Notify,
    answered: Notify,
}

impl Keeper {
    pub(super) fn new(reached: Bookmark, asked: Instant, idle: Duration) -> Self {
        let safe_until = asked + safe_time(idle);
        let state = State { reached, passed: 0, saved: 0, safe_until, lost: false, paused: true, replays: false };
        Self { state: Mutex::new(state), progress: Notify::new(), answered: Notify::new() }
    }

    #[inline]
    pub(super) fn reach(&self, at: Bookmark) {
        let mut state = lock(&self.state);
        (state.reached, state.passed) = (at, state.passed + 1);
        if state.passed == state.saved + 1 {
            self.progress.notify_one();
        }
    }

    pub(super) fn is_saved(&self) -> bool {
        let state = lock(&self.state);
        state.saved == state.passed
    }

    /// Whether letters wait to be replayed. It says so once for each answer from Redis.
    #[inline]
    pub(super) fn take_replays(&self) -> bool {
        std::mem::take(&mut lock(&self.state).replays)
    }

    #[inline]
    pub(super) fn may_start(&self, now: Instant) -> Result<bool, End> {
        let state = lock(&self.state);
        if state.lost {
            return Err(End::Lost);
        }
        Ok(!state.paused && now < state.safe_until && state.passed - state.saved < MAX_UNSAVED)
    }

    /// Waits until a run may start.
    pub(super) async fn cleared(&self) -> Result<(), End> {
        while !self.may_start(Instant::now())? {
            self.answered.notified().await;
        }
        Ok(())
    }

    pub(super) async fn lost(&self) -> End {
        while !lock(&self.state).lost {
            self.answered.notified().await;
        }
        End::Lost
    }
}

/// Each save goes out as soon as the one before has returned.
pub(super) async fn keep(cursor: Arc<Cursor>, keeper: Arc<Keeper>) {
    let (mut outage, idle) = (cursor.outage(), cursor.store.idle);
    let connection = cursor.context.heartbeat_store(cursor.handler.reporter.origin.handler, idle);
    let store = CursorStore { group: cursor.store.group.over(connection), idle };
    loop {
        let (asked, (reached, passed)) = (Instant::now(), {
            let state = lock(&keeper.state);
            (state.reached, state.passed)
        });
        let answer = match store.save(reached).await {
            Ok(answer) => answer,
            Err(error) => {
                outage.failed(&error).await;
                continue;
            }
        };
        outage.over();
        {
            let mut state = lock(&keeper.state);
            (state.lost, (state.paused, state.replays)) = (answer.is_none(), answer.unwrap_or_default());
            (state.saved, state.safe_until) = (passed, asked + safe_time(idle));
        }
        keeper.answered.notify_one();
        if answer.is_none() {
            return;
        }
        if keeper.is_saved() {
            _ = tokio::time::timeout_at(next_tick(cursor.poll()), keeper.progress.notified()).await;
        }
    }
}
