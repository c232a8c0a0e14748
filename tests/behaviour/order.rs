use std::collections::HashMap;

use crate::partitions::{keyed, publish};
use crate::prelude::*;

fn setup(rig: &Rig, name: &str) -> Setup {
    Setup { ordered: true, ..rig.setup(name) }
}

pub fn worker(rig: &Rig, name: &str, change: impl FnOnce(Options) -> Options) -> Running {
    Running::start(setup(rig, name).builder(&rig.journal).configure(work_in_order, change)).ready()
}

fn runs(rig: &Rig) -> Vec<u64> {
    rig.journal.runs().iter().map(|run| run.n).collect()
}

/// Each key's runs must follow one another, and never go back.
#[track_caller]
pub fn assert_in_order(rig: &Rig, key: impl Fn(u64) -> u64) {
    let (mut last, mut runs) = (HashMap::new(), rig.journal.runs());
    runs.sort_by_key(|run| run.started);
    for run in runs {
        if let Some(earlier) = last.insert(key(run.n), run.clone()) {
            assert!(earlier.n <= run.n && earlier.ended.unwrap().0 <= run.started, "{earlier:?} then {run:?}");
        }
    }
}

#[test]
fn a_key_waits_for_its_failed_entry_and_other_keys_do_not() {
    let rig = Rig::start();
    ["n 0 key A fail 1", "n 1 key A", "n 2 key B"].iter().for_each(|fields| _ = rig.add(fields));
    let _worker = worker(&rig, "a", |options| options.retry(Fixed::new(SECOND)));
    rig.expect_once(0..3);
    assert_eq!(runs(&rig)[2..], [0, 1]);
    assert_eq!((rig.journal.runs()[3].deliveries, rig.count("EXISTS {orders}:workers:lanes")), (1, 0));
}

#[test]
fn keys_run_side_by_side_and_each_in_order_across_processes_that_come_and_go() {
    let (rig, spread) = (Rig::start(), |options: Options| options.partitions(4));
    let task = |n| Task { sleep: Some(n % 7), fail: Some(u32::from(n % 41 == 0)), ..keyed(n, 30) };
    publish(&rig.publisher(), 4, (0..6000).map(task));
    let first = worker(&rig, "a", spread);
    until("keys run side by side", || first.status().running > 4);
    let _second = worker(&rig, "b", spread);
    until("both are at work", || rig.journal.runs().iter().any(|run| run.worker == "b"));
    first.stop();
    until("all have succeeded", || rig.journal.successes().len() >= 6000);
    assert_eq!(rig.journal.successes(), Vec::from_iter(0..6000));
    assert_in_order(&rig, |n| n % 30);
}

#[test]
fn partitions_are_shared_evenly_and_taken_over_in_time() {
    let rig = Rig::start();
    let start = |name| started(&rig, &Setup { partitions: Some(6), stable: true, ..setup(&rig, name) });
    let (first, admin) = (start("a"), rig.admin());
    let owners = || {
        let partitions =
            block_on(admin.status("orders")).unwrap().groups.into_iter().flat_map(|group| group.partitions);
        String::from_iter(partitions.map(|partition| partition.owner.unwrap_or_default()))
    };
    until("one has all", || owners() == "aaaaaa");
    let (second, _third) = (start("b"), start("c"));
    within(2 * SECOND + SLACK, "they have their shares", || owners() == "abcabc");
    drop(first);
    within(2 * SECOND + SLACK, "a killed one's are taken", || owners() == "bcbcbc");
    second.signal(Signal::TERM);
    within(SECOND + SLACK / 2, "a stopped one's are taken", || owners() == "cccccc");
}

#[test]
fn a_handover_waits_for_running_work() {
    let (rig, spread) = (Rig::start(), |options: Options| options.partitions(2));
    let _first = worker(&rig, "a", spread);
    publish(&rig.publisher(), 2, (0..16).map(|n| Task { gate: Some(rig.gate("go").into()), ..keyed(n, 8) }));
    rig.until_runs(8);
    let _second = worker(&rig, "b", spread);
    throughout(ms(2500), "nothing else starts", || rig.journal.run_count() == 8);
    rig.open("go");
    until("all have succeeded", || rig.journal.successes() == Vec::from_iter(0..16));
    assert!(
        rig.journal.runs().iter().any(|run| run.worker == "b")
            && rig.journal.runs().iter().all(|run| run.deliveries == 1)
    );
    assert_in_order(&rig, |n| n % 8);
}

#[test]
fn a_new_owner_takes_what_is_pending_in_id_order_and_a_wait_survives_a_kill() {
    let rig = Rig::start();
    rig.add("n 0 key A fail 1");
    rig.add_many(1..3, "key A");
    let first = spawn(&rig, &Setup { delay: 3 * SECOND, ..setup(&rig, "a") });
    until("all three wait", || rig.journal.has("RetryScheduled") && rig.status().waiting == 3);
    drop(first);
    rig.add_many(10..20, "key B");
    ["z", "y", "z", "x"].iter().for_each(|consumer| rig.abandon(consumer, 2));
    rig.add("n 3 key A");
    let _second = spawn(&rig, &setup(&rig, "b"));
    rig.expect_once((0..4).chain(10..20));
    assert_in_order(&rig, |n| n / 10);
}

#[test]
fn what_a_former_owner_reads_late_still_runs_first() {
    let rig = Rig::start();
    let _worker = worker(&rig, "a", |options| options.idle(3600 * SECOND));
    until("it is reading", || rig.is_read());
    let mut late = redis::pipe();
    late.atomic()
        .cmd("HSET")
        .arg(("{orders}:workers:info", "terms:former", "3600000 0 ordered"))
        .cmd("XADD")
        .arg(("orders", "*", "n", 0))
        .cmd("XREADGROUP")
        .arg(("GROUP", "workers", "former", "STREAMS", "orders", ">"));
    late.cmd("XADD").arg(("orders", "*", "n", 1)).exec(&mut rig.connect().unwrap()).unwrap();
    rig.expect_once(0..2);
    assert_eq!(runs(&rig), [0, 1]);
}

#[test]
fn a_key_moves_on_when_its_entry_is_dead_lettered_or_acknowledged_by_hand() {
    let rig = Rig::start();
    let _worker = worker(&rig, "a", |options| options.max_retries(1).retry(Fixed::new(3600 * SECOND)));
    let heads = ["A", "B", "C"].map(|key| rig.add(&format!("n 9 key {key} fail 9")));
    let behind = [(0, "A"), (1, "B"), (2, "C")].map(|(n, key)| rig.add(&format!("n {n} key {key}")));
    rig.add("n x key A");
    until("all wait, and the undecodable one has not", || rig.status().waiting == 6 && rig.dead().len() == 1);
    let retry = |id: &String| block_on(rig.group().retry(id.parse().unwrap(), true)).unwrap();
    assert_eq!([retry(&behind[0]), retry(&heads[0])], [Retried::Blocked, Retried::Due]);
    rig.run(&format!("XACK orders workers {} {}", heads[1], heads[2]));
    until("the keys have moved on", || rig.journal.successes() == [0, 1, 2]);
}

#[test]
fn a_stuck_key_with_very_many_behind_it_neither_fills_memory_nor_stops_other_keys() {
    for (stuck, behind) in [("fail 1", 100_000), ("sleep 3600000", 10_000)] {
        let rig = Rig::start();
        rig.add(&format!("n 0 key A {stuck}"));
        rig.add_many(2..behind, "key A");
        rig.add("n 1 key B");
        let builder = Setup { delay: 3600 * SECOND, idle: 60 * SECOND, ..setup(&rig, "a") }.builder(&rig.journal);
        let worker = Running::start(builder.shutdown_grace(Duration::ZERO));
        within(180 * SECOND, "the other key has run", || {
            assert!(worker.status().held < 8000);
            rig.journal.successes() == [1]
        });
        assert_eq!(runs(&rig), [0, 1]);
    }
}

#[test]
fn a_slow_key_keeps_its_order_through_redis_and_back() {
    let rig = Rig::start();
    rig.add(&format!("n 0 key A gate {}", rig.gate("go")));
    rig.add_many(1..2200, "key A");
    let _worker = worker(&rig, "a", |options| options.idle(60 * SECOND));
    until("its followers wait in Redis", || rig.status().waiting > 2000);
    rig.open("go");
    until("all have run", || rig.journal.run_count() >= 2200);
    rig.expect_once(0..2200);
    assert_in_order(&rig, |_| 0);
}

#[test]
fn order_holds_with_dedupe_and_a_pause_under_the_documented_acl() {
    let rig = Rig::start();
    rig.run(&(crate::acl::documented_acl(Some("`order_by`")) + " +zmscore +zremrangebyrank"));
    let url = rig.server.url().replace("//", "//worker:password@");
    let _worker = Running::start(Setup { url, dedupe: Some(60 * SECOND), ..setup(&rig, "a") }.builder(&rig.journal));
    rig.add(&format!("n 0 _event_id x fail 1 gate {}", rig.gate("go")));
    ["n 9 _event_id x", "n 1 _event_id y"].iter().for_each(|fields| _ = rig.add(fields));
    rig.until_runs(1);
    block_on(rig.group().pause()).unwrap();
    throughout(ms(700), "one runs", || rig.journal.run_count() == 1);
    rig.open("go");
    throughout(ms(700), "nothing starts", || rig.journal.run_count() == 1);
    block_on(rig.group().resume()).unwrap();
    rig.expect_once(0..2);
    assert_eq!((runs(&rig), rig.ask::<Vec<redis::Value>>("ACL LOG")), (vec![0, 0, 1], vec![]));
}

#[test]
fn suspects_that_an_owner_leaves_behind_are_not_overtaken_by_what_is_still_pending() {
    let rig = Rig::start();
    let ordered = |name| Running::start(Setup { ordered: true, ..rig.setup(name) }.builder(&rig.journal));
    rig.ask::<()>(&format!("XADD orders 1 n 1 key k gate {}", rig.gate("go")));
    rig.ask::<()>("XADD orders 2 n 2 key k");
    rig.ask::<()>("XADD orders 3 n 3 key k");
    rig.ask::<()>("XGROUP CREATE orders workers 0");
    rig.ask::<()>("XREADGROUP GROUP workers gone STREAMS orders >");
    rig.ask::<()>("XCLAIM orders workers gone 0 2 RETRYCOUNT 3");
    let first = ordered("a");
    rig.until_runs(1);
    rig.ask::<()>("SET {orders}:workers:paused 1");
    until("the suspect is in its lane", || rig.count("ZCARD {orders}:workers:lanes") > 0);
    rig.open("go");
    first.stop();
    rig.ask::<()>("DEL {orders}:workers:paused");
    let _second = ordered("b");
    rig.expect_once(1..=3);
    assert!(rig.journal.runs().iter().map(|run| run.n).eq(1..=3));
}
