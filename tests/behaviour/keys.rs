//! Limits for each key, `total_concurrency`, and debouncing.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use stream_runtime::admin::KeyWait;
use stream_runtime_suite::journal::{Run, most_at_once, most_starts_within};
use stream_runtime_suite::task::{work_in_turns, work_on_batch};

use crate::prelude::*;

#[stream_handler(stream = "orders", group = "workers", key = "key", key_concurrency = 2)]
async fn two_at_once(task: Task, delivery: Delivery, witness: State<Witness>) -> Result<(), HandlerError> {
    work(task, delivery, witness).await
}

fn keyed(rig: &Rig, name: &str, change: impl FnOnce(Setup) -> Setup) -> Setup {
    change(Setup { fair: true, ..rig.setup(name) })
}

fn start(rig: &Rig, name: &str, change: impl FnOnce(Setup) -> Setup) -> Running {
    Running::start(keyed(rig, name, change).builder(&rig.journal)).ready()
}

fn runs_in(rig: &Rig, numbers: std::ops::Range<u64>) -> Vec<Run> {
    rig.journal.runs().into_iter().filter(|run| numbers.contains(&run.n)).collect()
}

fn waiting(rig: &Rig) -> Vec<(String, u64, KeyWait)> {
    block_on(rig.group().waiting_keys()).unwrap().into_iter().map(|it| (it.key, it.entries, it.reason)).collect()
}

#[test]
fn a_key_uses_its_slots_and_no_more_in_all_processes_together() {
    let rig = Rig::start();
    rig.add_many(0..40, "key a sleep 30");
    rig.add_many(40..80, "key b sleep 30 fail 1");
    let _workers = ["a", "b", "c"].map(|name| {
        Running::start(
            rig.setup(name)
                .bare(rig.server.url(), &rig.journal)
                .register_with(two_at_once, |it| it.retry(Fixed::new(ms(10)))),
        )
    });
    rig.expect_once(0..80);
    assert_eq!([0..40, 40..80].map(|numbers| most_at_once(&runs_in(&rig, numbers))), [2, 2]);
    assert!(runs_in(&rig, 0..40).iter().all(|run| run.deliveries == 1));
    rig.expect_nothing_left();
}

#[test]
fn a_flooded_key_holds_up_no_other_and_costs_redis_little() {
    let rig = Rig::start();
    rig.add_many(0..20_000, "key flood sleep 300");
    let _worker = start(&rig, "a", |it| Setup { key_concurrency: Some(2), idle: 60 * SECOND, ..it });
    until("the flood is set aside", || rig.status().set_aside > 19_000 && rig.status().lag == 0);
    let commands = || rig.info("total_commands_processed").parse::<u64>().unwrap();
    let (before, started) = (commands(), now());
    rig.add("n 20000 key other");
    within(3 * SECOND, "the other key runs", || !rig.journal.runs_of(20_000).is_empty());
    until("the flood goes on", || rig.journal.starts().iter().filter(|start| **start > started).count() > 20);
    let each_second = (commands() - before) as f64 / (now() - started).as_secs_f64();
    assert!(each_second < 500.0, "{each_second}");
    assert!(matches!(&waiting(&rig)[..], [(key, 19_000.., KeyWait::AtConcurrency | KeyWait::Turn)] if key == "flood"));
}

#[test]
fn a_slot_outlasts_idle_under_a_live_run_and_comes_back_after_a_kill() {
    let rig = Rig::start();
    rig.add(&format!("n 0 key a gate {}", rig.gate("go")));
    let one = |it| Setup { key_concurrency: Some(1), ..it };
    let first = spawn(&rig, &keyed(&rig, "a", one));
    rig.until_runs(1);
    rig.add_many(1..5, "key a");
    let _second = start(&rig, "b", one);
    throughout(3 * SECOND, "the others wait", || rig.journal.run_count() == 1);
    drop(first);
    rig.open("go");
    rig.expect_once(0..5);
    rig.expect_nothing_left();
}

#[test]
fn a_slot_whose_entry_somebody_else_has_acknowledged_comes_back() {
    let rig = Rig::start();
    let id = rig.add(&format!("n 0 key a gate {}", rig.gate("never")));
    let one = |it| Setup { key_concurrency: Some(1), idle: 60 * SECOND, ..it };
    let first = spawn(&rig, &keyed(&rig, "a", one));
    rig.until_runs(1);
    drop(first);
    rig.run(&format!("XACK orders workers {id}"));
    rig.add("n 1 key a");
    let _second = start(&rig, "b", one);
    rig.expect_once([1]);
}

#[test]
fn each_key_has_its_own_rate_also_in_order() {
    for ordered in [false, true] {
        let rig = Rig::start();
        (0..3).for_each(|key| _ = rig.add_many(key * 40..key * 40 + 40, &format!("key {key}")));
        let _workers =
            ["a", "b"].map(|name| start(&rig, name, |it| Setup { key_rate: Some(20), ordered, fair: !ordered, ..it }));
        rig.expect_once(0..120);
        for runs in (0..3).map(|key| runs_in(&rig, key * 40..key * 40 + 40)) {
            assert!(most_starts_within(&runs, SECOND) <= 22 && (!ordered || runs.is_sorted_by_key(|run| run.n)));
        }
        assert!(rig.journal.most_starts_within(SECOND) > 30);
    }
}

#[test]
fn an_entry_whose_lease_runs_out_while_it_waits_for_its_start_is_left_to_its_new_holder() {
    static IS_HELD_UP: AtomicBool = AtomicBool::new(false);
    static MAY_GO_ON: AtomicBool = AtomicBool::new(false);
    // From the script that reserves a start, all commands stand still.
    fn hold_up(words: &[Vec<u8>]) -> Option<&'static str> {
        let reserves =
            words.get(1).is_some_and(|script| String::from_utf8_lossy(script).contains("Reserves the next start"));
        if IS_HELD_UP.fetch_or(reserves, SeqCst) || reserves {
            until("it may go on", || MAY_GO_ON.load(SeqCst));
        }
        None
    }
    let rig = Rig::start();
    let (proxy, paced) = (Proxy::with_rule(rig.server.port(), hold_up), |it| Setup { key_rate: Some(20), ..it });
    rig.add("n 0 key k");
    let slow = start(&rig, "a", |it| Setup { url: proxy.url(), ..paced(it) });
    until("it waits for its start", || IS_HELD_UP.load(SeqCst));
    let _quick = start(&rig, "b", paced);
    rig.expect_once(0..1);
    MAY_GO_ON.store(true, SeqCst);
    slow.stop();
    assert_eq!(rig.journal.run_count(), 1);
}

#[test]
fn a_deploy_that_raises_or_removes_a_limit_frees_what_waits() {
    for key_rate in [Some(1000), None] {
        let rig = Rig::start();
        rig.add_many(0..5, "key a");
        let slow = Running::start(
            keyed(&rig, "a", |it| it)
                .builder(&rig.journal)
                .configure(work_in_turns, |it| it.key_rate(1, 3600 * SECOND)),
        );
        until("the rest waits", || {
            rig.journal.run_count() == 1 && waiting(&rig) == [("a".to_owned(), 4, KeyWait::AtRate)]
        });
        slow.stop();
        let _quick = start(&rig, "b", |it| Setup { key_rate, fair: key_rate.is_some(), ..it });
        rig.expect_once(0..5);
        rig.expect_nothing_left();
    }
}

#[test]
fn a_throttled_key_waits_and_the_others_go_on() {
    let rig = Rig::start();
    let _worker = start(&rig, "a", |it| it);
    rig.add(&format!("n 0 key a fail 9 how throttlekey delay 3000 mend {}", rig.gate("mended")));
    rig.until_line("Deferred");
    rig.open("mended");
    rig.add_many(1..5, "key a");
    rig.add("n 5 key b");
    until("the key waits", || waiting(&rig) == [("a".to_owned(), 4, KeyWait::Throttled)]);
    rig.expect_once(0..6);
    let end = rig.journal.runs()[0].started + 3 * SECOND;
    assert!(runs_in(&rig, 1..5).iter().all(|run| run.started >= end) && rig.journal.runs_of(5)[0].started < end);
    rig.expect_nothing_left();
}

#[test]
fn an_open_breaker_spares_its_keys_attempts_and_stops_no_other_key() {
    for ordered in [false, true] {
        let rig = Rig::start();
        rig.add_many(0..50, &format!("key down fail 99 mend {}", rig.gate("up")));
        let _worker = start(&rig, "a", |it| Setup {
            key_breaker: Some(3),
            key_concurrency: Some(2),
            max_retries: 3,
            ordered,
            fair: !ordered,
            ..it
        });
        until("it is open", || matches!(waiting(&rig)[..], [(_, 50, KeyWait::BreakerOpen)]));
        assert!(rig.status().findings.iter().any(|it| it.kind == "key_breaker_open"));
        rig.add("n 50 key up");
        let tried = rig.journal.run_count();
        until("the other key has run, and a trial", || {
            rig.journal.successes() == [50] && rig.journal.run_count() >= tried + 2
        });
        assert!(rig.journal.run_count() < 15, "{}", rig.journal.run_count());
        rig.open("up");
        rig.expect_once(0..51);
    }
}

#[test]
fn bad_entries_do_not_keep_the_good_ones_of_their_key_behind_a_breaker() {
    let rig = Rig::start();
    rig.add_many(0..200, "key a fail 99");
    rig.add_many(200..400, "key a");
    let _worker = start(&rig, "a", |it| Setup { key_breaker: Some(5), key_concurrency: Some(2), ..it });
    until("the good ones have run", || rig.journal.successes().len() == 200);
}

#[test]
fn expire_ends_the_wait_of_a_key_that_never_gets_room() {
    let rig = Rig::start();
    let _worker = start(&rig, "a", |it| Setup { key_concurrency: Some(1), expire: Some(SECOND), ..it });
    block_on(rig.group().set_key_limit("a", Limit::new().concurrency(0))).unwrap();
    rig.add_many(0..600, "key a");
    until("all have expired", || rig.dead().len() == 600 && rig.is_settled());
    assert_eq!((rig.journal.run_count(), &*rig.dead()[0]["_dead.reason"]), (0, "expired"));
}

#[test]
fn an_operator_pauses_one_key_and_gives_another_more() {
    let rig = Rig::start();
    let _worker = start(&rig, "a", |it| Setup { key_concurrency: Some(1), ..it });
    let streamctl = |line: &str| crate::streamctl::at(&rig.server.url(), line);
    streamctl("key set orders workers paused --concurrency 0");
    streamctl("key set orders workers large --concurrency 4 --rate 600/m");
    rig.add_many(0..3, "key paused");
    rig.add_many(3..11, "key large sleep 600");
    until("the large key is done", || rig.journal.successes().len() == 8);
    assert_eq!(most_at_once(&runs_in(&rig, 3..11)), 4);
    let list = Vec::from_iter(streamctl("key list orders workers").split_whitespace().map(str::to_owned)).join(" ");
    assert_eq!(list, "KEY ENTRIES WHY paused 3 paused KEY CONCURRENCY RATE large 4 600/1m paused paused -");
    ["paused", "large"].iter().for_each(|key| _ = streamctl(&format!("key clear orders workers {key}")));
    rig.expect_once(0..11);
    rig.expect_nothing_left();
}

#[test]
fn the_whole_group_keeps_to_its_total_and_a_kill_frees_its_share() {
    let rig = Rig::start();
    let setup = |name| Setup { total_concurrency: Some(4), ..rig.setup(name) };
    rig.add_many(0..4, &format!("gate {}", rig.gate("go")));
    let first = spawn(&rig, &setup("a"));
    rig.until_runs(4);
    rig.add_many(4..200, "sleep 30");
    let _others = ["b", "c"].map(|name| Running::start(setup(name).builder(&rig.journal)).ready());
    throughout(2 * SECOND, "no more start", || rig.journal.run_count() == 4);
    drop(first);
    rig.open("go");
    rig.expect_once(0..200);
    let runs = rig.journal.runs();
    assert_eq!(most_at_once(&runs), 4);
    assert!(["b", "c"].iter().all(|name| runs.iter().filter(|run| run.worker == *name).count() > 20));
    rig.expect_nothing_left();
}

#[test]
fn a_batch_is_one_run_of_the_total() {
    let rig = Rig::start();
    rig.add_many(0..30, "sleep 1");
    Rig::drain_with(rig.bare().register_with(work_on_batch, |options| options.total_concurrency(1)));
    rig.expect_once(0..30);
    assert_eq!(rig.count("EXISTS {orders}:workers:shares"), 0);
}

#[test]
fn a_quiet_key_runs_once_with_its_newest_entry_and_edits_during_the_run_give_one_more() {
    let rig = Rig::start();
    let _workers = ["a", "b"].map(|name| start(&rig, name, |it| Setup { debounce: Some(ms(700)), ..it }));
    let added = now();
    rig.add_many(0..50, &format!("key doc gate {}", rig.gate("go")));
    rig.until_runs(1);
    assert!(rig.journal.runs_of(49)[0].started >= added + ms(700));
    rig.add_many(50..60, "key doc");
    until("only the newest waits", || rig.pending().len() == 2 && rig.status().lag == 0);
    throughout(ms(1200), "one runs at a time", || rig.journal.run_count() == 1);
    rig.open("go");
    rig.expect_once([49, 59]);
    let count = |line: &String| line.split(['{', '}', ':']).nth(3).unwrap().trim().parse::<u64>().unwrap();
    assert_eq!(rig.journal.lines("Superseded").iter().map(count).sum::<u64>(), 58);
    rig.expect_nothing_left();
}

#[test]
fn entries_that_cannot_be_decoded_supersede_nothing_when_they_are_set_aside_together() {
    let rig = Rig::start();
    rig.add_many(0..400, "key doc fail often");
    let _worker = start(&rig, "a", |it| Setup { debounce: Some(ms(100)), rate: Some(200), ..it });
    until("nothing is left", || rig.status().lag == 0 && rig.pending().is_empty());
    assert_eq!(rig.count("XLEN {orders}:workers:dead"), 400);
}

#[test]
fn a_key_that_is_never_quiet_still_runs() {
    let rig = Rig::start();
    let setup = keyed(&rig, "a", |it| it).builder(&rig.journal);
    let _worker = Running::start(setup.configure(work_in_turns, |it| it.debounce(SECOND).debounce_max(SECOND)));
    let mut numbers = 0..;
    until("it has run twice under steady edits", || {
        rig.add_many(numbers.by_ref().take(5), "key doc");
        rig.journal.run_count() >= 2
    });
}

#[test]
fn an_older_entry_that_comes_late_never_runs_after_a_newer_one() {
    let rig = Rig::start();
    rig.add("n 0 key doc");
    rig.abandon("dead", 1);
    rig.add("n 1 key doc");
    let _worker = start(&rig, "a", |it| Setup { debounce: Some(ms(50)), idle: 3 * SECOND, ..it });
    rig.expect_once([1]);
    rig.expect_nothing_left();
}

#[test]
fn a_limit_for_keys_needs_a_key() {
    let builder = Rig::start().builder("a", |options| options.key_rate(5, SECOND));
    assert_has(builder.build().unwrap_err(), &["`key_rate` needs a key"]);
}

#[test]
fn a_backlog_runs_under_a_key_breaker_with_no_other_limit() {
    let rig = Rig::start();
    rig.add_many(0..300, "key a sleep 20");
    rig.add_many(300..600, "key b sleep 20");
    let _worker = start(&rig, "a", |it| Setup { key_breaker: Some(3), ..it });
    rig.expect_once(0..600);
    let scripts = rig.info("cmdstat_evalsha");
    assert!(scripts["calls=".len()..].split(',').next().unwrap().parse::<u64>().unwrap() < 3000, "{scripts}");
}
