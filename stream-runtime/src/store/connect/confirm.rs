//! Sends writes, and answers only once the primary's replicas have them.
//!
//! `WAIT` covers only its own connection's writes, and blocks that connection. So one task for each connection sends all
//! that has gathered since the last `WAIT`, with one more at the end.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use redis::{Cmd, Pipeline};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::dial::Peer;
use super::link::{Link, RESPONSE_TIMEOUT, pipeline};
use super::replicas::{Durability, Offsets, Patience, Replicas};
use super::topology::Topology;
use crate::store::reply::{Reply, command};
use crate::store::{Cause, Result, StoreError, millis};
use crate::support::lock;

/// With the time to ask who the primary is, and a server that answers 100 ms late, this stays within 3 s.
const WAIT: Duration = Duration::from_millis(2400);
const COUNT_INTERVAL: Duration = Duration::from_secs(1);
/// Without `ROLE`, each count takes a new connection.
const SLOW_COUNT_INTERVAL: Duration = Duration::from_secs(30);
const GATHERING_YIELDS: usize = 8;
/// Ends the name of a connection that goes on without a replica, which is how `doctor` finds out.
pub(in crate::store) const SHORT_OF_REPLICAS: &str = ":short-of-replicas";

type Results = Vec<Result<Reply>>;

struct Request {
    commands: Vec<Cmd>,
    answer: oneshot::Sender<Result<Results>>,
}

/// A connection whose writes can be confirmed.
pub(in crate::store) struct Confirmer {
    needs: Needs,
    requests: mpsc::UnboundedSender<Request>,
}

#[derive(Clone)]
struct Needs {
    durability: Durability,
    patience: Patience,
    replicas: Arc<Mutex<Replicas>>,
    topology: Weak<Topology>,
}

impl Needs {
    fn replicas(&self) -> u32 {
        let is_refused = || self.topology.upgrade().is_none_or(|it| it.is_wait_refused.load(Relaxed));
        let expected = || Some(lock(&self.replicas).expected()).filter(|count| *count > 0 && !is_refused());
        self.durability.replicas.or_else(expected).unwrap_or(0)
    }
}

impl Confirmer {
    /// Counts the replicas. It fails if the server cannot confirm what the user has asked for by name.
    pub(super) async fn start(
        link: &Arc<Link>,
        name: &str,
        topology: &Arc<Topology>,
        patience: Patience,
    ) -> Result<Self> {
        let (durability, replicas) = (topology.durability, topology.replicas_of(&link.address, patience).await);
        let needs = Needs { durability, patience, replicas, topology: Arc::downgrade(topology) };
        let mut task = Task { needs: needs.clone(), name: name.to_owned(), is_marked: false, has_role: true };
        let checks = [
            (durability.replicas > Some(0), command!("WAIT", 0, 0), "`replicas` needs WAIT"),
            (durability.fsync, command!("WAITAOF", 1, 0, 1), "`fsync` needs Redis 7.2, `appendonly yes` and WAITAOF"),
        ];
        for (_, check, need) in checks.into_iter().filter(|(is_needed, ..)| *is_needed) {
            match link.send_one(check, RESPONSE_TIMEOUT).await {
                Err(error) if !error.is_transient() && !is_demoted(&error) => {
                    return Err(StoreError::new(&link.address, Cause::Rejected, format!("{need}: {}", error.message)));
                }
                _ => {}
            }
        }
        // Nothing has been written yet.
        task.count(link).await.map_err(|error| StoreError { cause: Cause::Unreachable, ..error })?;
        let (requests, received) = mpsc::unbounded_channel();
        tokio::spawn(task.run(Arc::downgrade(link), received));
        Ok(Self { needs, requests })
    }

    /// Whether there is nothing to wait for.
    pub(super) fn is_free(&self) -> bool {
        self.needs.replicas() == 0 && !self.needs.durability.fsync
    }

    /// Refuses a write that could only end in doubt.
    pub(super) fn check_replicas(&self, link: &Link) -> Result<()> {
        match self.needs.durability.replicas.and_then(|wanted| Some((wanted, lock(&self.needs.replicas).connected()?)))
        {
            Some((wanted, connected)) if connected < wanted => {
                let problem =
                    format!("it has {connected} replicas, and `replicas` asks for {wanted}; add one, or ask for fewer");
                Err(StoreError::new(&link.address, Cause::Refused("NOREPLICAS".to_owned()), problem))
            }
            _ => Ok(()),
        }
    }

    /// With no commands, it confirms all that the connection has sent before.
    pub(super) async fn send(&self, link: &Link, commands: &Pipeline) -> Result<Results> {
        let (answer, answered) = oneshot::channel();
        _ = self.requests.send(Request { commands: commands.cmd_iter().cloned().collect(), answer });
        answered.await.unwrap_or_else(|_| Err(StoreError::new(&link.address, Cause::Broken, "the connection was lost")))
    }
}

struct Task {
    needs: Needs,
    name: String,
    /// Whether the connection's name ends in [`SHORT_OF_REPLICAS`].
    is_marked: bool,
    has_role: bool,
}

impl Task {
    async fn run(mut self, link: Weak<Link>, mut received: mpsc::UnboundedReceiver<Request>) {
        let (mut requests, mut last_count) = (Vec::new(), 0);
        // Replicas are counted while nothing is written too, or one that has come and gone meanwhile would be missed.
        while timeout(COUNT_INTERVAL / 2, received.recv_many(&mut requests, usize::MAX)).await != Ok(0)
            && let Some(link) = link.upgrade()
        {
            if !link.is_open() {
                let closed = StoreError::new(&link.address, Cause::Unreachable, "the connection was lost");
                requests.drain(..).for_each(|request| _ = request.answer.send(Err(closed.clone())));
                continue;
            }
            // Callers that have just been answered come back one by one, and all but the first would wait for a second round.
            for _ in 0..GATHERING_YIELDS {
                if requests.len() >= last_count {
                    break;
                }
                tokio::task::yield_now().await;
                requests.extend(std::iter::from_fn(|| received.try_recv().ok()));
            }
            last_count = requests.len();
            self.answer(&link, std::mem::take(&mut requests)).await;
            if self.count(&link).await.is_err() {
                link.close();
            }
        }
    }

    async fn answer(&self, link: &Link, mut requests: Vec<Request>) {
        requests.retain(|request| !request.answer.is_closed());
        let (Some(topology), false) = (self.needs.topology.upgrade(), requests.is_empty()) else { return };
        let (wanted, counts) = (self.needs.replicas(), Vec::from_iter(requests.iter().map(|it| it.commands.len())));
        let waits = [
            (wanted > 0).then(|| command!("WAIT", wanted, millis(WAIT))),
            self.needs.durability.fsync.then(|| command!("WAITAOF", 1, 0, millis(WAIT))),
        ];
        let writes = requests.iter_mut().flat_map(|request| std::mem::take(&mut request.commands));
        let commands = pipeline(writes.chain(waits.into_iter().flatten()));
        let sent = tokio::select! {
            biased;
            sent = link.send(&commands, RESPONSE_TIMEOUT + 2 * WAIT), if !commands.is_empty() => sent,
            () = topology.until_replaced(&link.address), if !commands.is_empty() => Err(failed_over(link)),
            else => Ok(Vec::new()),
        };
        let mut results = match sent {
            Ok(results) => results,
            Err(error) => return requests.into_iter().for_each(|it| _ = it.answer.send(Err(error.clone()))),
        };
        let mut waits = results.split_off(counts.iter().sum::<usize>().min(results.len())).into_iter();
        let mut confirmed = Ok(());
        if wanted > 0 {
            confirmed = self.judge(link, &topology, wanted, waits.next().unwrap_or(Ok(Reply::NIL))).await;
        }
        if let Some(answer) = waits.next() {
            let is_saved = answer.is_ok_and(|reply| reply.parts::<1>()[0].number() == Some(1));
            let problem = "its append-only file was not synced in time; check `appendfsync`, and the disk";
            confirmed = confirmed.and(is_saved.then_some(()).ok_or(StoreError::new(
                &link.address,
                Cause::Unconfirmed,
                problem,
            )));
        }
        let mut results = results.into_iter();
        for (request, count) in requests.into_iter().zip(counts) {
            let own =
                results.by_ref().take(count).map(|result| result.and_then(|reply| confirmed.clone().map(|()| reply)));
            _ = request.answer.send(if count > 0 { Ok(own.collect()) } else { confirmed.clone().map(|()| Vec::new()) });
        }
    }

    async fn judge(&self, link: &Link, topology: &Topology, wanted: u32, answer: Result<Reply>) -> Result<()> {
        let (Needs { durability, patience, replicas, .. }, node) = (&self.needs, &link.address);
        let count = match answer {
            Ok(reply) => reply.number().unwrap_or(0),
            Err(error) if error.is_temporary() || is_demoted(&error) => return Err(failed_over(link)),
            Err(error) if durability.replicas.is_some() => {
                return Err(StoreError { cause: Cause::Unconfirmed, ..error });
            }
            Err(error) => {
                note_wait_refused(topology, &error);
                return Ok(());
            }
        };
        if count >= wanted {
            lock(replicas).handle_confirmed(count);
            return Ok(());
        } else if topology.names_another_primary(node).await {
            return Err(failed_over(link));
        }
        let problem = format!("only {count} of its {wanted} replicas have confirmed a write");
        if durability.replicas.is_some() || !lock(replicas).handle_shortfall(count, *patience, Instant::now()) {
            return Err(StoreError::new(node, Cause::Unconfirmed, problem + "; check the others"));
        }
        tracing::warn!(
            "Redis at {node}: {problem}; going on without the others, so a failover to one of those can lose entries"
        );
        Ok(())
    }

    async fn count(&mut self, link: &Link) -> Result<()> {
        let (Needs { durability, replicas, .. }, Some(topology)) = (&self.needs, self.needs.topology.upgrade()) else {
            return Ok(());
        };
        if durability.replicas == Some(0) || topology.is_wait_refused.load(Relaxed) {
            return Ok(());
        }
        let is_due = |interval| !lock(replicas).was_counted_within(interval, Instant::now());
        if self.has_role && is_due(COUNT_INTERVAL / 2) {
            match link.send_one(command!("ROLE"), RESPONSE_TIMEOUT).await {
                Ok(role) => lock(replicas).handle_offsets(offsets_in(role), Instant::now()),
                Err(error) if error.code().is_empty() => return Err(error),
                // Closing the connection for an expired token would leave the writes that are on their way in doubt.
                Err(error) if error.needs_reconnect() => {}
                Err(error) => self.has_role = error.is_temporary(),
            }
        }
        if !self.has_role && is_due(SLOW_COUNT_INTERVAL) {
            // On a connection that has written nothing, this answers at once with the number of replicas.
            let unused = topology.link(&link.address, Peer::Server).await?;
            match unused.send_one(command!("WAIT", 0, 0), RESPONSE_TIMEOUT).await {
                Ok(count) => lock(replicas).handle_count(count.number().unwrap_or(0), Instant::now()),
                Err(error) if error.is_transient() || is_demoted(&error) => {}
                Err(error) => note_wait_refused(&topology, &error),
            }
        }
        let is_short = lock(replicas).are_some_missed(Instant::now());
        if std::mem::replace(&mut self.is_marked, is_short) != is_short {
            let name = [&*self.name, if is_short { SHORT_OF_REPLICAS } else { "" }].concat();
            _ = link.send_one(command!("CLIENT", "SETNAME", name), RESPONSE_TIMEOUT).await;
        }
        Ok(())
    }
}

fn offsets_in(role: Reply) -> Offsets {
    let [_, primary, replicas] = role.parts();
    let replicas = replicas.items().filter_map(|replica| replica.parts::<3>()[2].number());
    Offsets { primary: primary.number().unwrap_or(0), replicas: replicas.collect() }
}

fn is_demoted(error: &StoreError) -> bool {
    error.message.contains("cannot be used with replica")
}

fn failed_over(link: &Link) -> StoreError {
    link.close();
    StoreError::new(
        &link.address,
        Cause::Broken,
        "it has ceased to be the primary, and its successor may lack this write",
    )
}

fn note_wait_refused(topology: &Topology, error: &StoreError) {
    if !topology.is_wait_refused.swap(true, Relaxed) {
        tracing::warn!(
            "{error}; without WAIT, a failover can lose entries that were published. Allow it, or add `?replicas=0` to the URL"
        );
    }
}
