//! The keys of staged outputs, published event ids, scheduled messages and a cron.

use super::writing::{compare_with_fixture, old};
use super::*;
use crate::outputs::texts;

#[stream_handler(stream = "orders", group = "workers", idle = "1s")]
async fn pass_on(task: Task, output: &mut Output) -> Result<(), Error> {
    output.publish("invoices", &task)?;
    output.schedule("reminders", &task.n.to_string(), Duration::ZERO, Fields.encode(&task)?)
}

#[stream_handler(stream = "ticks", group = "workers", cron = "0 3 29 2 *", zone = "Europe/Oslo")]
async fn leap(_: Tick) {}

fn publish_once(rig: &Rig, n: u64) {
    let message = Fields.encode(&Task::numbered(n)).unwrap().event_id(format!("e{n}")).header("tenant", "acme");
    block_on(rig.publisher().dedupe(CENTURY).send("orders", message)).unwrap();
}

#[test]
fn the_added_keys_open_and_drain() {
    FORMATS.into_iter().for_each(|format| check_and_drain(opened(&format!("{format}-additions"))));
}

fn check_and_drain(rig: Rig) {
    let cron = block_on(rig.admin().status("ticks")).unwrap().cron.unwrap();
    assert_eq!((&*cron.expression, &*cron.zone, rig.status().staged), ("0 3 29 2 *", "Europe/Oslo", 2));
    publish_once(&rig, 2);
    rig.run("DEL invoices {reminders}:scheduled");
    Rig::drain_with(rig.builder("a", same).skip_waits().register_with(work, |it| it.stream("reminders")));
    assert_eq!((texts(&rig, "invoices"), rig.journal.successes()), (vec!["2".into()], vec![2, 3]));
    assert!(rig.entries("invoices")[0].1.contains(&("_header.tenant".into(), "acme".into())));
    assert_eq!(texts(&rig, "orders"), ["1", "2", "3"]);
}

#[test]
fn the_fixture_has_every_added_key() {
    let rig = Rig::start();
    let _workers = Running::start(old(&rig).propagate(["tenant"]).register(pass_on).register(leap));
    for n in [1, 2] {
        ["invoices", "{reminders}:scheduled"].iter().for_each(|key| rig.run(&format!("SET {key} in-the-way")));
        publish_once(&rig, n);
        until("both are staged", || rig.journal.lines("OutputsStuck").len() == 2 * n as usize);
        if n == 1 {
            rig.run("DEL invoices {reminders}:scheduled");
            until("both are forwarded", || rig.status().staged == 0);
        }
    }
    block_on(rig.publisher().schedule("orders", "later", CENTURY, Message::new().field("n", "3"))).unwrap();
    until("the cron is recorded", || rig.count("EXISTS {ticks}:scheduled=cron") == 1);
    compare_with_fixture(&rig, "v2-additions");
}
