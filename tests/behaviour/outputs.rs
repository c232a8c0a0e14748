//! An entry's outputs are added once if it is acknowledged, and never otherwise.

use stream_runtime_suite::raw::Raw;
use stream_runtime_suite::task::work_and_pass_on;

use crate::partitions::keyed;
use crate::prelude::*;

pub fn passing_on(rig: &Rig, name: &str) -> Setup {
    Setup { has_output: true, ..rig.setup(name) }
}

/// The first field of each entry.
pub fn texts(raw: &Raw, stream: &str) -> Vec<String> {
    raw.entries(stream).into_iter().map(|(_, mut fields)| fields.remove(0).1).collect()
}

/// What `work_and_pass_on` notes on the worker `a`.
pub fn outputs_of(numbers: impl IntoIterator<Item = u64>) -> Vec<String> {
    numbers.into_iter().flat_map(|n| ["a", "b"].map(|part| format!("{n}{part} by a"))).collect()
}

pub fn sorted(mut texts: Vec<String>) -> Vec<String> {
    texts.sort();
    texts
}

#[test]
fn a_run_that_fails_panics_times_out_defers_or_is_cancelled_adds_nothing() {
    for cursor in [false, true] {
        let rig = Rig::start();
        for fields in ["n 0 fail 9", "n 1 fail 9 how panic", "n 2 sleep 60000", "n 3 fail 1", "n 4 key refused"] {
            rig.add(fields);
        }
        let refuse = async |call: Call, next: Next| {
            let is_refused = call.delivery().entry().get("key").is_some();
            next.run(call).await.and(if is_refused { Err("refused".into()) } else { Ok(()) })
        };
        let builder = || Setup { cursor, max_retries: 1, ..passing_on(&rig, "a") }.builder(&rig.journal);
        Rig::drain_with(builder().middleware(refuse).configure(work_and_pass_on, |it| it.timeout(ms(500))));
        assert_eq!((texts(&rig, "next"), rig.dead().len()), (outputs_of([3]), 4));

        rig.add(&format!("n 5 fail 9 how defer delay 10 mend {}", rig.gate("ready")));
        rig.add("n 6 sleep 60000");
        let worker = Running::start(builder().shutdown_grace(Duration::ZERO));
        rig.until_line("Deferred");
        rig.open("ready");
        until("the last one runs", || !rig.journal.runs_of(6).is_empty() && rig.count("XLEN next") == 4);
        worker.stop();
        assert_eq!(texts(&rig, "next"), outputs_of([3, 5]));
    }
}

#[test]
fn a_worker_that_wakes_after_another_has_finished_its_entry_adds_no_second_set() {
    // With retention, the entry is gone by the time that the first one wakes.
    for (cursor, keep) in [(false, None), (false, Some(0)), (true, None)] {
        let rig = Rig::start();
        rig.add(&format!("n 0 gate {}", rig.gate("go")));
        let first = started(&rig, &Setup { cursor, ..passing_on(&rig, "a") });
        rig.until_runs(1);
        first.signal(Signal::STOP);
        rig.open("go");
        let _second = started(&rig, &Setup { cursor, keep, ..passing_on(&rig, "b") });
        until("the second has finished", || {
            rig.count("XLEN next") == 2 && (keep.is_none() || rig.count("XLEN orders") == 0)
        });
        first.signal(Signal::CONT);
        rig.until_line(&format!("count: 2, is_entry_gone: {}", keep.is_some()));
        assert_eq!(
            (texts(&rig, "next"), rig.journal.successes()),
            (vec!["0a by b".into(), "0b by b".into()], vec![0, 0])
        );
    }
}

#[test]
fn lost_replies_add_nothing_twice() {
    for cursor in [false, true] {
        let (rig, count) = (Rig::start(), 600);
        let proxy = Proxy::to(rig.server.port());
        proxy.set_speed(ms(if cursor { 1 } else { 20 }), None);
        rig.add_many(0..count, "");
        let setup = Setup { url: proxy.url(), cursor, idle: 60 * SECOND, ..passing_on(&rig, "a") };
        let _worker = Running::start(setup.builder(&rig.journal).configure(work_and_pass_on, |it| it.read_ahead(20)));
        for added in (0..2 * count as usize).step_by(100) {
            until("more are added", || rig.count("XLEN next") > added);
            proxy.cut();
        }
        until("all are added", || rig.count("XLEN next") >= 2 * count as usize && (cursor || rig.is_settled()));
        assert_eq!(sorted(texts(&rig, "next")), sorted(outputs_of(0..count)));
    }
}

#[test]
fn an_entry_that_is_trimmed_during_its_run_still_has_its_outputs() {
    for removal in ["XTRIM orders MAXLEN 0", "DEL orders"] {
        let rig = Rig::start();
        rig.add(&format!("n 0 gate {}", rig.gate("go")));
        let _worker = Running::start(Setup { idle: 60 * SECOND, ..passing_on(&rig, "a") }.builder(&rig.journal));
        rig.until_runs(1);
        rig.run(removal);
        rig.open("go");
        until("they are added", || texts(&rig, "next") == outputs_of([0]));
    }
}

#[test]
fn outputs_get_stable_event_ids_and_propagated_headers_and_may_go_to_their_own_stream() {
    #[stream_handler(stream = "orders", group = "workers")]
    async fn count_down(task: Task, output: &mut Output) -> Result<(), Error> {
        output.send("log", Message::new().field("n", task.n.to_string()).event_id("mine"))?;
        task.n.checked_sub(1).map_or(Ok(()), |n| output.publish("orders", &Task::numbered(n)))
    }
    let rig = Rig::start();
    rig.add("n 3 _event_id first _header.tenant acme");
    let (_, metrics) = crate::observing::drain_observed(rig.bare().propagate(["tenant"]).register(count_down));
    assert_eq!([texts(&rig, "orders"), texts(&rig, "log")], [["3", "2", "1", "0"]; 2]);
    let parent = Delivery::new("orders", "workers", Message::new().event_id("first").to_entry(EntryId::new(1, 0)));
    assert!(rig.entries("orders")[1].1.contains(&("_event_id".into(), parent.child_id("orders:1"))));
    assert_eq!(
        rig.entries("log")[3].1[1..],
        [("_event_id".into(), "mine".into()), ("_header.tenant".into(), "acme".into())]
    );
    assert_has(metrics, &["runtime_outputs_total{handler=\"count_down\",stream=\"orders\",group=\"workers\"} 7\n"]);
}

#[stream_handler(stream = "orders", group = "workers", batch = 50, idempotency_key = "key")]
async fn pass_batch(
    tasks: Vec<Task>,
    deliveries: Vec<Delivery>,
    output: &mut Output,
    witness: State<Witness>,
) -> Result<(), HandlerError> {
    assert!(deliveries.iter().all(|delivery| delivery.partition() == deliveries[0].partition()));
    for (task, delivery) in tasks.into_iter().zip(deliveries) {
        output.publish("next", &Task::numbered(task.n))?;
        work(task, delivery, witness.clone()).await?;
    }
    Ok(())
}

fn numbers(rig: &Rig, stream: &str) -> Vec<u64> {
    let mut numbers = Vec::from_iter(texts(rig, stream).iter().map(|n| n.parse::<u64>().unwrap()));
    numbers.sort_unstable();
    numbers
}

#[test]
fn batches_over_partitions_with_failures_and_undecodable_entries_add_each_output_once_under_its_own_id() {
    let rig = Rig::start();
    let message = |n: u64| match n % 20 {
        7 => Message::new().field("n", "no number"),
        _ => Fields.encode(&Task { fail: Some(u32::from(n.is_multiple_of(300))), ..Task::numbered(n) }).unwrap(),
    };
    block_on(rig.publisher().partitioned("orders", 4).send_all((0..1000).map(|n| (n.to_string(), message(n)))))
        .unwrap();
    Rig::drain_with(rig.bare().skip_waits().register_with(pass_batch, |it| it.partitions(4)));
    assert_eq!(numbers(&rig, "next"), Vec::from_iter((0..1000).filter(|n| n % 20 != 7)));
    let ids = std::collections::HashSet::<_>::from_iter(rig.entries("next").into_iter().map(|(_, mut it)| it.pop()));
    assert_eq!((ids.len(), rig.journal.has("panicked")), (950, false));
}

#[test]
fn if_one_entry_of_a_batch_is_settled_elsewhere_the_rest_run_again() {
    let rig = Rig::start();
    let ids = rig.add_many(0..3, &format!("gate {}", rig.gate("go")));
    let _worker = Running::start(rig.bare().register(pass_batch));
    rig.until_runs(1);
    rig.run(&format!("XACK orders workers {}", ids[1]));
    rig.open("go");
    rig.expect_once([0, 0, 1, 2, 2]);
    assert_eq!((numbers(&rig, "next"), rig.journal.lines("OutputsDropped").len()), (vec![0, 2], 1));
}

#[test]
fn an_entry_of_a_batch_that_its_earlier_holder_has_settled_and_retention_has_trimmed_is_no_dead_letter() {
    let rig = Rig::start();
    let ids = rig.add_many(0..2, &format!("gate {}", rig.gate("go")));
    rig.abandon("frozen", 2);
    rig.run(&format!("XCLAIM orders workers frozen 0 {} IDLE 3600000 JUSTID", ids.join(" ")));
    let _worker = Running::start(rig.bare().register_with(pass_batch, |it| it.idle(4 * SECOND)));
    rig.until_runs(1);
    rig.run(&format!("XACK orders workers {}", ids[0]));
    rig.run("XTRIM orders MAXLEN 1");
    rig.open("go");
    rig.expect_once([0, 1, 1]);
    assert_eq!((numbers(&rig, "next"), rig.dead().len()), (vec![1], 0));
}

#[test]
fn a_duplicate_adds_nothing_and_a_replayed_letter_adds_its_outputs_once() {
    for cursor in [false, true] {
        let rig = Rig::start();
        ["n 0 _event_id a", "n 1 _event_id a", "n 2 fail 1 _event_id b"].iter().for_each(|it| _ = rig.add(it));
        rig.add(&format!("n 3 fail 9 mend {}", rig.gate("mended")));
        let setup = Setup { cursor, max_retries: 1, dedupe: Some(3600 * SECOND), ..passing_on(&rig, "a") };
        Rig::drain_with(setup.builder(&rig.journal));
        rig.open("mended");
        block_on(rig.group().replay(&Filter::all(), drop)).unwrap();
        ["n 4 _event_id a", "n 5 _event_id b"].iter().for_each(|it| _ = rig.add(it));
        Rig::drain_with(setup.builder(&rig.journal));
        assert_eq!(texts(&rig, "next"), outputs_of([0, 2, 3]));
        assert_eq!(rig.count("EXISTS {orders}:workers:holders {orders}:workers:records"), 0);
    }
}

#[test]
fn one_keys_outputs_keep_their_order_through_retries_and_staging() {
    #[stream_handler(stream = "orders", group = "workers", order_by = "key", partitions = 2, retry = Fixed::new(ms(50)))]
    async fn pass(
        task: Task,
        delivery: Delivery,
        output: &mut Output,
        witness: State<Witness>,
    ) -> Result<(), HandlerError> {
        output.publish("next", &Task::numbered(task.n))?;
        work(task, delivery, witness).await
    }
    let rig = Rig::start();
    let tasks = (0..1500).map(|n| Task { fail: Some(u32::from(n % 401 == 0)), ..keyed(n, 5) });
    crate::partitions::publish(&rig.publisher(), 2, tasks);
    rig.run("SET next in-the-way");
    let _worker = Running::start(rig.bare().register(pass));
    rig.until_runs(500);
    rig.run("DEL next");
    until("all have arrived", || rig.count("XLEN next") >= 1500);
    let mut arrived = Vec::from_iter(texts(&rig, "next").iter().map(|n| n.parse::<u64>().unwrap()));
    arrived.sort_by_key(|n| n % 5);
    assert_eq!(arrived, Vec::from_iter((0..5).flat_map(|key| (key..1500).step_by(5))));
}

#[test]
fn the_call_that_passes_a_limit_fails_and_the_most_that_is_allowed_arrives() {
    fn wide(fields: usize) -> Message {
        (0..fields).fold(Message::new(), |message, n| message.field(n.to_string(), ""))
    }
    #[stream_handler(stream = "orders", group = "workers")]
    async fn flood(_: Entry, output: &mut Output, witness: State<Witness>) -> Result<(), Error> {
        note(&witness, output.send("next", wide(3000)).unwrap_err());
        output.send("staged", wide(2999))?;
        (1..10_000).try_for_each(|_| output.send("next", wide(1)))?;
        note(&witness, output.send("next", wide(1)).unwrap_err());
        Ok(())
    }
    let rig = Rig::start();
    rig.add("n 0");
    rig.run("SET staged in-the-way");
    let _worker = Running::start(rig.bare().register(flood));
    rig.until_line("OutputsStuck");
    rig.run("DEL staged");
    until("all have arrived", || rig.count("XLEN next") == 9999 && rig.count("XLEN staged") == 1);
    assert!(rig.journal.has("at most 3,000 fields") && rig.journal.has("at most 10,000 outputs"));

    let (mut output, large) = (Output::new(), || Message::new().field("f", vec![0; 40 << 20]));
    output.send("next", large()).unwrap();
    assert_has(output.send("next", large()).unwrap_err(), &["64 MiB"]);
}

#[test]
fn a_unit_test_reads_an_output_and_build_refuses_one_with_noack() {
    let mut output = Output::new();
    output.send_partitioned("orders", 8, "123456789", Fields.encode(&Task::numbered(7)).unwrap()).unwrap();
    let recording = output.recording();
    assert_eq!((recording.decode::<Task>("orders").unwrap()[0].n, recording.sent()[0].partition()), (7, Some(3)));

    let setup = Setup { has_output: true, ..Setup::new("redis://127.0.0.1:1".into(), "a") };
    let error = setup.builder(&Journal::default()).configure(work_and_pass_on, Options::noack).build().unwrap_err();
    assert_has(error, &["`Output` is for a group or a cursor"]);
}

#[test]
fn a_run_that_is_over_a_limit_is_not_retried() {
    #[stream_handler(stream = "orders", group = "workers", retry = Fixed::new(ms(1)))]
    async fn flood(task: Task, output: &mut Output) -> anyhow::Result<()> {
        match task.n {
            0 => (0..10_001).try_for_each(|_| output.send("next", Message::new())),
            1 => output.send("next", Message::new().header("large", "x".repeat(20_000))),
            2 => output.schedule("next", "", SECOND, Message::new()),
            _ => output.publish("next", &7),
        }
        .map_err(|error| anyhow::Error::from(error).context("cannot pass it on"))
    }

    let rig = Rig::start();
    rig.add_many(0..4, "");
    Rig::drain_with(rig.bare().register(flood));
    let ends = Vec::from_iter(rig.dead().iter().map(|it| format!("{} {}", it["_dead.reason"], it["_dead.deliveries"])));
    assert_eq!(ends, ["permanent 1"; 4]);
}
