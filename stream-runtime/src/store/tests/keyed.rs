use super::prelude::*;

const ORDERED: Terms = Terms { keeps_order: true, ..TERMS };
const HERE: OwnershipRequest =
    OwnershipRequest { index: 0, started_at: 5, epoch: 0, connected_for: NOW, busy: false, leaving: false };

fn holder(replay: bool, name: &str) -> Holder {
    Holder { replay, name: name.into(), pending: 1, idle: HOUR }
}

/// The epoch, and whether the turn is to be kept.
fn renew(rig: &Rig, name: &str, request: OwnershipRequest) -> Option<(u64, bool)> {
    rig.go(rig.consumer(name).renew_ownership(request)).1.map(|share| (share.epoch, share.wanted))
}

#[test]
fn one_entry_holds_an_idempotency_key_and_the_others_wait_for_it_or_are_duplicates() {
    let rig = Rig::holding(6);
    rig.ask("SET @dedupe=done 1; HSET @holders @dedupe=own 4-0 @dedupe=stale 9-0 @dedupe=late 1-0");
    rig.ask("ZADD @retry 99999999999999 1-0; CONFIG SET maxmemory 1");
    let keys = ["done", "new", "new", "own", "stale", "late"];
    let waits =
        rig.go(rig.check_duplicates(&Vec::from_iter((1..).map(entry_ref).zip(keys)), HOUR)).into_iter().map(|it| {
            match it {
                DedupeCheck::Duplicate => -1,
                DedupeCheck::New => 0,
                DedupeCheck::Contested(wait) => wait.as_millis() as i64,
            }
        });
    assert_eq!(Vec::from_iter(waits), [-1, 0, 200, 0, 0, 5000]);
    assert_eq!(rig.ask("HMGET @holders @dedupe=new @dedupe=stale"), "2-0 5-0");
}

#[test]
fn one_key_at_a_time_the_same_entries_hold_wait_or_are_duplicates() {
    let rig = Rig::holding(6);
    rig.ask("SET @dedupe=done 1; HSET @holders @dedupe=own 4-0 @dedupe=stale 9-0 @dedupe=late 1-0");
    rig.ask("CONFIG SET maxmemory 1");
    let keys = (1..).map(entry_ref).zip(["done", "new", "new", "own", "stale", "late"]);
    let verdicts = keys.map(|(entry_ref, key)| match rig.go(rig.check_duplicate_stepwise(entry_ref, key, HOUR)) {
        DedupeCheck::Duplicate => "duplicate",
        DedupeCheck::New => "runs",
        DedupeCheck::Contested(_) => "waits",
    });
    assert_eq!(Vec::from_iter(verdicts), ["duplicate", "runs", "waits", "runs", "runs", "waits"]);
    assert_eq!(rig.sorted("HVALS @holders"), "1-0 2-0 4-0 5-0");
}

#[test]
fn a_key_wakes_its_first_entry_that_is_left_unless_that_is_running() {
    let rig = Rig::holding(9);
    for (key, n) in [("a", 1), ("a", 2), ("a", 3), ("a", 4), ("b", 5), ("b", 6), ("c", 7), ("c", 8), ("d", 9)] {
        rig.ask(&format!("ZADD @order 0 {}", ticket(key, id(n))));
    }
    rig.ask("XCLAIM s g _waiting 0 2 3 4 6 8; XACK s g 1 9; XDEL s 2 7");
    assert_eq!(rig.go(rig.wake_blocked_keys(b"")), b"");
    assert_eq!([rig.sorted("ZRANGE @retry 0 -1"), rig.ask("ZCARD @order")], ["2-0 3-0", "6"]);
}

#[test]
fn only_the_sole_owner_of_a_partition_learns_which_entries_may_run() {
    let rig = Rig::holding(3);
    rig.ask("HSET @turn owner a epoch 1; XCLAIM s g _waiting 0 2; XCLAIM s g a:recovery 0 3");
    assert_eq!([1, 2].map(|epoch| check_order(&rig, epoch, &[1, 2, 3], None, 0)), ["nothing waits", "not alone"]);
    rig.ask(&format!("ZADD @order 0 {}; DEL @replay", ticket("k", id(2))));
    assert_eq!([[1, 2], [1, 3]].map(|ids| check_order(&rig, 1, &ids, None, 0)), ["[2] [] None", "[] [] Some(2)"]);
    for harm in ["HSET @turn owner b", "HSET @turn owner a; XCLAIM s g b 0 1"] {
        rig.ask(harm);
        assert_eq!(check_order(&rig, 1, &[1], None, 0), "not alone", "{harm}");
    }
}

/// The answer for the key `k`: the ids that have tickets, the followers, and the first id that still waits.
fn check_order(rig: &Rig, epoch: u64, ids: &[u64], after: Option<u64>, most_followers: usize) -> String {
    let question = OrderQuestion {
        key: "k".into(),
        ids: ids.iter().map(|n| id(*n)).collect(),
        after: after.map(id),
        most_followers,
    };
    match rig.go(rig.check_order(epoch, &[question], 1 << 20)) {
        OrderCheck::NotAlone => "not alone".into(),
        OrderCheck::NothingWaits => "nothing waits".into(),
        OrderCheck::Answers(answers) => {
            let OrderAnswer { with_tickets, followers, first_waiting } = &answers[0];
            let followers = Vec::from_iter(followers.iter().map(|claimed| claimed.entry.id().millis()));
            format!(
                "{:?} {followers:?} {:?}",
                Vec::from_iter(with_tickets.iter().map(|id| id.millis())),
                first_waiting.map(|id| id.millis())
            )
        }
    }
}

#[test]
fn a_moving_key_gets_a_page_of_its_waiting_entries_up_to_one_that_cannot_simply_run() {
    for (harm, ids, after, most, expected) in [
        ("PING", &[1, 6][..], None, 9, "[1] [2, 3, 4, 5] None"),
        ("PING", &[1, 6], None, 2, "[1] [2, 3] Some(4)"),
        ("PING", &[6], Some(1), 9, "[] [2, 3, 4, 5] None"),
        ("XCLAIM s g _waiting 0 1 RETRYCOUNT 0", &[6], None, 9, "[] [] Some(1)"),
        (
            "XCLAIM s g _waiting 0 3 RETRYCOUNT 1; XCLAIM s g _waiting 0 4 RETRYCOUNT 2",
            &[1],
            None,
            9,
            "[1] [2, 3] Some(4)",
        ),
        ("XCLAIM s g _waiting 0 3 RETRYCOUNT 1; HSET @errors 3-0 1", &[1], None, 9, "[1] [2] Some(3)"),
        ("XCLAIM s g a:recovery 0 3 RETRYCOUNT 1", &[1], None, 9, "[1] [2] Some(3)"),
        ("XDEL s 3", &[1], None, 9, "[1] [2] Some(3)"),
        ("XACK s g 3", &[1], None, 9, "[1] [2] Some(3)"),
    ] {
        let rig = Rig::holding(6);
        rig.ask("HSET @turn owner a epoch 1; XCLAIM s g _waiting 0 2 3 4 5 RETRYCOUNT 0; ZADD @retry 1 2-0");
        (1..=5).for_each(|n| _ = rig.ask(&format!("ZADD @order 0 {}", ticket("k", id(n)))));
        rig.ask(harm);
        assert_eq!(check_order(&rig, 1, ids, after, most), expected, "{harm}");
        let is_claimed = expected.contains("[2");
        assert_eq!([rig.pending_list().contains("2-0 a:recovery 1"), rig.ask("EXISTS @retry") == "0"], [is_claimed; 2]);
        assert_eq!(rig.ask("ZCARD @order"), "5");
    }
}

#[test]
fn a_key_gets_only_its_own_followers_and_only_as_many_as_fit_the_bytes() {
    let rig = Rig::holding(4);
    rig.ask("HSET @turn owner a epoch 1; XCLAIM s g _waiting 0 1 3 4 RETRYCOUNT 0");
    for (key, n) in [("j", 1), ("k", 2), ("k", 3), ("k", 4)] {
        rig.ask(&format!("ZADD @order 0 {}", ticket(key, id(n))));
    }
    let question = OrderQuestion { key: "k".into(), ids: vec![id(2)], after: None, most_followers: 9 };
    let OrderCheck::Answers(answers) = rig.go(rig.check_order(1, &[question], 1)) else { panic!("no answer") };
    assert_eq!((answers[0].followers.len(), answers[0].first_waiting), (1, Some(id(4))));
}

#[test]
fn a_new_owner_adopts_what_others_hold_but_not_what_waits() {
    let rig = Rig::holding(3);
    rig.ask("XCLAIM s g b 0 1 2 JUSTID; XCLAIM s g _waiting 0 3 JUSTID; XDEL s 2; HSET @turn owner a epoch 1");
    rig.go(GroupStore::new(rig.store.clone(), (*rig.keys).clone(), "b", ORDERED).join(Position::Latest));
    rig.ask("XADD @replay 1 f v; XREADGROUP GROUP g b STREAMS @replay >; XDEL @replay 1");
    // Redis 6.2 claims a deleted entry, and the sweep reports it.
    let lost = |entry_ref| Vec::from_iter(rig.counts().then_some(entry_ref));
    let adopt = |(epoch, replay)| rig.go(rig.adopt(epoch, HOUR, &[holder(replay, "b"), holder(replay, "nobody")]));
    let expected = [None, Some((2, lost(entry_ref(2)))), Some((2, lost(replayed(1))))];
    assert_eq!([(2, false), (1, false), (1, true)].map(adopt), expected);
    assert_eq!(rig.pending_list().replace("2-0 a 1, ", ""), "1-0 a 1, 3-0 _waiting 1");
}

#[test]
fn a_consumer_that_holds_more_than_a_page_is_adopted_in_several() {
    let rig = Rig::holding(600);
    rig.ask("HSET @turn owner b epoch 1");
    rig.go(rig.on_terms(ORDERED).join(Position::Latest));
    let adopt = |()| rig.go(rig.consumer("b").adopt(1, HOUR, &[holder(false, "a"), holder(false, "c")])).unwrap().0;
    assert_eq!([(); 2].map(adopt), [0, 2]);
    assert!(!rig.pending_list().contains(" a "));
}

#[test]
fn a_partition_goes_to_its_rightful_process_once_the_owner_has_finished_its_work() {
    let (rig, older) = (Rig::holding(0), OwnershipRequest { started_at: 1, ..HERE });
    assert_eq!(renew(&rig, "a", OwnershipRequest { busy: true, ..HERE }), None);
    assert_eq!([0, 1].map(|epoch| renew(&rig, "a", OwnershipRequest { epoch, ..HERE })), [Some((1, true)); 2]);
    assert_eq!(renew(&rig, "b", OwnershipRequest { connected_for: HOUR * 9, ..older }), None);
    assert_eq!(renew(&rig, "a", OwnershipRequest { epoch: 1, busy: true, ..HERE }), Some((1, false)));
    assert_eq!([1, 1].map(|epoch| renew(&rig, "a", OwnershipRequest { epoch, ..HERE })), [None; 2]);
    assert_eq!(rig.ask("HEXISTS @turn owner"), "0");
    assert_eq!(renew(&rig, "b", older), Some((2, true)));
    assert_eq!(renew(&rig, "a", OwnershipRequest { epoch: 1, busy: true, ..HERE }), None);
    assert_eq!(rig.ask("HGET @turn owner"), "b");
}

#[test]
fn a_silent_owner_is_replaced_only_by_a_process_that_may_take_over() {
    let rig = Rig::holding(0);
    rig.ask("HSET @turn owner b until 1 epoch 1; HSET @sharers b 0000000000000001~1 damaged x");
    assert_eq!([0, 1].map(|index| renew(&rig, "a", OwnershipRequest { index, ..HERE })), [None; 2]);
    assert_eq!(rig.sorted("HKEYS @sharers"), "a b");
    let share = rig.go(rig.renew_ownership(OwnershipRequest { connected_for: HOUR * 9, ..HERE })).1.unwrap();
    assert_eq!((share.epoch, share.last_owner_died, rig.ask("HKEYS @sharers")), (2, true, "a".into()));
}

#[test]
fn an_owner_gives_up_a_partition_at_a_pause_and_when_it_leaves() {
    let rig = Rig::holding(0);
    assert_eq!(renew(&rig, "a", HERE), Some((1, true)));
    rig.ask("SET @paused 1");
    assert_eq!(renew(&rig, "a", OwnershipRequest { epoch: 1, ..HERE }), None);
    rig.ask("DEL @paused; CONFIG SET maxmemory 1");
    assert_eq!(
        [0, 0].map(|epoch| renew(&rig, "a", OwnershipRequest { epoch, ..HERE })),
        [Some((2, true)), Some((3, true))]
    );
    assert_eq!(renew(&rig, "a", OwnershipRequest { epoch: 3, leaving: true, ..HERE }), None);
    assert_eq!(rig.ask("EXISTS @sharers"), "0");
}
