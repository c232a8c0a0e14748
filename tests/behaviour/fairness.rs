//! `fair_by`: one tenant's flood holds up no other.

use stream_runtime_suite::task::work_in_turns;

use crate::prelude::*;

fn fair(rig: &Rig, name: &str) -> Setup {
    Setup { fair: true, idle: 10 * SECOND, ..rig.setup(name) }
}

fn add_quiet_tenants(rig: &Rig, numbers: std::ops::Range<u64>) {
    let tasks = numbers.map(|n| Task { key: format!("tenant {n}"), ..Task::numbered(n) });
    block_on(rig.publisher().publish_all("orders", &Vec::from_iter(tasks))).unwrap();
}

#[test]
fn quiet_tenants_pass_a_flood_and_operators_see_whose_it_is() {
    let rig = Rig::start();
    let flood = rig.add_many(1000..11_000, "key flood sleep 200");
    add_quiet_tenants(&rig, 0..200);
    let worker = Running::start(fair(&rig, "a").builder(&rig.journal));
    until("the quiet tenants are served", || rig.journal.successes().iter().filter(|n| **n < 200).count() == 200);
    assert!(rig.journal.run_count() < 2500 && worker.status().held < 200);

    let (added, runs) = (now(), rig.journal.run_count());
    add_quiet_tenants(&rig, 200..201);
    until("a new entry starts", || !rig.journal.runs_of(200).is_empty());
    assert!(
        rig.journal.runs_of(200)[0].started - added < SECOND + SLACK,
        "after {} runs",
        rig.journal.run_count() - runs
    );
    assert!(rig.journal.runs().iter().all(|run| (run.attempt, run.deliveries) == (1, 1)));

    let status = rig.status();
    assert!(status.set_aside > 5000 && status.waiting < 100 && status.lag == 0, "{status:?}");
    assert!(status.busiest_keys[0].key == "flood" && status.busiest_keys[0].entries.abs_diff(status.set_aside) < 200);
    assert_has(crate::streamctl::at(&rig.server.url(), "status"), &["are set aside", "flood"]);
    let (last, score) = (&flood[9999], format!("ZSCORE {{orders}}:workers:retry {}", flood[9999]));
    let turn: String = rig.ask(&score);
    assert_eq!(block_on(rig.group().retry(last.parse().unwrap(), false)).unwrap(), Retried::Due);
    assert_eq!(rig.ask::<String>(&score), turn);
    let mut pending = rig.group().pending();
    assert!(
        block_on(pending.next_page())
            .unwrap()
            .unwrap()
            .iter()
            .any(|it| it.state == admin::PendingState::SetAside && it.due_in.is_none())
    );
}

#[test]
fn retries_get_a_share_while_entries_are_set_aside() {
    let rig = Rig::start();
    rig.add_many(1000..5000, "key flood sleep 500");
    rig.add("n 1 key quiet fail 2");
    let _worker = Running::start(Setup { concurrency: 4, ..fair(&rig, "a") }.builder(&rig.journal));
    until("it is retried", || rig.journal.attempts_of(1) == [1, 2, 3]);
}

#[test]
fn it_reads_on_behind_a_rate_with_partitions_and_dedupe() {
    let rig = Rig::start();
    let partitioned = rig.publisher().partitioned("orders", 2);
    let tasks =
        (0..3020).map(|n| Task { key: if n < 3000 { "flood".into() } else { n.to_string() }, ..Task::numbered(n) });
    block_on(partitioned.send_all(tasks.map(|task| (task.n.to_string(), Fields.encode(&task).unwrap())))).unwrap();
    let setup = Setup { rate: Some(50), partitions: Some(2), dedupe: Some(60 * SECOND), ..fair(&rig, "a") };
    let _worker = Running::start(setup.builder(&rig.journal));
    until("the quiet tenants are served", || rig.journal.successes().iter().filter(|n| **n >= 3000).count() == 20);
    let status = rig.status();
    assert!(status.busiest_keys[0].key == "flood" && status.busiest_keys[0].entries > 1000, "{status:?}");
}

#[test]
fn every_entry_runs_once_and_no_record_is_left_with_as_many_keys_as_entries() {
    let rig = Rig::start();
    let tasks = (0..3000).map(|n| Task { key: n.to_string().repeat(90), sleep: Some(20), ..Task::numbered(n) });
    block_on(rig.publisher().publish_all("orders", &Vec::from_iter(tasks))).unwrap();
    rig.add("n none");
    let _workers = ["a", "b"].map(|name| Running::start(fair(&rig, name).builder(&rig.journal)));
    until("entries are set aside", || rig.count("EXISTS {orders}:workers:lanes") == 1);
    rig.expect_once(0..3000);

    assert_eq!(rig.dead().len(), 1);
}

#[test]
fn what_is_set_aside_runs_once_the_option_is_taken_off_also_under_the_smallest_acl() {
    let rig = Rig::start();
    rig.add_many(0..2000, &format!("key flood gate {}", rig.gate("go")));
    let builder = fair(&rig, "a").builder(&rig.journal).configure(work_in_turns, same);
    let worker = Running::start(builder.shutdown_grace(Duration::ZERO));
    until("all is set aside", || rig.count("ZCARD {orders}:workers:retry") >= 1900);
    worker.stop();
    rig.open("go");
    rig.run(&crate::acl::documented_acl(None));
    let setup = Setup { url: rig.server.url().replace("//", "//worker:password@"), ..rig.setup("b") };
    Rig::drain_with(setup.builder(&rig.journal));
    rig.expect_once(0..2000);
    assert_eq!(rig.ask::<Vec<redis::Value>>("ACL LOG"), []);
}
