//! A producer that trims takes nothing that a worker has had, and what it does take is counted.

use crate::outputs::texts;
use crate::prelude::*;

const HOUR: Duration = Duration::from_secs(3600);

fn counts_unread(rig: &Rig) -> bool {
    !rig.info("redis_version").starts_with('6')
}

#[test]
fn retries_and_deferrals_and_entries_behind_a_key_run_in_order_after_a_trim_and_a_restart() {
    let (rig, up) = (Rig::start(), |rig: &Rig| rig.gate("up"));
    for n in 0..60 {
        let fate = ["fail 99", "fail 99 how defer delay 300", ""][n / 10 % 3];
        rig.add(&format!("n {n} key {} mend {} {fate}", n % 20, up(&rig)));
    }
    let setup = |name| Setup { ordered: true, delay: SECOND, ..rig.setup(name) };
    let first = started(&rig, &setup("a"));
    until("all wait", || rig.pending().iter().filter(|row| row.1 == "_waiting").count() == 60);
    rig.run("XTRIM orders MAXLEN 0");
    drop(first);
    rig.open("up");
    let _second = Running::start(setup("b").builder(&rig.journal));
    rig.expect_once(0..60);
    crate::order::assert_in_order(&rig, |n| n % 20);
    assert_eq!((rig.dead().len(), rig.journal.lines("Lost")), (0, vec![]));
}

#[test]
fn entries_that_are_set_aside_run_after_a_trim() {
    let rig = Rig::start();
    rig.add_many(0..500, &format!("key flood gate {}", rig.gate("go")));
    let _worker = Running::start(Setup { fair: true, ..rig.setup("a") }.builder(&rig.journal));
    until("all are read", || rig.journal.has("Started") && rig.pending().len() == 500);
    rig.run("XTRIM orders MAXLEN 0");
    rig.open("go");
    rig.expect_once(0..500);
}

#[test]
fn a_cursors_failing_entry_runs_after_a_trim_and_a_restart_and_that_is_no_gap() {
    let rig = Rig::start();
    rig.add("n 1 fail 1");
    let first = started(&rig, &Setup { cursor: true, delay: 2 * SECOND, ..rig.setup("a") });
    rig.until_line("RetryScheduled");
    drop(first);
    rig.add("n 2");
    rig.run("XTRIM orders MAXLEN 1");
    Rig::drain_with(Setup { cursor: true, ..rig.setup("b") }.builder(&rig.journal));
    assert_eq!((rig.journal.successes(), rig.journal.attempts_of(1)), (vec![1, 2], vec![1, 2]));
    assert_eq!((rig.journal.has("Gap"), rig.count("EXISTS {orders}:workers:copies")), (!counts_unread(&rig), 0));
}

#[test]
fn an_entry_that_is_trimmed_during_its_run_keeps_its_retries_and_outputs_and_outlives_its_worker() {
    for (is_killed, attempts) in [(false, &[1, 2][..]), (true, &[1, 1, 2])] {
        let rig = Rig::start();
        let setup = |name| Setup { has_output: true, ..rig.setup(name) };
        let mut worker = started(&rig, &setup("a"));
        rig.add(&format!("n 1 fail 1 gate {}", rig.gate("go")));
        rig.until_runs(1);
        rig.run("XTRIM orders MAXLEN 0");
        if is_killed {
            until("it has a copy", || rig.count("HLEN {orders}:workers:copies") == 1);
            drop(std::mem::replace(&mut worker, started(&rig, &setup("b"))));
        }
        rig.open("go");
        rig.expect_once([1]);
        assert_eq!((&rig.journal.attempts_of(1)[..], texts(&rig, "next").len()), (attempts, 2));
    }
}

#[test]
fn an_entry_of_8_mb_waits_behind_a_slow_link_without_crossing_it_again_and_is_a_whole_dead_letter() {
    let rig = Rig::start();
    let proxy = Proxy::to(rig.server.port());
    rig.add(&format!("n 1 fail 9 gate {} padding {}", rig.gate("go"), "x".repeat(8_000_000)));
    let setup = Setup { url: proxy.url(), max_retries: 1, delay: 2 * SECOND, idle: 60 * SECOND, ..rig.setup("a") };
    let _worker = Running::start(setup.builder(&rig.journal));
    rig.until_runs(1);
    proxy.set_speed(ms(50), Some(20_000));
    rig.open("go");
    rig.until_line("RetryScheduled");
    proxy.set_speed(Duration::ZERO, None);
    rig.run("XTRIM orders MAXLEN 0");
    until("it is dead", || rig.journal.has("DeadLettered") && rig.is_settled());
    assert_eq!(rig.dead()[0]["padding"].len(), 8_000_000);
}

#[test]
fn retention_passes_an_entry_that_waits() {
    let rig = Rig::start();
    let id = rig.add("n 0 fail 1");
    rig.add_many(1..300, "");
    let _worker = Running::start(Setup { keep: Some(10), delay: HOUR, ..rig.setup("a") }.builder(&rig.journal));
    until("the stream is trimmed", || rig.count("XLEN orders") == 10);
    assert_eq!(block_on(rig.group().retry(id.parse().unwrap(), false)).unwrap(), Retried::Due);
    rig.expect_once(0..300);
}

#[test]
fn what_is_trimmed_before_a_worker_has_had_it_is_a_finding_until_it_is_cleared() {
    let rig = Rig::start();
    rig.drain(same);
    rig.add_many(0..10, "");
    rig.abandon("gone", 2);
    rig.run("XTRIM orders MAXLEN 3");
    rig.drain(same);
    let unread = if counts_unread(&rig) { 5 } else { 0 };
    assert_eq!(
        (rig.journal.successes(), rig.status().lost_unread, rig.status().lost_pending),
        (vec![7, 8, 9], unread, 2)
    );
    assert_eq!((rig.journal.has("Trimmed { entries: 5 }"), rig.journal.lines("Lost").len()), (unread > 0, 2));
    let streamctl = |command| crate::streamctl::at(&rig.server.url(), command);
    assert_has(streamctl("doctor"), &["trimmed", "streamctl clear-losses"]);
    streamctl("clear-losses orders workers");
    assert!(!streamctl("doctor").contains("clear-losses"));
}

#[test]
fn what_was_trimmed_before_a_group_began_is_no_loss() {
    let rig = Rig::start();
    rig.add_many(0..10, "");
    rig.run("XTRIM orders MAXLEN 3");
    rig.drain(same);
    rig.run("XTRIM orders MAXLEN 0");
    rig.add("n 10");
    rig.drain(same);
    assert_eq!((rig.journal.successes(), rig.status().lost_unread), (vec![7, 8, 9, 10], 0));
}
