//! Servers that limit their replies or their memory.

use crate::prelude::*;

const SMALL_BUFFER: &str = "normal 1mb 0 0";

fn limit_replies(rig: &Rig, limit: &str) {
    rig.try_words::<()>(&["CONFIG", "SET", "client-output-buffer-limit", limit]).unwrap();
}

fn with_large_entries(count: u64, bytes: usize, fields: &str) -> Rig {
    let rig = Rig::start();
    rig.add_many(0..count, &format!("padding {} {fields}", "x".repeat(bytes)));
    limit_replies(&rig, SMALL_BUFFER);
    rig
}

#[track_caller]
fn expect_all(rig: &Rig, count: u64) {
    within(25 * SECOND, "all have succeeded once", || rig.journal.successes() == Vec::from_iter(0..count));
}

#[test]
fn replies_shrink_until_they_pass_the_output_buffer_limit() {
    for (ordered, cursor, dedupe) in [(false, false, None), (true, false, Some(60 * SECOND)), (false, true, None)] {
        let rig = with_large_entries(300, 64 << 10, "");
        let _worker = Running::start(Setup { ordered, cursor, dedupe, ..rig.setup("a") }.builder(&rig.journal));
        expect_all(&rig, 300);
        assert!(rig.journal.runs().iter().all(|run| (run.attempt, run.deliveries) == (1, 1)));
    }
}

#[test]
fn claims_shrink_too_and_a_lost_reply_makes_no_suspect() {
    // As its own entries after a restart, and as another consumer's.
    for owner in ["a", "gone"] {
        let rig = with_large_entries(100, 64 << 10, "fail 1");
        (0..10).for_each(|_| rig.abandon(owner, 10));
        let setup = Setup { stable: true, concurrency: 100, ..rig.setup("a") };
        let _worker = Running::start(setup.builder(&rig.journal));
        expect_all(&rig, 100);
        assert!(rig.journal.runs().iter().all(|run| run.deliveries == u64::from(run.attempt) + 1));
    }
}

#[test]
fn entries_that_pass_the_limit_only_one_at_a_time_are_read() {
    for cursor in [false, true] {
        let rig = with_large_entries(5, 600 << 10, "");
        let _worker = Running::start(Setup { cursor, ..rig.setup("a") }.builder(&rig.journal));
        expect_all(&rig, 5);
    }
}

#[test]
fn replies_grow_back() {
    let rig = with_large_entries(40, 200 << 10, "");
    let _worker = rig.worker("a", same);
    expect_all(&rig, 40);
    rig.run("CONFIG RESETSTAT");
    rig.add_many(40..20_000, "");
    expect_all(&rig, 20_000);
    let reads: u64 = rig.info("cmdstat_xreadgroup").split(['=', ',']).nth(1).unwrap().parse().unwrap();
    assert!(reads < 2500, "{reads} reads");
}

#[test]
fn noack_loses_one_reply_to_the_limit_and_not_all() {
    let rig = with_large_entries(300, 64 << 10, "");
    let _worker = rig.worker("a", Options::noack);
    within(25 * SECOND, "the last has run", || rig.journal.successes().contains(&299));
    assert!(rig.journal.run_count() >= 250, "{} have run", rig.journal.run_count());
}

#[test]
fn an_entry_over_the_output_buffer_limit_names_the_setting_and_is_kept() {
    for cursor in [false, true] {
        let rig = with_large_entries(2, 2 << 20, "");
        let worker = Running::start(Setup { cursor, ..rig.setup("a") }.builder(&rig.journal));
        within(20 * SECOND, "it names the setting", || {
            worker.status().last_error.is_some_and(|error| error.contains("client-output-buffer-limit"))
        });
        limit_replies(&rig, "normal 0 0 0");
        expect_all(&rig, 2);
    }
}

#[test]
fn dead_letters_are_listed_under_an_output_buffer_limit() {
    let rig = with_large_entries(60, 64 << 10, "fail 1 how permanent");
    limit_replies(&rig, "normal 0 0 0");
    rig.drain(same);
    limit_replies(&rig, "normal 200kb 0 0");
    assert_eq!(block_on(rig.group().replay(&Filter::all(), drop)).unwrap(), 60);
}

#[test]
fn a_full_server_with_retention_writes_the_dead_letter_and_frees_itself() {
    for cursor in [false, true] {
        let rig = Rig::start();
        Rig::drain_with(Setup { cursor, ..rig.setup("a") }.builder(&rig.journal));
        rig.add("n 9999 fail 1 how permanent");
        rig.add_many(0..400, &format!("padding {}", "x".repeat(32 << 10)));
        rig.run("CONFIG SET maxmemory 8mb");
        assert!(rig.try_ask::<()>("SET room 1").is_err());
        let _worker = Running::start(Setup { cursor, keep: Some(10), ..rig.setup("a") }.builder(&rig.journal));
        within(20 * SECOND, "the server takes writes again", || rig.try_ask::<()>("SET room 1").is_ok());
        expect_all(&rig, 400);
        assert_eq!(rig.dead().len(), 1);
    }
}

#[test]
fn a_full_server_still_lets_a_waiting_entry_become_due() {
    let rig = Rig::start();
    let (first, patient) = (rig.add("n 0 fail 1"), |options: Options| options.retry(Fixed::new(3600 * SECOND)));
    let second = rig.add("n 1 fail 1");
    let _worker = rig.worker("a", patient);
    until("both wait", || rig.journal.lines("RetryScheduled").len() == 2);
    rig.run("CONFIG SET maxmemory 1");
    assert_eq!(block_on(rig.group().retry(first.parse().unwrap(), false)).unwrap(), Retried::Due);
    rig.run(&format!("ZREM {{orders}}:workers:retry {second}"));
    expect_all(&rig, 2);
}

#[test]
fn a_worker_creates_its_group_on_a_full_server_and_frees_it() {
    for (ordered, partitions) in [(false, None), (true, None), (false, Some(2))] {
        let rig = Rig::start();
        let padded = |n| Fields.encode(&Task::numbered(n)).unwrap().field("padding", "x".repeat(32 << 10));
        let publisher = rig.publisher();
        match partitions {
            Some(count) => {
                block_on(publisher.partitioned("orders", count).send_all((0..400).map(|n| (n.to_string(), padded(n)))))
            }
            None => block_on(publisher.send_all("orders", (0..400).map(padded))),
        }
        .unwrap();
        rig.run("CONFIG SET maxmemory 8mb");
        let _worker =
            Running::start(Setup { ordered, partitions, keep: Some(10), ..rig.setup("a") }.builder(&rig.journal));
        expect_all(&rig, 400);
        until("the server takes writes again", || rig.try_ask::<()>("SET room 1").is_ok());
    }
}
