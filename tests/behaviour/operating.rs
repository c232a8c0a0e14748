//! The `Admin` API.

use crate::prelude::*;

fn kinds(rig: &Rig) -> Vec<(&'static str, Severity)> {
    block_on(rig.admin().doctor())
        .unwrap()
        .iter()
        .filter(|it| it.severity != Severity::Info)
        .map(|finding| (finding.kind, finding.severity))
        .collect()
}

#[test]
fn two_replays_of_one_letter_run_it_once_under_its_original_id() {
    let rig = Rig::start();
    let id = rig.add(&format!("n 1 fail 9 how permanent mend {}", rig.gate("fixed")));
    let _worker = rig.worker("a", same);
    until("it is dead", || rig.dead().len() == 1);
    rig.run("XTRIM orders MAXLEN 0");
    rig.open("fixed");
    let (one, other, filter) = (rig.group(), rig.group(), Filter::all().ids([id.parse().unwrap()]));
    let replayed =
        block_on(async { tokio::try_join!(one.replay(&filter, drop), other.replay(&filter, drop)) }).unwrap();
    assert_eq!(replayed.0 + replayed.1, 1);
    rig.expect_once([1]);
    let run = &rig.journal.runs()[1];
    assert_eq!((&run.id, run.attempt, rig.dead().len()), (&id, 1, 0));
}

#[test]
fn a_replay_of_all_takes_each_letter_once_though_they_die_again_or_it_is_interrupted() {
    let rig = Rig::start();
    rig.add_many(0..1500, "fail 9 how permanent");
    let _worker = rig.worker("a", |options| options.dead_letter("graveyard"));
    let all_are_dead = || rig.count("XLEN graveyard") == 1500 && rig.is_settled();
    until("all are dead", all_are_dead);
    assert_eq!(block_on(rig.group().replay(&Filter::all(), drop)).unwrap(), 1500);
    until("all are dead again", all_are_dead);
    assert_eq!(rig.journal.run_count(), 3000);

    let (group, all, begun) = (rig.group(), Filter::all(), tokio::sync::Notify::new());
    block_on(async {
        tokio::select! {
            _ = group.replay(&all, |progress| _ = (progress.seen > 100).then(|| begun.notify_one())) => panic!("it ended"),
            () = begun.notified() => {}
        }
    });
    until("none is lost or doubled", || rig.journal.run_count() > 3100 && all_are_dead());
}

#[test]
fn a_replayed_entry_is_retried_and_recovered_like_any_other() {
    let rig = Rig::start();
    rig.run("XADD orders 1-0 n 1 fail 2 sleep 500");
    rig.drain(|options| options.max_retries(0));
    block_on(rig.group().replay(&Filter::all(), drop)).unwrap();
    assert_eq!(rig.status().replaying, 1);
    let doomed = spawn(&rig, &rig.setup("gone"));
    rig.until_runs(2);
    drop(doomed);
    rig.drain(same);
    rig.expect_once([1]);
    assert_eq!(rig.journal.attempts_of(1), [1, 1, 1, 2, 3]);
}

#[test]
fn a_letter_stays_if_it_cannot_be_replayed_and_groups_that_share_a_stream_keep_their_own() {
    let rig = Rig::start();
    rig.add("n x");
    ["workers", "audit"].iter().for_each(|group| rig.drain(|options| options.group(*group).dead_letter("graveyard")));
    rig.run("CONFIG SET maxmemory 1");
    assert_has(block_on(rig.group().replay(&Filter::all(), drop)).unwrap_err(), &["OOM"]);
    assert_eq!(block_on(rig.group().purge(&Filter::all(), drop)).unwrap(), 1);
    assert_has(format!("{:?}", rig.entries("graveyard")), &["audit"]);
}

#[test]
fn lag_pending_and_waiting_are_shown_apart() {
    let rig = Rig::start();
    rig.add("n 0 fail 1");
    rig.add_many(1..10_002, &format!("gate {}", rig.gate("never")));
    let patient = |options: Options| options.concurrency(1).retry(Fixed::new(3600 * SECOND));
    let _worker = Running::start(rig.builder("a", patient).shutdown_grace(Duration::ZERO));
    rig.until_runs(2);
    rig.until_line("RetryScheduled");
    let status = rig.status();
    assert_eq!((status.lag + status.pending, status.lag_at_least, status.waiting), (10_001, false, 1));
    assert!((1..=2).contains(&status.pending) && status.oldest_unread.is_some() && status.consumers[0].live);
}

#[test]
fn a_lag_that_the_server_gets_wrong_is_counted() {
    let rig = Rig::start();
    let lag = || (rig.status().lag, rig.status().lag_at_least);
    let ids = rig.add_many(0..12_000, "");
    rig.abandon("other", 2);
    rig.run(&format!("XDEL orders {}", ids[5]));
    assert_eq!(lag(), (10_000, true));
    rig.abandon("other", 1997);
    assert_eq!(lag(), (10_000, false));
    rig.run("XTRIM orders MAXLEN 5");
    assert_eq!(lag(), (5, false));
    rig.abandon("other", 2);
    assert_eq!(lag(), (3, false));
    rig.abandon("other", 3);
    assert_eq!((lag(), rig.status().oldest_unread), ((0, false), None));
}

#[test]
fn retry_hastens_waiting_and_abandoned_entries_and_spares_live_work() {
    let rig = Rig::start();
    let abandoned = rig.add("n 0");
    rig.abandon("gone", 1);
    let (waiting, running) = (rig.add("n 1 fail 1"), rig.add(&format!("n 2 gate {}", rig.gate("go"))));
    let _worker = rig.worker("a", |options| options.idle(3600 * SECOND).retry(Fixed::new(3600 * SECOND)));
    rig.until_line("RetryScheduled");
    rig.run(&format!("XCLAIM orders workers gone 0 {abandoned} IDLE 3600000 JUSTID"));
    let retry = |id: &str, force| block_on(rig.group().retry(id.parse().unwrap(), force)).unwrap();
    let outcomes = [&abandoned, &waiting, &running, "1-0"].map(|id| retry(id, false));
    assert_eq!(outcomes, [Retried::Due, Retried::Due, Retried::Held, Retried::NotPending]);
    within(SECOND + SLACK, "both have run", || rig.journal.successes() == [0, 1]);
    assert_eq!(retry(&running, true), Retried::Due);
    let deliveries = || {
        block_on(rig.group().pending_in(admin::PendingState::Held).next_page()).unwrap()?.pop().map(|it| it.deliveries)
    };
    until("it is delivered again", || deliveries() == Some(2));
}

#[test]
fn a_pause_lets_running_work_finish_starts_nothing_and_survives_a_restart() {
    let rig = Rig::start();
    rig.add(&format!("n 0 gate {}", rig.gate("go")));
    rig.add("n 1 fail 1");
    let first = rig.worker("a", |options| options.retry(Fixed::new(2 * SECOND)));
    rig.until_line("RetryScheduled");
    block_on(rig.group().pause()).unwrap();
    until("it has stopped reading", || !rig.is_read());
    rig.add("n 2");
    rig.open("go");
    until("the running one is done", || rig.journal.successes() == [0]);
    let _second = rig.worker("b", same);
    throughout(ms(2500), "nothing starts", || rig.journal.run_count() == 2);
    first.stop();
    assert!(rig.status().paused && rig.status().consumers.iter().any(|consumer| consumer.live));
    block_on(rig.group().resume()).unwrap();
    rig.expect_once(0..3);
    assert_eq!(rig.journal.attempts_of(2), [1]);
}

#[test]
fn the_doctor_names_what_endangers_entries_and_nothing_else() {
    let rig = Rig::start_with("--appendonly yes");
    rig.add_many(0..3, "");
    let worker = rig.worker("a", same);
    rig.expect_once(0..3);
    throughout(2 * SECOND, "a quiet worker is live", || kinds(&rig).is_empty());
    worker.stop();
    rig.add_many(3..10, "");
    rig.abandon("gone", 1);
    for harm in ["XTRIM orders MAXLEN 0", "CONFIG SET appendonly no", "CONFIG SET maxmemory-policy allkeys-lru"] {
        rig.run(harm);
    }
    until("the consumer is silent", || kinds(&rig).len() == 5);
    let dangers = ["persistence", "eviction", "trimmed_unread", "trimmed_pending"].map(|kind| (kind, Severity::Danger));
    assert_eq!(kinds(&rig), [&dangers[..], &[("no_live_consumer", Severity::Warning)]].concat());
    rig.run("ACL SETUSER default -config");
    assert_eq!(kinds(&rig).last(), Some(&("persistence", Severity::Unknown)));
}
