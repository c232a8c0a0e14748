use crate::prelude::*;

fn padded(n: u64, bytes: usize, gate: &str) -> Message {
    Message::new().field("n", n.to_string()).field("gate", gate).field("padding", vec![b'x'; bytes])
}

#[test]
fn the_publisher_refuses_an_entry_over_its_limit_and_sends_none_of_its_neighbours() {
    let rig = Rig::start();
    let large = || [padded(0, 1, ""), padded(1, 64 << 20, "")];
    let error = block_on(rig.publisher().send_all("orders", large())).unwrap_err();
    assert_has(error, &["67108864", "max_entry_bytes"]);
    assert_eq!(rig.count("EXISTS orders"), 0);
    assert_eq!(block_on(rig.publisher().max_entry_bytes(65 << 20).send_all("orders", large())).unwrap().len(), 2);
}

#[test]
fn read_ahead_stays_within_its_bytes_when_sizes_jump_and_a_larger_entry_runs_alone() {
    let rig = Rig::start();
    rig.add_many(0..3000, "");
    let large = (3000..3040).map(|n| padded(n, 1 << 20, &rig.gate("large")));
    let rest = [padded(3040, 9 << 20, &rig.gate("huge")), padded(3041, 1 << 20, &rig.gate("huge"))];
    block_on(rig.publisher().send_all("orders", large.chain(rest))).unwrap();
    let worker = rig.worker("a", |options| options.read_ahead_bytes(4 << 20).idle(60 * SECOND));
    until("the small ones are done", || rig.journal.run_count() > 3000 && worker.status().held <= 4);
    throughout(SECOND, "4 MiB are held at most", || worker.status().held <= 4);
    rig.open("large");
    rig.until_runs(3041);
    throughout(ms(500), "the largest is alone", || worker.status().held == 1);
    rig.open("huge");
    rig.expect_once(0..3042);
}

#[stream_handler(stream = "orders", group = "workers", codec = Json::field("payload"))]
async fn any_json(_: serde_json::Value) {}

#[test]
fn json_nested_too_deeply_is_dead_lettered_whole_with_the_limit_named() {
    let (rig, nested) = (Rig::start(), |depth| "[".repeat(depth) + &"]".repeat(depth));
    [127, 128, 100_000].iter().for_each(|depth| _ = rig.add(&format!("payload {}", nested(*depth))));
    Rig::drain_with(rig.bare().register_with(any_json, |options| options.concurrency(1)));
    let dead = rig.dead();
    assert_eq!((dead.len(), &dead[1]["payload"]), (2, &nested(100_000)));
    assert_has(&dead[0]["_dead.error"], &["`payload`", "127 levels"]);
}

#[stream_handler(stream = "{orders}:workers:dead", group = "mourners")]
async fn count_fields(entry: Entry, delivery: Delivery, witness: State<Witness>) {
    let letter = delivery.dead_letter().unwrap();
    witness.journal.note(Note::Line(format!("{} fields, {:?}", entry.fields().count(), letter.reason)));
}

#[test]
fn an_entry_with_very_many_fields_is_dead_lettered_whole() {
    let rig = Rig::start();
    for count in [3000, 3995, 20_000] {
        rig.add(&(0..count).map(|n| format!("f{n} v ")).collect::<String>());
    }
    Rig::drain_with(rig.builder("a", same).register(count_fields));
    let mut seen = rig.journal.lines(" fields, ");
    seen.sort();
    assert_eq!(seen, [20_000, 3000, 3995].map(|count| format!("{count} fields, Some(Undecodable)")));
}

#[test]
fn read_ahead_caps_the_pending_entries_and_the_size_of_each_read() {
    fn refuse_large_reads(words: &[Vec<u8>]) -> Option<&'static str> {
        words[0].starts_with(b"XREAD").then_some(())?;
        let count = words.iter().skip_while(|word| *word != b"COUNT").nth(1)?;
        (String::from_utf8_lossy(count).parse::<u32>().ok()? > 10).then_some("ERR too many pending entries")
    }
    for (ordered, cursor) in [(false, false), (true, false), (false, true)] {
        let rig = Rig::start();
        let proxy = Proxy::with_rule(rig.server.port(), refuse_large_reads);
        rig.add_many(0..500, "");
        rig.add_many(500..550, &format!("gate {}", rig.gate("go")));
        let (setup, cap) =
            (Setup { url: proxy.url(), ordered, cursor, ..rig.setup("a") }, |it: Options| it.read_ahead(10));
        let builder = setup.builder(&rig.journal);
        let _worker =
            Running::start(if ordered { builder.configure(work_in_order, cap) } else { builder.configure(work, cap) });
        rig.until_runs(501);
        throughout(ms(300), "few are held", || {
            cursor || rig.pending().iter().filter(|row| row.1 != "_waiting").count() <= 11
        });
        rig.open("go");
        until("all have run", || rig.journal.successes() == Vec::from_iter(0..550));
        assert_eq!(rig.journal.lines("Outage"), [""; 0]);
    }
}
