//! "Not now" is no failure.

use stream_runtime_suite::web::get;

use crate::prelude::*;
use crate::{dashboard, observing, streamctl};

/// The fields of an entry that defers until the gate `ready` is opened.
fn deferring(rig: &Rig, millis: u64) -> String {
    format!("fail 9 how defer delay {millis} mend {}", rig.gate("ready"))
}

#[test]
fn deferring_uses_no_attempt_and_raises_no_alert_and_holds_up_a_key_or_a_cursor() {
    for (ordered, cursor) in [(false, false), (true, false), (false, true)] {
        let rig = Rig::start();
        rig.add(&format!("n 0 {}", deferring(&rig, 10)));
        rig.add("n 1");
        let setup = Setup { ordered, cursor, max_retries: 0, idle: 20 * SECOND, ..rig.setup("a") };
        let _worker = Running::start(setup.builder(&rig.journal));
        until("it has been deferred often", || rig.journal.lines("Deferred").len() >= 8);
        assert_eq!(rig.journal.successes().is_empty(), ordered || cursor);
        rig.open("ready");
        until("both have succeeded", || rig.journal.successes() == [0, 1]);
        until("no record is left", || rig.count("EXISTS {orders}:workers:retry {orders}:workers:records") == 0);
        let runs = rig.journal.runs_of(0);
        assert!(runs.iter().all(|run| (run.attempt, run.deliveries) == (1, 1)), "{runs:?}");
        assert!(runs.windows(2).all(|pair| pair[1].started - pair[0].started >= ms(9)), "{runs:?}");
        assert!(["Failed", "Alert", "RetryScheduled", "DeadLettered"].iter().all(|event| !rig.journal.has(event)));
    }
}

#[test]
fn a_deferral_survives_a_kill_and_shows_as_deferred() {
    for cursor in [false, true] {
        let rig = Rig::start();
        let (id, setup) = (rig.add(&format!("n 0 {}", deferring(&rig, 3_600_000))), Setup { cursor, ..rig.setup("a") });
        let first = started(&rig, &setup);
        rig.until_line("Deferred");
        drop(first);
        let _second = started(&rig, &Setup { name: "b".into(), ..setup });
        throughout(3 * SECOND, "it waits", || rig.journal.run_count() == 1);

        let entry = block_on(rig.group().pending().next_page()).unwrap().unwrap().remove(0);
        assert_eq!((entry.state, entry.failures, entry.last_error), (admin::PendingState::Deferred, 0, None));
        assert_has(streamctl::at(&rig.server.url(), "pending orders workers"), &["in 59m", ", deferred"]);
        let (_site, url) = dashboard::serve(rig.admin(), same);
        assert_has(get(&format!("{url}/group?stream=orders&group=workers")), &[", deferred"]);

        rig.open("ready");
        assert_eq!(block_on(rig.group().retry(id.parse().unwrap(), false)).unwrap(), Retried::Due);
        until("it has succeeded", || rig.journal.successes() == [0]);
        assert_eq!(rig.journal.attempts_of(0), [1, 1]);
    }
}

#[test]
fn a_long_job_outlasts_any_number_of_graceful_restarts() {
    #[stream_handler(stream = "orders", group = "workers", max_retries = 0)]
    async fn export(
        task: Task,
        delivery: Delivery,
        shutdown: Shutdown,
        witness: State<Witness>,
    ) -> Result<(), HandlerError> {
        note(
            &witness,
            format!("export {} {} {}", delivery.attempt(), delivery.delivery_count(), shutdown.is_requested()),
        );
        if task.gate.is_some_and(|gate| gate.exists()) {
            return Ok(());
        }
        shutdown.requested().await;
        assert!(shutdown.is_requested());
        Err(HandlerError::defer(Duration::ZERO))
    }
    for cursor in [false, true] {
        let rig = Rig::start();
        let builder = || rig.bare().register_with(export, |it| if cursor { it.cursor("workers") } else { it });
        rig.add(&format!("n 0 gate {}", rig.gate("done")));
        for restart in 1..=7 {
            let worker = Running::start(builder());
            until("it runs", || rig.journal.lines("export").len() == restart);
            worker.stop();
        }
        rig.open("done");
        Rig::drain_with(builder());
        assert_eq!((rig.journal.lines("export"), rig.dead().len()), (vec!["export 1 1 false".to_owned(); 8], 0));
    }
}

#[test]
fn a_batch_is_deferred_whole_and_counted_apart_from_failures() {
    #[stream_handler(stream = "orders", group = "workers", batch = 10, max_retries = 0)]
    async fn insert(tasks: Vec<Task>, witness: State<Witness>) -> Result<(), HandlerError> {
        note(&witness, format!("batch of {}", tasks.len()));
        if witness.journal.lines("batch of").len() < 3 { Err(HandlerError::defer(ms(20))) } else { Ok(()) }
    }
    let rig = Rig::start();
    rig.add_many(0..10, "");
    let (_, metrics) = observing::drain_observed(rig.bare().register(insert));
    assert_eq!(rig.journal.lines("batch of"), ["batch of 10"; 3]);
    let labels = r#"handler="insert",stream="orders",group="workers""#;
    let counts = [("deferrals_total", 20), ("batch_failures_total", 0), ("retries_total", 0)];
    counts.iter().for_each(|(name, count)| assert_has(&metrics, &[&format!("{name}{{{labels}}} {count}\n")]));
}

#[test]
fn where_nothing_is_pending_a_deferral_is_a_plain_failure() {
    let rig = Rig::start();
    rig.add(&format!("n 0 {}", deferring(&rig, 0)));
    rig.drain(Options::noack);
    assert_eq!((rig.journal.run_count(), rig.journal.lines("Failed").len()), (1, 1));
}
