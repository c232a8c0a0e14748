use crate::prelude::*;

fn dedupe(options: Options) -> Options {
    options.dedupe(3600 * SECOND)
}

fn records(rig: &Rig) -> Vec<String> {
    rig.ask("KEYS {orders}:workers:[dh][eo][dl]*")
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
        until("the records have expired", || records(&rig).is_empty());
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
    assert_eq!(
        (rig.journal.attempts_of(1), records(&rig)),
        (vec![1, 2, 1], vec![format!("{{orders}}:workers:dedupe={event}")])
    );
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
