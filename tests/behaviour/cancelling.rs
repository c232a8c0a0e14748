//! An operator ends an entry that waits or runs.

use stream_runtime::admin::Cancelled;

use crate::fan_out::{import, read_page};
use crate::prelude::*;
use crate::streamctl::at;

fn cancel(rig: &Rig, id: &str) -> Cancelled {
    block_on(rig.group().cancel(id.parse().unwrap())).unwrap()
}

#[track_caller]
fn expect_cancelled(rig: &Rig, n: &str) {
    within(2 * SECOND + SLACK, "it is dead", || rig.dead().len() == 1);
    assert_eq!(["_dead.reason", "n"].map(|name| rig.dead()[0][name].clone()), ["cancelled", n]);
}

#[test]
fn a_waiting_entry_becomes_a_dead_letter_at_once_with_no_worker_and_its_replay_goes_on() {
    let rig = Rig::start();
    let body = |it: Flow| async move {
        it.step("begin", 0).await?;
        it.steps.wait_for::<()>("go", HOUR).await?;
        it.step("end", 0).await
    };
    let (id, worker) = (rig.add("n 0"), rig.flow(body));
    rig.until_sleeping(1);
    worker.stop();
    assert_has(
        at(&rig.server.url(), &format!("cancel orders workers {id} 1-1")),
        &["is cancelled", "1-1 is not pending", "[exit 1]"],
    );
    expect_cancelled(&rig, "0");
    block_on(rig.publisher().signal("orders", "workers", "0", "go", &())).unwrap();
    block_on(rig.group().replay(&Filter::all(), drop)).unwrap();
    let _worker = rig.flow(body);
    rig.expect_said(&["begin", "end"]);
    rig.expect_nothing_left();
}

#[test]
fn a_running_entry_of_any_handler_ends_and_those_behind_it_go_on() {
    let kinds: [fn(Setup) -> Setup; 5] = [
        same,
        |it| Setup { ordered: true, ..it },
        |it| Setup { fair: true, key_concurrency: Some(1), ..it },
        |it| Setup { cursor: true, concurrency: 1, ..it },
        |it| Setup { batch: Some(10), ..it },
    ];
    std::thread::scope(|scope| {
        for change in kinds {
            scope.spawn(move || {
                let rig = Rig::start();
                let id = rig.add(&format!("n 0 key a gate {}", rig.gate("never")));
                rig.add("n 1 key a");
                let _worker =
                    Running::start(change(Setup { idle: 60 * SECOND, ..rig.setup("a") }).builder(&rig.journal));
                until("it runs", || !rig.journal.runs_of(0).is_empty());
                assert_eq!(cancel(&rig, &id), Cancelled::Requested);
                expect_cancelled(&rig, "0");
                until("the next has run", || {
                    rig.journal.successes() == [1] && rig.count("EXISTS {orders}:workers:cancelled") == 0
                });
            });
        }
    });
}

#[test]
fn an_entry_that_waits_in_a_lane_or_holds_one_up_is_cancelled() {
    for (ordered, at, rest) in [(true, 0, [1, 2]), (true, 1, [0, 2]), (false, 1, [0, 2])] {
        let rig = Rig::start();
        let first = rig.add(&format!("n 0 key a fail 9 how throttlekey delay 2000 mend {}", rig.gate("mended")));
        let _worker = Running::start(Setup { ordered, fair: !ordered, ..rig.setup("a") }.builder(&rig.journal));
        rig.until_line("Deferred");
        let ids = [vec![first], rig.add_many(1..3, "key a")].concat();
        until("all wait", || rig.pending().iter().filter(|(_, owner, ..)| owner == "_waiting").count() == 3);
        cancel(&rig, &ids[at]);
        expect_cancelled(&rig, &at.to_string());
        rig.open("mended");
        rig.expect_once(rest);
    }
}

#[test]
fn a_cancellation_outlasts_the_worker_that_had_the_entry() {
    let rig = Rig::start();
    let id = rig.add("n 0");
    rig.abandon("dead", 1);
    assert_eq!(cancel(&rig, &id), Cancelled::Requested);
    let _worker = rig.worker("a", same);
    until("it is settled", || rig.is_settled());
    expect_cancelled(&rig, "0");
    assert_eq!(rig.journal.run_count(), 0);
}

#[test]
fn a_success_wins_the_race() {
    let rig = Rig::start();
    let (id, _worker) = (rig.add("n 0 block 3000"), rig.worker("a", |it| it.idle(60 * SECOND)));
    rig.until_runs(1);
    assert_eq!(cancel(&rig, &id), Cancelled::Requested);
    rig.expect_once([0]);
    assert!(rig.dead().is_empty());
    rig.expect_nothing_left();
}

#[test]
fn the_children_of_a_cancelled_parent_that_have_not_started_never_run_and_are_counted() {
    let rig = Rig::start();
    let _worker = Running::start(rig.setup("a").flow(&rig.journal, import).register(read_page));
    let id = rig.add(&format!("n 500 gate {}", rig.gate("go")));
    rig.until_sleeping(1);
    rig.until_runs(4);
    assert_eq!(cancel(&rig, &id), Cancelled::Dead);
    throughout(SECOND, "those that have started go on", || rig.journal.run_count() == 4);
    rig.open("go");
    until("the others are skipped", || rig.journal.lines("Skipped").len() == 496 && rig.journal.successes().len() == 4);
    until("they are settled", || rig.ask::<Vec<redis::Value>>("XPENDING pages readers - + 1").is_empty());
    block_on(rig.group().replay(&Filter::all(), drop)).unwrap();
    rig.expect_said(&["listing", "4 0 496"]);
}
