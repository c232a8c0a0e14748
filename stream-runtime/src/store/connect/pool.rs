//! Sends commands to the node that serves their slot.
//!
//! A command is sent again only when the server has said that it did not run. What to do after any other failure is
//! the caller's decision.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use redis::{Cmd, Pipeline};

use super::confirm::Confirmer;
use super::dial::{CONNECT_TIMEOUT, Peer, Socket};
use super::link::{self, Link, RESPONSE_TIMEOUT, only, pipeline};
use super::options::ConnectOptions;
use super::replicas::Patience;
use super::sentinel;
use super::topology::Topology;
use super::url::{Address, Layout};
use crate::Error;
use crate::store::partitions::CheckedCounts;
use crate::store::poll::Polls;
use crate::store::reply::{FromReply, Reply, command};
use crate::store::{Cause, Prefix, Result, StoreError};
use crate::support::lock;

/// Commands of this size, and those whose reply may be as large, use connections that small ones never wait behind.
const LARGE: usize = 256 << 10;
/// The numbers of those connections to each node. Each is opened only when all before it are busy.
const LARGE_LINKS: Range<usize> = 8..16;
const MAX_REDIRECTIONS: usize = 5;

type LinkSlot = Arc<tokio::sync::Mutex<Option<Arc<Connection>>>>;
/// A node, how long the link's writes wait for replicas if they do, and the link's number.
type LinkKey = (Address, Option<Patience>, usize);

struct Connection {
    link: Arc<Link>,
    confirmer: Option<Confirmer>,
}

/// Whether a store's writes are confirmed by replicas.
#[derive(Clone)]
enum Confirming {
    Never,
    AtOnce(Patience),
    Later(Patience, Receipt),
}

impl Confirming {
    fn patience(&self) -> Option<Patience> {
        match self {
            Self::Never => None,
            Self::AtOnce(patience) | Self::Later(patience, _) => Some(*patience),
        }
    }
}

/// The connections over which some writes have gone, which alone can confirm them.
#[derive(Clone, Default)]
pub(crate) struct Receipt(Arc<Mutex<Vec<Arc<Connection>>>>);

impl Receipt {
    /// Whether the writes may be gone, so that they have to be sent again.
    #[cfg(any(feature = "postgres", feature = "sqlite"))]
    pub(crate) fn is_void(&self) -> bool {
        lock(&self.0).iter().any(|it| !it.link.is_open())
    }

    /// After [`Cause::Unconfirmed`] it may be called again. Any other error makes the receipt void.
    pub(crate) async fn confirm(&self) -> Result<()> {
        let connections = lock(&self.0).clone();
        for Connection { link, confirmer } in connections.iter().map(|it| &**it) {
            if let Some(confirmer) = confirmer {
                confirmer.send(link, &Pipeline::new()).await?;
            }
        }
        Ok(())
    }
}

/// The connections for commands that do not block, by node and number. Those that wait for replicas are apart.
struct Links {
    name: Arc<str>,
    slots: Mutex<HashMap<LinkKey, LinkSlot>>,
}

impl Links {
    fn new(purpose: &str) -> Arc<Self> {
        Arc::new(Self { name: client_name(purpose), slots: Mutex::default() })
    }

    /// The first of these connections that nobody is using, or else the one with the fewest users.
    fn least_busy(&self, address: &Address, patience: Option<Patience>, numbers: Range<usize>) -> LinkSlot {
        let (mut slots, first) = (lock(&self.slots), numbers.start);
        let users = |number: &usize| slots.get(&(address.clone(), patience, *number)).map_or(1, Arc::strong_count);
        let number = if numbers.len() > 1 { numbers.min_by_key(users).unwrap_or(first) } else { first };
        Arc::clone(slots.entry((address.clone(), patience, number)).or_default())
    }
}

/// Clones share their connections.
#[derive(Clone)]
pub(crate) struct Store {
    pub(in crate::store) topology: Arc<Topology>,
    /// The client name of the connections that it opens for blocking reads.
    name: Arc<str>,
    timeout: Duration,
    links: Arc<Links>,
    link_numbers: Range<usize>,
    confirming: Confirming,
    pub(in crate::store) checked_counts: Arc<CheckedCounts>,
    pub(in crate::store) polls: Arc<Polls>,
}

impl Store {
    /// Does no I/O.
    pub(crate) fn new(options: &ConnectOptions, purpose: &str) -> std::result::Result<Self, Error> {
        let (topology, name, links) = (Arc::new(Topology::new(options)?), client_name(purpose), Links::new(purpose));
        let (checked_counts, polls) = Default::default();
        Ok(Self {
            topology,
            name,
            timeout: RESPONSE_TIMEOUT,
            links,
            link_numbers: 0..1,
            confirming: Confirming::Never,
            checked_counts,
            polls,
        })
    }

    /// The same servers over connections of its own, so that nobody waits behind its commands.
    pub(crate) fn fork(&self, purpose: &str) -> Self {
        Self { name: client_name(purpose), links: Links::new(purpose), ..self.clone() }
    }

    /// For one handler: its small commands go over the shared connection with this number, from 0 to 7.
    pub(crate) fn shared_by(&self, handler: &str, number: usize) -> Self {
        Self { name: client_name(handler), link_numbers: number..number + 1, ..self.clone() }
    }

    /// For commands whose replies hold entries, which may be of any size.
    pub(in crate::store) fn for_large_replies(&self) -> Self {
        Self { link_numbers: LARGE_LINKS, ..self.clone() }
    }

    /// For writes that are called safe once they have succeeded. A script must write something, or nothing is confirmed.
    pub(crate) fn confirming(&self, patience: Patience) -> Self {
        Self { confirming: Confirming::AtOnce(patience), ..self.clone() }
    }

    /// For writes that are confirmed later, by this receipt. Its connections take no others until that has ended.
    pub(crate) fn with_receipt(&self, patience: Patience, receipt: &Receipt) -> Self {
        Self { confirming: Confirming::Later(patience, receipt.clone()), ..self.clone() }
    }

    /// Whether a write to this slot would have to wait for anything.
    pub(in crate::store) async fn has_to_confirm(&self, slot: u16) -> Result<bool> {
        let connection = self.connection(&self.primary(slot).await?).await?;
        Ok(connection.confirmer.as_ref().is_some_and(|confirmer| !confirmer.is_free()))
    }

    async fn connection(&self, address: &Address) -> Result<Arc<Connection>> {
        self.link(address, &self.links.least_busy(address, self.confirming.patience(), self.link_numbers.clone())).await
    }

    /// Whether a server may have gone back in time since then, by a failover or a restart.
    pub(crate) fn has_reconnected_since(&self, time: std::time::Instant) -> bool {
        // What was on its way at that moment has arrived a little later.
        lock(&self.topology.reconnected_at).is_some_and(|at| at + RESPONSE_TIMEOUT > time)
    }

    pub(crate) fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// The store's own methods take and return full names.
    pub(crate) fn prefix(&self) -> &Prefix {
        &self.topology.prefix
    }

    pub(crate) fn is_cluster(&self) -> bool {
        self.topology.layout == Layout::Cluster
    }

    /// Fails unless Redis can be reached and lets us in. On a Cluster any node will do: one that is down stalls only
    /// its own streams.
    pub(crate) async fn check(&self) -> Result<()> {
        let primary = self.topology.primary(0).await?;
        if self.is_cluster() { Ok(()) } else { self.connection(&primary).await.map(drop) }
    }

    /// How long the user's callbacks for credentials may take, on top of any time to connect.
    pub(crate) fn login_time(&self) -> Duration {
        self.topology.dialer.login_time()
    }

    /// The error for a caller that has waited long enough.
    pub(crate) fn no_answer_error(&self) -> StoreError {
        StoreError::new(&self.topology.seeds[0], Cause::Unreachable, "no node answered in time; check the addresses")
    }

    pub(in crate::store) async fn primary(&self, slot: u16) -> Result<Address> {
        self.topology.primary(slot).await
    }

    pub(in crate::store) async fn primaries(&self) -> Result<Vec<Address>> {
        self.topology.primaries().await
    }

    /// A connection that the caller may block.
    pub(in crate::store) async fn dial(&self, address: &Address) -> Result<Socket> {
        self.dial_as(&self.name, address).await
    }

    async fn dial_as(&self, name: &str, address: &Address) -> Result<Socket> {
        // Boxed, since its state is large and every task that sends commands would otherwise have room for it.
        let dialed = Box::pin(self.topology.dialer.dial(address, Peer::Server, name)).await;
        dialed.inspect_err(|_| self.topology.forget_route(address))
    }

    /// Fails unless the reply has the shape of `R`.
    pub(in crate::store) async fn ask<R: FromReply>(&self, slot: u16, command: Cmd) -> Result<R> {
        match self.run(slot, command).await?.read() {
            Some(reply) => Ok(reply),
            None => {
                let problem = "a reply has an unexpected shape; check that no other program writes this group's keys";
                Err(StoreError::new(&self.primary(slot).await?, Cause::Broken, problem))
            }
        }
    }

    pub(in crate::store) async fn run(&self, slot: u16, command: Cmd) -> Result<Reply> {
        only(self.run_all(slot, pipeline([command])).await?)
    }

    /// Returns one result for each command, in order.
    pub(in crate::store) async fn run_all(&self, slot: u16, commands: Pipeline) -> Result<Vec<Result<Reply>>> {
        let mut results = self.send(&self.topology.primary(slot).await?, &commands).await?;
        for _ in 0..MAX_REDIRECTIONS {
            let redirection = |result: &Result<Reply>| result.as_ref().err()?.redirection();
            let Some(node) = results.iter().find_map(redirection) else { break };
            let redirected = results.iter_mut().zip(commands.cmd_iter());
            let (places, again): (Vec<_>, Vec<_>) =
                redirected.filter(|(result, _)| redirection(result).is_some()).unzip();
            // ASKING does no harm after MOVED, but an ACL may deny it, so its reply is ignored.
            let again = pipeline(again.into_iter().flat_map(|command| [command!("ASKING"), command.clone()]));
            match self.send(&node, &again).await {
                Ok(replies) => {
                    places.into_iter().zip(replies.into_iter().skip(1).step_by(2)).for_each(|(at, it)| *at = it)
                }
                Err(error) => places.into_iter().for_each(|at| *at = Err(error.clone())),
            }
        }
        Ok(results)
    }

    pub(in crate::store) async fn send(&self, address: &Address, commands: &Pipeline) -> Result<Vec<Result<Reply>>> {
        let numbers = if link::size(commands) < LARGE { self.link_numbers.clone() } else { LARGE_LINKS };
        let slot = self.links.least_busy(address, self.confirming.patience(), numbers);
        let connection = self.link(address, &slot).await?;
        let Connection { link, confirmer } = &*connection;
        let mut sent = match (confirmer.as_ref().filter(|it| !it.is_free()), &self.confirming) {
            (Some(confirmer), Confirming::AtOnce(_)) => {
                confirmer.check_replicas(link)?;
                Box::pin(confirmer.send(link, commands)).await
            }
            (Some(confirmer), Confirming::Later(_, Receipt(used))) => {
                confirmer.check_replicas(link)?;
                if !lock(used).iter().any(|it| Arc::ptr_eq(it, &connection)) {
                    lock(used).push(Arc::clone(&connection));
                }
                // It may queue behind a WAIT.
                link.send(commands, 2 * self.timeout).await
            }
            _ => link.send(commands, self.timeout).await,
        };
        let learn = |error: &mut StoreError| {
            if error.code() == "NOAUTH" {
                // The other commands are refused too and can be sent again, but closing would leave them in doubt.
                link.retire();
            } else if error.needs_reconnect() {
                link.close();
            }
            self.update_routes(error);
        };
        match &mut sent {
            Ok(results) => results.iter_mut().filter_map(|result| result.as_mut().err()).for_each(learn),
            Err(error) => learn(error),
        }
        sent
    }

    /// Updates the routes after an error from any connection.
    pub(crate) fn update_routes(&self, error: &mut StoreError) {
        if error.is_redirection_or_migration() && !self.is_cluster() {
            let problem = "this is a Cluster node; start the URL with redis+cluster://";
            *error = StoreError::new(&error.address, Cause::Rejected, problem);
        }
        if error.needs_reconnect() || error.code() == "MOVED" {
            self.topology.forget_route(&error.address);
        }
    }

    async fn link(&self, address: &Address, slot: &LinkSlot) -> Result<Arc<Connection>> {
        match slot.try_lock().ok().and_then(|slot| slot.clone()).filter(|it| it.link.is_open()) {
            Some(connection) => Ok(connection),
            None => Box::pin(self.open_link(address, slot)).await,
        }
    }

    async fn open_link(&self, address: &Address, slot: &LinkSlot) -> Result<Arc<Connection>> {
        // Callers queue behind one attempt to connect, and must not each wait out their own after it.
        let waited = tokio::time::timeout(CONNECT_TIMEOUT + self.login_time(), slot.lock()).await;
        let mut slot = waited.map_err(|_| StoreError::new(address, Cause::Unreachable, "no answer within 4 s"))?;
        match slot.as_ref() {
            Some(connection) if connection.link.is_open() => return Ok(Arc::clone(connection)),
            Some(_) => self.topology.note_reconnect(),
            None => {}
        }
        let renewals = self.topology.dialer.renewals();
        let link = Arc::new(Link::over(self.dial_as(&self.links.name, address).await?, address, renewals).await?);
        // A replica takes PUBLISH without an error, and passes it on to nobody.
        if matches!(self.topology.layout, Layout::Sentinel { .. }) {
            sentinel::check_is_primary(&link, address).await.inspect_err(|_| self.topology.forget_route(address))?;
        }
        let confirmer = match self.confirming.patience() {
            Some(patience) => Some(Confirmer::start(&link, &self.links.name, &self.topology, patience).await?),
            None => None,
        };
        Ok(Arc::clone(slot.insert(Arc::new(Connection { link, confirmer }))))
    }
}

impl AsRef<Self> for Store {
    fn as_ref(&self) -> &Self {
        self
    }
}

/// Redis takes only printable ASCII without spaces.
fn client_name(purpose: &str) -> Arc<str> {
    format!("stream-runtime:{}", purpose.replace(|letter: char| !letter.is_ascii_graphic(), "_")).into()
}
