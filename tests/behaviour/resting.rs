//! A worker that waits at the gate leaves the processor alone.

use crate::prelude::*;

/// A worker that spins takes a whole core, or its share of a busy machine's.
#[track_caller]
fn assert_rests(worker: &Process) {
    until("it uses under a tenth of a core for two seconds", || {
        let before = worker.cpu_time();
        std::thread::sleep(2 * SECOND);
        worker.cpu_time() - before < ms(200)
    });
}

#[test]
fn it_rests_behind_a_rate() {
    for (ordered, fair) in [(false, false), (true, false), (false, true)] {
        let rig = Rig::start();
        (0..1500).for_each(|n| _ = rig.add(&format!("n {n} key {n}")));
        let worker = started(&rig, &Setup { rate: Some(10), ordered, fair, ..rig.setup("a") });
        rig.until_runs(20);
        assert_rests(&worker);
    }
}

#[test]
fn it_rests_behind_a_full_limit() {
    let rig = Rig::start();
    // The quick ones make it read ahead, so that entries are queued when the limit fills.
    rig.add_many(0..200, "");
    rig.add_many(200..5000, "sleep 300");
    let worker = started(&rig, &Setup { limit: Some(10_000), ..rig.setup("a") });
    rig.until_runs(230);
    assert_rests(&worker);
}

#[test]
fn an_ordered_worker_rests_under_a_throttle_and_an_open_breaker() {
    for fields in ["fail 1 how throttle delay 3600000", "fail 99"] {
        let rig = Rig::start();
        (0..400).for_each(|n| _ = rig.add(&format!("n {n} key {n} {}", if n < 200 { "" } else { fields })));
        let worker = started(&rig, &Setup { ordered: true, breaker: Some(5), concurrency: 4, ..rig.setup("a") });
        rig.until_runs(201);
        assert_rests(&worker);
    }
}

#[test]
fn three_idle_processes_with_200_ordered_handlers_each_send_under_2000_commands_a_second() {
    #[stream_handler(stream = "unused", group = "workers", order_by = "n")]
    async fn idle(_: Task) {}

    let rig = Rig::start();
    let mount = |builder: Builder, n| builder.register_with(idle, |options| options.stream(format!("tenant:{n}")));
    let _workers = ["a", "b", "c"].map(|name| {
        Running::start((0..200).fold(Runtime::builder(rig.server.url()).consumer_name(name), mount)).ready()
    });
    // It includes the commands inside scripts.
    let commands = || -> u64 {
        rig.ask::<String>("INFO stats")
            .split_once("total_commands_processed:")
            .unwrap()
            .1
            .lines()
            .next()
            .unwrap()
            .parse()
            .unwrap()
    };
    until("ten seconds pass with under 20,000 commands", || {
        let before = commands();
        std::thread::sleep(10 * SECOND);
        commands() - before < 20_000
    });
}
