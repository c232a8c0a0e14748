//! What the duties of one partition share. A stream without partitions is a single one.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::modes::Mode;
use super::shared::SharedState;
use super::state::{Rules, Taker};
use crate::consume::Context;
use crate::consume::flow::Flow;
use crate::consume::forwarder::Forwarder;
use crate::consume::idle::ConnectedSince;
use crate::consume::job::{Job, JobId};
use crate::consume::time::{Expiry, Mover};
use crate::delivery::Origin;
use crate::entry::EntryId;
use crate::handler::Handler;
use crate::report::{EventKind, GateState};
use crate::store::group::{Claimed, EntryRef, GroupStore, Lease, Owner, Polled, Position, Terms};
use crate::store::{ReplyLimit, Result};
use crate::support::stop::Stop;
use crate::support::sync::lock;

/// What all partitions of one group have in common.
pub(crate) struct Common {
    pub(super) handler: Arc<Handler>,
    pub(super) context: Context,
    pub(super) stop: Stop,
    pub(super) mode: &'static Mode,
    pub(super) state: Arc<SharedState>,
    pub(super) flow: Arc<Flow>,
    /// Connections for renewals, which only the heartbeat thread uses.
    pub(super) heartbeat_store: crate::store::Store,
    /// When this consumer was built, in Unix microseconds. Older processes come first when partitions are shared out.
    pub(super) started_at: u64,
    /// Tells every ordered partition that one of them has seen a process join or leave.
    pub(super) processes_changed: tokio::sync::watch::Sender<()>,
    /// How many partitions have not yet tried to join their group, and whether any has joined.
    pub(super) joining: (AtomicUsize, AtomicBool),
}

impl Common {
    pub(super) fn terms(&self) -> Terms {
        let Rules { has_leases, keeps_order, .. } = self.mode.rules;
        Terms { idle: self.handler.options.idle, has_leases, keeps_order }
    }
}

pub(crate) struct Partition {
    pub(super) group: Arc<Common>,
    pub(super) index: usize,
    pub(super) origin: Arc<Origin>,
    pub(super) store: GroupStore,
    pub(super) forwarder: Arc<Forwarder>,
    pub(super) mover: Arc<Mover>,
    pub(super) expiry: Expiry,
    has_tried_to_join: AtomicBool,
    /// The id up to which the group was last seen to have settled everything. A vanished group is created again there.
    pub(super) settled_up_to: Mutex<Option<EntryId>>,
    pub(super) connected: Mutex<ConnectedSince>,
    pub(super) reply_limit: Mutex<ReplyLimit>,
    /// Each read in flight holds this for reading, so taking it for writing waits until none is.
    pub(super) reads_in_flight: tokio::sync::RwLock<()>,
    /// Tells the recovery that an entry may have a due time that it has not seen.
    pub(super) due_time_changed: Notify,
    /// For each of our two consumer names: whether we have taken back what an earlier process left under it.
    pub(super) has_inherited: [AtomicBool; 2],
    /// The delivery counts that inherited entries had before a claim whose reply was lost.
    pub(super) claimed_in_doubt: Mutex<HashMap<EntryRef, u64>>,
}

impl Partition {
    pub(super) fn new(group: &Arc<Common>, index: usize, store: GroupStore) -> Self {
        let (source, partition) = (store.store.prefix().short(&store.keys.stream), store.keys.partition);
        Self {
            group: Arc::clone(group),
            index,
            origin: Arc::new(Origin { source, partition, ..(*group.handler.reporter.origin).clone() }),
            forwarder: Forwarder::new(&group.handler, &store),
            mover: Mover::new(&group.handler, &store),
            expiry: Expiry::default(),
            store,
            has_tried_to_join: AtomicBool::new(false),
            settled_up_to: Mutex::default(),
            connected: Mutex::default(),
            reply_limit: Mutex::new((group.mode.reply_limit)()),
            reads_in_flight: Default::default(),
            due_time_changed: Notify::new(),
            has_inherited: Default::default(),
            claimed_in_doubt: Mutex::default(),
        }
    }

    pub(super) fn taker(&self, owner: Owner) -> Taker {
        Taker { partition: self.index, owner }
    }

    pub(super) fn claimed_job(&self, owner: Owner, Claimed { entry_ref, deliveries, record, entry }: Claimed) -> Job {
        Job::new(JobId { partition: self.index, entry_ref }, Lease { owner, deliveries }, entry, record)
    }

    /// Keeps later replies small if one of these entries is large.
    #[inline]
    pub(super) fn note_sizes(&self, sizes: impl Iterator<Item = usize>) {
        let (largest, most_bytes) = (sizes.max().unwrap_or(0), self.group.handler.options.read_ahead_bytes);
        lock(&self.reply_limit).saw_entry_of(largest, most_bytes, Instant::now);
    }

    /// Asks whether the group is paused or throttled, and whether outputs are staged or scheduled messages due. That also measures
    /// the round trip. Returns whether any entry has a due time.
    pub(super) async fn poll(&self) -> Result<bool> {
        let asked = Instant::now();
        let Polled { is_paused, is_throttled, has_due_times, has_staged_outputs, scheduled } =
            self.store.poll().await?;
        self.mover.note(scheduled);
        self.forwarder.wake_if(has_staged_outputs);
        self.group.flow.note_poll(is_throttled);
        self.group.state.with(|state| {
            state.handle_round_trip(asked.elapsed());
            state.handle_pause(self.index, is_paused);
            has_due_times.then(|| state.handle_due_times_seen(self.index));
        });
        if self.index == 0 {
            self.group.handler.reporter.set_gate(GateState::Paused, is_paused);
        }
        Ok(has_due_times)
    }

    /// For how long Redis has been answering this partition's renewals without a break.
    pub(super) fn connected_for(&self) -> Duration {
        lock(&self.connected).connected_for(self.group.handler.options.idle, Instant::now())
    }

    pub(super) fn note_settled_up_to(&self, id: EntryId) {
        *lock(&self.settled_up_to) = Some(id);
    }

    /// Creates the group if it is missing. Returns whether its replay stream can be read.
    pub(super) async fn join(&self) -> Result<bool> {
        let (Handler { options, reporter, .. }, (untried, any_has_joined)) =
            (&*self.group.handler, &self.group.joining);
        let last_seen = *lock(&self.settled_up_to);
        let position = last_seen.map_or(options.start_position(), Position::Again);
        let joined = self.store.join(position, self.group.terms()).await;
        any_has_joined.fetch_or(joined.is_ok(), SeqCst);
        untried.fetch_sub(usize::from(!self.has_tried_to_join.swap(true, SeqCst)), SeqCst);
        // Whoever sees the handler start may publish, so every partition that can be reached must have its group by
        // then.
        if untried.load(SeqCst) == 0 && any_has_joined.load(SeqCst) {
            reporter.started();
        }
        let joined = joined?;
        self.note_settled_up_to(joined.settled_up_to);
        if joined.created && last_seen.is_some() {
            reporter.emit(EventKind::GroupRecreated);
        }
        Ok(joined.has_replay)
    }
}
