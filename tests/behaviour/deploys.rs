//! Options that change in a deploy, and a server's clock that steps back.

use crate::prelude::*;

const HOUR: Duration = Duration::from_secs(3600);

/// Starts ten runs on a worker with these options, and then a second worker with others.
fn deploy(old: impl Fn(Setup) -> Setup, new: impl Fn(Setup) -> Setup) {
    let rig = Rig::start();
    (0..10).for_each(|n| _ = rig.add(&format!("n {n} key {n} gate {}", rig.gate("done"))));
    let old = Running::start(old(rig.setup("old")).builder(&rig.journal));
    rig.until_runs(10);
    let _new = Running::start(new(rig.setup("new")).builder(&rig.journal)).ready();
    throughout(4 * SECOND, "no running entry starts again", || rig.journal.run_count() == 10);
    rig.open("done");
    old.stop();
    rig.add("n 10");
    rig.expect_once(0..=10);
}

#[test]
fn lowering_idle_runs_no_live_work_twice() {
    deploy(|old| Setup { idle: 60 * SECOND, ..old }, same);
}

#[test]
fn adding_order_by_runs_no_live_work_twice() {
    deploy(|old| Setup { idle: 60 * SECOND, ..old }, |new| Setup { ordered: true, ..new });
}

#[test]
fn removing_order_by_runs_no_live_work_twice() {
    deploy(|old| Setup { idle: 60 * SECOND, ordered: true, ..old }, same);
}

#[test]
fn a_dead_workers_entries_are_taken_after_its_own_idle_also_by_an_ordered_worker() {
    for ordered in [false, true] {
        let rig = Rig::start();
        rig.add(&format!("n 0 gate {}", rig.gate("done")));
        let old = spawn(&rig, &Setup { idle: 3 * SECOND, ..rig.setup("old") });
        rig.until_runs(1);
        drop(old);
        rig.open("done");
        let _new = Running::start(Setup { ordered, idle: ms(400), ..rig.setup("new") }.builder(&rig.journal));
        rig.expect_once([0]);
        let starts = rig.journal.starts();
        assert!(starts[1] - starts[0] >= ms(2800), "{starts:?}");
    }
}

#[test]
fn what_an_ordered_worker_leaves_at_a_stop_is_taken_at_once_by_one_without_order() {
    let rig = Rig::start();
    rig.add_many(0..10, &format!("key k gate {}", rig.gate("done")));
    let old = Running::start(Setup { idle: HOUR, ordered: true, ..rig.setup("old") }.builder(&rig.journal)).ready();
    until("it holds them all", || rig.journal.run_count() == 1 && rig.pending().len() == 10);
    let handle = old.handle.clone();
    std::thread::scope(|threads| {
        threads.spawn(|| old.stop());
        until("it is stopping", || !handle.is_ready());
        rig.open("done");
    });
    let _new = rig.worker("new", same);
    rig.expect_once(0..10);
}

#[test]
fn a_consumer_that_has_recorded_no_terms_is_judged_by_the_idle_that_its_group_had() {
    for ordered in [false, true] {
        let rig = Rig::start();
        rig.add("n 0");
        rig.abandon("old", 1);
        rig.run("HSET {orders}:workers:info format 1 idle 60000");
        let _new = Running::start(Setup { ordered, idle: ms(400), ..rig.setup("new") }.builder(&rig.journal)).ready();
        throughout(2 * SECOND, "it stays with its holder", || rig.journal.run_count() == 0);
    }
}

#[test]
fn a_raised_rate_holds_at_once_and_an_unchanged_one_survives_a_restart() {
    let rig = Rig::start();
    rig.add_many(0..50, "");
    for _restart in 0..2 {
        let worker = rig.worker("a", |options| options.rate(1, HOUR));
        rig.until_runs(1);
        throughout(ms(1500), "one runs in an hour", || rig.journal.run_count() == 1);
        worker.stop();
    }
    let _worker = rig.worker("a", |options| options.rate(100, SECOND));
    within(2 * SECOND + 3 * SLACK, "all have run", || rig.journal.run_count() == 50);
}

#[test]
fn a_lowered_dedupe_window_holds_at_once() {
    for cursor in [false, true] {
        let rig = Rig::start();
        let drain =
            |window| Rig::drain_with(Setup { cursor, dedupe: Some(window), ..rig.setup("a") }.builder(&rig.journal));
        rig.add_many([0, 0], "_event_id same");
        drain(HOUR);
        throughout(ms(100), "the copy is skipped", || rig.journal.run_count() == 1);
        rig.add("n 1 _event_id same");
        drain(ms(50));
        assert_eq!(rig.journal.successes(), [0, 1]);
    }
}

#[test]
fn a_lowered_window_of_a_publisher_holds_at_once() {
    let rig = Rig::start();
    let send = |window| block_on(rig.publisher().dedupe(window).send("orders", Message::new().event_id("same")));
    let first = send(HOUR).unwrap();
    throughout(ms(100), "it is a repeat", || send(HOUR).unwrap() == first);
    assert_ne!(send(ms(50)).unwrap(), first);
}

/// What a step back of the server's clock by an hour does to these stored times.
fn step_clock_back(rig: &Rig, key: &str, fields: &[&str], units_in_a_second: u64) {
    for field in fields {
        rig.run(&format!("HINCRBY {{orders}}:workers:{key} {field} {}", 3600 * units_in_a_second));
    }
    rig.run(&format!("EXPIRE {{orders}}:workers:{key} 3700"));
}

#[test]
fn a_clock_that_steps_back_holds_up_no_rate() {
    let rig = Rig::start();
    rig.add_many(0..100, "");
    let _worker = rig.worker("a", |options| options.rate(50, SECOND));
    rig.until_runs(10);
    step_clock_back(&rig, "rate", &["next"], 1_000_000);
    rig.expect_once(0..100);
}

#[test]
fn a_clock_that_steps_back_prolongs_no_throttle_and_no_gap_between_trials() {
    let rig = Rig::start();
    rig.add(&format!("n 0 fail 1 how throttle delay 2000 mend {}", rig.gate("up")));
    let worker = Running::start(Setup { breaker: Some(2), ..rig.setup("a") }.builder(&rig.journal));
    until("it is throttled", || rig.count("EXISTS {orders}:workers:throttle") == 1);
    step_clock_back(&rig, "throttle", &["until"], 1000);
    rig.open("up");
    rig.expect_once([0]);

    rig.add_many(1..5, &format!("fail 99 mend {}", rig.gate("back")));
    until("it is open", || rig.count("EXISTS {orders}:workers:breaker") == 1);
    step_clock_back(&rig, "breaker", &["next"], 1000);
    rig.open("back");
    rig.expect_once(0..5);
    worker.stop();
}

#[test]
fn a_clock_that_steps_back_does_not_prolong_a_dead_owners_turn() {
    let rig = Rig::start();
    let setup = |name| Setup { cursor: true, ..rig.setup(name) };
    rig.add("n 0");
    let owner = spawn(&rig, &setup("a"));
    rig.until_runs(1);
    drop(owner);
    step_clock_back(&rig, "turn", &["until"], 1000);
    rig.add("n 1");
    let _next = Running::start(setup("b").builder(&rig.journal));
    until("it has taken over", || rig.journal.successes().contains(&1));
}

#[stream_handler(stream = "orders", group = "workers", order_by = parity)]
async fn work_by_parity(task: Task, delivery: Delivery, witness: State<Witness>) -> Result<(), HandlerError> {
    work(task, delivery, witness).await
}

fn parity(task: &Task) -> u64 {
    task.n % 2
}

/// Lets 300 entries wait under one handler, and then runs them and 100 new ones under another, in order by parity.
fn reorder(before: &[bool]) {
    let rig = Rig::start();
    for (step, &ordered) in before.iter().enumerate() {
        let (from, to) = (300 * step / before.len(), 300 * (step + 1) / before.len());
        (from..to).for_each(|n| _ = rig.add(&format!("n {n} key {} fail 99 mend {}", n % 7, rig.gate("up"))));
        let setup = Setup { ordered, delay: ms(1500), max_retries: 99, ..rig.setup("old") };
        let old = Running::start(setup.builder(&rig.journal)).ready();
        until("all wait", || rig.status().waiting == to as u64);
        old.stop();
    }
    rig.open("up");
    rig.add_many(300..400, "");
    let _new = Running::start(rig.bare().register_with(work_by_parity, |options| options.idle(SECOND)));
    rig.expect_once(0..400);
    let runs = rig.journal.runs();
    for parity in 0..2 {
        let order = Vec::from_iter(runs.iter().filter(|run| run.succeeded() && run.n % 2 == parity).map(|run| run.n));
        assert!(order.is_sorted(), "{order:?}");
    }
}

#[test]
fn entries_that_wait_when_order_by_is_added_run_in_order() {
    reorder(&[false]);
}

#[test]
fn a_suspect_that_waits_when_order_by_is_added_is_not_overtaken() {
    let rig = Rig::start();
    rig.run("XADD orders 1 n 1 key k fail 1");
    rig.run("XGROUP CREATE orders workers 0");
    rig.run("XREADGROUP GROUP workers gone STREAMS orders >");
    rig.run("XCLAIM orders workers gone 0 1 RETRYCOUNT 3 IDLE 600000");
    let old = Running::start(Setup { delay: 3 * SECOND, ..rig.setup("old") }.builder(&rig.journal));
    rig.until_line("RetryScheduled");
    old.stop();
    rig.add("n 2 key k");
    let _new = Running::start(Setup { ordered: true, ..rig.setup("new") }.builder(&rig.journal));
    rig.expect_once(1..=2);
    assert_eq!(Vec::from_iter(rig.journal.runs().iter().map(|run| (run.n, run.attempt))), [(1, 1), (1, 2), (2, 1)]);
}

#[test]
fn entries_that_wait_when_the_order_key_changes_run_in_its_new_order() {
    reorder(&[true]);
}

#[test]
fn entries_that_wait_while_order_by_is_removed_and_added_again_run_in_order() {
    reorder(&[true, false]);
}
