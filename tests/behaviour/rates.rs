//! `rate`, `limit` and `weight`.

use std::collections::HashSet;

use stream_runtime_suite::journal::Run;
use stream_runtime_suite::topology::Cluster;

use crate::prelude::*;

/// A busy machine can delay a run between its permit and its first line, which moves it into a later window.
const LATE_STARTS: usize = 16;

#[track_caller]
fn assert_within_bound(journal: &Journal, rate: usize) {
    let most = journal.most_starts_within(SECOND);
    assert!(most <= rate + rate / 20 + 1 + LATE_STARTS.min(rate / 10), "{most} runs in one second");
}

#[test]
fn processes_that_join_leave_and_are_killed_share_a_rate_and_a_restart_gives_no_burst() {
    let rig = Rig::start();
    rig.add_many(0..5000, "");
    let start = |name: &str| started(&rig, &Setup { rate: Some(200), ..rig.setup(name) });
    let mut processes = vec![start("a")];
    rig.until_runs(200);
    processes.extend(["b", "c", "d", "e", "f", "g", "h"].map(start));
    let joined = rig.journal.run_count();
    rig.until_runs(joined + 400);
    assert_eq!(
        HashSet::<_>::from_iter(rig.journal.runs().split_off(joined).into_iter().map(|run| run.worker)).len(),
        8
    );
    processes[0].signal(Signal::TERM);
    processes.truncate(2);
    rig.until_runs(joined + 700);
    let starts = rig.journal.starts();
    let rate = starts.len() as f64 / (starts[starts.len() - 1] - starts[0]).as_secs_f64();
    // The benchmark holds it to 90 % on a machine that does nothing else.
    assert!(rate > 120.0, "only {rate} a second");
    processes.clear();
    let _restarted = start("i");
    rig.until_runs(starts.len() + 300);
    assert_within_bound(&rig.journal, 200);
    assert_eq!(rig.status().gate, GateState::AtRate);
    rig.until_line("i: GateChanged { state: AtRate }");
}

#[test]
fn a_slow_rate_holds_no_backlog_does_not_poll_hard_and_lasts_over_a_restart() {
    let rig = Rig::start();
    rig.add_many(0..1000, "");
    let slow = |options: Options| options.rate(2, 60 * SECOND).idle(60 * SECOND).timeout(ms(200));
    let worker = rig.worker("a", slow);
    rig.until_runs(1);
    until("it is at its rate", || worker.status().gate == GateState::AtRate);
    until("the first is acknowledged", || worker.status().held <= 1);
    rig.run("CONFIG RESETSTAT");
    throughout(2 * SECOND, "it holds one entry", || worker.status().held <= 1);
    let scripts: String = rig.info("cmdstat_evalsha");
    assert!(scripts[6..].split(',').next().unwrap().parse::<u32>().unwrap() < 10, "{scripts}");
    worker.stop();
    let _restarted = rig.worker("b", slow);
    throughout(SECOND, "no second run starts", || rig.journal.run_count() == 1);
    assert!(!rig.journal.has("Failed"));
}

#[test]
fn a_rate_holds_in_every_mode_and_counts_retries() {
    let modes: [fn(Setup) -> Setup; 5] = [
        |setup| Setup { cursor: true, concurrency: 1, ..setup },
        |setup| Setup { ordered: true, partitions: Some(3), ..setup },
        |setup| Setup { dedupe: Some(60 * SECOND), ..setup },
        |setup| Setup { limit: Some(1000), ..setup },
        |setup| Setup { rate: Some(1000), limit: Some(40), ..setup },
    ];
    let check = |mode: fn(Setup) -> Setup| {
        let rig = Rig::start();
        let (setup, publisher) = (mode(Setup { rate: Some(40), ..rig.setup("a") }), rig.publisher());
        for n in 0..50 {
            let task = Task { key: (n % 7).to_string(), fail: Some((n % 2) as u32), ..Task::numbered(n) };
            match setup.partitions {
                Some(count) => block_on(publisher.partitioned("orders", count).publish(&task.key, &task)).unwrap(),
                None => block_on(publisher.publish("orders", &task)).unwrap(),
            };
        }
        Rig::drain_with(setup.builder(&rig.journal));
        assert_eq!((rig.journal.successes(), rig.journal.run_count()), (Vec::from_iter(0..50), 75));
        assert_within_bound(&rig.journal, 40);
    };
    std::thread::scope(|scope| modes.map(|mode| scope.spawn(move || check(mode))).map(|it| it.join().unwrap()));
}

#[test]
fn a_batch_is_one_run_and_noack_keeps_the_rate_too() {
    #[stream_handler(stream = "orders", group = "workers", batch = 10, noack, rate = "10 / s")]
    async fn insert(rows: Vec<Task>, State(witness): State<Witness>) {
        note(&witness, format_args!("batch of {}", rows.len()));
    }
    let (rig, began) = (Rig::start(), Instant::now());
    rig.add_many(0..200, "");
    Rig::drain_with(rig.bare().register(insert));
    let batches = rig.journal.lines("batch of").len();
    assert!((20..40).contains(&batches) && began.elapsed() > ms(100) * (batches as u32 - 2), "{batches}");
}

#[test]
fn while_redis_is_out_of_reach_a_rate_lets_nothing_start() {
    let rig = Rig::start();
    rig.add_many(0..500, "");
    let proxy = Proxy::to(rig.server.port());
    let setup = Setup { url: proxy.url(), rate: Some(100), idle: 60 * SECOND, ..rig.setup("a") };
    let worker = Running::start(setup.builder(&rig.journal));
    rig.until_runs(100);
    proxy.set_down(true);
    proxy.cut();
    let cut = now();
    throughout(2 * SECOND, "nothing starts", || rig.journal.starts().last() < Some(&(cut + SLACK)));
    assert!(worker.status().held > 0);
    proxy.set_down(false);
    rig.expect_once(0..500);
    assert_within_bound(&rig.journal, 100);
}

/// Two handlers of one limit, each with a backlog on its own stream. Returns the runs in the order of their starts.
fn share(limit: Limit, concurrency: usize) -> Vec<Run> {
    let rig = Rig::start();
    for (stream, n) in [("high", 9), ("low", 1)] {
        let task = Task { sleep: Some(8), ..Task::numbered(n) };
        block_on(rig.publisher().publish_all(stream, &vec![task; if n == 9 { 360 } else { 140 }])).unwrap();
    }
    let member =
        |stream, weight| move |it: Options| it.stream(stream).limit("smtp").weight(weight).concurrency(concurrency);
    let builder = rig.bare().limit("smtp", limit);
    Rig::drain_with(builder.register_with(work, member("high", 9)).register_with(work, member("low", 1)));
    let mut runs = rig.journal.runs();
    runs.sort_by_key(|run| run.started);
    runs
}

#[test]
fn weights_share_a_limit_nine_to_one_and_what_one_leaves_goes_to_the_other() {
    for (limit, slots) in [(Limit::new().concurrency(2), 2), (Limit::new().rate(150, SECOND), 0)] {
        let runs = share(limit, 16);
        let low = runs[50..350].iter().filter(|run| run.n == 1).count();
        assert!((15..=45).contains(&low), "{low} of 300 under {limit:?}");
        let at_once = |runs: &[Run]| {
            let running = |at| runs.iter().filter(|run| run.started <= at && at < run.ended.unwrap().0).count();
            runs.iter().map(|run| running(run.started)).max()
        };
        assert!(slots == 0 || [at_once(&runs), at_once(&runs[440..])] == [Some(slots); 2]);
    }
}

#[test]
fn a_limits_rate_holds_across_processes_and_slots_of_a_cluster_and_has_the_prefix() {
    let (cluster, journal) = (Cluster::start(3, ""), Journal::default());
    let url = format!("{}?prefix=staging:", cluster.url());
    let publisher = block_on(Publisher::connect(&url)).unwrap();
    let worker = |stream: &'static str| {
        block_on(publisher.publish_all(stream, &Vec::from_iter((0..100).map(Task::numbered)))).unwrap();
        let setup = Setup { limit: Some(100), ..Setup::new(url.clone(), stream) };
        Running::start(setup.builder(&journal).configure(work, |options| options.stream(stream)))
    };
    let _workers = ["a", "b", "c"].map(worker);
    until("the rate has the prefix", || cluster.nodes[0].raw.count("EXISTS {staging:service}:limit=rate") == 1);
    until("all have run", || journal.run_count() == 300);
    assert_within_bound(&journal, 100);
}

#[test]
fn a_rate_or_a_limit_that_cannot_work_is_refused_with_what_to_write() {
    let refusal = |limit, change: fn(Options) -> Options| {
        Runtime::builder("redis://127.0.0.1:1")
            .state(Witness { worker: String::new(), journal: Journal::default() })
            .limit("smtp", limit)
            .register_with(work, change)
            .build()
            .unwrap_err()
    };
    assert_has(refusal(Limit::new(), |it| it.rate(0, SECOND)), &["`rate` is zero", "100/s"]);
    assert_has(refusal(Limit::new(), |it| it.rate(1, Duration::MAX)), &["from 1 ms to a year"]);
    assert_has(refusal(Limit::new(), |it| it.limit("smpt")), &["no limit is named \"smpt\"", "or write \"smtp\""]);
    assert_has(refusal(Limit::new(), |it| it.weight(9)), &["`weight` is a share of a `limit`"]);
    assert_has(refusal(Limit::new().concurrency(0), same), &["\"smtp\"", "write at least 1"]);
    assert_has(refusal(Limit::new().rate(0, SECOND), same), &["\"smtp\"", "`rate` is zero"]);
}

#[test]
fn a_rate_in_settings_is_read_as_people_write_it() {
    let build = |rate: &str| {
        let settings = serde_json::from_value(serde_json::json!({ "work": { "rate": rate } })).unwrap();
        let witness = Witness { worker: String::new(), journal: Journal::default() };
        Runtime::builder("redis://127.0.0.1:1").state(witness).register(work).settings(settings).build().map(drop)
    };
    for rate in ["100/s", " 1_000 / sec ", "600/min", "5/10s", "10 per hour", "1/day", "off"] {
        assert!(build(rate).is_ok(), "{rate}");
    }
    for rate in ["100", "100/M", "1.5/s", "100/10", "/s", "-1/s"] {
        assert_has(build(rate).unwrap_err(), &["write a rate like"]);
    }
}

#[test]
fn the_documented_acl_is_enough_for_all_that_holds_runs_back() {
    let rig = Rig::start();
    rig.run(&crate::acl::documented_acl(Some("`throttle`")));
    rig.run("ACL SETUSER worker ~{service}:limit=*");
    let url = rig.server.url().replace("//", "//worker:password@");
    rig.add_many(0..2, "fail 1");
    rig.add(&format!("n 2 fail 1 how throttle delay 50 mend {}", rig.gate("mended")));
    rig.add_many(3..200, "sleep 5");
    let setup = Setup { url, rate: Some(200), limit: Some(200), breaker: Some(2), fair: true, ..rig.setup("a") };
    let worker = Running::start(setup.builder(&rig.journal));
    rig.until_line("Deferred");
    rig.open("mended");
    rig.expect_once(0..200);
    worker.stop();
    assert_eq!(rig.ask::<Vec<redis::Value>>("ACL LOG"), []);
}
