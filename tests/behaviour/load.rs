//! What holds under load, over slow links and at large numbers. The figures themselves are the benchmarks' job.

use crate::order::{assert_in_order, worker as ordered_worker};
use crate::partitions::{keyed, publish};
use crate::prelude::*;

fn patient(options: Options) -> Options {
    options.idle(60 * SECOND)
}

fn calls(rig: &Rig, command: &str) -> usize {
    let stats = rig.info(&format!("cmdstat_{command}"));
    stats.split(['=', ',']).nth(1).map_or(0, |calls| calls.parse().unwrap())
}

/// How many commands Redis runs in this time, those inside scripts included.
fn commands_within(rig: &Rig, time: Duration) -> usize {
    let count = || rig.info("total_commands_processed").parse::<usize>().unwrap();
    let before = count();
    std::thread::sleep(time);
    count() - before
}

fn behind(proxy: &Proxy, rig: &Rig) -> Setup {
    Setup { url: proxy.url(), idle: 60 * SECOND, ..rig.setup("a") }
}

#[test]
fn the_waiting_entries_of_a_key_come_back_in_pages() {
    let rig = Rig::start();
    let head = rig.add("n 0 key A fail 1");
    rig.add_many(1..3000, "key A");
    let _worker = ordered_worker(&rig, "a", |options| patient(options).retry(Fixed::new(3600 * SECOND)));
    until("all wait", || rig.status().waiting == 3000);
    rig.run("CONFIG RESETSTAT");
    block_on(rig.group().retry(head.parse().unwrap(), false)).unwrap();
    until("all have run", || rig.journal.run_count() > 3000);
    rig.expect_once(0..3000);
    assert_in_order(&rig, |_| 0);
    // One script settles each.
    assert!(calls(&rig, "evalsha") < 4000, "{}", calls(&rig, "evalsha"));
}

#[test]
fn a_key_that_has_failed_under_steady_load_returns_to_the_fast_path() {
    let (rig, mut added) = (Rig::start(), 1);
    let proxy = Proxy::to(rig.server.port());
    proxy.set_speed(ms(25), None);
    let _worker =
        Running::start(Setup { ordered: true, delay: SECOND, ..behind(&proxy, &rig) }.builder(&rig.journal)).ready();
    rig.add("n 0 key A fail 1");
    let started = Instant::now();
    until("nothing waits in Redis any more", || {
        // There is time for one round trip for each entry, also on a busy machine, but not for two.
        while added <= started.elapsed().as_millis() as u64 / 90 {
            rig.add(&format!("n {added} key A"));
            added += 1;
        }
        rig.journal.run_count() > 10 && rig.count("EXISTS {orders}:workers:lanes") == 0
    });
    rig.expect_once(0..added);
    assert_in_order(&rig, |_| 0);
}

#[test]
fn order_holds_when_connections_break_while_pages_come_back() {
    let rig = Rig::start();
    let proxy = Proxy::to(rig.server.port());
    proxy.set_speed(ms(2), None);
    let task = |n| Task { fail: Some(u32::from(n % 301 < 5)), ..keyed(n, 5) };
    block_on(rig.publisher().publish_all("orders", (0..3000).map(task))).unwrap();
    let _worker = Running::start(Setup { ordered: true, ..behind(&proxy, &rig) }.builder(&rig.journal)).ready();
    for runs in (100..3000).step_by(100) {
        rig.until_runs(runs);
        proxy.cut();
    }
    until("all are settled", || rig.journal.successes().len() >= 3000 && rig.is_settled());
    assert_eq!(rig.journal.successes(), Vec::from_iter(0..3000));
    assert_in_order(&rig, |n| n % 5);
}

#[test]
fn a_large_entry_crosses_a_slow_link_and_small_ones_are_settled_meanwhile() {
    let rig = Rig::start();
    let proxy = Proxy::to(rig.server.port());
    rig.add(&format!("n 0 fail 2 padding {}", "x".repeat(4_500_000)));
    let setup = Setup { max_retries: 1, delay: SECOND, ..behind(&proxy, &rig) };
    let _worker = Running::start(setup.builder(&rig.journal)).ready();
    rig.until_line("RetryScheduled");
    // Taking it takes 16 s, and so does its dead letter.
    proxy.set_speed(Duration::ZERO, Some(280_000));
    until("it is taken", || rig.status().pending == 1);
    for (n, runs) in [(1, 1), (2, 3)] {
        rig.until_runs(runs);
        rig.add(&format!("n {n}"));
        within(8 * SECOND, "a small entry is settled", || {
            rig.journal.successes().contains(&n) && rig.pending().len() == 1
        });
    }
    rig.until_line("DeadLettered");
    assert_eq!(rig.journal.lines("Outage"), [""; 0]);
}

#[test]
fn entries_that_will_not_start_soon_go_to_idle_workers_with_no_attempt_used() {
    let rig = Rig::start();
    rig.add_many(0..5000, "");
    rig.add_many(5000..5100, &format!("gate {}", rig.gate("go")));
    let first = rig.worker("a", patient);
    until("it has read slow entries ahead", || first.status().running == 16 && rig.status().lag == 0);
    let _others = ["b", "c"].map(|name| rig.worker(name, patient));
    until("all three are busy", || rig.journal.run_count() == 5000 + 3 * 16);
    rig.open("go");
    rig.expect_once(0..5100);
    assert!(rig.journal.runs().iter().all(|run| (run.attempt, run.deliveries) == (1, 1)));
}

#[test]
fn a_burst_over_many_partitions_is_shared() {
    let rig = Rig::start();
    let _workers = [("a", "64"), ("b", "128")].map(|(name, blocked)| {
        let worker = rig.worker(name, |options| patient(options).partitions(64).concurrency(2));
        until("it is reading", || rig.info("blocked_clients") == blocked);
        worker
    });
    publish(&rig.publisher(), 64, (0..16).map(|n| Task { gate: Some(rig.gate("go").into()), ..keyed(n, 16) }));
    until("both are busy", || rig.journal.run_count() == 4);
    rig.open("go");
}

#[test]
fn many_copies_behind_a_slow_run_back_off() {
    let rig = Rig::start();
    rig.add_many(0..4000, &format!("_event_id x gate {}", rig.gate("go")));
    let _worker = rig.worker("a", |options| patient(options).dedupe(3600 * SECOND));
    until("all copies wait", || rig.status().waiting > 3000);
    let commands = commands_within(&rig, 4 * SECOND);
    assert!(commands < 8000, "{commands}");
    rig.open("go");
    rig.expect_once([0]);
}

#[test]
fn read_ahead_allows_for_a_long_round_trip() {
    for (ordered, dedupe) in [(false, None), (true, None), (false, Some(3600 * SECOND))] {
        let rig = Rig::start();
        let proxy = Proxy::to(rig.server.port());
        proxy.set_speed(ms(250), None);
        block_on(rig.publisher().publish_all("orders", (0..5000).map(|n| keyed(n, 5000)))).unwrap();
        let _worker = Running::start(Setup { ordered, dedupe, ..behind(&proxy, &rig) }.builder(&rig.journal));
        rig.expect_once(0..5000);
        assert!(calls(&rig, "xreadgroup") < 60, "{}", calls(&rig, "xreadgroup"));
    }
}

#[test]
fn idle_ordered_workers_are_quiet_and_still_hand_partitions_over_at_once() {
    let rig = Rig::start();
    let [first, _second, _third] =
        ["a", "b", "c"].map(|name| ordered_worker(&rig, name, |options| patient(options).partitions(64)));
    until("they are quiet", || commands_within(&rig, 2 * SECOND) < 1500);
    first.stop();
    publish(&rig.publisher(), 64, (0..500).map(|n| keyed(n, 500)));
    within(2 * SECOND + SLACK, "the others have every partition", || rig.journal.successes().len() == 500);
}

#[test]
fn handlers_share_connections_and_one_in_trouble_stalls_no_other() {
    let rig = Rig::start();
    (0..100).for_each(|n| rig.run(&format!("XADD s{n} * n {n} fail {}", if n == 0 { 99 } else { 1 })));
    rig.run("SET {s0}:workers:dead in-the-way");
    let options =
        |n: u64| move |options: Options| options.retry(Fixed::new(ms(20))).idle(2 * SECOND).stream(format!("s{n}"));
    let _worker = Running::start((0..100).fold(rig.bare(), |builder, n| builder.register_with(work, options(n))));
    rig.until_line("WRONGTYPE");
    (1..100).for_each(|n| rig.run(&format!("XADD s{n} * n {n} fail 1")));
    until("the others go on", || rig.journal.successes().len() == 2 * 99);
    assert!(rig.info("connected_clients").parse::<u32>().unwrap() <= 120);
}

#[test]
fn an_ordered_group_takes_over_from_very_many_dead_consumers_in_a_few_scripts() {
    let (rig, mut reads) = (Rig::start(), redis::pipe());
    block_on(rig.publisher().publish_all("orders", (0..3000).map(|n| keyed(n, 300)))).unwrap();
    reads.cmd("XGROUP").arg(("CREATE", "orders", "workers", 0));
    (0..3000)
        .for_each(|n| _ = reads.cmd("XREADGROUP").arg(("GROUP", "workers", n, "COUNT", 1, "STREAMS", "orders", ">")));
    (0..3000)
        .for_each(|n| _ = reads.cmd("HSET").arg(("{orders}:workers:info", format!("terms:{n}"), "3600000 0 ordered")));
    reads.exec(&mut rig.connect().unwrap()).unwrap();
    let _worker = ordered_worker(&rig, "a", patient);
    rig.expect_once(0..3000);
    assert_in_order(&rig, |n| n % 300);
    assert!(calls(&rig, "evalsha") < 1000, "{}", calls(&rig, "evalsha"));
}

#[test]
fn a_stop_hands_back_everything_for_as_long_as_redis_answers() {
    let rig = Rig::start();
    let proxy = Proxy::to(rig.server.port());
    rig.add_many(0..10_000, "sleep 3600000");
    let setup = Setup { concurrency: 10_000, ..behind(&proxy, &rig) };
    let worker = Running::start(setup.builder(&rig.journal).shutdown_grace(Duration::ZERO));
    rig.until_runs(10_000);
    proxy.set_speed(ms(100), None);
    worker.stop();
    assert!(rig.journal.has("Stopped { unsettled: [] }") && rig.count("ZCARD {orders}:workers:retry") == 10_000);
}

#[test]
fn after_a_large_entry_reads_ask_for_few() {
    let rig = Rig::start_with("--slowlog-log-slower-than 0");
    let _worker = rig.worker("a", |options| patient(options).read_ahead_bytes(4 << 20));
    rig.add_many(0..3000, "");
    rig.add(&format!("n 3000 padding {}", "x".repeat(1 << 20)));
    rig.expect_once(0..3001);
    rig.add_many(3001..3300, "");
    rig.expect_once(0..3300);
    let log: Vec<(u64, u64, u64, Vec<String>, String, String)> = rig.ask("SLOWLOG GET 128");
    let mut reads = log.iter().map(|row| &row.3).filter(|words| words[0] == "XREADGROUP" && words[4] == "COUNT");
    let count: usize = reads.next().unwrap()[5].parse().unwrap();
    assert!(count <= 32, "{count}");
}

#[test]
fn a_cursor_deduplicates_a_page_at_a_time() {
    let rig = Rig::start();
    let events = (0..6000u64)
        .map(|at| Fields.encode(&Task::numbered(at / 3 % 1500)).unwrap().event_id((at / 3 % 1500).to_string()));
    block_on(rig.publisher().send_all("orders", events)).unwrap();
    rig.drain(|options| options.cursor("workers").dedupe(3600 * SECOND));
    assert_eq!((rig.journal.successes(), rig.journal.lines("Duplicate").len()), (Vec::from_iter(0..1500), 4500));
    assert_eq!(rig.count("ZCARD {orders}:workers:successes"), 1500);
    assert!(calls(&rig, "mget") + calls(&rig, "evalsha") < 2500, "{}", calls(&rig, "evalsha"));
}
