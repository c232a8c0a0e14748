use stream_runtime_suite::mirror;
use stream_runtime_suite::topology::{Cluster, Sentinel};

use crate::prelude::*;

/// Where a resync waits, and where it fails, while these files are missing.
#[derive(Clone, Default)]
struct Gates {
    wait: Option<String>,
    fail: Option<String>,
}

#[channel_handler(channel = "news")]
async fn hear(
    notice: Notice<i64>,
    delivery: Delivery,
    gates: State<Gates>,
    witness: State<Witness>,
) -> Result<(), String> {
    witness.journal.note(Note::Line(format!("heard {notice:?} on {}", delivery.channel())));
    let is_shut = |gate: &Option<String>| gate.as_ref().is_some_and(|gate| !std::path::Path::new(gate).exists());
    while notice == Notice::Resync && is_shut(&gates.wait) {
        tokio::time::sleep(ms(5)).await;
    }
    if notice == Notice::Message(-1) || is_shut(&gates.fail) { Err("no".to_owned()) } else { Ok(()) }
}

fn listening(url: &str, journal: &Journal, gates: Gates, change: impl FnOnce(Options) -> Options) -> Builder {
    Setup::new(url.to_owned(), "a").bare(url, journal).state(gates).register_with(hear, change)
}

fn listen(rig: &Rig, gates: Gates, change: impl FnOnce(Options) -> Options) -> Running {
    let worker = Running::start(listening(&rig.server.url(), &rig.journal, gates, change));
    rig.until_line("heard Resync");
    worker
}

/// Such as "R 1 2" for a resync and two messages.
fn heard(journal: &Journal) -> String {
    let word = |line: &String| line.split(['(', ')']).nth(1).unwrap_or("R").to_owned();
    journal.lines("heard ").iter().map(word).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn expect(journal: &Journal, worker: &Running, story: &str) {
    until(story, || heard(journal).len() >= story.len() && worker.status().synced);
    assert_eq!(heard(journal), story);
}

#[test]
fn a_resync_comes_first_and_what_arrives_meanwhile_follows_in_order() {
    let rig = Rig::start();
    let worker = listen(&rig, Gates { wait: Some(rig.gate("go")), fail: None }, same);
    (1..=3).for_each(|n| assert_eq!(rig.count(&format!("PUBLISH news {n}")), 1));
    until("they are buffered", || worker.status().held == 4);
    let status = worker.status();
    assert!(status.connected && status.subscribed && !status.synced && !worker.handle.is_ready());
    rig.open("go");
    expect(&rig.journal, &worker, "R 1 2 3");
    assert!(worker.handle.is_ready());
}

#[test]
fn a_change_during_a_disconnection_is_seen_by_the_resync() {
    let rig = Rig::start();
    let worker = Running::start(mirror::builder(&rig.setup("a"), &rig.journal)).ready();
    rig.run("ACL SETUSER default -subscribe");
    rig.run("CLIENT KILL TYPE pubsub");
    until("it is cut off", || worker.status().last_error.is_some_and(|error| error.contains("NOPERM")));
    throughout(ms(300), "there is no resync without a subscription", || rig.journal.lines("holds").len() == 1);
    assert!(!worker.status().subscribed && !worker.status().synced);
    rig.run("HSET source key 7");
    rig.run("ACL SETUSER default +subscribe");
    rig.until_line("a holds 7.");
}

#[test]
fn a_failed_resync_is_retried_with_backoff() {
    let rig = Rig::start();
    let (started, worker) = (Instant::now(), listen(&rig, Gates { wait: None, fail: Some(rig.gate("go")) }, same));
    rig.run("PUBLISH news 1");
    until("the fourth failure", || rig.journal.lines("Failed").len() == 4);
    assert!(started.elapsed() > ms(500) && rig.journal.has("Alert"));
    rig.open("go");
    expect(&rig.journal, &worker, "R R R R R 1");
}

#[test]
fn a_failed_or_undecodable_message_leads_to_one_more_resync() {
    let rig = Rig::start();
    let worker = listen(&rig, Gates::default(), same);
    ["1", "-1", "2", "oops", "3"].iter().for_each(|message| rig.run(&format!("PUBLISH news {message}")));
    expect(&rig.journal, &worker, "R 1 -1 R 2 R 3");
}

#[test]
fn an_overflow_leads_to_one_more_resync() {
    let rig = Rig::start();
    let worker = listen(&rig, Gates { wait: Some(rig.gate("go")), fail: None }, |options| options.buffer(3));
    (1..=7).for_each(|n| rig.run(&format!("PUBLISH news {n}")));
    until("it has overflowed twice", || {
        rig.journal.has("Overflowed") && worker.status().held == 2 && {
            rig.journal.lines("Overflowed { dropped: 3 }").len() == 2 || rig.journal.has("dropped: 6")
        }
    });
    rig.open("go");
    expect(&rig.journal, &worker, "R R 7");
}

#[test]
fn a_silently_dead_socket_leads_to_a_resync_and_a_quiet_one_does_not() {
    let rig = Rig::start();
    let proxy = Proxy::to(rig.server.port());
    let worker = Running::start(listening(&proxy.url(), &rig.journal, Gates::default(), same)).ready();
    until("it has pinged twice", || rig.info("cmdstat_ping").starts_with("calls=2"));
    expect(&rig.journal, &worker, "R");
    proxy.freeze();
    expect(&rig.journal, &worker, "R R");
}

#[test]
fn a_prefix_keeps_environments_apart_and_a_pattern_tells_the_channel() {
    let rig = Rig::start();
    let builder = listening(&rig.server.url(), &rig.journal, Gates::default(), |options| options.pattern("news.*"));
    let worker = Running::start(builder.channel_prefix("[test]*:")).ready();
    for (prefix, n) in [("", 1), ("t:", 2), ("[test]*:", 3)] {
        block_on(rig.publisher().channel_prefix(prefix).notify("news.oslo", &n)).unwrap();
    }
    expect(&rig.journal, &worker, "R 3");
    assert_eq!(rig.journal.lines("heard"), ["heard Resync on news.*", "heard Message(3) on news.oslo"]);
}

#[test]
fn a_sharded_channel_follows_its_slot_or_says_that_the_server_is_too_old() {
    let (cluster, journal) = (Cluster::start(3, ""), Journal::default());
    let publisher = block_on(Publisher::connect(cluster.url())).unwrap();
    let worker = Running::start(listening(&cluster.url(), &journal, Gates::default(), Options::sharded));
    if cluster.nodes[0].raw.info("redis_version").starts_with("6.") {
        until("it says why", || journal.has("need Redis 7"));
        return assert_has(block_on(publisher.notify_sharded("news", &1)).unwrap_err(), &["need Redis 7"]);
    }
    expect(&journal, &worker, "R");
    let from = cluster.home("news");
    cluster.migrate("news", from, (from + 1) % 3, || {});
    expect(&journal, &worker, "R R");
    block_on(publisher.notify_sharded("news", &1)).unwrap();
    expect(&journal, &worker, "R R 1");
}

#[test]
fn every_way_to_consume_follows_a_sentinel_failover_and_works_on_a_cluster() {
    let (mut set, cluster) = (Sentinel::start(""), Cluster::start(3, ""));
    for url in [set.url(), cluster.url()] {
        let (journal, publisher) = (Journal::default(), block_on(Publisher::connect(&url)).unwrap());
        let builder = listening(&url, &journal, Gates::default(), same).register_with(work, Options::noack);
        let worker = Running::start(builder.register_with(work, |options| options.cursor("ordered"))).ready();
        let mut story = "R 1";
        if url.contains("sentinel") {
            set.primary.until_replicated(&set.replica);
            set.primary.server.stop();
            expect(&journal, &worker, "R R");
            story = "R R 1";
        }
        until("it is published", || block_on(publisher.publish("orders", &Task::numbered(1))).is_ok());
        block_on(publisher.notify("news", &1)).unwrap();
        expect(&journal, &worker, story);
        until("both have run", || journal.successes() == [1, 1]);
    }
}
