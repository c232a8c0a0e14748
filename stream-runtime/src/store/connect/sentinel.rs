//! Follows a failover as soon as a Sentinel knows of it.
//!
//! In a planned failover the old primary goes on taking writes for about 10 s, and then drops them all. So waiting for
//! an error from it is too late.

use std::sync::Weak;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};

use super::dial::{CONNECT_TIMEOUT, Peer};
use super::link::Link;
use super::topology::{Topology, wrong_kind_of_node};
use super::url::Address;
use crate::store::reply::{Flat, Reply, command};
use crate::store::{Cause, Result, StoreError};

/// How often a Sentinel is asked anyway, in case an announcement was missed or an ACL denies it.
const POLL: Duration = Duration::from_secs(1);

pub(in crate::store) async fn primary_named_by(link: &Link, sentinel: &Address, name: &str) -> Result<Address> {
    let answer = link.send_one(command!("SENTINEL", "get-master-addr-by-name", name), CONNECT_TIMEOUT).await;
    let [host, port] = answer.map_err(|error| wrong_kind_of_node(error, "Sentinel"))?.parts();
    let Some(port) = port.number::<u64>().and_then(|port| u16::try_from(port).ok()) else {
        let problem = format!("this Sentinel knows no primary named `{name}`; check the name in the URL");
        return Err(StoreError::new(sentinel, Cause::Rejected, problem));
    };
    Ok(sentinel.neighbour(&host.text(), port))
}

/// The replicas that a Sentinel could promote, or 0 if it does not tell.
pub(super) async fn count_replicas(link: &Link, name: &str) -> u32 {
    let answer = link.send_one(command!("SENTINEL", "REPLICAS", name), CONNECT_TIMEOUT).await;
    let replicas = answer.into_iter().flat_map(Reply::items).filter_map(Reply::read::<Flat<(String, String)>>);
    let has = |Flat(fields): &Flat<(String, String)>, name| fields.iter().any(|it| it.0 == name && it.1 == "slave");
    replicas.filter(|replica| has(replica, "flags") && has(replica, "role-reported")).count() as u32
}

/// Where `ROLE` is missing or forbidden, as on some hosted services, Sentinel's answer is trusted.
pub(in crate::store) async fn check_is_primary(link: &Link, node: &Address) -> Result<()> {
    let problem = match link.send_one(command!("ROLE"), CONNECT_TIMEOUT).await.map(|reply| reply.parts()) {
        Ok([role]) if role.text() == "master" => return Ok(()),
        Ok(_) => "Sentinel names it, but it is not the primary".to_owned(),
        Err(error) if matches!(error.code(), "ERR" | "NOPERM") => return Ok(()),
        Err(error) => error.message,
    };
    Err(StoreError::new(node, Cause::Unreachable, problem))
}

/// Only a change in a Sentinel's own answer counts, so that one which lags behind cannot send us back.
pub(in crate::store) struct Watcher {
    pub(in crate::store) topology: Weak<Topology>,
    pub(in crate::store) sentinel: Address,
    pub(in crate::store) name: String,
    pub(in crate::store) last_answer: Option<Address>,
}

impl Watcher {
    /// Ends once the topology is dropped. It reports no errors, since the commands that need the primary do.
    pub(in crate::store) async fn run(mut self) {
        while self.topology.strong_count() > 0 {
            self.watch_until_disconnected().await;
            sleep(POLL).await;
        }
    }

    async fn watch_until_disconnected(&mut self) -> Option<()> {
        let topology = self.topology.upgrade()?;
        let mut announcements =
            topology.dialer.dial(&self.sentinel, Peer::Sentinel, "stream-runtime:failovers").await.ok()?;
        let subscribe = command!("SUBSCRIBE", "+promoted-slave", "+switch-master");
        announcements.write_all(&subscribe.get_packed_command()).await.and(announcements.flush().await).ok()?;
        let questions = topology.link(&self.sentinel, Peer::Sentinel).await.ok()?;
        drop(topology);
        loop {
            let answer = primary_named_by(&questions, &self.sentinel, &self.name).await.ok()?;
            let topology = self.topology.upgrade()?;
            let is_news = *self.last_answer.get_or_insert_with(|| answer.clone()) != answer;
            if is_news && topology.follow(&questions, &answer).await.is_ok() {
                self.last_answer = Some(answer);
            }
            drop(topology);
            // An announcement only wakes us to ask, so its text does not matter.
            if let Ok(Ok(0) | Err(_)) = timeout(POLL, announcements.read(&mut [0; 1024])).await {
                return None;
            }
        }
    }
}
