//! A failover loses nothing that was called safe.

use sqlx::SqlitePool;
use stream_runtime::sql;
use stream_runtime_suite::replicated::Replicated;
use stream_runtime_suite::topology::Node;

use crate::prelude::*;

/// A primary and its replica, with nobody to promote it.
fn pair() -> (Node, Node) {
    let primary = Node::start("--repl-diskless-sync-delay 0");
    let replica = Node::start(&format!("--replicaof 127.0.0.1 {}", primary.port));
    primary.until_replicated(&replica);
    until("the primary counts it", || primary.raw.count("WAIT 1 100") == 1);
    (primary, replica)
}

fn connect(url: impl Into<ConnectOptions>) -> Publisher {
    block_on(Publisher::connect(url)).unwrap()
}

fn publish(publisher: &Publisher, n: u64) -> Result<EntryId, Error> {
    block_on(publisher.publish("orders", &Task::numbered(n)))
}

fn failover_finding(node: &Node) -> (Severity, String) {
    let findings = block_on(block_on(Admin::connect(node.server.url())).unwrap().doctor()).unwrap();
    findings.into_iter().find(|it| it.kind == "failover").map(|it| (it.severity, it.problem)).unwrap()
}

#[test]
fn a_publish_returns_only_once_the_replica_has_it() {
    let (primary, replica) = pair();
    let (publisher, message) = (connect(primary.server.url()), || Message::new().field("n", "1"));
    let calls: [(&dyn Fn() -> Result<(), Error>, _); 3] = [
        (&|| publish(&publisher, 1).map(drop), "XLEN orders"),
        (&|| block_on(publisher.dedupe(SECOND).send("once", message())).map(drop), "XLEN once"),
        (&|| block_on(publisher.schedule("later", "k", 60 * SECOND, message())), "ZCARD {later}:scheduled"),
    ];
    for (call, count) in calls {
        replica.raw.run("CLIENT PAUSE 300 WRITE");
        primary.raw.run("CLIENT KILL TYPE replica");
        call().unwrap();
        assert_eq!(replica.raw.count(count), 1, "{count}");
    }
    assert_eq!(failover_finding(&primary).0, Severity::Info);
}

#[test]
fn a_replica_that_goes_away_stalls_a_publisher_once_and_fails_nothing() {
    let (primary, mut replica) = pair();
    let publisher = connect(primary.server.url());
    replica.server.stop();
    let waits = || primary.raw.info("cmdstat_wait");
    let started = Instant::now();
    publish(&publisher, 0).unwrap();
    assert!((2 * SECOND..6 * SECOND).contains(&started.elapsed()), "{:?}", started.elapsed());
    let after_the_first = waits();
    (1..50).for_each(|n| _ = publish(&publisher, n).unwrap());
    assert_eq!((waits(), primary.raw.count("XLEN orders")), (after_the_first, 50));
    assert_eq!(failover_finding(&primary).0, Severity::Warning);

    block_on(replica.server.restart());
    let before = waits();
    until("the replica is waited for again", || publish(&publisher, 50).is_ok() && waits() != before);
}

#[test]
fn doctor_knows_of_one_replica_of_two_that_publishers_go_on_without() {
    let mut site = Replicated::with_sentinel(2);
    let publisher = connect(&site.url);
    site.nodes[2].server.stop();
    publish(&publisher, 0).unwrap();
    until("doctor says so", || failover_finding(&site.nodes[0]).1.contains("a replica has gone"));
}

#[test]
fn a_number_of_replicas_is_met_or_the_publish_fails() {
    let (primary, replica) = pair();
    let strict = connect(ConnectOptions::new(primary.server.url()).replicas(1));
    publish(&strict, 0).unwrap();
    replica.raw.run("CLIENT PAUSE 4000 ALL");
    let error = publish(&strict, 1).unwrap_err();
    assert!(error.is_transient() && error.may_have_been_published(), "{error}");
    publish(&connect(primary.server.url() + "?replicas=0"), 2).unwrap();
    let error = publish(&connect(primary.server.url() + "?replicas=2"), 3).unwrap_err();
    assert!(!error.may_have_been_published() && error.to_string().contains("asks for 2"), "{error}");
    assert_eq!(primary.raw.count("XLEN orders"), 3);
}

#[test]
fn where_wait_is_refused_only_auto_goes_on() {
    for denied in ["-wait", "-wait -role"] {
        let (primary, _replica) = pair();
        primary.raw.run(&format!("ACL SETUSER default {denied}"));
        let publisher = connect(primary.server.url());
        (0..3).for_each(|n| _ = publish(&publisher, n).unwrap());
        assert!(primary.raw.info("errorstat_NOPERM").len() < "count=10".len());
        assert!(failover_finding(&primary).1.contains("refuses WAIT"));
        let error = block_on(Publisher::connect(primary.server.url() + "?replicas=1")).unwrap_err();
        assert!(error.to_string().contains("`replicas` needs WAIT"), "{error}");
    }
}

#[test]
fn fsync_waits_for_the_file_or_is_refused_at_the_start() {
    let rig = Rig::start();
    let url = rig.server.url() + "?fsync=true";
    assert!(block_on(Publisher::connect(&url)).unwrap_err().to_string().contains("appendonly yes"));
    let rig = Rig::start_with("--appendonly yes");
    let connected = block_on(Publisher::connect(rig.server.url() + "?fsync=true"));
    assert_eq!(connected.is_ok(), rig.try_ask::<(u8, u8)>("WAITAOF 1 0 1").is_ok());
    if let Ok(publisher) = connected {
        publish(&publisher, 0).unwrap();
        assert!(rig.info("cmdstat_waitaof").starts_with("calls=3,"));
    }
}

#[test]
fn a_write_that_the_promoted_replica_lacks_is_in_doubt_and_a_deduplicating_publisher_sends_it_again() {
    let fail_over = || {
        let site = Replicated::with_sentinel(1);
        until("the primary counts its replica", || site.nodes[0].raw.count("WAIT 1 100") == 1);
        let (publisher, started) = (connect(&site.url), Instant::now());
        site.cut_replication(0);
        let (took, plain, once) = std::thread::scope(|scope| {
            let plain = scope.spawn(|| publish(&publisher, 0));
            let once = scope.spawn(|| publish(&publisher.dedupe(60 * SECOND), 1));
            until("it is written", || site.nodes[0].raw.count("XLEN orders") > 0);
            site.promote("orders");
            (started.elapsed(), plain.join().unwrap(), once.join().unwrap())
        });
        // On a busy machine Sentinel can take longer than a publish waits, and `auto` has then gone on alone.
        (took < ms(2300)).then_some((site, plain, once))
    };
    let (site, plain, once) = (0..10).find_map(|_| fail_over()).expect("no failover was quick enough");
    let numbers = Vec::from_iter(site.raw("orders").entries("orders").into_iter().map(|(_, it)| it[0].1.clone()));
    // The plain one may have waited behind the other, and then was never sent to the old primary.
    assert!(once.is_ok() && plain.as_ref().err().is_none_or(|it| it.is_transient() && it.may_have_been_published()));
    assert_eq!(numbers.len(), 1 + usize::from(plain.is_ok()), "{numbers:?}");
}

#[test]
fn the_relay_goes_on_beside_a_stalled_replica_and_sends_again_what_a_failover_has_lost() {
    let (mut site, folder) = (Replicated::with_sentinel(1), tempfile::tempdir().unwrap());
    let pool = block_on(SqlitePool::connect(&format!("sqlite://{}/db?mode=rwc", folder.path().display()))).unwrap();
    block_on(sql::migrate(&pool)).unwrap();
    let commit = |n| {
        block_on(async {
            let mut transaction = pool.begin().await.unwrap();
            sql::publish(&mut transaction, "orders", &Task::numbered(n)).await.unwrap();
            transaction.commit().await.unwrap()
        })
    };
    let rows = || {
        block_on(sqlx::query_scalar::<_, i64>("SELECT count(*) FROM stream_runtime_outbox").fetch_one(&pool)).unwrap()
    };
    let _relay = Running::start(Runtime::builder(&site.url).outbox_relay(pool.clone())).ready();
    site.cut_replication(0);
    for n in 0..3 {
        commit(n);
        within(2 * SECOND, "it is published", || site.nodes[0].raw.count("XLEN orders") == n as usize + 1);
    }
    throughout(3 * SECOND, "the rows stay", || rows() == 3);
    site.crash("orders");
    until("the rows are gone", || rows() == 0);
    assert_eq!(Vec::from_iter(site.raw("orders").entries("orders").iter().map(|(_, it)| &it[0].1)), ["0", "1", "2"]);
}

/// A worker on a Cluster whose outputs go to `next`, which has another primary than `orders`.
fn passing_on() -> (Replicated, Journal, Running) {
    let (site, journal) = (Replicated::cluster(), Journal::default());
    assert_ne!(site.primary_of("orders"), site.primary_of("next"));
    let setup = Setup { has_output: true, ..Setup::new(site.url.clone(), "a") };
    let worker = Running::start(setup.builder(&journal)).ready();
    (site, journal, worker)
}

fn expect_outputs(site: &Replicated, count: usize) {
    let is_done = || site.raw("orders").is_settled() && site.raw("orders").count("EXISTS {orders}:workers:staged") == 0;
    until("all is forwarded", || site.raw("next").count("XLEN next") >= count && is_done());
    assert_eq!(site.raw("next").count("XLEN next"), count);
}

#[test]
fn outputs_outlast_a_failover_of_their_target() {
    let (mut site, _journal, _worker) = passing_on();
    site.cut_replication(site.primary_of("next"));
    for n in 1..=3 {
        site.raw("orders").add(&format!("n {n}"));
        within(2 * SECOND, "they are forwarded", || site.raw("next").count("XLEN next") == 2 * n);
    }
    site.crash("next");
    expect_outputs(&site, 6);
}

#[test]
fn a_failover_of_their_source_does_not_double_outputs() {
    let (mut site, journal, _worker) = passing_on();
    let (source, folder) = (site.primary_of("orders"), tempfile::tempdir().unwrap());
    site.raw("orders").add(&format!("n 1 gate {}/go", folder.path().display()));
    until("it runs", || journal.run_count() == 1);
    site.nodes[source].until_replicated(site.replicas_of(source)[0]);
    site.cut_replication(source);
    std::fs::write(folder.path().join("go"), "").unwrap();
    until("it is settled", || site.raw("orders").is_settled());
    throughout(ms(300), "nothing is forwarded", || site.raw("next").count("XLEN next") == 0);
    site.crash("orders");
    expect_outputs(&site, 2);
}

/// Brings back the snapshot that was saved last.
fn restore(rig: &mut Rig) {
    rig.restart();
    assert!(rig.count("XLEN orders") > 0);
}

#[test]
fn a_cursor_goes_back_with_a_restored_snapshot() {
    let mut rig = Rig::start();
    let gate = rig.gate("go");
    rig.add(&format!("n 0 gate {gate}"));
    rig.add_many(1..50, "");
    let _worker = rig.worker("a", |options| options.cursor("workers").concurrency(1));
    rig.until_runs(1);
    rig.run("SAVE");
    rig.open("go");
    let last = rig.entries("orders").pop().unwrap().0;
    until("the position is saved", || rig.ask::<String>("HGET {orders}:cursors workers") == last);
    restore(&mut rig);
    until("all have run again", || rig.journal.successes().len() == 100);
}

#[test]
fn an_ordered_owner_runs_what_a_restored_snapshot_has_pending_under_its_name() {
    let mut rig = Rig::start();
    rig.add_many(0..10, &format!("key k gate {}", rig.gate("go")));
    let setup = Setup { ordered: true, ..rig.setup("a") };
    let _worker = Running::start(setup.builder(&rig.journal)).ready();
    until("all are pending", || rig.pending().len() == 10);
    rig.run("SAVE");
    rig.open("go");
    rig.expect_once(0..10);
    restore(&mut rig);
    until("all is settled again", || rig.is_settled());
    assert_eq!(Vec::from_iter(rig.journal.runs().iter().map(|run| run.n)), Vec::from_iter((0..10).chain(0..10)));
}
