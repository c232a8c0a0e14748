use crate::prelude::*;

const DURABLE: &str = "--appendonly yes --appendfsync always";

#[test]
fn what_was_delivered_into_a_dead_socket_is_run() {
    let rig = Rig::start();
    let proxy = Proxy::to(rig.server.port());
    let _worker = started(&rig, &Setup { url: proxy.url(), idle: 3600 * SECOND, ..rig.setup("a") });
    until("it is reading", || rig.is_read());
    proxy.freeze();
    rig.add("n 1");
    assert_eq!(rig.pending().len(), 1);
    rig.expect_once([1]);
    rig.until_line("OutageEnded");
}

#[test]
fn nobody_takes_live_work_after_a_long_outage() {
    let mut rig = Rig::start_with(DURABLE);
    rig.add_many(0..2, &format!("gate {}", rig.gate("go")));
    let workers = ["a", "b"].map(|name| rig.worker(name, |options| options.concurrency(1)));
    rig.until_runs(2);
    let _with_room = rig.worker("c", same);
    rig.server.stop();
    until("the outage is seen", || workers[0].status().state == HandlerState::Reconnecting);
    throughout(3 * SECOND, "they are alive", || workers.iter().all(|worker| worker.handle.is_alive()));
    rig.restart();
    throughout(3 * SECOND, "nothing runs twice", || rig.journal.run_count() == 2);
    rig.open("go");
    rig.expect_once(0..2);
    until("all is well", || workers.iter().all(|worker| worker.handle.is_ready()));
}

#[test]
fn consumption_resumes_after_a_restart_with_or_without_the_data() {
    for arguments in [DURABLE, ""] {
        let mut rig = Rig::start_with(arguments);
        let proxy = Proxy::to(rig.server.port());
        let setup = Setup { url: proxy.url(), ..rig.setup("a") };
        let _worker = Running::start(setup.builder(&rig.journal).configure(work, |it| it.start("latest"))).ready();
        rig.add("n 0 fail 1");
        rig.expect_once([0]);
        proxy.set_down(true);
        rig.restart();
        rig.add("n 1 fail 1");
        proxy.set_down(false);
        rig.expect_once(0..2);
        assert_eq!(rig.journal.has("GroupRecreated"), arguments.is_empty());
    }
}

#[test]
fn a_deleted_stream_is_consumed_again_even_if_its_ids_start_over() {
    let rig = Rig::start();
    let _worker = rig.worker("a", same);
    rig.add("n 0");
    rig.expect_once([0]);
    rig.run("DEL orders");
    rig.add("n 1");
    rig.expect_once(0..2);
    let mut again = redis::pipe();
    again.atomic().del("orders").cmd("XADD").arg(("orders", "1-0", "n", 2));
    again.exec(&mut rig.connect().unwrap()).unwrap();
    rig.expect_once(0..3);
}

#[test]
fn a_destroyed_group_runs_what_was_pending_and_no_older_history() {
    let rig = Rig::start();
    rig.add_many(0..50, "");
    rig.drain(same);
    rig.add("n 50");
    rig.abandon("gone", 1);
    let _worker = rig.worker("a", |options| options.idle(3600 * SECOND));
    until("it is reading", || rig.is_read());
    rig.run("XGROUP DESTROY orders workers");
    rig.add("n 51");
    rig.expect_once(0..52);
}

#[test]
fn a_key_of_the_wrong_type_stalls_only_its_handler_and_quietly() {
    let rig = Rig::start();
    let _process = started(&rig, &rig.setup("p"));
    let both = rig.builder("a", same).register_with(work, |options| options.stream("other"));
    let worker = Running::start(both).ready();
    rig.run("SET orders x");
    until("it is unhealthy", || worker.status().last_error.is_some_and(|error| error.contains("WRONGTYPE")));
    rig.run("XADD other * n 0");
    until("the other handler works", || rig.journal.successes() == [0]);
    let commands = || rig.info("total_commands_processed").parse::<u64>().unwrap();
    let before = commands();
    throughout(4 * SECOND, "it is not ready", || !worker.handle.is_ready() && worker.handle.is_alive());
    assert!(commands() - before < 2000, "it spins");
    assert!((1..=4).contains(&rig.journal.lines("WARN").len()));
    rig.run("DEL orders");
    rig.add("n 1");
    rig.expect_once(0..2);
    rig.until_line("the outage is over");
    until("it is ready", || worker.handle.is_ready());
}

#[test]
fn a_full_server_is_drained() {
    let rig = Rig::start();
    rig.run("XGROUP CREATE orders workers 0 MKSTREAM");
    rig.add_many(0..100, "");
    rig.add("n 100 fail 1");
    rig.run("CONFIG SET maxmemory 1");
    rig.drain(same);
    rig.expect_once(0..101);
}

#[test]
fn a_server_that_turns_replica_or_forgets_its_scripts_or_kills_us_is_outlived() {
    let rig = Rig::start();
    let worker = rig.worker("a", same);
    let demote = format!("REPLICAOF 127.0.0.1 {}", stream_runtime_suite::topology::dead_port());
    for (n, harm) in [&demote, "SCRIPT FLUSH", "CLIENT KILL TYPE normal"].into_iter().enumerate() {
        rig.run(harm);
        if harm == demote {
            until("it is refused", || worker.status().last_error.is_some_and(|error| error.contains("READONLY")));
            rig.run("REPLICAOF NO ONE");
        }
        rig.add(&format!("n {n} fail 1"));
        rig.expect_once(0..=n as u64);
    }
}

#[test]
fn a_busy_script_is_outlived() {
    let rig = Rig::start_with("--lua-time-limit 50");
    let (worker, raw) = (rig.worker("a", same), rig.raw.clone());
    let spinning = std::thread::spawn(move || raw.try_words::<()>(&["EVAL", "while true do end", "0"]));
    until("it is told", || worker.status().last_error.is_some_and(|error| error.contains("BUSY")));
    let mut socket = std::net::TcpStream::connect(("127.0.0.1", rig.server.port())).unwrap();
    std::io::Write::write_all(&mut socket, b"SCRIPT KILL\r\n").unwrap();
    assert!(spinning.join().unwrap().is_err());
    rig.add("n 1 fail 1");
    rig.expect_once([1]);
}

#[test]
fn a_server_that_is_loading_is_outlived() {
    let mut rig = Rig::start_with("--key-load-delay 2000 --rdbcompression no");
    let worker = rig.worker("a", same);
    // It answers only once for each 2 MB that it loads.
    rig.run(&format!("MSET{}", (0..1000).map(|n| format!(" key{n} {n:0>20000}")).collect::<String>()));
    rig.run("SAVE");
    let was_told = std::thread::scope(|scope| {
        let restarting = scope.spawn(|| rig.restart());
        let is_told = || worker.status().last_error.is_some_and(|error| error.contains("LOADING"));
        until("it is told, or the server is up", || is_told() || restarting.is_finished());
        is_told()
    });
    assert!(was_told);
    rig.add("n 1");
    rig.expect_once([1]);
}
