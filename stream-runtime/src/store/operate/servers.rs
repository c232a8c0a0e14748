//! The primaries themselves, and the streams on them.

use std::collections::BTreeSet;

use redis::Cmd;

use crate::store::link::{only, pipeline};
use crate::store::reply::{Reply, command};
use crate::store::url::Address;
use crate::store::{Cause, Result, Store};

/// Each is `None` where the server does not tell.
pub(crate) struct ServerFacts {
    pub(crate) address: String,
    pub(crate) appends: Option<bool>,
    pub(crate) snapshots: Option<bool>,
    pub(crate) eviction: Option<String>,
}

impl Store {
    async fn ask(&self, node: &Address, command: Cmd) -> Result<Reply> {
        only(self.send(node, &pipeline([command])).await?)
    }

    /// Managed servers forbid or rename some commands.
    async fn ask_if_allowed(&self, node: &Address, command: Cmd) -> Result<Reply> {
        match self.ask(node, command).await {
            Err(error) if matches!(error.cause, Cause::Refused(_)) && !error.is_passing() => Ok(Reply::NIL),
            answer => answer,
        }
    }

    pub(crate) async fn servers(&self) -> Result<Vec<ServerFacts>> {
        let mut servers = Vec::new();
        for node in self.primaries().await? {
            let info = self.ask_if_allowed(&node, command!("INFO")).await?.text();
            let value = |name| info.lines().find_map(|line| line.strip_prefix(name));
            let [_, save] = self.ask_if_allowed(&node, command!("CONFIG", "GET", "save")).await?.parts();
            servers.push(ServerFacts {
                address: node.to_string(),
                appends: value("aof_enabled:").map(|enabled| enabled == "1"),
                snapshots: (!save.is_nil()).then(|| !save.bytes().is_empty()),
                eviction: value("maxmemory_policy:").map(str::to_owned),
            });
        }
        Ok(servers)
    }

    /// The first `most` streams by name, and whether there are more.
    pub(crate) async fn streams(&self, most: usize) -> Result<(Vec<String>, bool)> {
        let (mut names, mut more) = (BTreeSet::new(), false);
        for node in self.primaries().await? {
            let mut position = Some(0);
            while let Some(from) = position {
                let [next, keys] =
                    self.ask(&node, command!("SCAN", from, "COUNT", 2000, "TYPE", "stream")).await?.parts();
                names.extend(keys.items().map(|key| key.text()));
                while names.len() > most {
                    more |= names.pop_last().is_some();
                }
                position = next.number().filter(|next| *next != 0);
            }
        }
        Ok((names.into_iter().collect(), more))
    }
}
