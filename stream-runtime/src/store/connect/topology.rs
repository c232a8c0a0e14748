//! Which node serves a slot: the one server, the primary that Sentinel names, or a Cluster's owner.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::dial::{CONNECT_TIMEOUT, Dialer, Peer};
use super::link::Link;
use super::options::ConnectOptions;
use super::replicas::{Durability, Patience, Replicas};
use super::sentinel::{self, Watcher};
use super::url::{Address, Layout};
use crate::Error;
use crate::store::reply::command;
use crate::store::{Cause, Prefix, Result, StoreError};
use crate::support::lock;

/// How long one node may be silent before the next is asked too.
const STAGGER: Duration = Duration::from_millis(200);
/// How long a write waits to hear who the primary is, and which replicas it has.
const SECOND_OPINION: Duration = Duration::from_millis(400);
const ALL_SLOTS: RangeInclusive<u16> = 0..=u16::MAX;

#[derive(Default)]
struct Map {
    primaries: Vec<(RangeInclusive<u16>, Address)>,
    /// The nodes to ask before those in the URL: a Cluster's nodes, or the Sentinel that named the primary.
    nodes: Vec<Address>,
    /// How many replicas of each primary are known, and are not known to be down.
    replicas: HashMap<Address, u32>,
}

type ReplicasByNode = HashMap<(Address, Patience), Arc<Mutex<Replicas>>>;

pub(in crate::store) struct Topology {
    pub(in crate::store) dialer: Dialer,
    pub(in crate::store) layout: Layout,
    pub(in crate::store) seeds: Vec<Address>,
    pub(in crate::store) prefix: Prefix,
    map: Mutex<Map>,
    /// The primary that a Sentinel has last announced.
    failovers: watch::Sender<Option<Address>>,
    watchers: Mutex<JoinSet<()>>,
    pub(super) durability: Durability,
    replicas: Mutex<ReplicasByNode>,
    pub(super) is_wait_refused: AtomicBool,
    /// When a connection was last lost, or a primary replaced.
    pub(super) reconnected_at: Mutex<Option<Instant>>,
}

impl Topology {
    pub(in crate::store) fn new(options: &ConnectOptions) -> std::result::Result<Self, Error> {
        let invalid = |problem| Error::InvalidConnection { problem };
        let target = options.target.clone().map_err(invalid)?;
        let dialer = Dialer::new(options, &target).map_err(invalid)?;
        Ok(Self {
            dialer,
            prefix: Prefix::new(&target.prefix).map_err(invalid)?,
            layout: target.layout,
            seeds: target.seeds,
            map: Mutex::default(),
            failovers: watch::Sender::default(),
            watchers: Mutex::default(),
            durability: target.durability,
            replicas: Mutex::default(),
            is_wait_refused: AtomicBool::new(false),
            reconnected_at: Mutex::default(),
        })
    }

    pub(in crate::store) async fn primary(self: &Arc<Self>, slot: u16) -> Result<Address> {
        let known = || lock(&self.map).primaries.iter().find(|(slots, _)| slots.contains(&slot)).map(|it| it.1.clone());
        if self.layout == Layout::Single {
            return Ok(self.seeds[0].clone());
        }
        if let Some(address) = known() {
            self.keep_watching_sentinels();
            return Ok(address);
        }
        let failovers = self.failovers.subscribe();
        let map = self.discover().await?;
        // What a Sentinel has announced meanwhile is newer than what we were told.
        if let Some(address) = known().filter(|_| failovers.has_changed().unwrap_or(false)) {
            return Ok(address);
        }
        let found = map.primaries.iter().find(|(slots, _)| slots.contains(&slot)).map(|it| it.1.clone());
        *lock(&self.map) = map;
        self.keep_watching_sentinels();
        found.ok_or_else(|| StoreError::new(&self.seeds[0], Cause::Unreachable, format!("no node serves slot {slot}")))
    }

    pub(in crate::store) async fn primaries(&self) -> Result<Vec<Address>> {
        if self.layout == Layout::Single {
            return Ok(self.seeds.clone());
        }
        let mut primaries: Vec<_> = self.discover().await?.primaries.into_iter().map(|(_, address)| address).collect();
        primaries.sort();
        primaries.dedup();
        Ok(primaries)
    }

    /// Starts the watchers at the first use, and again if the tokio runtime that ran them has ended.
    fn keep_watching_sentinels(self: &Arc<Self>) {
        let Layout::Sentinel { name } = &self.layout else { return };
        let mut watchers = lock(&self.watchers);
        if !watchers.is_empty() && watchers.try_join_next().is_none() {
            return;
        }
        *watchers = JoinSet::new();
        let map = lock(&self.map);
        for sentinel in self.seeds.iter().cloned() {
            let last_answer = map.primaries.first().filter(|_| map.nodes.contains(&sentinel)).map(|it| it.1.clone());
            watchers.spawn(Watcher { topology: Arc::downgrade(self), sentinel, name: name.clone(), last_answer }.run());
        }
    }

    /// Switches to the primary that a Sentinel names now, if that server confirms its role.
    pub(in crate::store) async fn follow(&self, link: &Link, primary: &Address) -> Result<()> {
        let map = self.map_of(link, primary.clone()).await?;
        *lock(&self.map) = map;
        self.note_reconnect();
        self.failovers.send_replace(Some(primary.clone()));
        Ok(())
    }

    /// `None` where there is no Sentinel to announce any.
    pub(in crate::store) fn failovers(&self) -> Option<watch::Receiver<Option<Address>>> {
        matches!(self.layout, Layout::Sentinel { .. }).then(|| self.failovers.subscribe())
    }

    /// Never returns where there is no Sentinel.
    pub(super) async fn until_replaced(&self, node: &Address) {
        let mut failovers = self.failovers.subscribe();
        while failovers.changed().await.is_ok() && failovers.borrow().as_ref() == Some(node) {}
    }

    /// A node that nobody contradicts in time counts as the primary.
    pub(super) async fn names_another_primary(&self, node: &Address) -> bool {
        self.second_opinion().await.is_some_and(|map| map.primaries.iter().all(|(_, primary)| primary != node))
    }

    async fn second_opinion(&self) -> Option<Map> {
        (self.layout != Layout::Single).then_some(())?;
        tokio::time::timeout(SECOND_OPINION, self.discover()).await.ok()?.ok()
    }

    /// A Sentinel or a Cluster also knows a replica whose link has just broken, and which may yet be promoted.
    pub(super) async fn replicas_of(&self, node: &Address, patience: Patience) -> Arc<Mutex<Replicas>> {
        let replicas = Arc::clone(lock(&self.replicas).entry((node.clone(), patience)).or_default());
        if self.durability.replicas.is_none() && lock(&replicas).is_out_of_date(Instant::now()) {
            let known = self.second_opinion().await.and_then(|map| map.replicas.get(node).copied());
            lock(&replicas).raise(known.unwrap_or(0));
        }
        replicas
    }

    pub(super) fn note_reconnect(&self) {
        *lock(&self.reconnected_at) = Some(Instant::now());
    }

    /// The node may have lost its slots, so ask again before it is used.
    pub(in crate::store) fn forget_route(&self, address: &Address) {
        self.note_reconnect();
        let mut map = lock(&self.map);
        map.primaries.retain(|(_, primary)| primary != address);
        map.nodes.sort_by_key(|node| node == address);
    }

    async fn discover(&self) -> Result<Map> {
        let mut nodes = lock(&self.map).nodes.clone();
        nodes.extend(self.seeds.iter().filter(|seed| !nodes.contains(seed)).cloned().collect::<Vec<_>>());
        let (mut nodes, mut asking) = (nodes.into_iter(), FuturesUnordered::new());
        let mut failure = StoreError::new(&self.seeds[0], Cause::Unreachable, "no node answered");
        loop {
            asking.extend(nodes.next().map(|node| self.ask(node)));
            match tokio::time::timeout(STAGGER, asking.next()).await {
                Ok(Some(Ok(map))) => return Ok(map),
                // Report a refusal rather than a node that is down, since it tells the user more.
                Ok(Some(Err(error))) if failure.cause != Cause::Rejected => failure = error,
                Ok(None) if failure.cause == Cause::Broken => {
                    return Err(StoreError { cause: Cause::Unreachable, ..failure });
                }
                Ok(None) => return Err(failure),
                Ok(Some(Err(_))) | Err(_) => {}
            }
        }
    }

    pub(in crate::store) async fn link(&self, address: &Address, peer: Peer) -> Result<Link> {
        Link::over(self.dialer.dial(address, peer, "stream-runtime:discovery").await?, address, None).await
    }

    async fn ask(&self, node: Address) -> Result<Map> {
        match &self.layout {
            Layout::Sentinel { name } => self.ask_sentinel(&node, name).await,
            _ => self.ask_cluster(&node).await,
        }
    }

    async fn ask_sentinel(&self, sentinel: &Address, name: &str) -> Result<Map> {
        let link = self.link(sentinel, Peer::Sentinel).await?;
        self.map_of(&link, sentinel::primary_named_by(&link, sentinel, name).await?).await
    }

    async fn map_of(&self, sentinel: &Link, primary: Address) -> Result<Map> {
        sentinel::check_is_primary(&self.link(&primary, Peer::Server).await?, &primary).await?;
        let mut map = Map {
            primaries: vec![(ALL_SLOTS, primary.clone())],
            nodes: vec![sentinel.address.clone()],
            ..Map::default()
        };
        if let Layout::Sentinel { name } = &self.layout {
            map.replicas.insert(primary, sentinel::count_replicas(sentinel, name).await);
        }
        Ok(map)
    }

    async fn ask_cluster(&self, node: &Address) -> Result<Map> {
        let answer = self.link(node, Peer::Server).await?.send_one(command!("CLUSTER", "SLOTS"), CONNECT_TIMEOUT).await;
        let mut map = Map::default();
        for range in answer.map_err(|error| wrong_kind_of_node(error, "Cluster node"))?.items() {
            let mut parts = range.items();
            let mut slot = || parts.next().map_or(0, |slot| slot.number::<u64>().unwrap_or(0) as u16);
            let slots = slot()..=slot();
            for (rank, [host, port]) in parts.map(|member| member.parts()).enumerate() {
                let address = node.neighbour(&host.text(), port.number::<u64>().unwrap_or(0) as u16);
                map.primaries.extend((rank == 0).then(|| (slots.clone(), address.clone())));
                map.replicas.extend(map.primaries.last().map(|(_, primary)| (primary.clone(), rank as u32)));
                if !map.nodes.contains(&address) {
                    map.nodes.push(address);
                }
            }
        }
        // A node that is cut off keeps an old map, so no node is always asked first.
        fastrand::shuffle(&mut map.nodes);
        Ok(map)
    }
}

pub(in crate::store) fn wrong_kind_of_node(error: StoreError, expected: &str) -> StoreError {
    if error.code() != "ERR" {
        return error;
    }
    let problem = format!("this is no {expected} ({}); check the URL's scheme and port", error.message);
    StoreError::new(&error.address, Cause::Rejected, problem)
}
