//! Shares the pure [`Engine`] among a group's tasks: one lock around it, and a signal for each of its wakeups.

use std::sync::Mutex;
use std::time::Instant;

use tokio::sync::Notify;

use crate::consume::engine::{Engine, Grant, Taker, Wakeup};
use crate::support::{OnDrop, lock};

pub(super) struct SharedEngine {
    engine: Mutex<Engine>,
    /// By [`Wakeup::number`].
    signals: Vec<Notify>,
}

impl SharedEngine {
    pub(super) fn new(engine: Engine, partitions: usize) -> Self {
        let signals = (0..=Wakeup::Gate(partitions - 1).number()).map(|_| Notify::new()).collect();
        Self { engine: Mutex::new(engine), signals }
    }

    #[inline]
    pub(super) fn signal(&self, wakeup: Wakeup) -> &Notify {
        &self.signals[wakeup.number()]
    }

    /// Gives the engine an event or polls it, and wakes the duties that it names.
    #[inline]
    pub(super) fn with<T>(&self, call: impl FnOnce(&mut Engine) -> T) -> T {
        let mut engine = lock(&self.engine);
        let result = call(&mut engine);
        for wakeup in engine.take_wakeups() {
            match wakeup {
                // These are waited for without a poll before, so the signal must be kept until somebody waits.
                Wakeup::Worker | Wakeup::Renewal(_) => self.signal(wakeup).notify_one(),
                _ => self.signal(wakeup).notify_waiters(),
            }
        }
        result
    }

    /// Polls the engine now and after each such wakeup, until it returns something.
    pub(super) async fn poll<T>(&self, wakeup: Wakeup, mut poll: impl FnMut(&mut Engine) -> Option<T>) -> T {
        loop {
            let woken = self.signal(wakeup).notified();
            if let Some(found) = self.with(&mut poll) {
                return found;
            }
            woken.await;
        }
    }

    pub(super) async fn until(&self, wakeup: Wakeup, condition: impl Fn(&Engine) -> bool) {
        self.poll(wakeup, |engine| condition(engine).then_some(())).await;
    }

    /// Waits until this taker is next, and there is room for up to `most` entries.
    pub(super) async fn room(&self, taker: Taker, most: usize) -> Room<'_> {
        let _in_line = OnDrop(|| self.with(|engine| engine.handle_left_line(taker, Instant::now())));
        Room {
            engine: self,
            grant: self.poll(Wakeup::Room, |engine| engine.poll_room(taker, most, Instant::now())).await,
        }
    }

    pub(super) fn room_now(&self, taker: Taker, most: usize) -> Option<Room<'_>> {
        let _in_line = OnDrop(|| self.with(|engine| engine.handle_left_line(taker, Instant::now())));
        self.with(|engine| engine.poll_room(taker, most, Instant::now())).map(|grant| Room { engine: self, grant })
    }
}

/// Room that no other taker is offered until this is dropped.
pub(super) struct Room<'a> {
    engine: &'a SharedEngine,
    pub(super) grant: Grant,
}

impl Drop for Room<'_> {
    fn drop(&mut self) {
        self.engine.with(|engine| engine.handle_room_returned(self.grant, Instant::now()));
    }
}
