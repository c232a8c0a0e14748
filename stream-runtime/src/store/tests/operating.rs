use super::prelude::*;
use crate::store::admin::LetterAction;

#[test]
fn an_operator_hastens_only_what_waits_or_is_abandoned() {
    let rig = Rig::holding(7);
    rig.go(rig
        .on_terms(ORDERED)
        .wait(&[1, 2].map(|n| WaitingEntry { lane: Some(Lane::InOrder("k")), ..waiting(n, HOUR) })));
    rig.ask("XCLAIM s g b 0 4 IDLE 3600000; XCLAIM s g '' 0 5; XDEL s 6; XACK s g 7");
    rig.replay(8);
    assert_eq!(rig.take(ORDERED, 9), "replay:8-0 1");
    rig.replay(9);
    let words = Vec::from_iter((1..=9).map(|n| rig.go(rig.retry_now(id(n), false))));
    assert_eq!(words, ["due", "blocked", "held", "due", "due", "deleted", "absent", "held", "due"]);
    let mut taken = Vec::from_iter(rig.take(ORDERED, 9).split(", ").map(str::to_owned));
    taken.sort();
    assert_eq!(taken, ["1-0 2", "4-0 3", "5-0 3", "replay:9-0 1"]);
}

#[test]
fn a_letter_is_replayed_once_however_many_fields_it_has() {
    let rig = Rig::empty();
    rig.ask(&format!("XADD @dead 1 f v; XADD @dead 2 {}", "f v ".repeat(9000)));
    assert_eq!(rig.go(rig.remove_letters(&[id(1), id(1), id(2)], LetterAction::Replay, false)).taken, 2);
    assert_eq!([rig.ask("XLEN @dead"), rig.room()], ["0", "replay:1-0 due, replay:2-0 due"]);
}

#[test]
fn an_inspection_counts_deleted_entries_within_its_bytes_and_outlives_a_missing_group() {
    let rig = Rig::with_every_lease_status();
    let facts = rig.go(rig.inspect());
    assert_eq!((facts.pending, facts.deleted, facts.oldest_pending, facts.consumers.len()), (5, 2, Some(id(1)), 2));
    assert_eq!(facts.idle, Some(HOUR));
    rig.ask(&format!("XADD s 8 f {}; XADD s 9 f v; XREADGROUP GROUP g a STREAMS s >; XDEL s 9", "v".repeat(4 << 20)));
    assert_eq!(rig.go(rig.inspect()).deleted, 2);
    rig.ask("DEL s; SET @replay x");
    let facts = rig.go(rig.inspect());
    assert_eq!((facts.pending, facts.wrong_types), (0, vec![rig.keys.old_replays.clone()]));
    rig.forbid("zcard");
    assert!(rig.refusal(rig.inspect()).contains("grant this user"));
}

#[test]
fn a_stream_is_described_and_its_lag_counted_whatever_was_deleted() {
    let rig = Rig::empty();
    assert!(rig.go(rig.store.describe("s")).last.is_none());
    rig.ask("XADD s 1 f v; XADD s 2 f v; XADD s 3 f v; XGROUP CREATE s g 1; XDEL s 3");
    let stream = rig.go(rig.store.describe("s"));
    let lag = rig.go(rig.store.lag(&stream, &stream.groups[0]));
    assert_eq!((stream.length, lag.entries, lag.oldest), (2, 1, Some(id(2))));
}

#[test]
fn a_step_of_retention_removes_only_what_nobody_needs() {
    let (ancient, one) = ((Some(HOUR), None), (None, Some(1)));
    // The ids make every entry ancient.
    for (readers, window, required, left, held_by) in [
        ("PING", ancient, "", "", None),
        ("PING", one, "", "5-0", None),
        ("PING", (None, Some(9)), "", "1-0 2-0 3-0 4-0 5-0", None),
        ("XGROUP CREATE s g 2", (None, Some(4)), "g", "2-0 3-0 4-0 5-0", None),
        ("XGROUP CREATE s g 2", one, "g", "3-0 4-0 5-0", Some("g")),
        ("XGROUP CREATE s g 2", ancient, "", "3-0 4-0 5-0", Some("g")),
        ("XGROUP CREATE s g 0", one, "", "1-0 2-0 3-0 4-0 5-0", Some("g")),
        ("XGROUP CREATE s g 2; XGROUP CREATE s h 2", one, "g", "3-0 4-0 5-0", Some("g")),
        ("XGROUP CREATE s g 2; HSET {s}:cursors c 4-0", one, "c", "3-0 4-0 5-0", Some("g")),
        ("XGROUP CREATE s g 2; HSET {s}:cursors c 2-0", one, "", "2-0 3-0 4-0 5-0", Some("c")),
        ("XGROUP CREATE s g 2; XREADGROUP GROUP g a STREAMS s >", one, "", "3-0 4-0 5-0", Some("g")),
        ("XGROUP CREATE s other $", one, "g", "1-0 2-0 3-0 4-0 5-0", Some("g")),
        ("XADD s 99999999999999 f v; XGROUP CREATE s g $", ancient, "", "99999999999999-0", None),
    ] {
        let rig = Rig::with_entries(5);
        rig.ask(readers);
        let [_, again] = [(); 2].map(|()| rig.go(rig.store.trim("s", window, required)));
        assert_eq!((rig.firsts("XRANGE s - +"), again), (left.into(), (0, held_by.map(str::to_owned))), "{readers}");
    }
}

#[test]
fn retention_removes_whole_nodes_without_reading_them_and_counts_what_it_removed() {
    let rig = Rig::with_entries(250);
    rig.forbid("xrange");
    assert_eq!(rig.go(rig.store.trim("s", (Some(HOUR), Some(50)), "")), (200, None));
}

#[test]
fn a_step_of_retention_goes_by_length_or_by_age_and_not_by_both() {
    let rig = Rig::with_entries(5);
    rig.ask("XGROUP CREATE s g 3");
    assert_eq!([(); 2].map(|()| rig.go(rig.store.trim("s", (Some(HOUR), Some(4)), "")).0), [1, 2]);
}

#[test]
fn a_large_lag_is_the_servers_own_only_where_that_is_sound() {
    let rig = Rig::holding(0);
    rig.tokio.block_on(rig.store.add("s", &vec![crate::Message::new(); 11_000]));
    for (step, since) in [("XREADGROUP GROUP g a COUNT 5 STREAMS s >", "7.0"), ("XTRIM s MAXLEN 10998", "7.2")] {
        rig.ask(step);
        let stream = rig.go(rig.store.describe("s"));
        let lag = rig.go(rig.store.lag(&stream, &stream.groups[0]));
        assert_eq!((lag.entries, lag.at_least), if rig.is_at_least(since) { (10_995, false) } else { (10_000, true) });
    }
}

#[test]
fn an_operator_can_force_a_held_entry_and_leaves_a_turn_or_an_old_due_time_in_its_form() {
    let rig = Rig::holding(8);
    let held = |n| WaitingEntry::held(entry_ref(n), LEASE, None);
    rig.go(rig.wait(&[held(2), held(3), waiting(4, HOUR), waiting(5, HOUR)]));
    rig.set_aside(&[(6, "k")]);
    rig.replay(9);
    rig.ask(&format!("ZADD @retry {} 3-0 {} 5-0 8e12 7-0; XCLAIM s g _waiting 0 7 8", 2_u64 << 43, (3_u64 << 43) - 9));
    rig.ask("XDEL s 4; XACK s g 4; HDEL @copies replay:9-0");
    let words = Vec::from_iter((1..=9).map(|n| rig.go(rig.retry_now(id(n), n < 3))));
    assert_eq!(words.join(" "), "due due due due due due due blocked due");
    assert!(rig.room().starts_with("7-0 old") && rig.room().ends_with("due, 6-0 turn"), "{}", rig.room());
    assert!(rig.ask("ZSCORE @retry 7-0").parse::<u64>().unwrap() <= rig.now());
}

#[test]
fn letters_that_a_reader_of_their_stream_still_needs_are_spared_unless_that_is_forced() {
    let rig = Rig::empty();
    let remove = |action, is_forced| {
        let it = rig.go(rig.remove_letters(&[1, 2, 3, 4].map(id), action, is_forced));
        format!("{} {} {:?}", it.taken, it.spared, it.held_by)
    };
    assert_eq!(remove(LetterAction::Purge, false), "0 0 []");
    (1..=4).for_each(|n| _ = rig.ask(&format!("XADD @dead {n} f v")));
    rig.ask(
        "XGROUP CREATE @dead r 0; XREADGROUP GROUP r a COUNT 2 STREAMS @dead >; XACK @dead r 2; SET @retry in-the-way",
    );
    assert_eq!(remove(LetterAction::Count, false), r#"1 3 ["group r"]"#);
    assert_eq!(remove(LetterAction::Count, true), "4 0 []");
    rig.refusal(rig.remove_letters(&[id(1)], LetterAction::Replay, true));
    assert_eq!([rig.ask("EXISTS @records"), remove(LetterAction::Purge, true)], ["0", "4 0 []"]);
}

#[test]
fn a_corrected_letter_is_replayed_in_place_of_the_stored_one() {
    let rig = Rig::empty();
    rig.ask("XADD @dead 1 f stored; XADD @dead 2 f stored");
    rig.go(rig.remove_corrected_letters(&[(id(1), Some(letter(1))), (id(2), None)], LetterAction::Replay, false));
    let value = |n| rig.go(rig.copy_of(replayed(n))).unwrap().get("f").unwrap().to_vec();
    assert_eq!([1, 2].map(value), [&b"v"[..], b"stored"]);
}

#[test]
fn retention_passes_waiting_entries_only_if_all_have_copies_and_stops_at_one_without_an_owner() {
    for (step, is_disowned, first) in [
        ("PING", false, "3-0"),
        ("PING", true, "3-0"),
        ("HDEL @copies 2-0", false, "1-0"),
        ("ZADD @retry 1 2-0", false, "1-0"),
    ] {
        let rig = Rig::holding(4);
        rig.go(rig.wait(&[waiting(1, HOUR), waiting(2, HOUR)]));
        rig.ask(&format!("XACK s g 4; {step}"));
        if is_disowned {
            rig.disown(3);
        }
        rig.go(rig.store.trim("s", (Some(HOUR), None), ""));
        // Redis does not say where an entry without an owner is.
        let first = if is_disowned && rig.is_at_least("8.8") { "1-0" } else { first };
        assert_eq!(rig.firsts("XRANGE s - + COUNT 1"), first, "{step}");
    }
}
