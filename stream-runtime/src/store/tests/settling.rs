use super::prelude::*;

use crate::store::group::LeaseStatus::{Held, Lost, Trimmed, Vanished};

const AS_IT_WAS: &str = "1-0 a 1, 2-0 b 1, 3-0 a 2, 5-0 a 1, 7-0 b 1";

fn completion(entry_ref: EntryRef) -> Completion<'static> {
    Completion { entry_ref, idempotency_key: None }
}

/// Returns whether the letter was written.
async fn bury(rig: &Rig, n: u64, last_copy: LastCopy, frees_memory: bool) -> crate::store::Result<bool> {
    rig.dead_letter(completion(entry_ref(n)), (LEASE, last_copy), &letter(n), frees_memory).await
}

#[test]
fn only_a_lease_that_holds_is_renewed() {
    let (rig, leases) = (Rig::with_every_lease_status(), Vec::from_iter((1..=7).map(|n| (entry_ref(n), LEASE))));
    assert_eq!(rig.go(rig.renew(&leases)), [Held, Lost, Lost, Lost, Trimmed, Vanished, Lost]);
    assert_eq!(rig.pending_list(), AS_IT_WAS);
    assert_eq!(rig.firsts("XPENDING s g IDLE 3600000 - + 9"), "2-0 3-0 5-0 7-0");
}

#[test]
fn a_lease_ends_with_its_group_but_not_when_it_cannot_be_checked() {
    let (rig, leases) = (Rig::holding(1), [(entry_ref(1), LEASE)]);

    rig.ask("XGROUP DESTROY s g");
    assert_eq!(rig.go(rig.renew(&leases)), [Lost]);
    rig.forbid("xpending");
    assert!(rig.refusal(rig.renew(&leases)).contains("grant this user"));
}

#[test]
fn only_the_holder_or_the_last_copy_writes_a_dead_letter() {
    for (is_surely_ours, expected, dead) in [(false, &[1, 5][..], "1-0 5-0"), (true, &[1, 5, 6], "1-0 5-0 6-0")] {
        let rig = Rig::with_every_lease_status();
        let buried =
            (1..=7).filter(|n| rig.go(bury(&rig, *n, LastCopy { is_surely_ours, ..LastCopy::default() }, false)));
        assert_eq!(Vec::from_iter(buried), expected);
        assert_eq!([rig.dead(), rig.pending_list()], [dead, "2-0 b 1, 3-0 a 2, 7-0 b 1"]);
    }
}

#[test]
fn an_entry_that_had_an_earlier_holder_is_the_last_copy_only_if_its_group_has_vanished_with_it() {
    let last_copy = LastCopy { is_surely_ours: true, may_be_settled_elsewhere: true, may_be_undone: false };
    for (removal, dead) in
        [("XACK s g 1; XTRIM s MAXLEN 0", ""), ("DEL s", "1-0"), ("DEL s; XGROUP CREATE s g 0 MKSTREAM", "1-0")]
    {
        let rig = Rig::holding(1);
        rig.ask(removal);
        rig.go(bury(&rig, 1, last_copy, false));
        assert_eq!(rig.dead(), dead, "{removal}");
    }
}

#[test]
fn an_entry_stays_pending_if_its_dead_letter_is_refused() {
    let rig = Rig::holding(1);
    rig.ask("SET @dead x");
    assert!(rig.refusal(bury(&rig, 1, LastCopy::default(), false)).contains("WRONGTYPE"));
    assert_eq!(rig.pending_list(), "1-0 a 1");
}

#[test]
fn a_full_server_takes_a_dead_letter_only_if_that_frees_memory() {
    let rig = Rig::holding(1);
    rig.ask("CONFIG SET maxmemory 1");
    assert!(rig.refusal(bury(&rig, 1, LastCopy::default(), false)).contains("OOM"));
    assert!(rig.go(bury(&rig, 1, LastCopy::default(), true)));
}

#[test]
fn a_dead_letter_frees_its_idempotency_key_and_wakes_only_its_own_key() {
    let rig = Rig::holding(4);
    rig.line_up(&[(1, "k"), (2, "k"), (3, "j"), (4, "j")]);
    assert_eq!(rig.take(ORDERED, 1), "1-0 1");
    rig.ask("HSET @holders @dedupe=i 1-0");
    let keyed = Completion { entry_ref: entry_ref(1), idempotency_key: Some("i") };
    assert!(rig.go(rig.dead_letter(keyed, (Lease::FROM_ROOM, LastCopy::default()), &letter(1), false)));
    assert_eq!([rig.room(), rig.ask("EXISTS @holders @successes")], ["2-0 due, 3-0 due, 4-0 behind", "0"]);
}

#[test]
fn a_success_counts_whoever_holds_the_entry_and_leaves_only_its_dedupe_record_which_no_host_evicts() {
    let rig = Rig::with_every_lease_status();
    rig.go(rig.wait(&[waiting(1, HOUR)]));
    rig.replay(1);
    let keyed = Completion { idempotency_key: Some("i"), ..completion(entry_ref(2)) };
    rig.go(rig.on_terms(DEDUPING).complete(&[keyed, completion(entry_ref(1)), completion(replayed(1))]));
    assert_eq!((rig.pending_list(), rig.is_room_empty()), ("3-0 a 2, 5-0 a 1, 7-0 b 1".into(), true));
    assert_eq!([rig.ask("ZRANGE @successes 0 -1"), rig.ask("TTL @successes")], ["i", "-1"]);
}

#[test]
fn a_script_takes_more_entries_than_lua_can_unpack_and_removes_no_records_that_are_not_there() {
    let rig = Rig::holding(2);
    rig.forbid("zrem");
    rig.forbid("hdel");
    rig.go(rig.complete(&Vec::from_iter((2..9000).rev().map(entry_ref).map(completion))));
    assert_eq!(rig.pending_list(), "1-0 a 1");
}

#[test]
fn an_acknowledgement_gives_the_id_up_to_which_all_is_settled() {
    let rig = Rig::holding(3);
    assert_eq!(rig.go(rig.ack(&[id(1), id(3)])), Some(id(2).previous()));
    assert_eq!((rig.pending_list(), rig.go(rig.ack(&[id(2)]))), ("2-0 a 1".into(), Some(id(2))));
    rig.ask("XGROUP DESTROY s g");
    assert_eq!(rig.go(rig.ack(&[id(2)])), None);
}

#[test]
fn a_success_whose_script_is_refused_stays_pending() {
    let rig = Rig::holding(1);
    rig.forbid("evalsha -eval");
    assert!(rig.refusal(rig.complete(&[completion(entry_ref(1))])).contains("NOPERM"));
    assert_eq!(rig.pending_list(), "1-0 a 1");
}

#[test]
fn in_the_room_only_the_latest_lease_is_renewed_goes_to_wait_or_writes_a_dead_letter() {
    let (rig, sure) = (Rig::holding(2), LastCopy { is_surely_ours: true, ..LastCopy::default() });
    rig.go(rig.wait(&[waiting(1, NOW), waiting(2, NOW)]));
    rig.take(TERMS, 9);
    rig.ask("XDEL s 1; XACK s g 1 2");
    let lease = |role, deliveries| Lease { role, deliveries, is_in_room: true };
    for stale in [lease(ConsumerRole::Recovery, 1), lease(ConsumerRole::Reader, 2)] {
        assert_eq!(rig.go(rig.renew(&[(entry_ref(2), stale)])), [Lost]);
        let entry = letter(1).entry;
        assert_eq!(
            rig.go(rig.wait(&[WaitingEntry { lease: stale, last_copy: sure, entry: Some(&entry), ..waiting(1, NOW) }])),
            [Lost]
        );
        assert!(!rig.go(rig.dead_letter(completion(entry_ref(1)), (stale, sure), &letter(1), false)));
    }
    let is_written = |n| {
        rig.go(rig.dead_letter(completion(entry_ref(n)), (lease(ConsumerRole::Recovery, 2), sure), &letter(n), false))
    };
    assert_eq!([1, 2].map(is_written), [true, false], "the second was acknowledged by hand");
    assert!(rig.is_room_empty());
}

#[test]
fn an_entry_that_a_failover_may_have_undone_is_the_last_copy_only_if_its_group_is_gone_or_newer() {
    for (step, may_be_undone, is_written) in [
        ("HSET @info created 4", true, false),
        ("HDEL @info created", true, false),
        ("HSET @info created 4", false, true),
        ("HSET @info created 6", true, true),
        ("HSET @info created 4; DEL s", true, true),
    ] {
        let rig = Rig::holding(0);
        rig.ask(step);
        let last_copy = LastCopy { is_surely_ours: true, may_be_undone, ..LastCopy::default() };
        assert_eq!(rig.go(bury(&rig, 5, last_copy, false)), is_written, "{step}");
    }
}

#[test]
fn an_entry_that_another_worker_has_is_never_our_last_copy() {
    let (rig, entry) = (Rig::with_every_lease_status(), letter(7).entry);
    let last_copy = LastCopy { is_surely_ours: true, ..LastCopy::default() };
    let statuses =
        rig.go(rig.wait(&[6, 7].map(|n| WaitingEntry { last_copy, entry: Some(&entry), ..waiting(n, HOUR) })));
    assert_eq!((statuses, rig.ask("ZRANGE @unlisted 0 -1")), (vec![Held, Lost], "A6-A0".into()));
}
