use stream_runtime_suite::topology::{Cluster, Node, Sentinel};

use crate::prelude::*;

struct Flow {
    journal: Journal,
    publisher: Publisher,
    worker: Running,
}

impl Flow {
    fn start(url: String) -> Self {
        let (journal, publisher) = (Journal::default(), block_on(Publisher::connect(&url)).unwrap());
        let setup = Setup { idle: 3 * SECOND, ..Setup::new(url, "a") };
        Self { worker: Running::start(setup.builder(&journal)).ready(), journal, publisher }
    }

    /// Each fails once. An error may leave it in doubt, and then it is sent again.
    fn publish(&self, n: u64, gate: Option<String>) {
        let task = Task { fail: Some(1), gate: gate.map(Into::into), ..Task::numbered(n) };
        until("it is published", || block_on(self.publisher.publish("orders", &task)).is_ok());
    }

    #[track_caller]
    fn expect(&self, count: u64, node: &Node) {
        let all_have_run = || (0..count).all(|n| self.journal.successes().contains(&n));
        until("all have run", || all_have_run() && node.raw.is_settled() && self.worker.handle.is_ready());
    }
}

/// One entry is running, and more are unread, when the primary dies.
fn fail_over(url: String, primary: &mut Node, replica: &Node) {
    let (flow, folder) = (Flow::start(url), tempfile::tempdir().unwrap());
    let gate = folder.path().join("go");
    (0..40).for_each(|n| flow.publish(n, Some(gate.display().to_string())));
    until("some are running", || flow.worker.status().running == 16);
    primary.until_replicated(replica);
    primary.server.stop();
    std::fs::write(gate, "").unwrap();
    flow.publish(40, None);
    flow.expect(41, replica);
    assert_eq!(flow.journal.runs_of(0).len(), 2);
}

#[test]
fn a_sentinel_failover_loses_nothing_that_was_replicated() {
    let mut set = Sentinel::start("");
    fail_over(set.url(), &mut set.primary, &set.replica);
}

#[test]
fn a_planned_sentinel_failover_is_followed() {
    let set = Sentinel::start("");
    let flow = Flow::start(set.url());
    flow.publish(0, None);
    flow.expect(1, &set.primary);
    begin_planned_failover(&set);
    until("the primary is demoted", || set.primary.raw.info("role") == "slave");
    flow.publish(1, None);
    flow.expect(2, &set.replica);
    assert_has(crate::streamctl::at(&set.url(), "status"), &["orders: length 2"]);
}

fn begin_planned_failover(set: &Sentinel) {
    set.primary.until_replicated(&set.replica);
    until("the failover starts", || set.sentinel.raw.try_ask::<()>("SENTINEL FAILOVER main").is_ok());
}

#[test]
fn a_publisher_that_was_idle_through_a_failover_notifies_on_the_new_primary() {
    let set = Sentinel::start("");
    let publisher = block_on(Publisher::connect(set.url())).unwrap();
    begin_planned_failover(&set);
    until("the primary is demoted", || set.primary.raw.info("role") == "slave");
    let mut connection = set.replica.raw.connect().unwrap();
    let mut listener = connection.as_pubsub();
    listener.subscribe("news").unwrap();
    listener.set_read_timeout(Some(5 * SECOND)).unwrap();
    block_on(publisher.notify("news", &7)).unwrap();
    assert_eq!(listener.get_message().unwrap().get_payload_bytes(), b"7");
}

#[test]
fn under_load_a_planned_failover_is_followed_at_once_and_loses_nothing_that_was_confirmed() {
    let set = Sentinel::start("");
    let (flow, mut confirmed, mut n) = (Flow::start(set.url()), Vec::new(), 0);
    begin_planned_failover(&set);
    until("entries arrive on the new primary", || {
        n += 1;
        let is_promoted = set.replica.raw.info("role") == "master";
        match block_on(flow.publisher.publish("orders", &Task::numbered(n))) {
            Ok(_) => confirmed.push(n.to_string()),
            Err(error) => assert!(error.is_transient() && error.may_have_been_published(), "{error}"),
        }
        is_promoted && set.replica.raw.entries("orders").last().is_some_and(|last| last.1[0].1 == n.to_string())
    });
    let kept = Vec::from_iter(set.replica.raw.entries("orders").into_iter().map(|(_, fields)| fields[0].1.clone()));
    assert!(confirmed.iter().all(|n| kept.contains(n)), "{confirmed:?} {kept:?}");
    within(SECOND + SLACK, "the worker has followed", || flow.journal.successes().contains(&n));
}

#[test]
fn a_cluster_failover_loses_nothing_that_was_replicated() {
    let mut cluster = Cluster::start(6, "");
    let (home, url) = (cluster.home("orders"), cluster.url());
    let (primaries, replicas) = cluster.nodes.split_at_mut(3);
    fail_over(url, &mut primaries[home], &replicas[home]);
}

#[test]
fn a_slot_that_migrates_is_followed_and_nothing_runs_twice() {
    let cluster = Cluster::start(3, "");
    let (flow, from, mut sent) = (Flow::start(cluster.url()), cluster.home("orders"), 0);
    let mut publish = || {
        (sent..sent + 20).for_each(|n| flow.publish(n, None));
        sent += 20;
    };
    cluster.migrate("orders", from, (from + 1) % 3, &mut publish);
    publish();
    flow.expect(sent, &cluster.nodes[from]);
    assert_eq!(flow.journal.successes(), Vec::from_iter(0..sent));
}

#[test]
fn any_stream_or_group_name_works_on_a_cluster() {
    let (cluster, journal) = (Cluster::start(3, ""), Journal::default());
    let (setup, publisher) = (Setup::new(cluster.url(), "a"), block_on(Publisher::connect(cluster.url())).unwrap());
    let names = ["streams", "{orders}", "orders", "a{}b", "a}b", "x{t}y", "订单 \r\n'\"", "STREAMS"];
    let mut builder = setup.bare(&setup.url, &journal).consumer_name("streams");
    for name in names {
        let tasks = [1, 9].map(|fail| Task { fail: Some(fail), ..Task::numbered(fail.into()) });
        block_on(publisher.publish_all(name, tasks)).unwrap();
        builder = builder.register_with(work, |options| setup.options(options).stream(name).group(name).max_retries(1));
    }
    Rig::drain_with(builder);
    assert_eq!((journal.successes(), journal.lines("DeadLettered").len()), (vec![1; 8], 8));

    let admin = block_on(Admin::connect(cluster.url())).unwrap();
    let found = block_on(admin.overview()).unwrap().streams;
    assert_eq!(Vec::from_iter(found.iter().map(|stream| stream.groups[0].dead)), [1; 8]);
    for name in names {
        assert_eq!(block_on(async { admin.group(name, name).await?.replay(&Filter::all(), drop).await }).unwrap(), 1);
        assert_eq!(block_on(admin.trim(name, Retention::new().max_length(0))).unwrap().removed, 2);
    }
    assert_eq!(block_on(admin.doctor()).unwrap().iter().filter(|it| it.kind == "persistence").count(), 3);
}

#[test]
fn the_wrong_kind_of_url_says_which_to_use() {
    let (node, rig) = (Cluster::start(3, ""), Rig::start());
    let elsewhere = &node.nodes[(node.home("orders") + 1) % 3];
    let publisher = block_on(Publisher::connect(elsewhere.server.url())).unwrap();
    assert_has(block_on(publisher.publish("orders", &Task::numbered(1))).unwrap_err(), &["redis+cluster://"]);
    for (scheme, path, cause) in [("cluster", "", "no Cluster node"), ("sentinel", "/main", "no Sentinel")] {
        let url = format!("redis+{scheme}://127.0.0.1:{}{path}", rig.server.port());
        assert_has(block_on(Publisher::connect(url)).unwrap_err(), &[cause]);
    }
}
