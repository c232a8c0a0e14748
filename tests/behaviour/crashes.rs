use crate::prelude::*;

#[test]
fn a_worker_that_wakes_from_a_freeze_changes_nothing_and_starts_nothing() {
    for how in ["", "how permanent"] {
        let rig = Rig::start();
        rig.add_many(0..500, "");
        rig.add(&format!("n 500 fail_in a {how} gate {}", rig.gate("go")));
        rig.add_many(501..520, "");
        let frozen = spawn(&rig, &Setup { concurrency: 1, ..rig.setup("a") });
        rig.until_runs(501);
        until("it holds the slow entry and more", || (2..=20).contains(&rig.pending().len()));
        frozen.signal(Signal::STOP);
        rig.open("go");
        let _other = spawn(&rig, &rig.setup("b"));
        until("the other has finished", || rig.journal.runs_of(519).len() == 1 && rig.is_settled());
        frozen.signal(Signal::CONT);
        rig.until_line("a: LeaseLost");
        let late = || rig.journal.runs().iter().any(|run| run.worker == "a" && run.n > 500);
        throughout(ms(1500), "nothing changes", || !late() && rig.is_settled() && rig.dead().is_empty());
    }
}

#[test]
fn a_late_failure_does_not_touch_an_entry_that_another_is_running() {
    for how in ["", "how permanent"] {
        let rig = Rig::start();
        rig.add(&format!("n 1 fail_in a {how} sleep 3000"));
        let frozen = spawn(&rig, &rig.setup("a"));
        rig.until_runs(1);
        frozen.signal(Signal::STOP);
        let _other = spawn(&rig, &rig.setup("b"));
        rig.until_runs(2);
        frozen.signal(Signal::CONT);
        rig.until_line("a: LeaseLost");
        rig.expect_once([1]);
        assert_eq!((rig.journal.run_count(), rig.dead().len()), (2, 0));
    }
}

#[test]
fn only_the_entry_that_kills_the_process_is_dead_lettered() {
    let rig = Rig::start();
    rig.add_many(0..100, "sleep 5");
    rig.add("n 100 fail 99 how abort");
    rig.add_many(101..200, "sleep 5");
    let setup = Setup { idle: ms(500), max_retries: 2, ..rig.setup("a") };
    let mut worker = spawn(&rig, &setup);
    let has_run = |n| n == 100 || rig.journal.runs_of(n).iter().any(|run| run.succeeded());
    until("all are done", || {
        if worker.exit().is_some() {
            worker = spawn(&rig, &setup);
        }
        rig.is_settled() && (0..200).all(has_run)
    });
    let dead = rig.dead();
    assert_eq!((dead.len(), dead[0]["n"].as_str(), dead[0]["_dead.reason"].as_str()), (1, "100", "crashed"));
    assert!(rig.journal.runs().iter().all(|run| run.n == 100 || run.attempt == 1));
}

#[test]
fn suspects_run_one_at_a_time_beside_new_entries() {
    let rig = Rig::start();
    let ids = rig.add_many(0..3, &format!("gate {}", rig.gate("go")));
    rig.abandon("gone", 3);
    rig.run(&format!("XCLAIM orders workers gone 0 {} RETRYCOUNT 2", ids.join(" ")));
    let _worker = rig.worker("a", same);
    rig.until_runs(1);
    rig.add("n 3");
    until("the new entry has run", || rig.journal.successes() == [3]);
    throughout(ms(500), "one suspect runs", || rig.journal.run_count() == 2);
    assert_eq!(rig.count("HLEN {orders}:workers:records"), 1);
    rig.open("go");
    rig.expect_once(0..4);
}

/// Starts the worker again after each death, until three good entries have succeeded and the fourth is dead.
fn outlive(deadly: &str, change: impl FnOnce(Setup) -> Setup) -> stream_runtime_suite::raw::Letter {
    let rig = Rig::start();
    ["n 0 key a", &format!("n 9 key b {deadly}"), "n 1 key b", "n 2 key a"].iter().for_each(|it| _ = rig.add(it));
    let setup = change(Setup { idle: ms(300), max_retries: 1, stable: true, ..rig.setup("a") });
    let (mut worker, mut deaths) = (spawn(&rig, &setup), 0);
    until("all are done", || {
        if worker.exit().is_some() {
            (worker, deaths) = (spawn(&rig, &setup), deaths + 1);
        }
        assert!(deaths < 12, "it is in a crash loop");
        !rig.dead().is_empty() && (0..3).all(|n| rig.journal.successes().contains(&n))
    });
    let mut dead = rig.dead();
    assert_eq!((dead.len(), dead[0]["n"].as_str(), dead[0]["_dead.reason"].as_str()), (1, "9", "crashed"));
    assert!(rig.journal.runs().iter().all(|run| run.n == 9 || run.attempt == 1));
    dead.remove(0)
}

#[test]
fn an_entry_that_kills_its_codec_is_dead_lettered_in_a_group_that_reads_keys_from_it() {
    outlive("poison 1", |setup| Setup { keyed: true, ..setup });
    outlive("poison 1", |setup| Setup { keyed: true, dedupe: Some(60 * SECOND), ..setup });
}

#[test]
fn an_entry_that_kills_its_codec_is_dead_lettered_in_a_group_that_keeps_order() {
    outlive("poison 1", |setup| Setup { ordered: true, ..setup });
}

#[test]
fn an_entry_that_kills_its_codec_is_dead_lettered_by_a_cursor() {
    outlive("poison 1", |setup| Setup { cursor: true, keyed: true, ..setup });
    outlive("poison 1", |setup| Setup { cursor: true, keyed: true, dedupe: Some(60 * SECOND), ..setup });
}

#[test]
fn the_letter_of_an_entry_that_kills_only_its_handler_has_the_payloads_key() {
    for cursor in [false, true] {
        let letter = outlive("fail 99 how abort", |setup| Setup { cursor, keyed: true, ..setup });
        assert_eq!(letter["_dead.key"], "9");
    }
}

#[test]
fn waiting_suspects_do_not_hold_up_a_retry_that_is_due() {
    let rig = Rig::start();
    let ids = rig.add_many(0..40, &format!("gate {}", rig.gate("go")));
    rig.abandon("gone", 40);
    rig.run(&format!("XCLAIM orders workers gone 0 {} RETRYCOUNT 2", ids.join(" ")));
    let worker = rig.worker("a", |options| options.concurrency(4));
    until("suspects are queued", || worker.status().held >= 5);
    rig.add("n 40 fail 1");
    within(5 * SECOND, "the retry has run", || rig.journal.successes() == [40]);
    rig.open("go");
    rig.expect_once(0..41);
}
