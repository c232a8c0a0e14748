//! Consumes as a member of a group: small duties around one table of held entries.

mod executor;
mod heartbeat;
mod job;
mod noack;
mod reader;
mod recovery;
mod settler;
mod stop;
mod sweep;
mod table;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use tokio::sync::{Notify, RwLock};
use tokio::task::JoinSet;

use self::table::Table;
use crate::consumer::{Consumer, Context};
use crate::contact::Contact;
use crate::delivery::Origin;
use crate::entry::EntryId;
use crate::handler::{Handler, Way};
use crate::report::Outage;
use crate::store::group::GroupStore;
use crate::store::keys::Keys;
use crate::sync::lock;
use crate::upkeep;

pub(crate) struct Group {
    handler: Arc<Handler>,
    context: Context,
    table: Table,
    noack: bool,
    lanes: Vec<Lane>,
}

/// One stream with its replay stream and records.
struct Lane {
    index: usize,
    origin: Arc<Origin>,
    store: GroupStore,
    /// The id up to which the group was last seen to have settled everything.
    floor: Mutex<Option<EntryId>>,
    contact: Mutex<Contact>,
    /// Each read in flight shares this.
    reads: RwLock<()>,
    /// An entry may have a due time that the recovery has not seen.
    scheduled: Notify,
    /// For each of our two consumers: whether it has taken back what an earlier process of its name had left.
    inherited: [AtomicBool; 2],
}

impl Lane {
    fn saw_floor(&self, floor: EntryId) {
        *lock(&self.floor) = Some(floor);
    }
}

impl Group {
    pub(crate) fn new(handler: Arc<Handler>, context: Context, keys: Vec<Keys>) -> Self {
        let store = context.store.fork(handler.reporter.origin.handler);
        let lane = |(index, keys)| Lane {
            index,
            origin: Arc::clone(&handler.reporter.origin),
            store: GroupStore::new(store.clone(), keys, &context.name),
            floor: Mutex::default(),
            contact: Mutex::default(),
            reads: RwLock::new(()),
            scheduled: Notify::new(),
            inherited: Default::default(),
        };
        let lanes: Vec<_> = keys.into_iter().enumerate().map(lane).collect();
        Self {
            table: Table::new(&handler.options, lanes.len()),
            noack: handler.options.way == Way::Noack,
            handler,
            context,
            lanes,
        }
    }

    fn outage(&self) -> Outage<'_> {
        self.handler.reporter.outage(self.handler.options.idle)
    }

    async fn consume(self: Arc<Self>, heartbeats: tokio::runtime::Handle) {
        let (mut intake, mut workers, mut duties) = (JoinSet::new(), JoinSet::new(), JoinSet::new());
        let heartbeat_store = self.context.store.fork(&format!("{}:heartbeat", self.handler.reporter.origin.handler));
        for lane in 0..self.lanes.len() {
            intake.spawn(reader::read(self.clone(), lane));
            intake.spawn(recovery::watch(self.clone(), lane));
            if self.noack {
                duties.spawn(noack::survey(self.clone(), lane));
                continue;
            }
            intake.spawn(recovery::recover(self.clone(), lane));
            duties.spawn(settler::acknowledge(self.clone(), lane));
            duties.spawn(settler::settle(self.clone(), lane));
            duties.spawn_on(heartbeat::beat(self.clone(), lane, heartbeat_store.clone()), &heartbeats);
        }
        let keys = self.lanes.iter().map(|lane| Arc::clone(&lane.store.keys)).collect();
        duties.spawn(upkeep::run(Arc::clone(&self.handler), self.lanes[0].store.store.clone(), keys));
        duties.spawn(executor::admit_suspects(self.clone()));
        for _ in 0..self.handler.options.concurrency {
            workers.spawn(executor::work(self.clone()));
        }
        self.context.stop.begun().await;
        if self.noack {
            noack::wind_down(&self, intake, workers).await
        } else {
            stop::wind_down(&self, intake, workers).await
        }
    }

    async fn look(&self) -> Option<u64> {
        let arrivals = self.table.emptied().await;
        for lane in &self.lanes {
            lane.store.is_drained(self.noack).await.ok().filter(|drained| *drained)?;
            if self.noack {
                // Nothing in Redis shows a page that is on its way here.
                drop(lane.reads.write().await);
            }
        }
        (!self.noack || self.table.emptied().await == arrivals).then_some(arrivals)
    }
}

impl Consumer for Group {
    fn run(self: Arc<Self>, heartbeats: tokio::runtime::Handle) -> BoxFuture<'static, ()> {
        Box::pin(self.consume(heartbeats))
    }

    fn look(&self) -> BoxFuture<'_, Option<u64>> {
        Box::pin(self.look())
    }

    fn load(&self) -> (usize, usize) {
        self.table.load()
    }
}
