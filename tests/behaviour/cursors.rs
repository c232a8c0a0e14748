use crate::prelude::*;
use crate::streamctl;

fn cursor(options: Options) -> Options {
    options.cursor("workers")
}

fn setup(rig: &Rig, name: &str) -> Setup {
    Setup { cursor: true, ..rig.setup(name) }
}

fn position(rig: &Rig) -> String {
    rig.ask::<Option<String>>("HGET {orders}:cursors workers").unwrap_or_default()
}

fn order(rig: &Rig) -> Vec<u64> {
    rig.journal.runs().iter().map(|run| run.n).collect()
}

fn counts_entries(rig: &Rig) -> bool {
    !rig.info("redis_version").starts_with("6.")
}

#[test]
fn each_entry_runs_once_and_in_order_across_restarts() {
    let rig = Rig::start();
    for n in [0, 1, 10] {
        rig.run(&format!("XADD orders 1-{n} n {n}"));
        rig.drain(cursor);
    }
    rig.add_many(11..5000, "");
    rig.drain(|options| cursor(options).start("latest"));
    assert_eq!(order(&rig), [0, 1].into_iter().chain(10..5000).collect::<Vec<_>>());
    assert!(!rig.journal.has("Gap") && rig.journal.runs().iter().all(|run| run.deliveries == 1));
    assert_eq!(rig.ask::<Vec<redis::Value>>("XINFO GROUPS orders"), []);
}

#[test]
fn from_the_latest_nothing_is_missed_between_reads_or_in_an_outage() {
    let rig = Rig::start();
    let (proxy, old) = (Proxy::to(rig.server.port()), rig.add("n 99"));
    let builder = Setup { url: proxy.url(), ..setup(&rig, "a") }.builder(&rig.journal);
    let worker = Running::start(builder.configure(work, |options| options.start("latest"))).ready();
    until("it has caught up", || worker.status().synced);
    assert_eq!(position(&rig), old);
    proxy.set_down(true);
    rig.add("n 0");
    until("it is not synced", || !worker.status().synced);
    proxy.set_down(false);
    (1..200).for_each(|n| _ = rig.add(&format!("n {n}")));
    until("it has caught up again", || rig.journal.run_count() >= 200 && worker.status().synced);
    assert_eq!(order(&rig), Vec::from_iter(0..200));
}

#[test]
fn one_process_is_active_and_another_takes_over_at_once_after_a_stop() {
    let (rig, patient) = (Rig::start(), |options| cursor(options).idle(3600 * SECOND));
    let (first, second) = (rig.worker("a", patient), rig.worker("b", patient));
    rig.add_many(0..3, "");
    rig.until_runs(3);
    assert_eq!(second.status().state, HandlerState::Standby);
    first.stop();
    rig.add("n 3");
    within(SECOND + SLACK, "the other has taken over", || rig.journal.run_count() == 4);
    assert_eq!(String::from_iter(rig.journal.runs().iter().map(|run| run.worker.clone())), "aaab");
}

#[test]
fn a_slow_run_keeps_its_turn_and_a_frozen_process_loses_it_and_cannot_save() {
    let rig = Rig::start();
    rig.add("n 0 block 2500");
    rig.add(&format!("n 1 fail_in a how permanent gate {}", rig.gate("go")));
    rig.add("n 2");
    let frozen = started(&rig, &setup(&rig, "a"));
    let _other = started(&rig, &setup(&rig, "b"));
    until("the first is saved", || rig.journal.run_count() == 2 && rig.status().lag == 2);
    frozen.signal(Signal::STOP);
    within(2 * SECOND + SLACK, "the other has taken over", || rig.journal.run_count() == 3);
    frozen.signal(Signal::CONT);
    rig.open("go");
    until("the first has failed, and the other is done", || rig.journal.has("a: Failed") && rig.status().lag == 0);
    throughout(SECOND, "nothing changes", || rig.dead().is_empty() && order(&rig) == [0, 1, 1, 2]);
    assert_eq!(rig.journal.runs()[2].deliveries, 2);
}

#[test]
fn a_failing_entry_is_retried_in_place_and_its_count_survives_a_kill() {
    let rig = Rig::start();
    let ids = ["n 0", "n 1 fail 9", "n 2 fail 1", "n x", "n 3"].map(|fields| rig.add(fields));
    let setup = Setup { delay: ms(600), max_retries: 2, stable: true, idle: 3600 * SECOND, ..setup(&rig, "a") };
    let first = spawn(&rig, &setup);
    until("the second wait", || rig.journal.lines("RetryScheduled").len() == 2);
    drop(first);
    assert_eq!((position(&rig), rig.status().waiting, rig.status().lag), (ids[0].clone(), 1, 3));
    let _second = spawn(&rig, &setup);
    until("it is at the end", || position(&rig) == ids[4] && rig.journal.successes().len() == 3);
    assert_eq!((order(&rig), rig.journal.attempts_of(1)), (vec![0, 1, 1, 1, 2, 2, 3], vec![1, 2, 3]));
    assert!(rig.journal.runs()[3].started - rig.journal.runs()[2].started >= ms(599));
    assert_eq!(Vec::from_iter(rig.dead().iter().map(|it| it["_dead.reason"].clone())), ["exhausted", "undecodable"]);
    assert_eq!(rig.count("EXISTS {orders}:workers:records {orders}:workers:retry"), 0);
}

#[test]
fn it_passes_an_entry_only_with_its_dead_letter_and_a_replay_runs_that_again() {
    let rig = Rig::start();
    rig.run("SET {orders}:workers:dead x");
    let id = rig.add(&format!("n 0 fail 1 how permanent mend {}", rig.gate("fixed")));
    rig.add("n 1");
    let _worker = Running::start(rig.builder("a", cursor));
    rig.until_line("WRONGTYPE");
    throughout(ms(500), "it stays", || order(&rig) == [0] && rig.status().lag == 2);
    rig.run("DEL {orders}:workers:dead");
    rig.until_runs(2);
    rig.open("fixed");
    assert_eq!(block_on(rig.group().replay(&Filter::all(), drop)).unwrap(), 1);
    until("it has run again", || rig.journal.successes() == [0, 1] && rig.status().replaying == 0);
    assert_eq!((&rig.journal.runs()[2].id, rig.journal.runs()[2].attempt), (&id, 1));
}

#[test]
fn an_entry_that_keeps_killing_the_process_is_dead_lettered() {
    let rig = Rig::start();
    rig.add_many(0..50, "");
    rig.add("n 50 fail 99 how abort");
    let (last, setup) = (rig.add("n 51"), Setup { idle: ms(400), max_retries: 1, ..setup(&rig, "a") });
    let mut worker = spawn(&rig, &setup);
    until("it is past it", || {
        if worker.exit().is_some() {
            worker = spawn(&rig, &setup);
        }
        position(&rig) == last
    });
    let dead = rig.dead();
    assert_eq!((dead.len(), dead[0]["n"].as_str(), dead[0]["_dead.reason"].as_str()), (1, "50", "crashed"));
    assert!(rig.journal.runs().iter().all(|run| run.n == 50 || run.attempt == 1));
    until("the suspicion has ended", || rig.count("HEXISTS {orders}:workers:turn deaths") == 0);
}

fn trim_behind_its_back(rig: &Rig, keep: u64) {
    (1..=2).for_each(|n| rig.run(&format!("XADD orders {n}-0 n {n}")));
    rig.drain(cursor);
    (3..=6).for_each(|n| rig.run(&format!("XADD orders {n}-0 n {n}")));
    rig.run(&format!("XTRIM orders MAXLEN {keep}"));
}

#[test]
fn a_gap_is_recorded_and_told_from_a_possible_one() {
    for (keep, lost) in [(5, 0), (4, 0), (2, 2), (0, 4)] {
        let rig = Rig::start();
        trim_behind_its_back(&rig, keep);
        rig.drain(|options| cursor(options).skip_gaps());
        assert_eq!(order(&rig), Vec::from_iter((1..=2).chain(3 + lost..=6)));
        let gaps = rig.status().cursor.unwrap().gaps;
        let found = Vec::from_iter(
            gaps.iter().map(|gap| (gap.after.millis(), gap.before.map(EntryId::millis), gap.certain, gap.entries)),
        );
        let before = (keep > 0).then_some(7 - keep);
        let expected = match (counts_entries(&rig), keep, lost) {
            (_, 5, _) | (true, _, 0) => None,
            (true, ..) => Some((2, before, true, Some(lost))),
            (false, ..) => Some((2, before, keep == 0, None)),
        };
        assert_eq!((rig.journal.lines("Gap").len(), found), (gaps.len(), Vec::from_iter(expected)), "{keep}");
    }
}

#[test]
fn a_gap_that_opens_during_a_blocked_read_is_found() {
    let rig = Rig::start();
    rig.add("n 0");
    let _worker = rig.worker("a", |options| cursor(options).skip_gaps());
    until("it is waiting", || rig.is_read());
    let mut burst = redis::pipe();
    (1..=3).for_each(|n| _ = burst.atomic().cmd("XADD").arg(("orders", "MAXLEN", 1, "*", "n", n)));
    burst.exec(&mut rig.connect().unwrap()).unwrap();
    rig.until_runs(2);
    assert_eq!((order(&rig), rig.journal.lines("Gap").len()), (vec![0, 3], 1));
}

#[stream_handler(stream = "orders", cursor = "workers", stop_on_gap, idle = "1s")]
async fn project(task: Task, delivery: Delivery, witness: State<Witness>) -> Result<(), HandlerError> {
    work(task, delivery, witness).await
}

#[test]
fn by_option_a_gap_halts_it_until_it_is_reset() {
    let rig = Rig::start();
    trim_behind_its_back(&rig, 2);
    for _restart in 0..2 {
        let worker = Running::start(rig.bare().register(project));
        until("it has halted", || worker.status().state == HandlerState::Halted);
        throughout(ms(300), "nothing runs", || order(&rig) == [1, 2] && !worker.handle.is_ready());
        worker.stop();
    }
    let (_worker, ctl) = (Running::start(rig.bare().register(project)), |it| streamctl::at(&rig.server.url(), it));
    assert_has(ctl("status orders --check"), &["has halted at 2-0", "after 2-0 and before 5-0", "[exit 1]"]);
    ctl("cursor reset orders workers --to beginning");
    until("it goes on", || order(&rig) == [1, 2, 5, 6]);
    ctl("cursor reset orders workers --to 5-0");
    until("it goes back", || order(&rig) == [1, 2, 5, 6, 6] && position(&rig) == "6-0");
    assert_eq!(rig.journal.lines("Gap").len(), 1);
}

#[test]
fn a_deploy_that_adds_skip_gaps_lifts_a_halt() {
    let rig = Rig::start();
    trim_behind_its_back(&rig, 0);
    let worker = Running::start(rig.builder("a", cursor));
    until("it has halted", || worker.status().state == HandlerState::Halted);
    worker.stop();
    rig.run("XADD orders 7-0 n 7");
    rig.drain(|options| cursor(options).skip_gaps());
    assert_eq!(order(&rig), [1, 2, 7]);
}

#[test]
fn operators_see_retry_pause_and_remove_it_and_retention_respects_it() {
    let rig = Rig::start();
    (1..=4).for_each(|n| rig.run(&format!("XADD orders {n}-0 n {n} fail {}", u8::from(n == 3))));
    let worker = rig.worker("a", |options| cursor(options).retry(Fixed::new(3000 * SECOND)));
    rig.until_line("RetryScheduled");
    worker.stop();
    let commands = [
        "trim orders --max-length 0",
        "pending orders workers",
        "retry orders workers 3-0",
        "pause orders workers",
        "status orders",
        "cursor reset orders worker --to latest",
        "cursor reset orders workers",
        "cursor clear-gaps orders workers --json",
    ];
    streamctl::snapshot("cursors", &rig, &commands);
    let worker = rig.worker("a", cursor);
    throughout(ms(500), "it is paused", || order(&rig) == [1, 2, 3]);
    block_on(rig.group().resume()).unwrap();
    until("it goes on", || order(&rig) == [1, 2, 3, 3, 4]);
    worker.stop();
    assert_has(streamctl::at(&rig.server.url(), "cursor remove orders workers"), &["removed"]);
    assert_eq!(block_on(rig.admin().trim("orders", Retention::new().max_length(0))).unwrap().removed, 3);
}

#[test]
fn it_outlives_an_empty_restart_and_a_full_server() {
    let mut rig = Rig::start();
    let _worker = rig.worker("a", |options| cursor(options).start("latest"));
    rig.add("n 0");
    rig.until_runs(1);
    rig.restart();
    let id = rig.add(&format!("n 1 fail 1 gate {}", rig.gate("go")));
    rig.run("CONFIG SET maxmemory 1");
    rig.open("go");
    until("it is saved", || position(&rig) == id);
    assert_eq!(order(&rig), [0, 1, 1]);
}

#[test]
fn it_runs_under_the_documented_acl_and_refuses_a_groups_name() {
    let rig = Rig::start();
    rig.run(&crate::acl::documented_acl(Some("A cursor")));
    trim_behind_its_back(&rig, 1);
    rig.add("n 7 fail 99");
    rig.run("XGROUP CREATE orders workers 0");
    let setup = Setup { url: rig.server.url().replace("//", "//worker:password@"), ..setup(&rig, "a") };
    let worker = Running::start(setup.builder(&rig.journal).configure(work, Options::skip_gaps));
    rig.until_line("rename the cursor");
    rig.run("XGROUP DESTROY orders workers");
    until("it is done", || rig.dead().len() == 1);
    worker.stop();
    assert_eq!(rig.ask::<Vec<redis::Value>>("ACL LOG"), []);
}

#[stream_handler(stream = "orders", cursor = "workers", max_retries = 1, retry = Fixed::new(ms(600)))]
async fn fail_without_a_word(_: Entry) -> Result<(), &'static str> {
    Err("")
}

#[test]
fn a_failure_with_an_empty_message_waits_like_any_other() {
    let (rig, started) = (Rig::start(), Instant::now());
    rig.add("n 1");
    Rig::drain_with(rig.bare().register(fail_without_a_word));
    assert!(started.elapsed() >= ms(600) && rig.dead().len() == 1);
}

fn add_tens(rig: &Rig, numbers: std::ops::RangeInclusive<u64>) {
    numbers.for_each(|n| rig.run(&format!("XADD orders {n}0-0 n {n}")));
}

#[test]
fn it_goes_on_from_a_position_that_is_no_entry() {
    for read_ahead in [1, 1000] {
        let rig = Rig::start();
        let drain = || rig.drain(|options| cursor(options).stop_on_gap().read_ahead(read_ahead));
        add_tens(&rig, 1..=10);
        drain();
        block_on(rig.admin().reset_cursor("orders", "workers", "55-0".parse().ok())).unwrap();
        drain();
        assert_eq!(order(&rig)[10..], [6, 7, 8, 9, 10]);

        rig.run("XDEL orders 100-0");
        add_tens(&rig, 11..=11);
        drain();
        block_on(rig.admin().reset_cursor("orders", "workers", "125-0".parse().ok())).unwrap();
        add_tens(&rig, 12..=13);
        drain();
        assert_eq!((&order(&rig)[15..], rig.journal.lines("Gap")), (&[11, 13][..], vec![]));
    }
}

#[test]
fn entries_that_are_trimmed_from_the_middle_are_a_gap() {
    // The first is pending in another group, with or without the one at the cursor's position.
    for acknowledged in ["20-0 30-0 40-0 50-0", "20-0 40-0 50-0"] {
        let rig = Rig::start();
        add_tens(&rig, 1..=3);
        rig.drain(cursor);
        add_tens(&rig, 4..=7);
        rig.run("XGROUP CREATE orders other 0");
        rig.run("XREADGROUP GROUP other a COUNT 5 STREAMS orders >");
        rig.run(&format!("XACK orders other {acknowledged}"));
        if rig.try_ask::<u64>("XTRIM orders MAXLEN 0 ACKED").is_err() {
            // This server can only trim the oldest entries, so it leaves no hole.
            rig.drain(cursor);
            assert_eq!(order(&rig), Vec::from_iter(1..=7));
            continue;
        }
        let worker = Running::start(rig.builder("a", cursor));
        until("it has halted", || worker.status().state == HandlerState::Halted);
        let gap = rig.status().cursor.unwrap().gaps[0];
        assert_eq!((order(&rig), gap.after.millis(), gap.certain, gap.entries), (vec![1, 2, 3], 30, true, Some(2)));
        block_on(rig.admin().reset_cursor("orders", "workers", "50-0".parse().ok())).unwrap();
        until("it goes on", || order(&rig) == [1, 2, 3, 6, 7]);
    }
}

#[test]
fn a_certain_gap_halts_it_by_default() {
    let rig = Rig::start();
    trim_behind_its_back(&rig, 0);
    let worker = Running::start(rig.builder("a", cursor));
    until("it has halted", || worker.status().state == HandlerState::Halted);
    rig.add("n 7");
    throughout(SECOND, "nothing runs", || order(&rig) == [1, 2]);
}
