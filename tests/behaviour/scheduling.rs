//! Messages that are added later.

use std::time::{SystemTime, UNIX_EPOCH};

use stream_runtime_suite::raw::Raw;
use stream_runtime_suite::topology::Cluster;
use stream_runtime_suite::web::get;

use crate::acl::documented_acl;
use crate::outputs::texts;
use crate::prelude::*;
use crate::{dashboard, streamctl};

const HOUR: Duration = Duration::from_secs(3600);

fn numbered(n: u64) -> Message {
    Message::new().field("n", n.to_string())
}

fn schedule(publisher: &Publisher, n: u64, when: impl Into<When>) {
    block_on(publisher.schedule("orders", &format!("key-{n}"), when, numbered(n))).unwrap();
}

fn has_no_schedule(raw: &Raw, stream: &str) -> bool {
    raw.count(&format!("EXISTS {{{stream}}}:scheduled {{{stream}}}:scheduled=messages")) == 0
}

#[test]
fn messages_are_added_once_in_due_order_never_early_and_soon_by_every_kind_of_consumer() {
    let modes: [fn(Options) -> Options; 3] = [same, Options::noack, |it| it.cursor("workers")];
    for mode in modes {
        let rig = Rig::start();
        let (publisher, _workers) =
            (rig.publisher(), ["a", "b", "c"].map(|name| rig.worker(name, |it| mode(it.idle(HOUR)))));
        schedule(&publisher, 99, HOUR);
        let first = SystemTime::now() + 3 * SECOND;
        (0..20).rev().for_each(|n| schedule(&publisher, n, first + ms(30 * n)));
        until("all have run", || rig.journal.run_count() >= 20);
        assert_eq!(texts(&rig, "orders"), Vec::from_iter((0..20).map(|n| n.to_string())));
        for (n, (id, _)) in (0..).zip(rig.entries("orders")) {
            // An id has whole milliseconds.
            let added = UNIX_EPOCH + ms(id.parse::<EntryId>().unwrap().millis() + 1);
            assert!(added.duration_since(first + ms(30 * n)).expect("it is early") < SECOND + SLACK);
        }
    }
}

#[test]
fn a_key_replaces_its_message_and_time_and_a_cancel_tells_whether_it_was_in_time() {
    let rig = Rig::start();
    let publisher = rig.publisher();
    [(0, HOUR), (1, ms(0)), (2, ms(0))].into_iter().for_each(|(n, delay)| schedule(&publisher, n, delay));
    block_on(publisher.schedule("orders", "key-0", UNIX_EPOCH, numbered(10).header("tenant", "acme"))).unwrap();
    schedule(&publisher, 1, HOUR);
    assert_eq!(
        ["key-2", "key-2", "none"].map(|key| block_on(publisher.cancel("orders", key)).unwrap()),
        [true, false, false]
    );
    rig.drain(same);
    assert_eq!(rig.entries("orders")[0].1, [("n".into(), "10".into()), ("_header.tenant".into(), "acme".into())]);
    assert_eq!((rig.journal.successes(), block_on(publisher.cancel("orders", "key-0")).unwrap()), (vec![10], false));

    Rig::drain_with(rig.builder("a", same).skip_waits());
    assert!(rig.journal.successes() == [1, 10] && has_no_schedule(&rig, "orders"));
}

#[test]
fn a_cancel_that_races_the_due_time_gives_a_true_answer() {
    let rig = Rig::start();
    let (publisher, _workers) = (rig.publisher(), ["a", "b"].map(|name| rig.worker(name, |it| it.idle(ms(400)))));
    let due = SystemTime::now() + 2 * SECOND;
    (0..600).for_each(|n| schedule(&publisher, n, due + ms(n)));
    let mut added = Vec::new();
    for n in 0..600 {
        // From 150 ms before its time to 150 ms after.
        std::thread::sleep((due + ms(n * 3 / 2) - ms(150)).duration_since(SystemTime::now()).unwrap_or_default());
        added.extend((!block_on(publisher.cancel("orders", &format!("key-{n}"))).unwrap()).then_some(n));
    }
    rig.expect_once(added);
    assert!(has_no_schedule(&rig, "orders") && rig.count("XLEN orders") == rig.journal.successes().len());
}

#[test]
fn what_cannot_be_scheduled_is_refused_before_anything_is_sent() {
    let rig = Rig::start();
    let (publisher, century) = (rig.publisher().max_entry_bytes(100_000), 24 * 36_526 * HOUR);
    for (key, when, message, advice) in [
        ("k", When::from(century), numbered(0), "100 years"),
        ("k", (SystemTime::now() + century).into(), numbered(0), "100 years"),
        ("", HOUR.into(), numbered(0), "its key is empty"),
        ("k", HOUR.into(), numbered(0).field("f", [0; 100_000]), "over the limit"),
        ("k", HOUR.into(), (0..3000).fold(numbered(0), |it, _| it.field("f", "")), "3,000 fields"),
    ] {
        assert_has(block_on(publisher.schedule("orders", key, when, message)).unwrap_err(), &[advice]);
    }
    assert_eq!(rig.count("DBSIZE"), 0);
    schedule(&publisher, 0, century - 48 * HOUR);
}

#[test]
fn a_message_that_its_stream_refuses_stays_scheduled_and_is_reported() {
    let rig = Rig::start();
    let _worker = rig.worker("a", same);
    rig.run("XSETID orders 18446744073709551615-18446744073709551615");
    schedule(&rig.publisher(), 0, Duration::ZERO);
    rig.until_line("exhausted the last possible ID");
    assert_eq!(rig.count("HLEN {orders}:scheduled=messages"), 1);
    rig.run("DEL orders");
    rig.expect_once([0]);
}

#[stream_handler(stream = "orders", group = "workers", max_retries = 0)]
async fn remind(task: Task, output: &mut Output) -> Result<(), HandlerError> {
    match &*task.key {
        "paid" => output.cancel("reminders", &task.n.to_string())?,
        _ => output.schedule("reminders", &task.n.to_string(), HOUR, numbered(task.n))?,
    }
    output.schedule_partitioned("spread", 2, "key", &task.n.to_string(), HOUR, numbered(task.n))?;
    if task.fail.is_some() { Err("declined".into()) } else { Ok(()) }
}

#[test]
fn an_output_schedules_and_cancels_with_the_acknowledgement_also_in_another_slot() {
    let (rig, cluster) = (Rig::start(), Cluster::start(3, ""));
    for (url, raw) in [(rig.server.url(), &rig.raw), (cluster.url(), &cluster.nodes[0].raw)] {
        for fields in ["n 0", "n 1", "n 2 fail 1", "n 1 key paid", "n 0 key paid fail 1"] {
            raw.add(fields);
        }
        Rig::drain_with(rig.setup("a").bare(&url, &rig.journal).register_with(remind, |it| it.cursor("c")));
        let admin = block_on(Admin::connect(&url)).unwrap();
        let list = |stream| block_on(block_on(admin.scheduled(stream)).unwrap().list().next_page()).unwrap().unwrap();
        assert_eq!((list("reminders").len(), &*list("reminders")[0].key, list("spread").len()), (1, "0", 2));
        assert!((HOUR - 60 * SECOND..HOUR + SECOND).contains(&list("reminders")[0].due_in));
        Rig::drain_with(
            rig.setup("a").bare(&url, &rig.journal).skip_waits().register_with(work, |it| it.stream("reminders")),
        );
    }
    assert_eq!(rig.journal.successes(), [0, 0]);
}

#[test]
fn changes_that_the_schedule_refuses_are_staged_and_keep_their_order() {
    let rig = Rig::start();
    ["n 0", "n 1", "n 1 key paid"].iter().for_each(|fields| _ = rig.add(fields));
    rig.run("SET {reminders}:scheduled in-the-way");
    let _worker = Running::start(rig.bare().register_with(remind, |it| it.concurrency(1)));
    until("all are staged", || rig.journal.has("WRONGTYPE") && rig.status().staged == 3);
    rig.run("DEL {reminders}:scheduled");
    until("all are forwarded", || rig.status().staged == 0);
    assert_eq!(rig.ask::<Vec<String>>("HKEYS {reminders}:scheduled=messages"), ["0"]);
}

#[test]
fn a_unit_test_sees_what_was_scheduled_and_cancelled() {
    let ((publisher, recording), mut output) = (Publisher::recording(), Output::new());
    (0..2).for_each(|n| schedule(&publisher, n, HOUR));
    assert_eq!(["key-1", "none"].map(|key| block_on(publisher.cancel("orders", key)).unwrap()), [true, false]);
    assert!(recording.scheduled("orders", "key-1").is_none() && recording.was_cancelled("orders", "key-1"));
    assert_eq!((recording.scheduled("orders", "key-0").unwrap().0, recording.sent().len()), (When::After(HOUR), 0));
    block_on(remind(Task::numbered(7), &mut output)).unwrap();
    assert_eq!(output.recording().scheduled("spread", "7").unwrap().1.entry().get("n"), Some(&b"7"[..]));
}

#[test]
fn the_documented_acl_allows_scheduled_messages() {
    for cursor in [false, true] {
        let rig = Rig::start();
        rig.run(&documented_acl(Some("A cursor")));
        ["Scheduling", "Waiting for replicas"].iter().for_each(|row| rig.run(&documented_acl(Some(row))));
        let url = rig.server.url().replace("//", "//worker:password@");
        let setup = Setup { url: url.clone(), cursor, ..rig.setup("a") };
        schedule(&block_on(Publisher::connect(&url)).unwrap(), 1, Duration::ZERO);
        Rig::drain_with(setup.builder(&rig.journal));
        assert_eq!((rig.journal.successes(), rig.ask::<Vec<redis::Value>>("ACL LOG")), (vec![1], vec![]));
    }
}

#[test]
fn an_operator_lists_shows_cancels_and_sends_scheduled_messages() {
    let rig = Rig::start();
    let url = format!("{}?prefix=staging:", rig.server.url());
    let (publisher, ctl) = (block_on(Publisher::connect(&url)).unwrap(), |arguments| streamctl::at(&url, arguments));
    (0..3).for_each(|n| schedule(&publisher, n, HOUR * (3 - n as u32)));
    let listed: serde_json::Value = serde_json::from_str(&ctl("scheduled list orders --json")).unwrap();
    assert_eq!([0, 1, 2].map(|at| listed["messages"][at]["key"].as_str().unwrap()), ["key-2", "key-1", "key-0"]);
    assert_has(ctl("scheduled list orders --limit 1"), &["key-2", "There are more"]);
    assert_has(ctl("scheduled show orders key-1"), &["key         key-1", "Z, in ", "n         1"]);
    assert_has(ctl("scheduled show orders key-1 --json"), &[r#""fields":[["n","1"]]"#, "due_at_ms"]);
    assert_has(ctl("scheduled cancel orders key-1 --json"), &[r#"{"cancelled":true}"#]);
    assert_has(ctl("scheduled send orders key-1"), &["no such scheduled message", "[exit 1]"]);
    assert_has(ctl("scheduled list order"), &["those that exist: \"orders\""]);

    rig.run("ZADD {staging:orders}:scheduled 1 key-2");
    assert_has(ctl("status --check"), &["scheduled messages: 2, 1 of them overdue", "[exit 1]"]);
    assert_has(ctl("doctor"), &["stream orders: scheduled messages are overdue: 1"]);
    let (_site, pages) = dashboard::serve(block_on(Admin::connect(&url)).unwrap(), same);
    assert_has(get(&format!("{pages}/overview")), &["1 of them overdue"]);
    assert_has(ctl("scheduled send orders key-0"), &["Added"]);
    assert_eq!((texts(&rig, "staging:orders"), rig.count("ZCARD {staging:orders}:scheduled")), (vec!["0".into()], 1));
}

#[test]
fn partitions_are_listed_together_by_due_time_and_each_is_moved() {
    let rig = Rig::start();
    let (partitioned, first) = (rig.publisher().partitioned("orders", 3), SystemTime::now() + HOUR);
    for n in 0..1000 {
        block_on(partitioned.schedule(n.to_string(), &(n % 990).to_string(), first + ms(n), numbered(n))).unwrap();
    }
    let scheduled = block_on(rig.admin().scheduled("orders")).unwrap();
    let (mut pages, mut all) = (scheduled.list(), Vec::new());
    while let Some(page) = block_on(pages.next_page()).unwrap() {
        all.extend(page);
    }
    assert!(all.len() > 990 && all.is_sorted_by_key(|message| message.due_at));
    let twice = all.iter().find(|it| all.iter().filter(|other| other.key == it.key).count() == 2).unwrap();
    assert_has(block_on(scheduled.cancel(&twice.key)).unwrap_err(), &["occurs in partitions", "--partition"]);
    assert!(block_on(scheduled.partition(twice.partition.unwrap()).unwrap().cancel(&twice.key)).unwrap());
    assert!(block_on(partitioned.cancel("500", "500")).unwrap());
    Rig::drain_with(rig.builder("a", |it| it.partitions(3)).skip_waits());
    assert_eq!(rig.journal.successes().len(), all.len() - 2);
}

#[test]
fn messages_are_counted_while_they_are_overdue_and_when_they_are_added() {
    let (rig, recorder) = (Rig::start(), metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder());
    rig.run("XGROUP CREATE orders workers $ MKSTREAM");
    rig.run("XSETID orders 18446744073709551615-18446744073709551615");
    schedule(&rig.publisher(), 1, Duration::ZERO);
    rig.run("ZADD {orders}:scheduled 1 key-1");
    let (page, _recording) = (recorder.handle(), metrics::set_default_local_recorder(&recorder));
    let until_shown = async |name: &str, value: u64| {
        let line = format!(r#"stream_runtime_{name}{{handler="work",stream="orders",group="workers"}} {value}"#);
        while !page.render().contains(&line) {
            tokio::time::sleep(ms(20)).await;
        }
    };
    let watching = async {
        until_shown("overdue_messages", 1).await;
        rig.run("XSETID orders 1-1");
        until_shown("scheduled_added_total", 1).await;
        until_shown("overdue_messages", 0).await;
    };
    crate::observing::on_this_thread(rig.builder("a", same).build().unwrap().run_until(watching)).unwrap();
}
