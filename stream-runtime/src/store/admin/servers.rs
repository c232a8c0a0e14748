//! The primaries themselves, and the streams on them.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use redis::Cmd;

use crate::store::connect::confirm::SHORT_OF_REPLICAS;
use crate::store::connect::link::{only, pipeline};
use crate::store::connect::url::Address;
use crate::store::keys::{SCHEDULED, ScheduleKeys};
use crate::store::reply::{Reply, command};
use crate::store::{Cause, Result, Store, StoreError};

/// A server's settings. Each is `None` if the server does not reveal it.
pub(crate) struct ServerFacts {
    pub(crate) address: String,
    pub(crate) appends: Option<bool>,
    pub(crate) snapshots: Option<bool>,
    pub(crate) eviction: Option<String>,
    /// Its `appendfsync`.
    pub(crate) syncs: Option<String>,
    pub(crate) replication: Option<Replication>,
}

pub(crate) struct Replication {
    /// For each replica: whether it is in step.
    pub(crate) replicas: Vec<bool>,
    pub(crate) had_replicas: bool,
    pub(crate) allows_wait: bool,
    /// Whether a publisher says that it goes on without a replica.
    pub(crate) is_one_missed: bool,
}

#[derive(Default)]
pub(crate) struct FoundStreams {
    pub(crate) names: BTreeSet<String>,
    /// Streams whose names are not UTF-8, each with its length, since no later command can name them.
    pub(crate) not_utf8: BTreeMap<Vec<u8>, u64>,
    pub(crate) truncated: bool,
    /// One for each node that could not be searched.
    pub(crate) errors: Vec<StoreError>,
}

impl Store {
    async fn ask_node(&self, node: &Address, command: Cmd) -> Result<Reply> {
        only(self.send(node, &pipeline([command])).await?)
    }

    /// Managed servers forbid or rename some commands.
    async fn ask_if_allowed(&self, node: &Address, command: Cmd) -> Result<Reply> {
        match self.ask_node(node, command).await {
            Err(error) if matches!(error.cause, Cause::Refused(_)) && !error.is_temporary() => Ok(Reply::NIL),
            answer => answer,
        }
    }

    /// Leaves out the nodes that do not answer, which the search for streams reports.
    pub(crate) async fn servers(&self) -> Result<Vec<ServerFacts>> {
        let nodes = self.primaries().await?;
        Ok(join_all(nodes.iter().map(|node| self.server(node))).await.into_iter().flatten().collect())
    }

    async fn server(&self, node: &Address) -> Result<ServerFacts> {
        let info = self.ask_if_allowed(node, command!("INFO")).await?.text();
        let value = |name| info.lines().find_map(|line| line.strip_prefix(name));
        let [_, save] = self.ask_if_allowed(node, command!("CONFIG", "GET", "save")).await?.parts();
        let [_, syncs] = self.ask_if_allowed(node, command!("CONFIG", "GET", "appendfsync")).await?.parts();
        let replicas = Vec::from_iter(
            info.lines().filter(|line| line.starts_with("slave") && line.contains(",lag=")).map(is_in_step),
        );
        let (mut allows_wait, mut is_one_missed) = (true, false);
        if !replicas.is_empty() {
            allows_wait = !self.ask_if_allowed(node, command!("WAIT", 0, 0)).await?.is_nil();
            let clients = self.ask_if_allowed(node, command!("CLIENT", "LIST", "TYPE", "normal")).await?;
            is_one_missed = clients.text().contains(SHORT_OF_REPLICAS);
        }
        Ok(ServerFacts {
            syncs: syncs.read(),
            replication: value("repl_backlog_active:").map(|active| Replication {
                replicas,
                had_replicas: active == "1",
                allows_wait,
                is_one_missed,
            }),
            address: node.to_string(),
            appends: value("aof_enabled:").map(|enabled| enabled == "1"),
            snapshots: (!save.is_nil()).then(|| !save.text().is_empty()),
            eviction: value("maxmemory_policy:").map(str::to_owned),
        })
    }

    /// The first `most` streams by name, among those with our prefix. It fails only if no node can be searched.
    pub(crate) async fn streams(&self, most: usize) -> Result<FoundStreams> {
        let (mut found, nodes) = (FoundStreams::default(), self.primaries().await?);
        for node in &nodes {
            let searched = self.search(node, most, &mut found).await;
            found.errors.extend(searched.err());
        }
        match found.errors.first().filter(|_| found.errors.len() == nodes.len()) {
            Some(error) => Err(error.clone()),
            None => Ok(found),
        }
    }

    async fn search(&self, node: &Address, most: usize, found: &mut FoundStreams) -> Result<()> {
        // A stream that does not exist yet may have scheduled messages or a cron.
        for (kind, pattern) in [(Some(("TYPE", "stream")), None), (None, Some(("MATCH", format!("*{SCHEDULED}*"))))] {
            let mut position = Some(0);
            while let Some(from) = position {
                let [next, keys] =
                    self.ask_node(node, command!("SCAN", from, "COUNT", 2000, &pattern, kind)).await?.parts();
                for key in keys.items().filter_map(Reply::read::<bytes::Bytes>) {
                    if let Ok(name) = str::from_utf8(&key) {
                        let stream = if pattern.is_some() { ScheduleKeys::stream_of(name) } else { Some(name) };
                        found.names.extend(stream.filter(|it| self.prefix().strip(it).is_some()).map(str::to_owned));
                    } else if pattern.is_some() || !key.starts_with(self.prefix().as_str().as_bytes()) {
                        continue;
                    } else if found.not_utf8.len() < most {
                        let length = self.ask_if_allowed(node, command!("XLEN", &key[..])).await?.number().unwrap_or(0);
                        found.not_utf8.insert(key.to_vec(), length);
                    } else {
                        found.truncated = true;
                    }
                }
                while found.names.len() > most {
                    found.truncated |= found.names.pop_last().is_some();
                }
                position = next.number::<u64>().filter(|next| *next != 0);
            }
        }
        Ok(())
    }
}

/// Takes a replica's line of `INFO`. A replica answers each second.
fn is_in_step(line: &str) -> bool {
    let value = |name| line.split(',').find_map(|pair| pair.strip_prefix(name));
    value("state=") == Some("online") && value("lag=").and_then(|lag| lag.parse().ok()).is_some_and(|lag: u64| lag <= 2)
}
