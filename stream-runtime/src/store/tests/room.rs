use super::prelude::*;
use crate::entry::Entry;
use crate::retry::verdict::FailureRecord;
use crate::store::group::LeaseStatus::{Held, Lost, Trimmed};

#[test]
fn only_the_holder_puts_an_entry_into_the_room_and_a_second_sending_changes_nothing() {
    let rig = Rig::with_every_lease_status();
    assert_eq!(
        rig.go(rig.wait(&Vec::from_iter((1..=7).map(|n| waiting(n, HOUR))))),
        [Held, Lost, Lost, Lost, Trimmed, Lost, Lost]
    );
    assert_eq!(rig.go(rig.wait(&[waiting(1, NOW)])), [Lost]);
    assert_eq!([rig.pending_list(), rig.room()], ["1-0 _waiting 1, 2-0 b 1, 3-0 a 2, 5-0 a 1, 7-0 b 1", "1-0 due"]);
    assert_eq!(rig.take(TERMS, 9), "");
}

#[test]
fn an_entry_comes_back_with_its_fields_and_failures_whenever_it_was_trimmed() {
    for (size, is_trimmed_before) in [(1, false), (1, true), (100_000, false), (100_000, true)] {
        let (rig, value) = (Rig::holding(0), "v".repeat(size));
        rig.ask(&format!("XADD s 1 f {value}; XREADGROUP GROUP g a STREAMS s >"));
        rig.ask(if is_trimmed_before { "XTRIM s MAXLEN 0" } else { "PING" });
        let (entry, record) = (Entry::new(id(1), [("f", &value)]), FailureRecord::parse(b"1 0 0 no"));
        assert_eq!(
            rig.go(rig.wait(&[WaitingEntry { entry: Some(&entry), record: Some(&record), ..waiting(1, NOW) }])),
            [Held]
        );
        rig.ask("XTRIM s MAXLEN 0");
        let taken = rig.go(rig.take_due(1, HOUR, 9, Choice::LongestDue, 0.0)).taken;
        assert_eq!(taken.claimed[0].entry.get("f"), Some(value.as_bytes()));
        assert_eq!(summary(taken), "1-0 2 no");
        rig.go(rig.complete(&[Completion { entry_ref: entry_ref(1), idempotency_key: None }]));
        assert!(rig.is_room_empty() && rig.pending_list().is_empty());
    }
}

#[test]
fn a_full_server_keeps_no_copy_until_it_has_room_and_counts_an_entry_that_is_trimmed_before() {
    let rig = Rig::holding(3);
    rig.ask("CONFIG SET maxmemory 1");
    assert_eq!(rig.go(rig.wait(&[1, 2, 3].map(|n| waiting(n, NOW)))), [Held; 3]);
    rig.ask("XDEL s 2");
    assert_eq!(
        [rig.take(TERMS, 2), rig.ask("EXISTS @copies"), rig.ask("HGETALL @losses")],
        ["1-0 2, lost 2-0", "0", "pending 1"]
    );
    rig.ask("CONFIG SET maxmemory 0");
    rig.go(rig.repair_room("0"));
    rig.ask("XTRIM s MAXLEN 0");
    assert_eq!(rig.take(TERMS, 9), "3-0 2");
}

#[test]
fn a_lease_in_the_room_ends_by_itself_and_then_its_holder_can_change_nothing() {
    let (rig, lease) = (Rig::holding(1), Lease { deliveries: 2, ..Lease::FROM_ROOM });
    rig.go(rig.wait(&[waiting(1, NOW)]));
    assert_eq!([rig.take(TERMS, 9), rig.take(TERMS, 9)], ["1-0 2", ""]);
    assert_eq!(rig.go(rig.renew(&[(entry_ref(1), lease)])), [Held]);
    rig.end_all_leases();
    let take = |connected_for| rig.go(rig.consumer("b").take_due(PLENTY, connected_for, 9, Choice::LongestDue, 0.0));
    assert_eq!(take(NOW).abandoned, 0, "its holder has had no time to renew it");
    rig.end_all_leases();
    assert_eq!(take(HOUR).abandoned, 1);
    assert_eq!(rig.go(rig.renew(&[(entry_ref(1), lease)])), [Lost]);
    assert_eq!(rig.go(rig.wait(&[WaitingEntry { lease, ..waiting(1, NOW) }])), [Lost]);
    assert_eq!([rig.room(), rig.pending_list()], ["1-0 leased", "1-0 _waiting 1"]);
}

#[test]
fn taking_stops_at_its_bytes_and_drops_what_was_acknowledged_by_hand() {
    let rig = Rig::holding(4);
    rig.go(rig.wait(&[waiting(1, NOW), waiting(2, NOW), waiting(3, NOW), waiting(4, HOUR)]));
    rig.ask("XACK s g 1");
    let take = |()| rig.go(rig.take_due(1, HOUR, 9, Choice::LongestDue, 0.0));
    let taken = [(); 2].map(take).map(|it| (summary(it.taken), it.next_due_in > Some(HOUR / 2)));
    assert_eq!(taken, [("2-0 2".into(), false), ("3-0 2".into(), true)]);
    assert_eq!(rig.sorted("HKEYS @copies"), "2-0 3-0 4-0");
}

#[test]
fn only_the_first_entry_of_a_lane_is_due_and_all_are_once_the_group_keeps_no_order() {
    let rig = Rig::holding(4);
    rig.line_up(&[(2, "k"), (3, "k"), (4, "kk")]);
    assert_eq!(rig.room(), "2-0 due, 4-0 due, 3-0 behind");
    assert_eq!(rig.take(TERMS, 9), "2-0 1, 3-0 1, 4-0 1");
}

#[test]
fn an_entry_whose_key_has_changed_moves_to_its_new_lane_and_frees_the_old_one() {
    let rig = Rig::holding(3);
    rig.line_up(&[(1, "j"), (2, "k"), (3, "k")]);
    let (taken, _) = rig.go(rig.read_to_sort(&[entry_ref(2)]));
    assert_eq!(rig.go(rig.sort_into_lanes(&taken, &[Some("j".into())])), 1);
    assert_eq!([rig.room(), rig.take(ORDERED, 9)], ["1-0 due, 3-0 due, 2-0 behind", "1-0 1, 3-0 1"]);
}

#[test]
fn keys_take_turns_and_are_counted_only_while_they_have_entries_set_aside() {
    let rig = Rig::holding(6);
    rig.set_aside(&[(1, "big"), (2, "big"), (3, "big"), (4, "small")]);
    rig.set_aside(&[(5, "big")]);
    let counts = || Vec::from_iter(rig.go(rig.inspect_gate()).busiest_keys.into_iter().map(|it| (it.key, it.entries)));
    let busiest = || format!("{:?}", counts());
    assert_eq!([busiest(), rig.take(TERMS, 2)], [r#"[("big", 4), ("small", 1)]"#, "1-0 1, 4-0 1"]);
    rig.set_aside(&[(6, "new")]);
    assert_eq!([rig.take(TERMS, 9), busiest()], ["2-0 1, 6-0 1, 3-0 1, 5-0 1", "[]"]);
}

#[test]
fn a_trimmed_entry_is_copied_from_what_we_send_even_on_a_full_server_and_is_listed_if_it_has_no_marker() {
    for step in ["PING", "CONFIG SET maxmemory 1"] {
        let (rig, entry) = (Rig::holding(2), Entry::new(id(1), [("f", "sent")]));
        rig.ask(&format!("XDEL s 1; {step}"));
        rig.go(rig.wait(&[1, 2].map(|n| WaitingEntry { entry: Some(&entry), ..waiting(n, HOUR) })));
        let value = |n| rig.go(rig.copy_of(entry_ref(n))).map(|it| it.get("f").unwrap().to_vec());
        assert_eq!([1, 2].map(value), [Some(b"sent".to_vec()), (step == "PING").then(|| b"sent".to_vec())]);
        assert_eq!(rig.ask("ZRANGE @unlisted 0 -1"), if rig.counts() { "A1-A0" } else { "" });
    }
}

#[test]
fn an_entry_enters_the_room_although_its_group_has_vanished() {
    let (rig, entry) = (Rig::holding(1), Entry::new(id(1), [("f", "v")]));
    rig.ask("DEL s");
    let last_copy = LastCopy { is_surely_ours: true, ..LastCopy::default() };
    assert_eq!(rig.go(rig.wait(&[WaitingEntry { entry: Some(&entry), last_copy, ..waiting(1, NOW) }])), [Held]);
    assert_eq!(rig.take(TERMS, 9), "1-0 2");
}

#[test]
fn only_entries_that_have_not_failed_come_back_in_the_order_of_their_stream() {
    let (rig, failed) = (Rig::holding(3), FailureRecord::parse(b"1 0 0 no"));
    rig.replay(1);
    rig.take(TERMS, 1);
    let replay = WaitingEntry { entry_ref: replayed(1), lease: Lease::FROM_ROOM, ..waiting(1, NOW) };
    rig.go(rig.wait(&[
        replay,
        WaitingEntry { record: Some(&failed), ..waiting(1, NOW) },
        waiting(3, NOW),
        waiting(2, NOW),
    ]));
    assert_eq!(rig.room(), "2-0 due, 3-0 due, 1-0 due, replay:1-0 due");
    rig.ask("XACK s g 2");
    let due = rig.go(rig.take_due(PLENTY, NOW, 9, Choice::LongestDue, 0.0));
    assert_eq!((summary(due.taken), due.abandoned), ("3-0 2, 1-0 2 no, replay:1-0 2".into(), 0));
}

#[test]
fn an_entry_that_has_had_its_turn_has_left_its_lane_and_one_that_keeps_order_has_not() {
    let rig = Rig::holding(2);
    rig.set_aside(&[(1, "k")]);
    rig.line_up(&[(2, "k")]);
    rig.take(ORDERED, 9);
    assert_eq!(["1-0", "2-0"].map(|id| rig.unpack("@records", id).remove(3)), ["", "k1:k"]);
    assert_eq!(rig.ask("ZRANGE @lanes 0 -1"), "k1:kA2-A0");
}

#[test]
fn a_trial_gets_the_newest_untried_entry_that_can_run_or_a_random_one_that_has_not_failed() {
    let scores = |band: u64, time: u64| format!("ZADD @retry {} 4-0", (band << 43) + time);
    let failed = |n| format!("EVAL redis.call('HSET',KEYS[1],'{n}-0',cmsgpack.pack(1,'','retry','',2,'1')) 1 @records");
    for (choice, step, taken) in [
        (Choice::Newest, "PING".to_owned(), "4-0"),
        (Choice::Newest, "ZADD @tried 0 4-0".into(), "3-0"),
        (Choice::Newest, scores(0, 1), "3-0"),
        (Choice::Newest, scores(1, 1 << 42), "3-0"),
        (Choice::Newest, scores(4, 0), "4-0"),
        (Choice::Newest, scores(5, 0), "3-0"),
        (Choice::Newest, "ZREM @retry 4-0".into(), "3-0"),
        (Choice::Newest, "ZADD @tried 0 1-0 0 2-0 0 3-0 0 4-0".into(), "2-0"),
        (Choice::Newest, "DEL s".into(), "2-0"),
        (Choice::Newest, format!("ZADD @retry {} 1-0", 2_u64 << 43), "1-0"),
        (Choice::Random, "PING".into(), "2-0"),
        (Choice::Random, failed(2), "4-0"),
        (Choice::Random, "DEL @retry".into(), ""),
    ] {
        let rig = Rig::holding(4);
        rig.go(rig.wait(&[1, 2, 3, 4].map(|n| waiting(n, NOW))));
        rig.ask(&step);
        let found = summary(rig.go(rig.on_terms(ORDERED).take_due(PLENTY, HOUR, 1, choice, 0.3)).taken);
        assert_eq!(found.trim_end_matches(" 2"), taken, "{step}");
    }
}

#[test]
fn the_next_poll_is_due_at_once_after_entries_were_freed_from_their_order_and_never_for_a_lane_that_is_only_set_aside()
{
    let rig = Rig::holding(2);
    let next_due_in = || rig.go(rig.take_due(PLENTY, HOUR, 9, Choice::LongestDue, 0.0)).next_due_in.map(minutes);
    rig.ask(&format!("ZADD @retry {} 9-0", 4_u64 << 43));
    assert_eq!(next_due_in(), None);
    rig.line_up(&[(1, "k"), (2, "k")]);
    assert_eq!([(); 2].map(|()| next_due_in()), [Some(0), Some(60)]);
}

#[test]
fn reading_a_key_counts_as_a_delivery_only_until_its_entry_is_sorted() {
    let rig = Rig::holding(6);
    rig.go(rig.wait(&[
        waiting(1, HOUR),
        WaitingEntry::held(entry_ref(2), LEASE, None),
        waiting(3, HOUR),
        waiting(4, HOUR),
    ]));
    rig.set_aside(&[(5, "t")]);
    rig.line_up(&[(6, "old")]);
    rig.replay(1);
    let deliveries = || ["1-0", "2-0", "3-0"].map(|id| rig.unpack("@records", id).remove(0)).join(" ");
    let (taken, _) = rig.go(rig.read_to_sort(&Vec::from_iter((1..=7).map(entry_ref).chain([replayed(1)]))));
    assert_eq!((taken.claimed.len(), taken.lost.len(), &*deliveries()), (6, 0, "2 1 2"));
    rig.pack("@records", "2-0", "2,'b','retry','',2,''");
    rig.pack("@records", "3-0", "7,'','retry','',2,''");
    rig.finish(&[4]);
    rig.ask("ZREM @retry 3-0");
    let keys = [Some("k"), None, Some("j"), Some("k"), None, None].map(|key| key.map(str::to_owned));
    assert_eq!((rig.go(rig.sort_into_lanes(&taken, &keys)), &*deliveries()), (3, "1 2 7"));
    assert_eq!(rig.ask("ZRANGE @lanes 0 -1"), "k1:jA3-A0 k1:kA1-A0 k3:oldA6-A0");
    assert_eq!(rig.room(), "3-0 due, 5-0 due, 6-0 due, replay:1-0 due, 1-0 due, 2-0 leased");
    assert_eq!(rig.ask("HEXISTS @records 4-0"), "0");
}

#[test]
fn failures_are_swapped_only_while_they_are_unchanged_also_twice_and_on_a_full_server() {
    let (rig, marked) = (Rig::holding(2), FailureRecord::default().with_mark());
    rig.go(rig.wait(&[waiting(1, NOW)]));
    rig.ask("CONFIG SET maxmemory 1");
    let swap = |n, before, after| rig.go(rig.swap_failures(entry_ref(n), before, after));
    assert_eq!([1, 1, 2].map(|n| swap(n, None, Some(&marked))), [true, true, false]);
    assert!(!swap(1, None, None));
    let taken = rig.go(rig.read_to_sort(&[1, 2].map(entry_ref))).0.claimed;
    assert!(matches!(&taken[..], [only] if only.record.as_ref().is_some_and(|it| it.marked)));
}

#[test]
fn reading_keys_stops_at_its_bytes() {
    let rig = Rig::holding(0);
    rig.ask(&format!("XADD s 1 f {}", "v".repeat(SCRIPT_BYTES)));
    rig.read(2);
    rig.go(rig.wait(&[waiting(1, HOUR), waiting(2, HOUR)]));
    assert_eq!(rig.go(rig.read_to_sort(&[1, 2].map(entry_ref))).1, 1);
}

#[test]
fn a_lane_keeps_its_one_turn_when_earlier_entries_join_it_and_those_come_first() {
    let rig = Rig::holding(4);
    [&[(4, "k")][..], &[(1, "j")], &[(2, "k"), (3, "k")]].into_iter().for_each(|entries| rig.set_aside(entries));
    assert_eq!(rig.room(), "4-0 turn, 1-0 turn, 2-0 aside, 3-0 aside");
    let taken = rig.go(rig.take_due(1, HOUR, 2, Choice::LongestDue, 0.0)).taken;
    assert_eq!([summary(taken), rig.room()], ["2-0 1", "2-0 leased, 1-0 turn, 3-0 turn, 4-0 aside"]);
}

#[test]
fn a_trial_that_takes_the_entry_with_a_lanes_turn_leaves_that_to_another() {
    let rig = Rig::holding(3);
    [(1, "j"), (3, "k"), (2, "k")].into_iter().for_each(|entry| rig.set_aside(&[entry]));
    rig.go(rig.take_due(PLENTY, HOUR, 1, Choice::Newest, 0.0));
    assert_eq!(rig.room(), "3-0 leased, 1-0 turn, 2-0 turn");
}

#[test]
fn only_a_waiting_entry_of_a_group_that_keeps_order_is_behind_its_key_and_a_retry_frees_none() {
    let rig = Rig::holding(5);
    let in_lane = |entry| [WaitingEntry { lane: Some(Lane::InOrder("k")), ..entry }];
    rig.line_up(&[(2, "k"), (3, "k")]);
    rig.take(ORDERED, 1);
    rig.go(rig.on_terms(ORDERED).wait(&in_lane(WaitingEntry { lease: Lease::FROM_ROOM, ..waiting(2, HOUR) })));
    rig.go(rig.on_terms(ORDERED).wait(&in_lane(WaitingEntry::held(entry_ref(4), LEASE, None))));
    rig.go(rig.wait(&in_lane(waiting(5, NOW))));
    rig.line_up(&[(1, "k")]);
    assert_eq!(rig.room(), "1-0 due, 5-0 due, 2-0 due, 4-0 leased, 3-0 behind");
    assert!(rig.go(rig.leases(9))[0].idle <= HOUR);
}
