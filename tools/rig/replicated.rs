//! Primaries with replicas, under a Sentinel or in a Cluster, that fail over on demand.

use redis::Value;

use crate::raw::Raw;
use crate::topology::{Cluster, Node, Sentinel};
use crate::wait::{block_on, until};

pub struct Replicated {
    pub url: String,
    pub nodes: Vec<Node>,
    sentinel: Option<Node>,
}

impl Replicated {
    pub fn with_sentinel(replicas: usize) -> Self {
        let Sentinel { primary, replica, sentinel } = Sentinel::start("");
        sentinel.raw.run("SENTINEL SET main down-after-milliseconds 1000 parallel-syncs 2");
        // By default it learns of a new replica only after 10 s. Redis 6.2 has no such setting.
        _ = sentinel.raw.try_ask::<()>("SENTINEL DEBUG INFO-PERIOD 500");
        let further = format!("--replicaof 127.0.0.1 {}", primary.port);
        let nodes = [primary, replica].into_iter().chain((1..replicas).map(|_| Node::start(&further))).collect();
        let it =
            Self { url: format!("redis+sentinel://127.0.0.1:{}/main", sentinel.port), nodes, sentinel: Some(sentinel) };
        it.mend();
        it
    }

    pub fn cluster() -> Self {
        let cluster = Cluster::start(6, "--cluster-node-timeout 1000 --cluster-replica-validity-factor 0");
        // CLUSTER SLOTS leaves out a replica that has had nothing from its primary yet.
        cluster.nodes[..3].iter().for_each(|primary| primary.raw.run("FLUSHALL"));
        let it = Self { url: cluster.url(), nodes: cluster.nodes, sentinel: None };
        it.mend();
        it
    }

    pub fn primary_of(&self, key: &str) -> usize {
        self.find_primary(key).unwrap()
    }

    fn find_primary(&self, key: &str) -> Option<usize> {
        let Some(sentinel) = &self.sentinel else {
            let serves = |node: &Node| {
                node.raw.connect().is_ok_and(|mut it| redis::cmd("EXISTS").arg(key).exec(&mut it).is_ok())
            };
            return self.nodes.iter().position(serves);
        };
        let (_, port) = sentinel.raw.ask::<(String, u16)>("SENTINEL GET-MASTER-ADDR-BY-NAME main");
        self.nodes.iter().position(|node| node.port == port)
    }

    pub fn raw(&self, key: &str) -> &Raw {
        &self.nodes[self.primary_of(key)].raw
    }

    pub fn replicas_of(&self, primary: usize) -> Vec<&Node> {
        self.nodes.iter().filter(|node| node.raw.info("master_port") == self.nodes[primary].port.to_string()).collect()
    }

    /// Its replicas get nothing more until [`Self::mend`].
    pub fn cut_replication(&self, primary: usize) {
        self.nodes[primary].raw.run("ACL SETUSER default -psync -sync");
        self.nodes[primary].raw.run("CLIENT KILL TYPE replica");
    }

    /// Kills the primary of this key, and starts it again with no data once it has a successor.
    pub fn crash(&mut self, key: &str) {
        let old = self.primary_of(key);
        self.nodes[old].server.stop();
        until("a replica is promoted", || self.find_primary(key).is_some_and(|new| new != old));
        block_on(self.nodes[old].server.restart());
    }

    /// Promotes a replica while the primary of this key goes on.
    pub fn promote(&self, key: &str) {
        let old = self.primary_of(key);
        let replica = self.replicas_of(old)[0];
        match &self.sentinel {
            Some(sentinel) => until("Sentinel begins", || sentinel.raw.try_ask::<()>("SENTINEL FAILOVER main").is_ok()),
            None if replica.raw.info("master_link_status") == "up" => replica.raw.run("CLUSTER FAILOVER"),
            None => replica.raw.run("CLUSTER FAILOVER TAKEOVER"),
        }
        until("a replica is promoted", || self.find_primary(key).is_some_and(|new| new != old));
    }

    /// Returns once every replica is in step, and could be promoted.
    pub fn mend(&self) {
        for node in &self.nodes {
            // Sentinel closes every connection to a node that it reconfigures.
            for line in ["ACL SETUSER default +@all", "CONFIG SET repl-diskless-sync-delay 0"] {
                until(line, || node.raw.try_ask::<()>(line).is_ok());
            }
        }
        let replicas = if self.sentinel.is_some() { self.nodes.len() - 1 } else { 3 };
        until("the replicas are in step", || {
            self.nodes.iter().filter(|node| node.raw.info("master_link_status") == "up").count() == replicas
                && self
                    .sentinel
                    .as_ref()
                    .map_or_else(|| self.cluster_agrees(), |sentinel| self.sentinel_agrees(sentinel))
                || self.demote_old_primary()
        });
    }

    /// Sentinel would do so too, after 8 s. Returns false.
    fn demote_old_primary(&self) -> bool {
        let primary = self.sentinel.as_ref().map(|_| self.nodes[self.primary_of("")].port);
        for (node, primary) in self.nodes.iter().filter_map(|node| Some((node, primary.filter(|it| *it != node.port)?)))
        {
            _ = node.raw.try_ask::<Value>(&format!("REPLICAOF 127.0.0.1 {primary}"));
        }
        false
    }

    fn sentinel_agrees(&self, sentinel: &Node) -> bool {
        let known = sentinel.raw.ask::<Vec<Vec<String>>>("SENTINEL REPLICAS main").concat();
        let count = |pair: [&str; 2]| known.windows(2).filter(|it| **it == pair).count();
        let is_calm =
            sentinel.raw.ask::<Vec<String>>("SENTINEL MASTER main").windows(2).any(|it| it == ["flags", "master"]);
        let primary = self.nodes[self.primary_of("")].port.to_string();
        let pairs = [["flags", "slave"], ["master-link-status", "ok"], ["master-port", &primary]];
        is_calm && pairs.map(count) == [self.nodes.len() - 1; 3]
    }

    fn cluster_agrees(&self) -> bool {
        self.nodes.iter().all(|node| {
            let known = node.raw.ask::<String>("CLUSTER NODES");
            node.raw.ask::<Vec<Vec<Value>>>("CLUSTER SLOTS").iter().all(|range| range.len() == 4)
                && known.matches("slave").count() == 3
                && !known.contains("fail")
                && node.raw.ask::<String>("CLUSTER INFO").contains("state:ok")
        })
    }
}
