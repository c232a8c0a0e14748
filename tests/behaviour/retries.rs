use crate::prelude::*;

#[test]
fn the_count_and_the_wait_survive_a_kill() {
    let rig = Rig::start();
    let (id, setup) = (rig.add("n 1 fail 99"), Setup { delay: ms(700), ..rig.setup("a") });
    let first = spawn(&rig, &setup);
    until("the second wait", || rig.journal.lines("RetryScheduled").len() == 2);
    drop(first);

    let _second = spawn(&rig, &setup);
    until("it is dead", || rig.dead().len() == 1 && rig.is_settled());
    rig.until_runs(6);
    assert_eq!(rig.journal.attempts_of(1), [1, 2, 3, 4, 5, 6]);
    for pair in rig.journal.runs().windows(2) {
        assert!((ms(699)..ms(1700) + SLACK).contains(&(pair[1].started - pair[0].started)), "{pair:?}");
    }
    let letter = &rig.dead()[0];
    assert_eq!([&letter["_dead.id"], &letter["_dead.reason"], &letter["_dead.error"]], [&id, "exhausted", "declined"]);
}

#[test]
fn a_wait_longer_than_idle_is_kept_and_holds_nothing() {
    let rig = Rig::start();
    let workers = ["a", "b"].map(|name| rig.worker(name, |options| options.retry(Fixed::new(3 * SECOND))));
    rig.add("n 1 fail 1");
    rig.until_line("RetryScheduled");
    until("no worker holds it", || workers.iter().all(|worker| worker.status().held == 0));
    assert_eq!(rig.pending()[0].1, "_waiting");
    rig.expect_once([1]);
    let runs = rig.journal.runs();
    assert_eq!((runs.len(), runs[1].attempt, runs[1].deliveries, &runs[1].id), (2, 2, 2, &runs[0].id));
    assert!((ms(2999)..4 * SECOND + SLACK).contains(&(runs[1].started - runs[0].started)));
}

#[test]
fn a_waiting_entry_whose_due_time_was_evicted_still_runs() {
    let rig = Rig::start();
    let _worker = rig.worker("a", |options| options.retry(Fixed::new(3600 * SECOND)));
    rig.add("n 1 fail 1");
    rig.until_line("RetryScheduled");
    rig.run("DEL {orders}:workers:retry");
    rig.expect_once([1]);
}

#[test]
fn a_waiting_entry_that_somebody_acknowledges_does_not_run_and_leaves_nothing() {
    let rig = Rig::start();
    let _worker = rig.worker("a", |options| options.retry(Fixed::new(2 * SECOND)));
    let ids = rig.add_many(0..2, "fail 1");
    until("both wait", || rig.journal.lines("RetryScheduled").len() == 2);
    rig.run(&format!("XACK orders workers {}", ids[0]));
    rig.expect_once([1]);
}

#[test]
fn another_group_sees_no_retry_and_no_replay() {
    let rig = Rig::start();
    let id = rig.add(&format!("n 1 fail_in workers mend {}", rig.gate("fixed")));
    let _other = rig.worker("b", |options| options.group("audit"));
    rig.drain(same);
    rig.open("fixed");
    block_on(rig.group().replay(&Filter::all(), drop)).unwrap();
    rig.drain(same);
    rig.expect_once([1, 1]);
    let (audited, worked): (Vec<_>, Vec<_>) = rig.journal.runs().into_iter().partition(|run| run.group == "audit");
    assert_eq!((audited.len(), worked.len(), worked[6].attempt, &worked[6].id), (1, 7, 1, &id));
}

#[test]
fn a_permanent_error_is_not_retried_and_retry_after_sets_the_delay() {
    let rig = Rig::start();
    rig.add("n 1 fail 9 how permanent");
    rig.add("n 2 fail 1 how later");
    rig.drain(same);
    assert_eq!((rig.journal.attempts_of(1), rig.journal.attempts_of(2)), (vec![1], vec![1, 2]));
    assert_eq!([&rig.dead()[0]["_dead.reason"], &rig.dead()[0]["_dead.error"]], ["permanent", "card expired"]);
    assert!(rig.journal.has("delay: 1.5s"));
}

#[test]
fn a_panic_and_a_timeout_are_failures() {
    let rig = Rig::start();
    rig.add("n 1 fail 9 how panic");
    rig.add("n 2 sleep 60000");
    rig.drain(|options| options.max_retries(1).timeout(ms(300)));
    assert_eq!((rig.journal.lines("kind: Panic").len(), rig.journal.lines("kind: Timeout").len()), (2, 2));
    let errors: Vec<_> = rig.dead().iter().map(|letter| letter["_dead.error"].clone()).collect();
    assert_has(errors.join("\n"), &["the handler panicked: out of range", "the handler timed out after 300ms"]);
}

#[test]
fn a_run_that_blocks_past_its_timeout_is_left_to_another_worker() {
    let rig = Rig::start();
    rig.add("n 1 block 60000");
    let _stuck = Running::start(rig.builder("a", |options| options.timeout(ms(200)).concurrency(1)));
    rig.until_runs(1);
    let _other = spawn(&rig, &rig.setup("b"));
    rig.until_runs(2);
    assert_eq!(rig.journal.runs()[1].worker, "b");
}

#[test]
fn alerts_begin_at_alert_after() {
    let rig = Rig::start();
    rig.run("XADD orders 1-0 n 1 fail 3");
    rig.drain(|options| options.alert_after(2));
    let alert = |attempt| format!("a: Alert {{ id: 1-0, attempt: {attempt}, error: \"declined\" }}");
    assert_eq!(rig.journal.lines("Alert"), [alert(2), alert(3)]);
}

struct ByField;

impl RetryPolicy for ByField {
    fn decide(&self, failure: &Failure<'_>) -> RetryDecision {
        match failure.delivery().entry().get("policy") {
            Some(b"quit") => RetryDecision::DeadLetter,
            Some(b"panic") => panic!("a bad policy"),
            _ => RetryDecision::RetryAfter(Duration::ZERO),
        }
    }
}

#[test]
fn the_users_policy_decides_and_a_panic_in_it_or_in_a_listener_harms_nothing() {
    let rig = Rig::start();
    for fields in ["n 0 fail 1 policy quit", "n 1 fail 1 policy panic", "n 2 fail 2", "n 3"] {
        rig.add(fields);
    }
    Rig::drain_with(rig.builder("a", |options| options.retry(ByField)).on_event(|_| panic!("a bad listener")));
    rig.expect_once(1..4);
    assert_eq!([&rig.dead()[0]["n"], &rig.dead()[0]["_dead.reason"]], ["0", "policy"]);
}

#[test]
fn an_entry_stays_pending_until_its_dead_letter_can_be_written() {
    for (harm, cause, mend) in [
        ("SET {orders}:workers:dead x", "WRONGTYPE", "DEL {orders}:workers:dead"),
        ("CONFIG SET maxmemory 1", "OOM", "CONFIG SET maxmemory 0"),
        ("ACL SETUSER default -xadd", "can't run this command", "ACL SETUSER default +xadd"),
        ("ACL SETUSER default resetkeys ~orders ~{orders}:workers:[^d]*", "NOPERM", "ACL SETUSER default allkeys"),
    ] {
        let rig = Rig::start();
        let _worker = started(&rig, &rig.setup("a"));
        let id = rig.add(&format!("n 1 fail 1 how permanent gate {}", rig.gate("go")));
        rig.add(&format!("n 2 gate {}", rig.gate("go")));
        rig.until_runs(2);
        rig.run(harm);
        rig.open("go");
        let names_it = |line: &String| line.contains(cause) || (harm.contains("-xadd") && line.contains("permission"));
        until("the cause is logged", || rig.journal.lines("WARN").iter().any(names_it));
        until("the other is acknowledged", || rig.pending().len() == 1);
        throughout(ms(1500), "it stays pending", || rig.pending().first().is_some_and(|row| row.0 == id));
        rig.run(mend);
        rig.expect_once([2]);
        assert_eq!((rig.dead().len(), rig.journal.run_count()), (1, 2), "{harm}");
    }
}

#[test]
fn a_recovered_entry_that_has_vanished_is_a_dead_letter_only_if_its_earlier_holder_cannot_have_settled_it() {
    for (removal, letters) in [("XACK orders workers 1-0; XTRIM orders MAXLEN 0", 0), ("DEL orders", 1)] {
        let rig = Rig::start();
        rig.run(&format!("XADD orders 1-0 n 1 fail 9 gate {}", rig.gate("go")));
        rig.abandon("slow", 1);
        rig.run("XCLAIM orders workers slow 0 1-0 IDLE 3600000 JUSTID");
        let worker = rig.worker("a", |options| options.idle(4 * SECOND));
        rig.until_runs(1);
        removal.split("; ").for_each(|command| rig.run(command));
        rig.open("go");
        until("it is settled", || worker.status().held == 0 && rig.is_settled());
        assert_eq!(rig.dead().len(), letters, "{removal}");
    }
}
