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
