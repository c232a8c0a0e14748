//! Tells users what happens: events, the log, metrics and status, all from one call.

mod budget;
mod event;
mod gauges;
mod log;
mod meters;
mod outage;
mod status;

use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use tokio::sync::watch;

use self::budget::LogBudget;
pub(crate) use self::budget::SUMMARY_INTERVAL;
pub use self::event::{Event, EventKind};
pub(crate) use self::gauges::Gauges;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub(crate) use self::gauges::is_recorded;
use self::meters::Meters;
pub(crate) use self::outage::Outage;
use self::outage::OutageState;
pub use self::status::{GateState, HandlerState, HandlerStatus};
use crate::delivery::Origin;
use crate::entry::EntryId;
use crate::support::{guarded, lock};

pub(crate) type Listener = Arc<dyn Fn(&Event) + Send + Sync>;

#[derive(Default)]
pub(crate) struct Reporter {
    pub(crate) origin: Arc<Origin>,
    listeners: Vec<Listener>,
    /// Made at first use, so that a recorder may be installed after `build`.
    meters: OnceLock<Meters>,
    state: watch::Sender<HandlerState>,
    outage: Mutex<OutageState>,
    /// For a channel handler: whether it is connected, and whether it is subscribed.
    connection: Mutex<Option<(bool, bool)>>,
    synced: AtomicBool,
    /// From the start of a graceful stop until the whole runtime has ended.
    stopping: AtomicBool,
    /// One of its tasks keeps dying.
    is_broken: AtomicBool,
    log_budget: Mutex<LogBudget>,
    /// One bit for each [`GateState`] that holds.
    gate_reasons: AtomicU8,
    /// Held while the gauge is set, so that an older state cannot overwrite a newer one.
    showing_connection: Mutex<()>,
}

impl Reporter {
    pub(crate) fn new(origin: Origin, listeners: Vec<Listener>) -> Self {
        Self { origin: Arc::new(origin), listeners, ..Self::default() }
    }

    #[inline]
    fn meters(&self) -> &Meters {
        self.meters.get_or_init(|| Meters::new(&self.origin))
    }

    pub(crate) fn emit(&self, kind: EventKind) {
        // The subscriber, the recorder and the listeners are all a user's code. The panic hook shows their panics.
        _ = guarded(|| log::write(&self.origin, &kind, |line, level| lock(&self.log_budget).allows(line, level)));
        _ = guarded(|| self.meters().count(&kind));
        let event = Event { origin: Arc::clone(&self.origin), kind };
        for listener in &self.listeners {
            _ = guarded(|| listener(&event));
        }
    }

    /// Says how many lines were left out of the log, and allows new ones.
    pub(crate) fn summarize_log(&self) {
        let spent = std::mem::take(&mut *lock(&self.log_budget));
        for (line, level, left_out) in spent.left_out() {
            _ = guarded(|| log::write_summary(&self.origin, line, level, left_out));
        }
    }

    fn show_connection(&self) {
        let _in_turn = lock(&self.showing_connection);
        _ = guarded(|| self.meters().connected.set(u8::from(self.status((0, 0)).connected)));
    }

    /// One call of the handler has ended, however it went.
    #[inline]
    pub(crate) fn ran(&self, elapsed: Duration) {
        self.meters().ran(elapsed);
    }

    #[inline]
    pub(crate) fn succeeded(&self, id: EntryId, attempt: u32, elapsed: Duration) {
        self.meters().succeeded();
        if !self.listeners.is_empty() {
            self.emit(EventKind::Succeeded { id, attempt, elapsed });
        }
    }

    /// A run's outputs have been added or staged.
    pub(crate) fn published(&self, outputs: usize) {
        self.meters().published(outputs);
    }

    pub(crate) fn starting(&self) {
        self.stopping.store(false, Relaxed);
        self.is_broken.store(false, Relaxed);
        self.set_state(HandlerState::Starting);
    }

    /// Notes whether one reason holds this handler's runs back. Only one task may report each reason.
    pub(crate) fn set_gate(&self, reason: GateState, holds: bool) {
        let bit = 1 << reason as u8;
        let change = |bits: u8| if holds { bits | bit } else { bits & !bit };
        let Ok(before) =
            self.gate_reasons.fetch_update(Relaxed, Relaxed, |it| Some(change(it)).filter(|new| *new != it))
        else {
            return;
        };
        _ = guarded(|| self.meters().set_gate(reason, holds));
        let state = gate_state(change(before));
        if state != gate_state(before) {
            self.emit(EventKind::GateChanged { state });
        }
    }

    pub(crate) fn set_broken(&self) {
        self.is_broken.store(true, Relaxed);
    }

    pub(crate) fn started(&self) {
        let start =
            |state: &mut _| (*state == HandlerState::Starting).then(|| *state = HandlerState::Running).is_some();
        if self.state.send_if_modified(start) {
            self.show_connection();
            self.emit(EventKind::Started);
        }
    }

    pub(crate) fn set_state(&self, state: HandlerState) {
        self.state.send_replace(state);
    }

    pub(crate) fn set_connection(&self, connected: bool, subscribed: bool) {
        *lock(&self.connection) = Some((connected, subscribed));
        self.show_connection();
        self.set_synced(false);
    }

    pub(crate) fn set_synced(&self, synced: bool) {
        if !self.synced.swap(synced, Relaxed) && synced {
            self.emit(EventKind::Synced);
        }
    }

    pub(crate) async fn until_started(&self) {
        _ = self.state.subscribe().wait_for(|state| *state != HandlerState::Starting).await;
    }

    pub(crate) fn stopped(&self, unsettled: Vec<EntryId>) {
        self.state.send_replace(HandlerState::Stopped);
        self.show_connection();
        if self.gate_reasons.swap(0, Relaxed) != 0 {
            _ = guarded(|| GateState::REASONS.map(|reason| self.meters().set_gate(reason, false)));
        }
        self.summarize_log();
        self.emit(EventKind::Stopped { unsettled });
    }

    pub(crate) fn stop_begun(&self) {
        self.stopping.store(true, Relaxed);
    }

    /// The whole runtime has ended, also if it never started or was dropped.
    pub(crate) fn ended(&self) {
        self.state.send_replace(HandlerState::Stopped);
        self.stopping.store(false, Relaxed);
        if self.meters.get().is_some() {
            self.show_connection();
        }
    }

    /// A handler that has finished before the others in a graceful stop is no reason to kill the process.
    pub(crate) fn is_alive(&self) -> bool {
        !self.is_broken.load(Relaxed) && (*self.state.borrow() != HandlerState::Stopped || self.stopping.load(Relaxed))
    }

    pub(crate) fn status(&self, (held, running): (usize, usize)) -> HandlerStatus {
        let outage = lock(&self.outage);
        let state = match *self.state.borrow() {
            HandlerState::Running | HandlerState::Standby if outage.failing_tasks > 0 => HandlerState::Reconnecting,
            state => state,
        };
        let Origin { handler, stream, group, .. } = &*self.origin;
        let last_error = outage.last_error.clone();
        let is_up = !matches!(state, HandlerState::Starting | HandlerState::Reconnecting | HandlerState::Stopped);
        let connection = lock(&self.connection).filter(|_| state != HandlerState::Stopped);
        let ((connected, subscribed), synced) =
            (connection.unwrap_or((is_up, false)), is_up && self.synced.load(Relaxed));
        let is_stopping = self.stopping.load(Relaxed) && state != HandlerState::Stopped;
        HandlerStatus {
            handler,
            stream: stream.clone(),
            group: group.clone(),
            state: if is_stopping { HandlerState::Stopping } else { state },
            gate: gate_state(self.gate_reasons.load(Relaxed)),
            connected,
            subscribed,
            synced,
            last_error,
            held,
            running,
        }
    }
}

fn gate_state(reasons: u8) -> GateState {
    GateState::first_that_holds(|reason| reasons & (1 << reason as u8) != 0)
}
