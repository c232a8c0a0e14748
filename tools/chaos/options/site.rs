//! The Redis of a story, one server or a Cluster, as a producer and an operator see it.

use std::sync::Arc;
use std::time::UNIX_EPOCH;

use stream_runtime::Admin;
use stream_runtime::admin::{GroupStatus, KeyWait};
use stream_runtime_suite::raw::{Letter, Raw};
use stream_runtime_suite::topology::Cluster;
use stream_runtime_suite::wait::{SECOND, block_on, until};

/// The ends of the keys that a group which has come to rest may keep for good.
const LASTING_KEYS: &str =
    "orders /3 next :dead :info :turn :sharers :cursors :partitions :forwarded :staging :successes :losses";

/// The ids are given, so a page that is sent twice adds nothing twice.
const ADD: &str = "for at = 1, #ARGV do local words = {} for word in ARGV[at]:gmatch('%S+') do words[#words + 1] = word end \
    local reply = redis.pcall('XADD', KEYS[1], unpack(words)) \
    if type(reply) == 'table' and not reply.err:find('equal or smaller') then return reply end end";

/// A key whose last entry has opened its breaker is remembered for a quarter of an hour. All else ends within minutes.
fn has_only_open_breakers(node: &Raw, key: &str) -> bool {
    let Some(group) = key.strip_suffix(":key_states").or(key.strip_suffix(":key_times")) else { return false };
    let later = (UNIX_EPOCH.elapsed().unwrap() + 600 * SECOND).as_millis();
    let open = node.ask::<u64>(&format!("ZCOUNT {group}:key_times {later} +inf"));
    [format!("HLEN {group}:key_states"), format!("ZCARD {group}:key_times")]
        .iter()
        .all(|it| node.ask::<u64>(it) == open)
}

pub struct Site {
    pub cluster: Option<Arc<Cluster>>,
    nodes: Vec<Raw>,
    admin: Admin,
}

impl Site {
    pub fn new(server: &Raw, is_cluster: bool) -> Self {
        let cluster = is_cluster.then(|| Arc::new(Cluster::start(3, "--cluster-node-timeout 30000")));
        let (url, nodes) = match &cluster {
            Some(cluster) => (cluster.url(), cluster.nodes.iter().map(|node| node.raw.clone()).collect()),
            None => (server.url.clone(), vec![server.clone()]),
        };
        Self { cluster, nodes, admin: block_on(Admin::connect(url)).unwrap() }
    }

    /// `None` while any of its partitions is missing, since its sums would be too low.
    fn group(&self, partitions: Option<u32>) -> Option<GroupStatus> {
        let stream = block_on(self.admin.status("orders")).ok()?;
        let is_whole = |group: &GroupStatus| group.partitions.len() == partitions.unwrap_or(0) as usize;
        stream.groups.into_iter().find(|group| group.error.is_none() && is_whole(group))
    }

    /// Waits for the group, and gives the streams that it reads.
    pub fn streams(&self, partitions: Option<u32>) -> Vec<String> {
        let mut group = None;
        until("the group exists", || {
            group = self.group(partitions);
            group.is_some()
        });
        let of_partitions = group.into_iter().flat_map(|group| group.partitions).map(|partition| partition.stream);
        of_partitions.chain(partitions.is_none().then(|| "orders".to_owned())).collect()
    }

    /// Each entry is its id and its fields, with spaces between them.
    pub fn add(&self, stream: &str, entries: &[String]) {
        let words = Vec::from_iter(["EVAL", ADD, "1", stream].into_iter().chain(entries.iter().map(String::as_str)));
        until("the entries are added", || self.nodes[0].try_words::<()>(&words).is_ok());
    }

    /// Leaves ten entries. Gives the ids of those that were waiting.
    pub fn trim(&self, stream: &str) -> Vec<String> {
        let list = format!("XPENDING {stream} workers - + 100000 _waiting");
        let waiting = self.nodes[0].try_ask::<Vec<(String, String, i64, u64)>>(&list).unwrap_or_default();
        _ = self.nodes[0].try_ask::<()>(&format!("XTRIM {stream} MAXLEN 10"));
        waiting.into_iter().map(|(id, ..)| id).collect()
    }

    /// How many losses the group has on record. Not all can be counted while a slot migrates.
    pub fn losses(&self, partitions: Option<u32>) -> Option<u64> {
        self.group(partitions).filter(|_| self.cluster.is_none()).map(|it| it.lost_unread + it.lost_pending)
    }

    /// A key that has only hopeless entries left looks like one whose service is down, so it takes an operator.
    pub fn close_key_breakers(&self) {
        _ = block_on(async {
            let group = self.admin.group("orders", "workers").await?;
            for waiting in group.waiting_keys().await?.iter().filter(|it| it.reason == KeyWait::BreakerOpen) {
                group.clear_key_limit(&waiting.key).await?;
            }
            Ok::<_, stream_runtime::Error>(())
        });
    }

    pub fn is_drained(&self, partitions: Option<u32>) -> bool {
        self.group(partitions).is_some_and(|it| it.lag + it.pending + it.waiting + it.set_aside + it.staged == 0)
    }

    fn keys(&self) -> impl Iterator<Item = (&Raw, String)> {
        self.nodes.iter().flat_map(|node| node.ask::<Vec<String>>("KEYS *").into_iter().map(move |key| (node, key)))
    }

    /// The keys that should be gone, and will not expire either.
    pub fn leftovers(&self) -> Vec<String> {
        let may_stay = |node: &Raw, key: &str| {
            LASTING_KEYS.split(' ').any(|end| key.ends_with(end))
                || node.ask::<i64>(&format!("PTTL {key}")) != -1
                || has_only_open_breakers(node, key)
        };
        self.keys().filter(|(node, key)| !may_stay(node, key)).map(|(_, key)| key).collect()
    }

    /// The start of what the groups keep, to explain a stall.
    pub fn print_state(&self) {
        for (node, key) in self.keys() {
            let read = match &*node.ask::<String>(&format!("TYPE {key}")) {
                "zset" => format!("ZRANGE {key} 0 7 WITHSCORES"),
                "hash" => format!("HRANDFIELD {key} 12 WITHVALUES"),
                "stream" => format!("XPENDING {key} workers"),
                _ => continue,
            };
            println!("{read}: {:?}", node.try_ask::<redis::Value>(&read).ok());
        }
    }

    pub fn letters(&self) -> Vec<Letter> {
        let streams = self.keys().filter(|(_, key)| key.ends_with(":dead"));
        streams.flat_map(|(node, key)| node.entries(&key)).map(|(_, fields)| Letter(fields)).collect()
    }

    /// The event of each output.
    pub fn outputs(&self) -> Vec<u64> {
        let event = |text: &str| text.split(['a', 'b']).next().unwrap().parse().unwrap();
        self.nodes[0].entries("next").into_iter().map(|(_, fields)| event(&Letter(fields)["text"])).collect()
    }
}
