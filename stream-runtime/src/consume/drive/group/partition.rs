//! What the tasks of a group share, and those of each of its partitions. A stream without partitions is a single one.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, UNIX_EPOCH};

use tokio::sync::{Notify, RwLock, SemaphorePermit, mpsc, watch};

use super::shared_engine::SharedEngine;
use super::worker_count::WorkerCount;
use crate::consume::drive::context::Context;
use crate::consume::drive::flow::Flow;
use crate::consume::drive::stream::ConsumedStream;
use crate::consume::engine::{ConnectedSince, Engine, Job, Taker};
use crate::consume::run::Pipeline;
use crate::delivery::Origin;
use crate::handler::Handler;
use crate::retry::verdict::FailureRecord;
use crate::steps::session::Request;
use crate::store::{
    ConsumerRole, EntryRef, GroupStore, Keys, Lane, LeaseStatus, Position, ReplyLimit, Result, WaitingEntry,
};
use crate::support::{Stop, lock};
use crate::{EntryId, EventKind};

/// A suspect that runs for long has the permit, and must not hold up every entry that arrives meanwhile.
const PERMIT_PATIENCE: Duration = Duration::from_secs(1);

pub(crate) struct GroupConsumer {
    pub(super) group: Arc<Group>,
    pub(super) partitions: Vec<Arc<Partition>>,
    pub(super) workers: WorkerCount,
}

impl GroupConsumer {
    /// `streams` has the keys of each partition.
    pub(crate) fn new(handler: &Arc<Handler>, context: &Context, streams: &[Keys], stop: Stop) -> Self {
        let stores = Vec::from_iter(streams.iter().map(|keys| context.group_store(handler, keys)));
        let engine =
            Arc::new(SharedEngine::new(Engine::new(&handler.options, streams.len(), Instant::now()), streams.len()));
        let gated = Arc::clone(&engine);
        let origin = |keys: &Keys| {
            let (source, partition) = (context.store.prefix().short(&keys.stream), keys.partition);
            Arc::new(Origin { source, partition, ..(*handler.reporter.origin).clone() })
        };
        let group = Arc::new(Group {
            handler: Arc::clone(handler),
            context: context.clone(),
            stop,
            engine,
            flow: Flow::new(
                handler,
                (&context.limits, |store| context.for_heartbeats(store)),
                stores.clone(),
                move |is_on| gated.with(|it| it.handle_throttle(is_on)),
            ),
            origins: streams.iter().map(origin).collect(),
            started_at: UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64,
            is_being_dealt: Default::default(),
            joining: Mutex::new(Joining { untried: (0..streams.len()).collect(), any_has_joined: false }),
        });
        let partitions = stores.into_iter().enumerate().map(|(index, store)| Partition::new(&group, index, store));
        Self { partitions: partitions.collect(), group, workers: WorkerCount::new(handler.options.concurrency) }
    }
}

pub(super) struct Group {
    pub(super) handler: Arc<Handler>,
    pub(super) context: Context,
    pub(super) stop: Stop,
    pub(super) engine: Arc<SharedEngine>,
    pub(super) flow: Arc<Flow>,
    /// For each partition.
    pub(super) origins: Vec<Arc<Origin>>,
    /// When this consumer was built, in Unix microseconds. Older processes come first when partitions are dealt out.
    pub(super) started_at: u64,
    /// Tells every ordered partition that a process has joined or left.
    pub(super) is_being_dealt: watch::Sender<()>,
    joining: Mutex<Joining>,
}

impl Group {
    #[inline]
    pub(super) fn pipeline(&self) -> Pipeline<'_> {
        Pipeline { handler: &self.handler, stop: &self.stop, origins: &self.origins }
    }

    /// The process's one permit for suspects, for reading their keys.
    pub(super) async fn permit_to_decode(&self) -> Option<SemaphorePermit<'_>> {
        tokio::time::timeout(PERMIT_PATIENCE, self.context.suspect_permit.acquire()).await.ok()?.ok()
    }
}

/// Whoever sees the handler start may publish, so every partition that can be reached must have its group by then.
struct Joining {
    untried: HashSet<usize>,
    any_has_joined: bool,
}

impl Joining {
    /// Returns whether the handler has started.
    fn note(&mut self, partition: usize, has_joined: bool) -> bool {
        self.untried.remove(&partition);
        self.any_has_joined |= has_joined;
        self.untried.is_empty() && self.any_has_joined
    }
}

/// What other tasks tell a partition's recovery.
#[derive(Default)]
pub(super) struct RecoveryNews {
    /// An entry may have a due time that it has not seen.
    pub(super) due_time_changed: Notify,
    /// Spares it the question when that entry is due.
    pub(super) has_woken_a_lane: AtomicBool,
    /// Format 1 may have left something.
    pub(super) has_old_format: AtomicBool,
    /// When a step last began to wait for a signal or for children, which often come soon.
    pub(super) began_expecting: Mutex<Option<Instant>>,
}

/// The records of steps, on their way to the recorder.
pub(super) struct StepQueue {
    pub(super) requests: mpsc::UnboundedSender<Request>,
    pub(super) received: tokio::sync::Mutex<mpsc::UnboundedReceiver<Request>>,
}

pub(super) struct Partition {
    pub(super) group: Arc<Group>,
    pub(super) index: usize,
    pub(super) store: GroupStore,
    pub(super) stream: ConsumedStream,
    /// The id up to which the group was last seen to have settled everything. A vanished group is created again there.
    pub(super) settled_up_to: Mutex<Option<EntryId>>,
    pub(super) connected: Mutex<ConnectedSince>,
    pub(super) reply_limit: Mutex<ReplyLimit>,
    /// Each read in flight holds this for reading, so taking it for writing waits until none is.
    pub(super) reads_in_flight: RwLock<()>,
    pub(super) recovery: RecoveryNews,
    pub(super) steps: StepQueue,
    /// For each of our two consumer names: whether we have taken back what an earlier process left under it.
    pub(super) has_inherited: [AtomicBool; 2],
    /// The delivery counts that inherited entries had before a claim whose reply was lost.
    pub(super) claimed_in_doubt: Mutex<HashMap<EntryRef, u64>>,
}

impl Partition {
    fn new(group: &Arc<Group>, index: usize, store: GroupStore) -> Arc<Self> {
        let (requests, received) = mpsc::unbounded_channel();
        Arc::new(Self {
            group: Arc::clone(group),
            index,
            stream: ConsumedStream::new(&group.handler, &store),
            reply_limit: Mutex::new(if store.terms.has_leases { ReplyLimit::new() } else { ReplyLimit::cautious() }),
            store,
            settled_up_to: Mutex::default(),
            connected: Mutex::default(),
            reads_in_flight: RwLock::default(),
            recovery: RecoveryNews { has_old_format: true.into(), ..RecoveryNews::default() },
            steps: StepQueue { requests, received: received.into() },
            has_inherited: Default::default(),
            claimed_in_doubt: Mutex::default(),
        })
    }

    /// Whether a failover or a restart may have undone this entry's delivery.
    pub(super) fn may_be_undone(&self, job: &Job, engine: &Engine) -> bool {
        engine.ledger.arrival_of(job.id).is_some_and(|at| self.store.store.has_reconnected_since(at))
    }

    pub(super) fn taker(&self, role: ConsumerRole) -> Taker {
        Taker { partition: self.index, role }
    }

    /// Keeps later replies small if one of these entries is large.
    #[inline]
    pub(super) fn note_sizes(&self, sizes: impl Iterator<Item = usize>) {
        let (largest, most_bytes) = (sizes.max().unwrap_or(0), self.group.handler.options.read_ahead_bytes);
        lock(&self.reply_limit).saw_entry_of(largest, most_bytes, Instant::now);
    }

    /// For how long Redis has been answering this partition's renewals without a break.
    pub(super) fn connected_for(&self) -> Duration {
        lock(&self.connected).connected_for(self.store.terms.idle, Instant::now())
    }

    /// Stores a suspect's record in the waiting room, where it stays ours. Returns false if it no longer is.
    pub(super) async fn store_record(&self, job: &Job, record: &FailureRecord) -> Result<bool> {
        self.group.engine.with(|engine| engine.ledger.note_entering_room(job.id));
        // Later entries of its key must wait behind it, also if its lease ends.
        let entry = WaitingEntry { lane: job.lane().map(|key| Lane::InOrder(key)), ..job.to_room(Some(record)) };
        Ok(self.store.wait(&[entry]).await? == [LeaseStatus::Held])
    }

    pub(super) fn report_lost(&self, lost: &[EntryRef]) {
        lost.iter().for_each(|lost| self.group.handler.reporter.emit(EventKind::Lost { id: lost.id }));
    }

    pub(super) fn note_settled_up_to(&self, id: EntryId) {
        *lock(&self.settled_up_to) = Some(id);
    }

    /// Creates the group if it is missing.
    pub(super) async fn join(&self) -> Result<()> {
        let (Handler { options, reporter, .. }, last_seen) = (&*self.group.handler, *lock(&self.settled_up_to));
        let joined = async {
            if last_seen.is_none() && self.store.terms.has_leases {
                self.store.check_access().await?;
            }
            self.store.join(last_seen.map_or(options.start_position(), Position::Again)).await
        };
        let joined = joined.await;
        if lock(&self.group.joining).note(self.index, joined.is_ok()) {
            reporter.started();
        }
        let joined = joined?;
        self.note_settled_up_to(joined.settled_up_to);
        if joined.created && last_seen.is_some() {
            reporter.emit(EventKind::GroupRecreated);
        }
        Ok(())
    }
}
