//! `breaker`: an outage downstream makes no dead letters.

use std::collections::HashSet;

use crate::prelude::*;

const BREAKER: &str = "{orders}:workers:breaker";
const OPENED: &str = "error: \"the breaker has opened";

fn setup(rig: &Rig, name: &str) -> Setup {
    Setup { breaker: Some(5), max_retries: 2, ..rig.setup(name) }
}

/// Makes the next trial due now, unless one is under way. Returns the gap that it has cut short.
fn skip_gap(rig: &Rig) -> Duration {
    let script = "local due = tonumber(redis.call('HGET', KEYS[1], 'next')) or 0 \
        if due == 0 then return 0 end \
        redis.call('HSET', KEYS[1], 'next', 0) return redis.call('HGET', KEYS[1], 'gap')";
    ms(rig.try_words(&["EVAL", script, "1", BREAKER]).unwrap())
}

#[test]
fn ten_minutes_of_outage_cost_a_few_dozen_calls_one_alert_and_no_dead_letter() {
    let rig = Rig::start();
    rig.add_many(0..20_000, &format!("fail 99 mend {}", rig.gate("up")));
    // No lease may run out while a busy machine moves the backlog, since that counts as a delivery.
    let patient = |name| Setup { idle: 5 * SECOND, ..setup(&rig, name) };
    let workers = ["a", "b"].map(|name| Running::start(patient(name).builder(&rig.journal)));
    until("both have stopped", || workers.iter().all(|worker| worker.status().gate == GateState::BreakerOpen));
    let (before, mut gaps) = (rig.journal.run_count(), Vec::new());
    until("ten minutes have passed", || {
        gaps.extend(Some(skip_gap(&rig)).filter(|gap| !gap.is_zero()));
        gaps.iter().sum::<Duration>() >= 600 * SECOND
    });
    assert!(gaps.is_sorted() && gaps[0] <= 4 * SECOND && gaps.last() == Some(&(30 * SECOND)), "{gaps:?}");
    assert!(rig.journal.run_count() < 70 && rig.journal.run_count() - before <= gaps.len(), "{gaps:?}");
    let status = rig.status();
    assert!(status.gate == GateState::BreakerOpen && status.findings.iter().any(|it| it.kind == "breaker_open"));

    rig.open("up");
    until("a trial succeeds", || skip_gap(&rig).is_zero() && rig.count(&format!("EXISTS {BREAKER}")) == 0);
    rig.expect_once(0..20_000);
    assert_eq!((rig.dead().len(), rig.journal.lines("Alert").len(), rig.journal.lines(OPENED).len()), (0, 1, 1));
    assert!(rig.journal.runs().iter().all(|run| run.attempt <= 2 && run.deliveries <= 2));
    assert_eq!(rig.count("EXISTS {orders}:workers:tried"), 0);
}

#[test]
fn each_trial_is_of_another_entry_while_there_is_one_and_resume_closes_the_breaker() {
    let rig = Rig::start();
    rig.add_many(0..100, &format!("fail 99 mend {}", rig.gate("up")));
    let _worker = Running::start(Setup { concurrency: 1, ..setup(&rig, "a") }.builder(&rig.journal));
    rig.until_line(OPENED);
    let before = rig.journal.run_count();
    rig.until_runs(before + 3);
    let trials = rig.journal.runs().split_off(before);
    assert_eq!(HashSet::<_>::from_iter(trials.iter().map(|run| run.n)).len(), 3);
    assert!(trials[1].started - trials[0].started >= 2 * SECOND && trials[2].started - trials[1].started >= 4 * SECOND);
    until("the trial has ended", || rig.count(&format!("HGET {BREAKER} gap")) == 8000);
    rig.run(&format!("HINCRBY {BREAKER} next 3600000"));
    rig.open("up");
    block_on(rig.group().resume()).unwrap();
    rig.expect_once(0..100);
}

#[test]
fn one_bad_entry_permanent_errors_undecodable_entries_and_deferrals_leave_it_closed() {
    let rig = Rig::start();
    rig.add("n 0 fail 99");
    rig.add_many(1..10, "fail 99 how permanent");
    rig.add_many(10..20, "fail often");
    rig.add_many(20..30, &format!("fail 1 how defer delay 50 mend {}", rig.gate("up")));
    let _worker = Running::start(Setup { breaker: Some(2), max_retries: 9, ..rig.setup("a") }.builder(&rig.journal));
    until("the bad ones are dead", || rig.dead().len() == 20);
    rig.open("up");
    rig.expect_once(20..30);
    assert!(!rig.journal.has("BreakerOpen") && rig.journal.runs_of(0).len() == 10);
}

#[test]
fn a_few_bad_entries_on_a_quiet_stream_become_dead_letters_and_the_breaker_closes() {
    for ordered in [false, true] {
        let rig = Rig::start();
        (0..5).for_each(|n| _ = rig.add(&format!("n {n} key {n} fail 99")));
        // With `order_by` it waits behind a bad entry, and cannot be tried before that is dead.
        let follower = ordered.then(|| rig.add("n 5 key 0 fail 1 how permanent"));
        let worker = Running::start(Setup { ordered, delay: ms(300), ..setup(&rig, "a") }.builder(&rig.journal));
        rig.until_line(OPENED);
        until("all are dead", || skip_gap(&rig).is_zero() && rig.dead().len() == 5 + follower.iter().len());
        until("the breaker has closed", || worker.status().gate == GateState::Open);
        assert!((0..5).all(|n| rig.journal.attempts_of(n).ends_with(&[3]) && rig.journal.runs_of(n).len() >= 4));
        assert_eq!(rig.count(&format!("EXISTS {BREAKER} {{orders}}:workers:tried")), 0);
    }
}

#[test]
fn when_the_process_that_has_the_trial_is_killed_another_tries() {
    let rig = Rig::start();
    rig.add_many(0..5, "fail 1");
    let first = started(&rig, &Setup { delay: 3600 * SECOND, ..setup(&rig, "a") });
    rig.until_line(OPENED);
    rig.add(&format!("n 5 gate {}", rig.gate("answer")));
    until("the trial runs", || rig.journal.runs_of(5).len() == 1);
    rig.add("n 6");
    let second = Running::start(setup(&rig, "b").builder(&rig.journal)).ready();
    throughout(2 * SECOND, "it is the only trial", || rig.journal.run_count() == 6);
    drop(first);
    rig.open("answer");
    until("both have succeeded", || rig.journal.successes() == [5, 6] && second.status().gate == GateState::Open);
}

#[test]
fn a_batch_handler_tries_one_entry_and_goes_back_to_batches() {
    #[stream_handler(stream = "orders", group = "workers", batch = 20, breaker = 3, max_retries = 1, concurrency = 1)]
    async fn insert(rows: Vec<Task>, State(witness): State<Witness>) -> Result<(), &'static str> {
        let is_up = rows[0].mend.as_ref().unwrap().exists();
        note(&witness, format_args!("{} rows: {is_up}", rows.len()));
        is_up.then_some(()).ok_or("the database is down")
    }
    let rig = Rig::start();
    rig.add_many(0..200, &format!("mend {}", rig.gate("up")));
    let _worker = Running::start(rig.bare().register(insert).configure(insert, |it| it.retry(Fixed::new(ms(20)))));
    rig.until_line(OPENED);
    rig.open("up");
    until("all is done", || rig.is_settled() && rig.status().lag == 0);
    assert_eq!(rig.journal.lines("rows: true")[0], "1 rows: true");
    assert!(rig.journal.has("20 rows: true") && rig.dead().is_empty());
}

#[test]
fn taking_the_option_off_while_the_breaker_is_open_strands_nothing() {
    let rig = Rig::start();
    rig.add_many(0..100, &format!("fail 99 mend {}", rig.gate("up")));
    let worker = Running::start(setup(&rig, "a").builder(&rig.journal));
    rig.until_line(OPENED);
    worker.stop();
    rig.open("up");
    rig.drain(same);
    rig.expect_once(0..100);
}

/// Adds so many bad entries, then 1,000 good ones, then more bad ones, each with a key of its own.
fn good_ones_run_within_a_minute(ahead: u64, behind: u64, workers: &[&str], change: impl Fn(Setup) -> Setup) {
    let (rig, mut all) = (Rig::start(), redis::pipe());
    for n in 0..ahead + 1000 + behind {
        let fail = if (ahead..ahead + 1000).contains(&n) { 0 } else { 99 };
        all.cmd("XADD").arg(("orders", "*", "n", n, "key", n, "fail", fail));
    }
    all.exec(&mut rig.connect().unwrap()).unwrap();
    let patient = |name| Setup { delay: 2 * SECOND, idle: 20 * SECOND, ..change(setup(&rig, name)) };
    let _workers = Vec::from_iter(workers.iter().map(|name| Running::start(patient(name).builder(&rig.journal))));
    within(60 * SECOND, "all good ones have succeeded", || rig.journal.successes().len() == 1000);
    assert!(rig.journal.has(OPENED));
}

#[test]
fn a_few_dozen_bad_entries_do_not_hold_it_open() {
    good_ones_run_within_a_minute(60, 0, &["a"], same);
}

#[test]
fn thousands_of_bad_entries_do_not_hold_it_open() {
    good_ones_run_within_a_minute(5000, 0, &["a", "b"], same);
}

#[test]
fn bad_entries_on_both_sides_do_not_hold_it_open() {
    good_ones_run_within_a_minute(60, 60, &["a"], same);
}

#[test]
fn bad_entries_do_not_hold_it_open_with_order_or_fair_turns() {
    good_ones_run_within_a_minute(600, 0, &["a"], |setup| Setup { ordered: true, ..setup });
    good_ones_run_within_a_minute(600, 0, &["a"], |setup| Setup { fair: true, ..setup });
}
