//! Shares the pure [`State`] among a group's tasks: one lock around it, and a signal for each of its wakeups.

use std::sync::Mutex;
use std::time::Instant;

use tokio::sync::Notify;

use super::state::{Grant, State, Taker, Wakeup};
use crate::support::sync::lock;

pub(super) struct SharedState {
    state: Mutex<State>,
    signals: [Notify; 7],
    partition_signals: Vec<[Notify; 5]>,
}

impl SharedState {
    pub(super) fn new(state: State) -> Self {
        let partition_signals = state.gate.partitions.iter().map(|_| Default::default()).collect();
        Self { state: Mutex::new(state), signals: Default::default(), partition_signals }
    }

    #[inline]
    pub(super) fn signal(&self, wakeup: Wakeup) -> &Notify {
        match wakeup {
            Wakeup::Worker => &self.signals[0],
            Wakeup::Room => &self.signals[1],
            Wakeup::Suspects => &self.signals[2],
            Wakeup::Released => &self.signals[3],
            Wakeup::Crowded => &self.signals[4],
            Wakeup::Breaker => &self.signals[5],
            Wakeup::Empty => &self.signals[6],
            Wakeup::Admission(partition) => &self.partition_signals[partition][0],
            Wakeup::Acks(partition) => &self.partition_signals[partition][1],
            Wakeup::Settlements(partition) => &self.partition_signals[partition][2],
            Wakeup::Gate(partition) => &self.partition_signals[partition][4],
            Wakeup::Renewal(partition) => &self.partition_signals[partition][3],
        }
    }

    /// Gives the state an event or polls it, and wakes the duties that it names.
    #[inline]
    pub(super) fn with<T>(&self, call: impl FnOnce(&mut State) -> T) -> T {
        let mut state = lock(&self.state);
        let result = call(&mut state);
        for wakeup in state.take_wakeups() {
            match wakeup {
                // These are waited for without a poll before, so the signal must be kept until somebody waits.
                Wakeup::Worker | Wakeup::Renewal(_) => self.signal(wakeup).notify_one(),
                _ => self.signal(wakeup).notify_waiters(),
            }
        }
        result
    }

    /// Polls the state now and after each such wakeup, until it returns something.
    pub(super) async fn poll<T>(&self, wakeup: Wakeup, mut poll: impl FnMut(&mut State) -> Option<T>) -> T {
        loop {
            let woken = self.signal(wakeup).notified();
            if let Some(found) = self.with(&mut poll) {
                return found;
            }
            woken.await;
        }
    }

    pub(super) async fn until(&self, wakeup: Wakeup, condition: impl Fn(&State) -> bool) {
        self.poll(wakeup, |state| condition(state).then_some(())).await;
    }

    /// Waits until this taker is next, and there is room for up to `most` entries.
    pub(super) async fn room(&self, taker: Taker, most: usize) -> Room<'_> {
        let _in_line = PlaceInLine(self, taker);
        Room { state: self, grant: self.poll(Wakeup::Room, |state| state.poll_room(taker, most, Instant::now())).await }
    }

    pub(super) fn room_now(&self, taker: Taker, most: usize) -> Option<Room<'_>> {
        let _in_line = PlaceInLine(self, taker);
        self.with(|state| state.poll_room(taker, most, Instant::now())).map(|grant| Room { state: self, grant })
    }
}

/// Room that no other taker is offered until this is dropped.
pub(super) struct Room<'a> {
    state: &'a SharedState,
    pub(super) grant: Grant,
}

impl Drop for Room<'_> {
    fn drop(&mut self) {
        self.state.with(|state| state.handle_room_returned(self.grant, Instant::now()));
    }
}

/// Takes a taker out of the line for room, also when its wait is cancelled.
struct PlaceInLine<'a>(&'a SharedState, Taker);

impl Drop for PlaceInLine<'_> {
    fn drop(&mut self) {
        self.0.with(|state| state.handle_left_line(self.1, Instant::now()));
    }
}
