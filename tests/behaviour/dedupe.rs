use crate::prelude::*;

fn dedupe(options: Options) -> Options {
    options.dedupe(3600 * SECOND)
}

fn records(rig: &Rig) -> Vec<String> {
    [rig.ask::<Vec<String>>("ZRANGE {orders}:workers:successes 0 -1"), rig.ask("HKEYS {orders}:workers:holders")]
        .concat()
}

#[test]
fn a_key_that_has_succeeded_is_skipped_until_its_record_expires_and_only_in_its_group() {
    for way in [same as fn(Options) -> Options, |options| options.cursor("workers")] {
        let (rig, brief) = (Rig::start(), |options| way(options).dedupe(2 * SECOND));
        for (n, event) in ["a:1", "a:1", "b", "a:1"].iter().enumerate() {
            rig.add(&format!("n {n} _event_id {event}"));
        }
        rig.drain(brief);
        assert_eq!((rig.journal.successes(), rig.journal.lines("Duplicate").len()), (vec![0, 2], 2));
        rig.drain(|options| dedupe(options).group("audit"));
        let worker = rig.worker("a", brief);
        until("the records are forgotten", || records(&rig).is_empty());
        worker.stop();
        rig.add("n 4 _event_id b");
        rig.drain(brief);
        assert_eq!(rig.journal.successes(), [0, 0, 2, 2, 4]);
    }
}

#[test]
fn a_second_copy_waits_for_the_first_in_any_process_without_using_an_attempt() {
    let rig = Rig::start();
    let _first = rig.worker("a", |options| dedupe(options).concurrency(1));
    rig.add(&format!("n 0 _event_id e fail 9 how permanent gate {}", rig.gate("go")));
    rig.until_runs(1);
    let _second = rig.worker("b", dedupe);
    rig.add_many(1..3, "_event_id e");
    rig.add("n 3");
    throughout(ms(1500), "no copy runs", || rig.journal.runs().iter().all(|run| run.n % 3 == 0));
    rig.open("go");
    until("all is settled", || rig.is_settled() && rig.journal.successes().len() == 2);
    let copy = &rig.journal.runs()[2];
    assert_eq!((rig.journal.run_count(), copy.attempt, copy.deliveries), (3, 1, 1));
}

#[test]
fn the_event_runs_once_more_if_the_first_copys_worker_dies() {
    let rig = Rig::start();
    let setup = |name| Setup { dedupe: Some(3600 * SECOND), ..rig.setup(name) };
    rig.add_many(0..2, &format!("_event_id e gate {}", rig.gate("go")));
    let first = spawn(&rig, &setup("a"));
    rig.until_runs(1);
    drop(first);
    rig.open("go");
    let _second = spawn(&rig, &setup("b"));
    rig.expect_once([0]);
}

#[test]
fn a_failure_leaves_no_record_and_the_event_id_survives_retry_and_replay() {
    let rig = Rig::start();
    let task = Task { fail: Some(9), mend: Some(rig.gate("fixed").into()), ..Task::numbered(1) };
    let message = Fields.encode(&task).unwrap().generate_event_id();
    block_on(rig.publisher().send("orders", message.clone())).unwrap();
    rig.drain(|options| dedupe(options).max_retries(1));
    let (event, other) = (rig.dead()[0]["_event_id"].clone(), format!("{:?}", message.clone().generate_event_id()));
    assert!(
        records(&rig).is_empty() && event.len() == 32 && rig.dead()[0]["_dead.key"] == event && !other.contains(&event)
    );
    rig.open("fixed");
    block_on(rig.group().replay(&Filter::all(), drop)).unwrap();
    rig.drain(dedupe);
    block_on(rig.publisher().send("orders", message)).unwrap();
    rig.drain(dedupe);
    assert_eq!((rig.journal.attempts_of(1), records(&rig)), (vec![1, 2, 1], vec![event]));
}

#[stream_handler(stream = "orders", group = "workers", dedupe = "24h", idempotency_key = "key", batch = 10)]
async fn insert(tasks: Vec<Task>, witness: State<Witness>) {
    tasks.iter().for_each(|task| witness.journal.note(Note::Line(format!("inserted {}", task.n))));
}

#[test]
fn a_payload_field_is_the_key_in_a_batch_too_on_a_full_server_and_under_the_documented_acl() {
    let rig = Rig::start();
    ["n 0 key a", "n 1 key a", "n 2 key b"].iter().for_each(|fields| _ = rig.add(fields));
    rig.run(&crate::acl::documented_acl(Some("`dedupe`")));
    rig.run("XGROUP CREATE orders workers 0");
    rig.run("CONFIG SET maxmemory 1");
    let url = rig.server.url().replace("//", "//worker:password@");
    Rig::drain_with(rig.setup("a").bare(url, &rig.journal).register(insert));
    assert_eq!(rig.journal.lines("inserted"), ["inserted 0", "inserted 2"]);
}

/// Refuses a script whose keys differ in their last hash tag, as servers do that hash on that one.
fn hash_on_the_last_tag(words: &[Vec<u8>]) -> Option<&'static str> {
    let words = Vec::from_iter(words.iter().map(|word| String::from_utf8_lossy(word)));
    let keys = words.get(3..3 + words.get(2).filter(|_| words[0].starts_with("EVAL"))?.parse::<usize>().ok()?)?;
    let tag = |key: &str| key.rsplit('{').next().unwrap().split('}').next().unwrap().to_owned();
    keys.iter()
        .any(|key| tag(key) != tag(&keys[0]))
        .then_some("ERR CROSSSLOT Keys in request don't hash to the same slot")
}

#[test]
fn braces_in_a_key_work_on_a_server_that_hashes_on_the_last_tag() {
    for cursor in [false, true] {
        let rig = Rig::start();
        let proxy = Proxy::with_rule(rig.server.port(), hash_on_the_last_tag);
        ["n 1 _event_id {a} fail 1", "n 1 _event_id {a}", "n 2 _event_id {b}", "n 2 _event_id {b}", "n 3"]
            .iter()
            .for_each(|fields| _ = rig.add(fields));
        let setup = Setup { url: proxy.url(), cursor, dedupe: Some(60 * SECOND), ..rig.setup("a") };
        let _worker = Running::start(setup.builder(&rig.journal));
        within(15 * SECOND, "all are done", || {
            rig.journal.lines("Duplicate").len() == 2 && rig.journal.successes() == [1, 2, 3]
        });
        until("no record is left", || rig.count("EXISTS {orders}:workers:records {orders}:workers:holders") == 0);
    }
}

#[test]
fn dedupe_goes_on_while_its_slot_migrates() {
    let (cluster, journal) = (stream_runtime_suite::topology::Cluster::start(3, ""), Journal::default());
    let (from, publisher) = (cluster.home("orders"), block_on(Publisher::connect(cluster.url())).unwrap());
    let setup = Setup { dedupe: Some(600 * SECOND), ..Setup::new(cluster.url(), "a") };
    let _worker = Running::start(setup.builder(&journal)).ready();
    let mut sent = 0;
    // Each step repeats the event of the step before, and adds one.
    let mut step = || {
        for n in [sent.max(1) - 1, sent] {
            let message = Fields.encode(&Task::numbered(n)).unwrap().event_id(n.to_string());
            block_on(publisher.send("orders", message)).unwrap();
        }
        sent += 1;
        within(15 * SECOND, "the new event has run, and the old one has not", || {
            journal.lines("Duplicate").len() == sent as usize && journal.successes() == Vec::from_iter(0..sent)
        });
        // A copy that came before the record would have to wait, which it cannot while the slot migrates.
        until("its success is recorded", || {
            cluster.nodes.iter().all(|node| node.raw.ask::<Vec<String>>("KEYS *:holders").is_empty())
        });
    };
    let to = (from + 1) % 3;
    step();
    cluster.begin_migration("orders", from, to);
    step();
    for key in ["{orders}:workers:successes", "orders", "{orders}:workers:info"] {
        cluster.move_key(key, from, to);
        step();
    }
    cluster.migrate("orders", from, to, || {});
    step();
    until("all is settled", || cluster.nodes[to].raw.is_settled());
}

#[stream_handler(stream = "incoming", group = "billing", max_retries = 1, retry = Fixed::new(ms(1)))]
async fn pass_on(_: Entry, delivery: Delivery, publisher: Publisher) -> Result<(), HandlerError> {
    let task = Task::numbered(u64::from(delivery.group() == "audit"));
    publisher.send("orders", Fields.encode(&task)?.event_id(delivery.child_id("paid"))).await?;
    Err("it fails after it has published".into())
}

#[test]
fn child_ids_keep_two_groups_events_apart_and_make_one_of_every_retry_and_replay() {
    let rig = Rig::start();
    rig.run("XADD incoming * n 7 _event_id order-7");
    for _ in 0..2 {
        let builder = rig.builder("a", |options| options.dedupe(60 * SECOND)).register(pass_on);
        Rig::drain_with(builder.register_with(pass_on, |options| options.group("audit")));
        block_on(block_on(rig.admin().group("incoming", "billing")).unwrap().replay(&Filter::all(), drop)).unwrap();
    }
    assert_eq!((rig.count("XLEN orders"), rig.journal.successes()), (6, vec![0, 1]));
}

#[test]
fn a_copy_that_waits_behind_its_order_key_does_not_block_the_earlier_copy() {
    let rig = Rig::start();
    let setup = Setup { ordered: true, dedupe: Some(3600 * SECOND), delay: ms(500), ..rig.setup("a") };
    let _worker = Running::start(setup.builder(&rig.journal)).ready();
    rig.add("n 1 key k _event_id e1 fail 1 sleep 700");
    rig.until_line("RetryScheduled");
    rig.add("n 2 key k _event_id e2");
    rig.until_runs(2);
    rig.add("n 2 key k _event_id e2");
    rig.add("n 3 key k _event_id e3");
    rig.expect_once(1..=3);
    assert_eq!(Vec::from_iter(rig.journal.runs().iter().map(|run| run.n)), [1, 1, 2, 3]);
}

/// A later copy gets the key if it asks just as the earlier one has gone to wait behind their order key.
#[test]
fn a_later_copy_that_has_got_the_key_first_gives_way_to_the_earlier_one() {
    let rig = Rig::start();
    let setup = Setup { ordered: true, dedupe: Some(3600 * SECOND), ..rig.setup("a") };
    rig.ask::<()>("XADD orders 1 n 1 key k _event_id e1");
    rig.ask::<()>("XADD orders 2 n 1 key k _event_id e1");
    rig.ask::<()>("XGROUP CREATE orders workers 0");
    rig.ask::<()>("XREADGROUP GROUP workers gone STREAMS orders >");
    rig.ask::<()>("HSET {orders}:workers:holders {orders}:workers:dedupe=e1 2-0");
    rig.add("n 2 key k _event_id e2");
    let _worker = Running::start(setup.builder(&rig.journal));
    rig.expect_once(1..=2);
}

#[test]
fn copies_with_different_order_keys_never_wait_for_each_other() {
    let rig = Rig::start();
    let setup = Setup { ordered: true, dedupe: Some(3600 * SECOND), ..rig.setup("a") };
    let mut rng = fastrand::Rng::with_seed(1);
    for n in (0..3).flat_map(|_| 0..60).map(|n| (n + rng.u64(..5)) % 60).chain(0..60).collect::<Vec<_>>() {
        rig.add(&format!("n {n} key {} _event_id e{n} fail {} sleep 2", rng.u8(..3), u8::from(n % 7 == 0)));
    }
    let _worker = Running::start(setup.builder(&rig.journal));
    rig.expect_once(0..60);
}

#[test]
fn an_empty_idempotency_key_is_no_key() {
    #[stream_handler(stream = "orders", group = "workers", idempotency_key = "key", dedupe = "1h")]
    async fn keyed(task: Task, delivery: Delivery, witness: State<Witness>) -> Result<(), HandlerError> {
        work(task, delivery, witness).await
    }

    for cursor in [false, true] {
        let rig = Rig::start();
        rig.add_many(0..2, "");
        rig.add_many([2, 2], "_event_id same");
        let mode = |options: Options| if cursor { options.cursor("workers") } else { options };
        Rig::drain_with(rig.bare().register_with(keyed, mode));
        assert_eq!(rig.journal.successes(), [0, 1, 2]);
    }
}

#[test]
fn a_server_that_evicts_forgets_no_success_and_no_published_event() {
    let rig = Rig::start_with("--maxmemory-policy volatile-lru");
    let events = || (0..1000).map(|n| Fields.encode(&Task::numbered(n)).unwrap().event_id(n.to_string()));
    block_on(rig.publisher().dedupe(600 * SECOND).send_all("orders", events())).unwrap();
    rig.drain(dedupe);
    rig.run("SET control 1 EX 600");
    rig.run("CONFIG SET maxmemory 1");
    until("what can expire is evicted", || rig.count("EXISTS control") == 0);
    rig.run("CONFIG SET maxmemory 0");
    block_on(rig.publisher().dedupe(600 * SECOND).send_all("orders", events())).unwrap();
    block_on(rig.publisher().send_all("orders", events())).unwrap();
    rig.drain(dedupe);
    assert_eq!((rig.count("XLEN orders"), rig.journal.run_count()), (2000, 1000));
}
