//! `streamctl tail`, `publish`, and the search and export of dead letters.

use std::io::{BufRead, BufReader};

use crate::dashboard::with_letters;
use crate::prelude::*;
use crate::streamctl::{at, command, said};

#[test]
fn tail_shows_the_newest_entries_as_text_and_follows_what_is_published() {
    let rig = Rig::start();
    let (url, ids) = (rig.server.url(), rig.add_many(0..30, "note \u{1b}[2J"));
    assert_eq!(at(&url, "tail orders -n 1"), format!("{} n=29 note=\\u{{1b}}[2J\n", ids[29]));
    assert_eq!(at(&url, "tail orders").lines().count(), 10);
    assert_eq!(at(&url, &format!("tail orders --id {} --raw note", ids[3])), "\u{1b}[2J");
    assert_has(at(&url, "tail order"), &["there is no stream", "\"orders\"", "[exit 2]"]);

    let mut follower = command(&url, "tail orders -n 1 --follow --json").spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines().map(Result::unwrap);
    let first = lines.next();
    let published = at(&url, "publish orders n=30 sum=a=b --header tenant=acme --event-id e-1");
    let second = published.starts_with("Published as").then(|| lines.next());
    _ = (follower.kill(), follower.wait());
    assert_has(first.unwrap(), &[&ids[29]]);
    assert_has(
        second.flatten().unwrap(),
        &[r#"[["n","30"],["sum","a=b"]]"#, r#"[["tenant","acme"]]"#, r#""event_id":"e-1""#],
    );
}

#[test]
fn a_file_is_published_as_people_write_it_or_not_at_all() {
    let rig = Rig::start();
    let publish = |text: &str| said(&mut command(&rig.server.url(), "publish orders --file -"), text);
    for (text, cause) in [
        ("{\"fields\":[]}\n{\"field\":[]}", "entry 2: missing field `fields`"),
        ("{\"fields\":[]}\n{\"fields\":[[\"a\"]]}", "entry 2: write `fields`"),
        ("{\"fields\":{\"a\":{\"hex\":\"xy\"}}}", "bad `hex`"),
        ("{\"fields\":[]}\n{\"fields\":", "line 2"),
    ] {
        assert_has(publish(text), &["nothing was published", cause, "[exit 2]"]);
    }
    assert_eq!(rig.count("EXISTS orders"), 0);
    let edited = "\u{feff}{\"fields\":[[\"total\",19.90]]}\r\n\r\n{\n  \"fields\": {\"payload\": {\"a\": 1.50}}\n}\r\n";
    assert_eq!(publish(edited), "Entries published: 2.\n");
    let values = Vec::from_iter(rig.entries("orders").into_iter().map(|(_, mut fields)| fields.remove(0).1));
    assert_eq!(values, ["19.90", "{\"a\": 1.50}"]);
}

#[test]
fn dead_letters_are_chosen_by_their_payload_or_their_exact_error() {
    let rig = with_letters(30);
    rig.add_letter(99, "error", &[(b"n", b"\xff")]);
    let count = |filter: &str| at(&rig.server.url(), &format!("dead export orders workers {filter}")).lines().count();
    let filters = [
        "--field n=2",
        "--text CUSTOMER-2",
        "--field-contains n=2",
        "--field n=2 --field-contains customer=-2@",
        "--exact-error error",
    ];
    assert_eq!(filters.map(count), [1, 11, 12, 1, 1]);
    assert_eq!(command(&rig.server.url(), "dead show orders workers 99-0 --raw n").output().unwrap().stdout, b"\xff");
}

#[test]
fn an_interrupted_replay_says_how_many_it_has_taken() {
    let rig = with_letters(20_000);
    let proxy = Proxy::to(rig.server.port());
    proxy.set_speed(ms(100), None);
    let replay = command(&proxy.url(), "dead replay orders workers --all").spawn().unwrap();
    until("it has begun", || rig.count("ZCARD {orders}:workers:unlisted") > 100);
    rustix::process::kill_process(rustix::process::Pid::from_child(&replay), Signal::INT).unwrap();
    let said = String::from_utf8(replay.wait_with_output().unwrap().stderr).unwrap();
    assert_has(
        said,
        &[&format!("stopped; dead letters replayed so far: {};", rig.count("ZCARD {orders}:workers:unlisted"))],
    );
}

#[test]
fn nothing_in_a_file_is_changed_or_dropped_without_a_word() {
    let rig = Rig::start();
    let publish = |text: &str| said(&mut command(&rig.server.url(), "publish orders --file -"), text);
    for (text, cause) in [
        (r#"{"fields":{"id":1,"sku":null}}"#, r#""sku" is null"#),
        (r#"{"fields":[["id",1]],"headers":{"tenant":null}}"#, r#""tenant" is null"#),
        (r#"{"fields":{"id":1},"eventId":"e-1"}"#, "eventId"),
        (r#"{"fields":{"id":1},"headers":[["a","1"],["a","2"]]}"#, "twice"),
        (r#"{"fields":{"id":"\ud800"}}"#, "surrogate"),
    ] {
        assert_has(publish(text), &["nothing was published", cause, "[exit 2]"]);
    }
    assert_has(publish(r#"{"fields":{"b":1,"a":2,"b":3},"partition":2}"#), &["Published as", "has no partitions"]);
    let fields = Vec::from_iter(rig.entries("orders").remove(0).1.into_iter().map(|(name, value)| name + &value));
    assert_eq!(fields, ["b1", "a2", "b3"]);
}

#[test]
fn an_export_that_powershell_has_saved_is_published() {
    let rig = with_letters(1);
    rig.add_letter(2, "error", &[(b"name", "Bjørn 😀".as_bytes())]);
    let export = format!("\u{feff}{}", at(&rig.server.url(), "dead export orders workers --all").replace('\n', "\r\n"));
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        std::fs::write(rig.gate("file"), Vec::from_iter(export.encode_utf16().flat_map(to_bytes))).unwrap();
        assert_eq!(
            at(&rig.server.url(), &format!("publish again --file {}", rig.gate("file"))),
            "Entries published: 2.\n"
        );
        assert_eq!(rig.entries("again").pop().unwrap().1[0].1, "Bjørn 😀");
    }
}

#[test]
fn a_purge_by_field_takes_only_equal_values() {
    let rig = with_letters(0);
    (1..).zip(["42", "142", "420", "42 "]).for_each(|(n, user)| rig.add_letter(n, "", &[(b"user", user.as_bytes())]));
    assert_eq!(at(&rig.server.url(), "dead purge orders workers --field user=42 --yes"), "Dead letters purged: 1.\n");
    assert_eq!(block_on(rig.group().purge(&Filter::all().field("user", "4"), drop)).unwrap(), 0);
    assert_eq!(Vec::from_iter(rig.dead().iter().map(|letter| letter["user"].clone())), ["142", "420", "42 "]);
}

#[test]
fn letters_that_a_reader_of_the_dead_letters_still_needs_are_spared_unless_forced() {
    for action in ["purge --yes", "replay"] {
        let rig = with_letters(6);
        let run = |flags| at(&rig.server.url(), &format!("dead {action} orders workers --all {flags}"));
        rig.run("XGROUP CREATE {orders}:workers:dead archive 0");
        rig.run("XREADGROUP GROUP archive a COUNT 5 STREAMS {orders}:workers:dead >");
        rig.run("XACK {orders}:workers:dead archive 1000000-1 3000000-1 4000000-1 5000000-1");
        rig.run("HSET {orders}:workers:dead:cursors pager 4000000-1");
        for flags in ["--dry-run", ""] {
            assert_has(run(flags), &["ed: 3.", "spared: 3", "group archive", "cursor pager", "--force", "[exit 1]"]);
        }
        assert_eq!(Vec::from_iter(rig.dead().iter().map(|letter| letter["n"].clone())), ["2", "5", "6"]);
        assert!(run("--force").contains("ed: 3.") && rig.dead().is_empty());
    }
}
