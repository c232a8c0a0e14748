//! Hosts that cap a request at 3,999 arguments, and a key at 4,096 bytes.

use crate::prelude::*;

fn capped(rig: &Rig) -> Proxy {
    Proxy::with_rule(rig.server.port(), |words| {
        let keys = match &*words[0].to_ascii_uppercase() {
            b"EVAL" | b"EVALSHA" => &words[3..][..String::from_utf8_lossy(&words[2]).parse().unwrap()],
            b"MGET" | b"EXISTS" | b"DEL" => &words[1..],
            _ => &words[1..words.len().min(2)],
        };
        let is_over = words.len() > 3999 || keys.iter().any(|key| key.len() > 4096);
        is_over.then_some("ERR over the host's caps")
    })
}

#[track_caller]
fn assert_within_caps(rig: &Rig) {
    assert_eq!(rig.journal.lines("over the host's caps"), [""; 0]);
    let keys: Vec<Vec<u8>> = rig.ask("KEYS *");
    assert!(keys.iter().all(|key| key.len() <= 4096));
}

#[test]
fn the_acknowledgements_of_a_large_batch_fit() {
    #[stream_handler(stream = "orders", group = "workers", batch = 9000, batch_wait = "1h", idle = "2s")]
    async fn store(_: Vec<Entry>) {}

    let rig = Rig::start();
    let host = capped(&rig);
    rig.add_many(0..9000, "");
    let _worker = Running::start(rig.setup("a").bare(host.url(), &rig.journal).register(store)).ready();
    until("all are acknowledged", || rig.status().lag == 0 && rig.is_settled());
    assert_within_caps(&rig);
}

#[test]
fn a_run_with_thousands_of_entries_outputs_and_targets_fits() {
    #[stream_handler(stream = "orders", group = "workers", batch = 4500, batch_wait = "1h", dedupe = "1h")]
    async fn fan_out(entries: Vec<Entry>, output: &mut Output) -> Result<(), Error> {
        (0..2 * entries.len()).try_for_each(|n| output.send(&format!("inbox-{}", n % 3000), Message::new()))
    }

    let rig = Rig::start();
    let host = capped(&rig);
    rig.add_many(0..4500, "");
    Rig::drain_with(rig.setup("a").bare(host.url(), &rig.journal).register(fan_out));
    assert_eq!([rig.count("XLEN inbox-0"), rig.count("XLEN inbox-2999")], [3, 3]);
    assert_within_caps(&rig);
}

#[test]
fn a_large_page_of_abandoned_ordered_or_waiting_entries_fits() {
    for ordered in [false, true] {
        let rig = Rig::start();
        let host = capped(&rig);
        (0..3).for_each(|_| _ = rig.add("n 9999 key slow fail 1 how later"));
        let mut all = redis::pipe();
        (0..5000).for_each(|n| _ = all.cmd("XADD").arg(("orders", "*", "n", n, "key", n, "fail", n % 2)));
        all.exec(&mut rig.connect().unwrap()).unwrap();
        rig.abandon("gone", 5003);
        let setup = Setup { url: host.url(), ordered, concurrency: 5000, idle: 4 * SECOND, ..rig.setup("a") };
        let setup = Setup { dedupe: Some(60 * SECOND), ..setup };
        let settings = format!(r#"{{"work{}": {{"sweep_page_size": 10000}}}}"#, if ordered { "_in_order" } else { "" });
        Rig::drain_with(setup.builder(&rig.journal).settings(serde_json::from_str(&settings).unwrap()));
        assert_eq!(rig.journal.successes().len(), 5003);
        assert_within_caps(&rig);
    }
}

#[test]
fn long_idempotency_keys_and_event_ids_fit_and_stay_apart() {
    let ids = ["a", "b"].map(|end| ":".repeat(2000) + end);
    for cursor in [false, true] {
        let rig = Rig::start();
        let host = capped(&rig);
        let once = block_on(Publisher::connect(host.url())).unwrap().dedupe(60 * SECOND);
        for (n, id) in (0..).zip(&ids).cycle().take(4) {
            block_on(once.send("orders", Fields.encode(&Task::numbered(n)).unwrap().event_id(id))).unwrap();
        }
        assert_eq!(rig.count("XLEN orders"), 2);
        rig.add(&format!("n 0 _event_id {}", ids[0]));
        let setup = Setup { url: host.url(), cursor, dedupe: Some(60 * SECOND), ..rig.setup("a") };
        Rig::drain_with(setup.builder(&rig.journal));
        assert_eq!(rig.journal.successes(), [0, 1]);
        assert_within_caps(&rig);
    }
}

#[test]
fn a_record_that_is_stored_under_a_longer_key_still_counts() {
    let id = "x".repeat(5000);
    for cursor in [false, true] {
        let rig = Rig::start();
        rig.run("HSET {orders}:workers:info format 1");
        rig.run(&format!("SET {{orders}}:workers:dedupe={id} 1 PX 600000"));
        let first = rig.add(&format!("n 0 _event_id {id}"));
        rig.run(&format!("SET {{orders}}:published={id} {first} PX 600000"));
        let again = block_on(rig.publisher().dedupe(600 * SECOND).send("orders", Message::new().event_id(&id)));
        assert_eq!(again.unwrap().to_string(), first);
        Rig::drain_with(Setup { cursor, dedupe: Some(600 * SECOND), ..rig.setup("a") }.builder(&rig.journal));
        assert_eq!(rig.journal.run_count(), 0);
    }
}

#[test]
fn an_output_to_a_stream_with_a_long_name_fits() {
    let (rig, target) = (Rig::start(), ":".repeat(2000));
    let host = capped(&rig);
    rig.add(&format!("n 0 to {target}"));
    Rig::drain_with(Setup { url: host.url(), has_output: true, ..rig.setup("a") }.builder(&rig.journal));
    assert_eq!(rig.entries(&target).len(), 2);
    assert_within_caps(&rig);
}

#[test]
fn names_that_would_make_longer_keys_are_refused() {
    let builder = Setup::new("redis://127.0.0.1:1".into(), "a").builder(&Journal::default());
    assert_has(builder.configure(work, |it| it.group(":".repeat(2000))).build().unwrap_err(), &["4,096 bytes"]);
}
