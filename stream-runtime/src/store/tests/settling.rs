use super::prelude::*;
use crate::retry::verdict::FailureRecord;
use crate::store::group::DeadLetterRules;
use crate::store::group::LeaseStatus::{Held, Lost, Trimmed, Vanished};

const AS_IT_WAS: &str = "1-0 a 1, 2-0 b 1, 3-0 a 2, 5-0 a 1, 7-0 b 1";

fn waiting_entry(n: u64) -> WaitingEntry<'static> {
    WaitingEntry {
        entry_ref: entry_ref(n),
        lease: LEASE,
        delay: HOUR,
        unused: false,
        record: None,
        order_key: None,
        idempotency_key: None,
    }
}

fn completion(entry_ref: EntryRef) -> Completion<'static> {
    Completion { entry_ref, ticket: None, idempotency_key: None }
}

#[test]
fn only_a_lease_that_holds_is_renewed() {
    let (rig, leases) = (Rig::with_every_lease_status(), Vec::from_iter((1..=7).map(|n| (entry_ref(n), LEASE))));
    assert_eq!(rig.go(rig.renew(false, &leases)), [Held, Lost, Lost, Lost, Trimmed, Vanished, Lost]);
    assert_eq!(rig.pending_list(), AS_IT_WAS);
    assert_eq!(rig.firsts("XPENDING s g IDLE 3600000 - + 9"), "2-0 3-0 5-0 7-0");
}

#[test]
fn a_lease_ends_with_its_group_but_not_when_it_cannot_be_checked() {
    let (rig, leases) = (Rig::holding(1), [(entry_ref(1), LEASE)]);
    rig.ask("XADD @replay 2 f v; XREADGROUP GROUP g a STREAMS @replay >");
    assert_eq!(rig.go(rig.renew(true, &[1, 2].map(|n| (replayed(n), LEASE)))), [Vanished, Held]);
    rig.ask("XGROUP DESTROY s g");
    assert_eq!(rig.go(rig.renew(false, &leases)), [Lost]);
    rig.forbid("xpending");
    assert!(rig.refusal(rig.renew(false, &leases)).contains("grant this user"));
}

#[test]
fn only_the_holder_marks_a_suspect_even_on_a_full_server() {
    let (rig, record) = (Rig::with_every_lease_status(), FailureRecord { marked: true, ..FailureRecord::default() });
    rig.ask("DEL @errors; CONFIG SET maxmemory 1");
    assert!(rig.go(rig.write_record(entry_ref(1), LEASE, &record)));
    rig.ask("CONFIG SET maxmemory 0");
    let marked = Vec::from_iter((2..=7).filter(|n| rig.go(rig.write_record(entry_ref(*n), LEASE, &record))));
    assert_eq!(
        (marked, rig.sorted("HKEYS @errors"), rig.pending_list()),
        (vec![5], "1-0 5-0".into(), AS_IT_WAS.into())
    );
}

#[test]
fn only_the_holder_parks_an_entry_and_a_second_sending_changes_nothing() {
    let rig = Rig::with_every_lease_status();
    assert_eq!(
        rig.go(rig.move_to_waiting(&Vec::from_iter((1..=7).map(waiting_entry)))),
        [Held, Lost, Lost, Lost, Trimmed, Trimmed, Lost]
    );
    assert_eq!(rig.go(rig.move_to_waiting(&[WaitingEntry { delay: NOW, ..waiting_entry(1) }])), [Lost]);
    assert_eq!(rig.pending_list(), AS_IT_WAS.replace("1-0 a", "1-0 _waiting"));
    assert_eq!(rig.sorted("HKEYS @errors"), "1-0 2-0 3-0 5-0 6-0 7-0");
    assert_eq!(
        [rig.ask("ZRANGE @retry 0 -1"), rig.ask("HGET @errors 1-0"), rig.ask("EXISTS @order")],
        ["1-0", "old", "0"]
    );
    assert!(
        rig.go(rig.records([entry_ref(1)]))[0]
            .1
            .is_some_and(|due| matches!(due, crate::store::admin::Due::In(wait) if wait > HOUR / 2))
    );
}

#[test]
fn parking_keeps_the_record_and_gives_back_a_delivery_that_was_not_used() {
    let (rig, record) =
        (Rig::holding(2), FailureRecord { failures: 1, error: "no".into(), ..FailureRecord::default() });
    rig.ask("CONFIG SET maxmemory 1");
    rig.go(rig.move_to_waiting(&[
        WaitingEntry { record: Some(&record), ..waiting_entry(1) },
        WaitingEntry { unused: true, ..waiting_entry(2) },
    ]));
    assert_eq!([rig.pending_list(), rig.ask("HGETALL @errors")], ["1-0 _waiting 1, 2-0 _waiting 0", "1-0 1 0 0 no"]);
}

#[test]
fn only_the_first_entry_of_a_key_gets_a_due_time() {
    let (rig, tickets) = (Rig::holding(3), [ticket("k", id(1)), ticket("k", id(2))]);
    let keyed = (1..=2).map(|n| WaitingEntry { order_key: Some("k"), ..waiting_entry(n) });
    rig.go(rig.move_to_waiting(&Vec::from_iter(keyed.chain([waiting_entry(3)]))));
    assert_eq!(
        [rig.ask("ZRANGE @retry 0 -1"), rig.ask("ZRANGE @order 0 -1")],
        ["1-0 3-0".to_owned(), tickets.join(" ")]
    );
}

#[test]
fn only_the_holder_or_the_last_copy_writes_a_dead_letter() {
    for (is_surely_ours, expected, dead) in [(false, &[1, 5][..], "1-0 5-0"), (true, &[1, 5, 6], "1-0 5-0 6-0")] {
        let rig = Rig::with_every_lease_status();
        let buried = (1..=7).filter(|n| {
            rig.go(rig.dead_letter(
                completion(entry_ref(*n)),
                LEASE,
                &letter(*n),
                DeadLetterRules { is_surely_ours, ..DeadLetterRules::default() },
            ))
        });
        assert_eq!(Vec::from_iter(buried), expected);
        assert_eq!([rig.dead(), rig.pending_list()], [dead, "2-0 b 1, 3-0 a 2, 7-0 b 1"]);
        assert_eq!(rig.sorted("HKEYS @errors"), "2-0 3-0 7-0");
    }
}

#[test]
fn an_entry_that_had_an_earlier_holder_is_the_last_copy_only_if_its_group_has_vanished_with_it() {
    let rules = DeadLetterRules { is_surely_ours: true, had_earlier_holder: true, frees_memory: false };
    for (removal, dead) in
        [("XACK s g 1; XTRIM s MAXLEN 0", ""), ("DEL s", "1-0"), ("DEL s; XGROUP CREATE s g 0 MKSTREAM", "1-0")]
    {
        let rig = Rig::holding(1);
        rig.ask(removal);
        rig.go(rig.dead_letter(completion(entry_ref(1)), LEASE, &letter(1), rules));
        assert_eq!(rig.dead(), dead, "{removal}");
    }
}

#[test]
fn an_entry_stays_pending_if_its_dead_letter_is_refused() {
    let rig = Rig::holding(1);
    rig.ask("SET @dead x");
    assert!(
        rig.refusal(rig.dead_letter(completion(entry_ref(1)), LEASE, &letter(1), DeadLetterRules::default()))
            .contains("WRONGTYPE")
    );
    assert_eq!(rig.pending_list(), "1-0 a 1");
}

#[test]
fn a_full_server_takes_a_dead_letter_only_if_that_frees_memory() {
    let (rig, freeing) = (Rig::holding(1), DeadLetterRules { frees_memory: true, ..DeadLetterRules::default() });
    rig.ask("CONFIG SET maxmemory 1");
    assert!(
        rig.refusal(rig.dead_letter(completion(entry_ref(1)), LEASE, &letter(1), DeadLetterRules::default()))
            .contains("OOM")
    );
    assert!(rig.go(rig.dead_letter(completion(entry_ref(1)), LEASE, &letter(1), freeing)));
}

#[test]
fn a_dead_letter_frees_its_idempotency_key_and_wakes_only_its_own_key() {
    let (rig, [first, second]) = (Rig::holding(3), [1, 2].map(|n| ticket("k", id(n))));
    rig.ask(&format!("ZADD @order 0 {second}; XCLAIM s g _waiting 0 2; HSET @holders @dedupe=i 1-0"));
    rig.go(rig.dead_letter(completion(entry_ref(3)), LEASE, &letter(3), DeadLetterRules::default()));
    assert_eq!(rig.ask("EXISTS @retry"), "0");
    let keyed = Completion { entry_ref: entry_ref(1), ticket: Some(&first), idempotency_key: Some("i") };
    rig.go(rig.dead_letter(keyed, LEASE, &letter(1), DeadLetterRules::default()));
    assert_eq!([rig.ask("ZRANGE @retry 0 -1"), rig.ask("EXISTS @holders @dedupe=i")], ["2-0", "0"]);
}

#[test]
fn a_success_counts_whoever_holds_the_entry_and_leaves_only_its_dedupe_record() {
    let rig = Rig::with_every_lease_status();
    rig.ask("XADD @replay 1 f v; XREADGROUP GROUP g a STREAMS @replay >; ZADD @retry 1 2-0 1 replay:1-0 1 3-0");
    rig.go(rig.complete(
        &[Completion { idempotency_key: Some("i"), ..completion(entry_ref(2)) }, completion(replayed(1))],
        HOUR,
    ));
    assert_eq!(rig.pending_list(), AS_IT_WAS.replace("2-0 b 1, ", ""));
    let left = ["XLEN @replay", "XPENDING @replay g - + 9", "ZRANGE @retry 0 -1", "HEXISTS @errors 2-0"];
    assert_eq!(left.map(|command| rig.ask(command)), ["0", "", "3-0", "0"]);
    assert!(rig.ask("TTL @dedupe=i").parse::<u32>().is_ok_and(|seconds| seconds > 3000));
}

#[test]
fn a_script_takes_more_entries_than_lua_can_unpack_and_removes_no_records_that_are_not_there() {
    let rig = Rig::holding(2);
    rig.forbid("zrem");
    rig.forbid("hdel");
    rig.go(rig.complete(&Vec::from_iter((2..9000).rev().map(entry_ref).map(completion)), HOUR));
    assert_eq!(rig.pending_list(), "1-0 a 1");
}

#[test]
fn an_acknowledgement_gives_the_id_up_to_which_all_is_settled() {
    let rig = Rig::holding(3);
    assert_eq!(rig.go(rig.ack(&Acks { ids: vec![id(1), id(3)], ..Acks::default() })), Some(id(2).previous()));
    assert_eq!(
        (rig.pending_list(), rig.go(rig.ack(&Acks { ids: vec![id(2)], ..Acks::default() }))),
        ("2-0 a 1".into(), Some(id(2)))
    );
    rig.ask("XGROUP DESTROY s g");
    assert_eq!(rig.go(rig.ack(&Acks { ids: vec![id(2)], ..Acks::default() })), None);
}

#[test]
fn a_success_whose_script_is_refused_stays_pending() {
    let rig = Rig::holding(1);
    rig.forbid("evalsha -eval");
    assert!(rig.refusal(rig.complete(&[completion(entry_ref(1))], HOUR)).contains("NOPERM"));
    assert_eq!(rig.pending_list(), "1-0 a 1");
}
