//! The keys of each key's limits, of steps, and of cancelled and erased entries.

use stream_runtime::admin::Cancelled;

use super::writing::{compare_with_fixture, old};
use super::*;
use crate::fan_out::read_page;

#[stream_handler(
    stream = "orders",
    group = "workers",
    key = "key",
    key_concurrency = 1,
    total_concurrency = 8,
    idle = "1s"
)]
async fn limited(task: Task, run: Delivery, by: State<Witness>) -> Outcome {
    if by.worker == "old" && task.key == "running" {
        std::future::pending::<()>().await;
    }
    work(task, run, by).await
}

#[test]
fn the_limits_of_each_key_open_and_drain() {
    let rig = opened("v2-keys");
    let _worker = Running::start(rig.bare().register(limited));
    until("the key that was running is done", || rig.journal.successes() == [1, 2]);
    throughout(SECOND, "the other keys are held", || rig.journal.run_count() == 2);
    ["paused", "throttled"].iter().for_each(|key| block_on(rig.group().clear_key_limit(key)).unwrap());
    block_on(rig.group().retry(EntryId::new(4, 0), false)).unwrap();
    rig.expect_once(1..=4);
}

#[test]
fn the_fixture_has_every_key_of_the_limits_of_each_key() {
    let rig = Rig::start();
    // It is still running when the data is saved, as if it had crashed.
    let _worker = Running::start(old(&rig).shutdown_grace(ms(1)).register(limited)).ready();
    block_on(rig.group().set_key_limit("paused", Limit::new().concurrency(0))).unwrap();
    let throttled = format!("throttled fail_in old how throttlekey delay {}", CENTURY.as_millis());
    for (n, key) in (1..).zip(["running", "running", "paused", &throttled]) {
        rig.run(&format!("XADD orders {n} n {n} key {key}"));
    }
    until("three wait", || rig.count("ZCARD {orders}:workers:retry") == 3);
    until("a key is throttled", || rig.count("EXISTS {orders}:workers:key_states") == 1);
    compare_with_fixture(&rig, "v2-keys");
}

async fn flow(it: Flow, is_old: bool) -> Outcome {
    let n = it.task.n;
    let recorded = it.steps.run("begin", async |_| Ok::<_, Error>(is_old)).await?;
    let result = match n {
        1 => {
            let late = it.steps.wait_for::<u8>("late", CENTURY).await?;
            format!("{late:?} {:?}", it.steps.wait_for::<u8>("early", CENTURY).await?)
        }
        2 => {
            it.steps
                .run("charge", async |_| if is_old { Err("no funds").permanent() } else { Ok("paid".into()) })
                .await?
        }
        _ => {
            let list = async |_| Ok::<_, Error>(vec![Task::numbered(31), Task::numbered(32)]);
            it.steps.fan_out("pages", Children::new("pages", "readers", CENTURY), list).await?.succeeded().to_string()
        }
    };
    it.say(format_args!("{n} {recorded} {result}"));
    Ok(())
}

fn signal(rig: &Rig, name: &str, value: u8) {
    block_on(rig.publisher().signal("orders", "workers", "1", name, &value)).unwrap();
}

#[test]
fn steps_open_and_go_on_from_their_records() {
    let rig = opened("v2-steps");
    signal(&rig, "late", 2);
    assert_eq!(block_on(rig.group().replay(&Filter::all(), drop)).unwrap(), 1);
    Rig::drain_with(rig.setup("a").flow(&rig.journal, |it| flow(it, false)).register(read_page));
    let mut said = rig.journal.said();
    said.sort();
    assert_eq!(said, ["1 true Some(2) Some(1)", "2 true paid", "3 true 2"]);
    assert_eq!(Vec::from_iter(rig.dead().iter().map(|letter| letter["_dead.reason"].clone())), ["cancelled"]);
    assert_has(crate::streamctl::at(&rig.server.url(), "find orders --id 5-0"), &["erased"]);
}

#[test]
fn the_fixture_has_every_key_of_steps() {
    let rig = Rig::start();
    (1..=3).for_each(|n| rig.run(&format!("XADD orders {n} n {n}")));
    let worker = Running::start(rig.setup("old").flow(&rig.journal, |it| flow(it, true)));
    rig.until_sleeping(2);
    until("one is dead", || rig.dead().len() == 1);
    signal(&rig, "early", 1);
    worker.stop();
    (4..=5).for_each(|n| rig.run(&format!("XADD orders {n} n {n}")));
    rig.abandon("gone", 1);
    assert_eq!(block_on(rig.group().cancel(EntryId::new(4, 0))).unwrap(), Cancelled::Requested);
    block_on(rig.admin().erase("orders", &Filter::all().field("n", "5"))).unwrap();
    compare_with_fixture(&rig, "v2-steps");
}
