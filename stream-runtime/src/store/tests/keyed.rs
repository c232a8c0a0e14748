use super::prelude::*;

const HERE: OwnershipRequest =
    OwnershipRequest { index: 0, started_at: 5, epoch: 0, connected_for: NOW, busy: false, leaving: false };

fn holder(name: &str) -> Holder {
    Holder { name: name.into(), pending: 1, idle: HOUR }
}

/// The epoch, and whether the turn is to be kept.
fn renew(rig: &Rig, name: &str, request: OwnershipRequest) -> Option<(u64, bool)> {
    rig.go(rig.consumer(name).renew_ownership(request)).1.map(|share| (share.epoch, share.wanted))
}

#[test]
fn one_entry_holds_an_idempotency_key_and_the_others_wait_for_it_or_are_duplicates() {
    let rig = Rig::holding(6);
    rig.go(rig.on_terms(DEDUPING).record_successes(&["done"]));
    rig.ask("HSET @holders @dedupe=own 4-0 @dedupe=stale 9-0 @dedupe=late 1-0");
    rig.go(rig.wait(&[waiting(1, HOUR)]));
    rig.ask("CONFIG SET maxmemory 1");
    let keys = ["done", "new", "new", "own", "stale", "late"];
    let waits = rig
        .go(rig.on_terms(DEDUPING).check_duplicates(&Vec::from_iter((1..).map(entry_ref).zip(keys))))
        .into_iter()
        .map(|it| match it {
            DedupeCheck::Duplicate => -1,
            DedupeCheck::New | DedupeCheck::HasSteps => 0,
            DedupeCheck::Contested(wait) => wait.as_millis() as i64,
        });
    assert_eq!(Vec::from_iter(waits), [-1, 0, 200, 0, 0, 5000]);
    assert_eq!(rig.ask("HMGET @holders @dedupe=new @dedupe=stale"), "2-0 5-0");
}

#[test]
fn one_key_at_a_time_the_same_entries_hold_wait_or_are_duplicates() {
    let rig = Rig::holding(6);
    rig.go(rig.on_terms(DEDUPING).record_successes(&["done"]));
    rig.ask("HSET @holders @dedupe=own 4-0 @dedupe=stale 9-0 @dedupe=late 1-0");
    rig.ask("CONFIG SET maxmemory 1");
    let keys = (1..).map(entry_ref).zip(["done", "new", "new", "own", "stale", "late"]);
    let verdicts =
        keys.map(|(entry_ref, key)| match rig.go(rig.on_terms(DEDUPING).check_duplicate_stepwise(entry_ref, key)) {
            DedupeCheck::Duplicate => "duplicate",
            DedupeCheck::New | DedupeCheck::HasSteps => "runs",
            DedupeCheck::Contested(_) => "waits",
        });
    assert_eq!(Vec::from_iter(verdicts), ["duplicate", "runs", "waits", "runs", "runs", "waits"]);
    assert_eq!(rig.sorted("HVALS @holders"), "1-0 2-0 4-0 5-0");
}

#[test]
fn only_the_sole_owner_of_a_partition_learns_which_entries_may_run() {
    let rig = Rig::holding(3);
    rig.ask("HSET @turn owner a epoch 1; XCLAIM s g a:recovery 0 3");
    assert_eq!([1, 2].map(|epoch| check_order(&rig, epoch, &[1, 2, 3], None, 0)), ["nothing waits", "not alone"]);
    rig.line_up(&[(2, "k")]);
    assert_eq!([[1, 2], [1, 3]].map(|ids| check_order(&rig, 1, &ids, None, 0)), ["[] None", "[] Some(2)"]);
    for harm in ["HSET @turn owner b", "HSET @turn owner a; XCLAIM s g b 0 1"] {
        rig.ask(harm);
        assert_eq!(check_order(&rig, 1, &[1], None, 0), "not alone", "{harm}");
    }
}

/// The answer for the key `k`: the followers, and the first id that still waits.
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
        OrderCheck::Answers(answers, _) => {
            let OrderAnswer { followers, first_waiting } = &answers[0];
            let followers = Vec::from_iter(followers.iter().map(|claimed| claimed.entry.id().millis()));
            format!("{followers:?} {:?}", first_waiting.map(|id| id.millis()))
        }
    }
}

#[test]
fn a_moving_key_gets_a_page_of_its_waiting_entries_up_to_one_that_cannot_simply_run() {
    let record = |fields: &str| format!("EVAL redis.call('HSET',KEYS[1],'3-0',cmsgpack.pack({fields})) 1 @records");
    for (harm, ids, after, most, expected) in [
        ("PING".to_owned(), &[1, 6][..], None, 9, "[2, 3, 4, 5] None"),
        ("PING".to_owned(), &[1, 6], None, 2, "[2, 3] Some(4)"),
        ("PING".to_owned(), &[6], Some(1), 9, "[2, 3, 4, 5] None"),
        ("PING".to_owned(), &[6], None, 9, "[] Some(1)"),
        ("XDEL s 3".to_owned(), &[1], None, 9, "[2, 3, 4, 5] None"),
        ("XACK s g 3".to_owned(), &[1], None, 9, "[2] Some(3)"),
        (record("2,'','retry','k1:k',2,''"), &[1], None, 9, "[2] Some(3)"),
        (record("1,'','retry','k1:k',2,'1'"), &[1], None, 9, "[2] Some(3)"),
        (record("1,'','behind_copy','k1:k',2,''"), &[1], None, 9, "[2] Some(3)"),
        (record("1,'a','behind_copy','k1:k',2,''"), &[1, 3], None, 9, "[2] Some(4)"),
        (record("1,'a','retry','k1:k',2,''"), &[1], None, 9, "[2] Some(3)"),
    ] {
        let rig = Rig::holding(6);
        rig.line_up(&[1, 2, 3, 4, 5].map(|n| (n, "k")));
        rig.ask(&format!("HSET @turn owner a epoch 1; {harm}"));
        assert_eq!(check_order(&rig, 1, ids, after, most), expected, "{harm}");
        assert_eq!((rig.room().contains("2-0 leased"), rig.ask("ZCARD @lanes")), (expected.contains("[2"), "5".into()));
    }
}

#[test]
fn a_key_gets_only_its_own_followers_and_only_as_many_as_fit_the_bytes() {
    let rig = Rig::holding(4);
    rig.ask("HSET @turn owner a epoch 1");
    rig.line_up(&[(1, "j"), (2, "k"), (3, "k"), (4, "k")]);
    let question = OrderQuestion { key: "k".into(), ids: vec![id(2)], after: None, most_followers: 9 };
    let OrderCheck::Answers(answers, _) = rig.go(rig.check_order(1, &[question], 1)) else { panic!("no answer") };
    assert_eq!((answers[0].followers.len(), answers[0].first_waiting), (1, Some(id(4))));
}

#[test]
fn a_new_owner_adopts_what_others_hold_but_not_what_waits() {
    let rig = Rig::holding(3);
    rig.ask("XCLAIM s g b 0 1 2 JUSTID; XCLAIM s g _waiting 0 3 JUSTID; XDEL s 2; HSET @turn owner a epoch 1");
    rig.go(GroupStore::new(rig.store.clone(), (*rig.keys).clone(), "b", ORDERED).join(Position::Latest));

    // Redis 6.2 claims a deleted entry, and the sweep reports it.
    let lost = |entry_ref| Vec::from_iter(rig.counts().then_some(entry_ref));
    let adopt = |epoch| rig.go(rig.adopt(epoch, HOUR, &[holder("b"), holder("nobody")]));
    assert_eq!([2, 1].map(adopt), [None, Some((2, lost(entry_ref(2))))]);
    assert_eq!(rig.pending_list().replace("2-0 a 1, ", ""), "1-0 a 1, 3-0 _waiting 1");
}

#[test]
fn a_consumer_that_holds_more_than_a_page_is_adopted_in_several() {
    let rig = Rig::holding(600);
    rig.ask("HSET @turn owner b epoch 1");
    rig.go(rig.on_terms(ORDERED).join(Position::Latest));
    let adopt = |()| rig.go(rig.consumer("b").adopt(1, HOUR, &[holder("a"), holder("c")])).unwrap().0;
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
    assert_eq!(rig.ask("HGET @turn owner"), "");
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

#[test]
fn an_owner_adopts_at_once_only_from_earlier_owners_and_counts_a_delivery_for_the_others() {
    for (step, connected_for, expected) in [
        ("HSET @info terms:b 60000~1~ordered", NOW, "1-0 a 1, 2-0 a 1"),
        ("PING", NOW, "1-0 a 1, 2-0 a 1"),
        ("HSET @turn has_terms 1", HOUR, "1-0 a 2, 2-0 b 1"),
        ("HSET @info terms:b 60000~1~plain", HOUR, "1-0 a 2, 2-0 b 1"),
        ("HSET @info terms:b 60000~1~plain", NOW, "1-0 b 1, 2-0 b 1"),
    ] {
        let rig = Rig::holding(2);
        rig.ask(&format!(
            "XCLAIM s g b 0 1 IDLE 3600000 JUSTID; XCLAIM s g b 0 2 JUSTID; HSET @turn owner a epoch 1; {step}"
        ));
        rig.go(rig.adopt(1, connected_for, &[holder("b")]));
        assert_eq!(rig.pending_list(), expected, "{step}");
    }
}

#[test]
fn a_copy_waits_only_for_a_holder_that_can_run_and_for_as_long_as_that_has_to_wait() {
    let far = |band: u64| format!("XCLAIM s g _waiting 0 1; ZADD @retry {} 1-0", (band << 43) + (1 << 42));
    for (holder, step, wait) in [
        ("1-0", far(0), Some(200)),
        ("1-0", far(2), Some(200)),
        ("1-0", far(5), None),
        ("1-0", format!("ZADD @retry {} 1-0", 5_u64 << 43), None),
        ("1-0", "XCLAIM s g _waiting 0 1".into(), None),
        ("replay:1-0", "PING".into(), None),
    ] {
        let rig = Rig::holding(2);
        rig.ask(&format!("HSET @holders @dedupe=i {holder}; {step}"));
        let expected = wait.map_or(DedupeCheck::New, |it| DedupeCheck::Contested(std::time::Duration::from_millis(it)));
        assert!(rig.go(rig.on_terms(DEDUPING).check_duplicates(&[(entry_ref(2), "i")])) == [expected], "{step}");
    }
}

#[test]
fn successes_are_forgotten_by_the_last_window_that_the_group_had() {
    let rig = Rig::holding(0);
    rig.ask(&format!("ZADD @successes 1 old {} recent", rig.now() - 600_000));
    for (terms, step, left) in
        [(DEDUPING, "PING", "recent"), (TERMS, "HSET @info dedupe 3600000", "recent"), (TERMS, "HDEL @info dedupe", "")]
    {
        rig.ask(step);
        rig.go(rig.on_terms(terms).forget_successes());
        assert_eq!(rig.ask("ZRANGE @successes 0 -1"), left, "{step}");
    }
    rig.ask("SET @info in-the-way");
    rig.go(rig.forget_successes());
}

#[test]
fn a_process_that_joins_or_leaves_tells_the_others_and_the_first_owner_notes_that_all_have_terms() {
    let rig = Rig::holding(0);
    let is_announced = [HERE, HERE, OwnershipRequest { leaving: true, ..HERE }].map(|request| {
        renew(&rig, "a", request);
        [rig.ask("DEL @dealing"), rig.ask("HDEL @turn has_terms")].concat()
    });
    assert_eq!(is_announced, ["11", "00", "10"]);
}

#[test]
fn another_process_is_judged_by_its_own_lease_and_one_of_format_1_counts_only_until_a_newer_one_has_owned() {
    let later = |rig: &Rig| (rig.now() + 30_000).to_string();
    for (stored, step, connected_for, is_dealt_to_us) in [
        ("1~60000", "PING", HOUR / 60, true),
        ("1", "PING", HOUR / 60, false),
        ("LATER", "PING", HOUR, false),
        ("LATER", "HSET @turn until 9000000000000", HOUR, true),
        ("LATER~60000", "HSET @turn until 9000000000000", HOUR, false),
    ] {
        let rig = Rig::holding(0);
        let stored = format!("0000000000000001~{}", stored.replace("LATER", &later(&rig)));
        rig.ask(&format!("HSET @sharers b {stored}; {step}"));
        assert_eq!(
            rig.go(rig.renew_ownership(OwnershipRequest { connected_for, ..HERE })).0,
            is_dealt_to_us,
            "{stored} {step}"
        );
        assert!(["".into(), stored.replace('~', " ")].contains(&rig.ask("HGET @sharers b")));
    }
    for (owner, is_taken) in
        [("ends 1 idle 60000", true), ("ends 1", false), ("until 1 idle 60000", true), ("until 9e12 idle 60000", false)]
    {
        let rig = Rig::holding(0);
        rig.ask(&format!("HSET @turn owner b {owner}"));
        assert_eq!(
            renew(&rig, "a", OwnershipRequest { connected_for: HOUR / 60, ..HERE }).is_some(),
            is_taken,
            "{owner}"
        );
    }
}

#[test]
fn leases_from_before_the_clock_stepped_back_end_after_their_own_length() {
    let rig = Rig::holding(0);
    rig.ask("HSET @turn owner b ends 9e12 idle 60000; HSET @sharers b 0000000000000009~9000000000000~60000");
    assert_eq!(renew(&rig, "a", HERE), None);
    let ends = [rig.ask("HGET @turn ends"), rig.ask("HGET @sharers b").split(' ').nth(1).unwrap().into()];
    assert!(ends.iter().all(|end| end.parse::<u64>().unwrap() <= rig.now() + 60_000), "{ends:?}");
}

#[test]
fn more_keys_than_lua_can_unpack_are_looked_up_in_their_order() {
    let (rig, keys) = (Rig::empty(), Vec::from_iter((0..9000).map(|n| n.to_string())));
    rig.go(rig.on_terms(DEDUPING).record_successes(&["7", "8999"]));
    let found = rig.go(rig.on_terms(DEDUPING).have_succeeded(&Vec::from_iter(keys.iter().map(String::as_str))));
    assert!((0..found.len()).filter(|at| found[*at]).eq([7, 8999]));
}
