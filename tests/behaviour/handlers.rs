//! What an attribute and a signature can say.

use std::sync::{Arc, Mutex};

use anyhow::Context;
use serde::Deserialize;

use crate::prelude::*;

const STREAM: &str = "orders";

#[derive(Deserialize)]
struct Order {
    order_id: u64,
}

#[stream_handler(
    stream = STREAM,
    group = "billing",
    max_retries = 1,
    idle = "1m 30s",
    retry = Schedule::new([ms(1)]),
    alert_after = 1,
    alert_age = "100ms",
    retention = Retention::new().max_length(1),
    dead_letter_retention = Retention::new().max_length(1),
    timeout = "500ms",
    concurrency = 1,
    start = "1-0",
    codec = Json::field("payload"),
    dead_letter = "graveyard",
    idempotency_key = "order_id",
    dedupe = "1h",
)]
async fn every_option(order: Order, publisher: Publisher, delivery: Delivery) -> anyhow::Result<()> {
    static ALONE: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let _alone = ALONE.try_lock()?;
    let seen = format!("{} {} {}", delivery.stream(), delivery.group(), delivery.idempotency_key());
    publisher.send("seen", Message::new().field("as", seen)).await?;
    match (order.order_id, delivery.attempt()) {
        (74, _) => Ok(()),
        (_, 1) => std::future::pending().await,
        _ => "x".parse::<u8>().context("cannot bill").map(drop),
    }
}

/// The options that choose a mode exclude these, and take effect in the tests of their modes.
#[test]
fn every_option_of_the_attribute_takes_effect() {
    let rig = Rig::start();
    (1..=5).for_each(|n| rig.run(&format!("XADD orders {n}-0 payload {{\"order_id\":7{}}}", n.min(4))));
    let _worker = Running::start(rig.bare().register(every_option));
    until("both streams are trimmed", || {
        rig.journal.has("Duplicate")
            && rig.journal.lines("DeadLettered").len() == 2
            && [rig.count("XLEN orders"), rig.count("XLEN graveyard")] == [1, 1]
    });
    let mut seen: Vec<_> = rig.entries("seen").into_iter().map(|(_, fields)| fields[0].1.clone()).collect();
    seen.sort();
    assert_eq!(seen, [72, 72, 73, 73, 74].map(|key| format!("orders billing {key}")));
    assert_has(format!("{:?}", rig.entries("graveyard")), &["\"_dead.key\", \"7", "cannot bill: invalid digit"]);
    let counts =
        ["Alert", "delay: 1ms", "kind: Timeout", "Overdue", "Duplicate"].map(|event| rig.journal.lines(event).len());
    assert_eq!((counts, rig.count("HGET {orders}:billing:info idle")), ([4, 2, 2, 1, 1], 90_000));
}

struct Number;

impl Codec<u64> for Number {
    fn decode(&self, entry: &Entry) -> Result<u64, CodecError> {
        Ok(str::from_utf8(entry.get("n").unwrap()).unwrap().parse().expect("a careless codec"))
    }
}

#[stream_handler(stream = "orders", group = "workers", codec = Number)]
async fn sum(number: u64, State(total): State<Arc<Mutex<u64>>>) {
    *total.lock().unwrap() += number;
}

#[test]
fn a_codec_that_panics_costs_only_its_entry() {
    let (rig, total) = (Rig::start(), Arc::new(Mutex::new(0u64)));
    ["n 1", "n x", "n 2"].iter().for_each(|fields| _ = rig.add(fields));
    Rig::drain_with(rig.bare().state(total.clone()).register(sum));
    assert_eq!(*total.lock().unwrap(), 3);
    assert_has(&rig.dead()[0]["_dead.error"], &["the codec panicked", "a careless codec"]);
}

#[test]
fn one_function_can_be_mounted_again_and_called_directly() {
    let (rig, total) = (Rig::start(), Arc::new(Mutex::new(0u64)));
    rig.add("n 1");
    rig.run("XADD refunds * n 10");
    block_on(sum(100, State(total.clone())));
    Rig::drain_with(rig.bare().state(total.clone()).register(sum).register_with(sum, |it| it.stream("refunds")));
    assert_eq!(*total.lock().unwrap(), 111);
}

#[stream_handler(stream = "orders", group = "workers")]
async fn show(entry: Entry, delivery: Delivery, witness: State<Witness>) {
    witness.journal.note(Note::Line(format!(
        "key {} with {} field",
        delivery.idempotency_key(),
        entry.fields().count()
    )));
}

#[test]
fn the_idempotency_key_is_the_event_id_or_else_names_the_entry() {
    let rig = Rig::start();
    rig.run("XADD orders 1-0 n 1");
    block_on(rig.publisher().send("orders", Message::new().field("n", "2").event_id("paid-7"))).unwrap();
    Rig::drain_with(rig.bare().register_with(show, |options| options.concurrency(1)));
    assert_eq!(rig.journal.lines("key "), ["key orders:workers:1-0 with 1 field", "key paid-7 with 1 field"]);
}

#[test]
fn each_run_has_a_span_that_names_it() {
    let rig = Rig::start();
    rig.run("XADD orders 1-0 n 1 fail 1");
    let _worker = spawn(&rig, &rig.setup("a"));
    rig.until_line("run{handler=\"work\" stream=\"orders\" group=\"workers\" id=1-0 attempt=2 ");
}

#[test]
fn a_handlers_types_may_have_any_names_and_its_arguments_a_cfg() {
    type Out = Output;
    type Rows = Vec<Task>;
    type News = Notice<Raw>;
    type Raw = Entry;

    struct Delivery;

    impl FromCall for Delivery {
        fn from_call(_: &Call) -> Result<Self, HandlerError> {
            Ok(Self)
        }
    }

    #[stream_handler(stream = "orders", group = "workers", batch = 10)]
    async fn pass_on(
        #[cfg(test)] rows: Rows,
        #[cfg(not(test))] rows: u8,
        #[cfg(not(test))] _: NoSuchType,
        _: Delivery,
        #[cfg(test)] output: &mut Out,
    ) -> Result<(), Error> {
        rows.iter().try_for_each(|row| output.publish("next", row))
    }

    #[channel_handler(channel = "news")]
    async fn hear(_: News) {}

    let rig = Rig::start();
    rig.add_many(0..3, "");
    Rig::drain_with(rig.bare().register(pass_on).register(hear));
    assert_eq!(rig.count("XLEN next"), 3);
}
