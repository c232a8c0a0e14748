use super::prelude::*;
use super::steps::record;
use crate::retry::verdict::FailureRecord;

#[test]
fn an_inspection_counts_each_entry_of_the_room_by_what_it_waits_for() {
    let rig = Rig::holding(9);
    rig.go(rig.wait(&[waiting(1, HOUR), waiting(2, NOW), WaitingEntry::held(entry_ref(3), LEASE, None)]));
    rig.set_aside(&[(4, "k"), (5, "k"), (6, "k"), (7, "j")]);
    rig.replay(1);
    let counts = |step: &str| {
        rig.ask(step);
        let it = rig.go(rig.inspect());
        [it.pending, it.waiting, it.set_aside, it.leased, it.replaying, it.runnable, it.deleted, it.sleeping]
    };
    assert_eq!(counts("XDEL s 1"), [3, 3, 4, 1, 1, 6, 0, 0]);
    assert_eq!(
        counts("HSET @slots 8-0 t1:i"),
        [3, 3, 4, 1, 1, 4, 0, 0],
        "under limits only the first of a lane can run"
    );
    assert_eq!(
        counts(&format!("DEL @slots; ZADD @retry {} 7-0; XADD @replay 1 f v", (5_u64 << 43) - 9)),
        [3, 3, 4, 1, 2, 3, 0, 0]
    );
}

#[test]
fn an_inspection_names_each_key_of_a_wrong_type_once() {
    let rig = Rig::holding(2);
    rig.ask("SET @retry x; SET @copies x; SET @unlisted x; SET @progress x; SET @replay x");
    let facts = rig.go(rig.inspect());
    assert_eq!((facts.wrong_types.len(), facts.waiting, facts.replaying, facts.pending), (5, 0, 0, 2));
}

#[test]
fn the_oldest_entry_may_have_no_marker_and_the_oldest_held_is_that_of_a_live_worker() {
    let rig = Rig::holding(5);
    rig.go(rig.wait(&[waiting(2, HOUR)]));
    rig.ask("XACK s g 1; XCLAIM s g gone 0 3; XCLAIM s g b 0 4; XCLAIM s g c 0 5; HSET @info terms:gone 0~1~plain");
    for (step, oldest, oldest_held) in [
        ("PING", 2, Some(4)),
        ("ZADD @unlisted 0 A9-A0; XCLAIM s g a 0 4", 2, Some(4)),
        ("ZADD @unlisted 0 A1-A0; XACK s g 4", 1, Some(5)),
        ("XACK s g 2 3 5", 1, None),
    ] {
        rig.ask(step);
        let facts = rig.go(rig.inspect());
        assert_eq!((facts.oldest_pending, facts.oldest_held), (Some(id(oldest)), oldest_held.map(id)), "{step}");
    }
}

#[test]
fn an_entry_with_steps_is_only_as_old_as_it_is_overdue_and_counts_as_sleeping() {
    let rig = Rig::holding(5);
    rig.append([1, 2, 3].map(|n| record(n, 1, "")));
    rig.go(rig.wait(&[waiting_for(WaitCause::Sleep, 1, HOUR), waiting(2, HOUR)]));
    let overdue = |time: u64| format!("ZADD @retry {} 2-0", (1_u64 << 43) + time);
    for (step, oldest) in [
        ("PING".into(), Some(4)),
        (overdue(9), Some(4)),
        ("XACK s g 4 5".into(), Some(9)),
        ("ZREM @retry 2-0".into(), None),
    ] {
        rig.ask(&step);
        let facts = rig.go(rig.inspect());
        assert_eq!((facts.oldest_pending, facts.sleeping), (oldest.map(id), 1), "{step}");
    }
}

#[test]
fn failures_are_counted_among_the_latest_entries_that_have_run() {
    let (rig, failed) = (Rig::holding(30), FailureRecord::parse(b"1 0 0 no"));
    rig.finish(&Vec::from_iter(1..=26));
    assert_eq!(rig.go(rig.inspect()).failing, (0, 0));
    rig.go(rig.wait(&[WaitingEntry { record: Some(&failed), ..waiting(28, HOUR) }, waiting(29, HOUR)]));
    let large = format!("XADD s 31 f {}; XREADGROUP GROUP g a STREAMS s >", "v".repeat(8 << 20));
    for (step, failing) in
        [("PING", (1, 20)), ("XTRIM s MINID 25", (1, 3)), (&large, (0, 0)), ("XGROUP DESTROY s g", (0, 0))]
    {
        rig.ask(step);
        assert_eq!(rig.go(rig.inspect()).failing, failing);
    }
}

#[test]
fn an_operator_sees_why_each_entry_waits_in_either_format() {
    let rig = Rig::holding(11);
    let in_turns = |n| WaitingEntry { lane: Some(Lane::InTurns("j")), ..waiting_for(WaitCause::KeyLimit, n, NOW) };
    rig.go(rig.wait(&[
        waiting(1, HOUR),
        WaitingEntry::held(entry_ref(2), LEASE, None),
        in_turns(3),
        waiting(11, HOUR),
    ]));
    rig.go(rig
        .on_terms(ORDERED)
        .wait(&[4, 5].map(|n| WaitingEntry { lane: Some(Lane::InOrder("k")), ..waiting(n, NOW) })));
    rig.go(rig.wait(&[WaitingEntry { lane: Some(Lane::InTurns("j")), ..waiting(6, NOW) }]));
    rig.ask(&format!(
        "ZADD @retry {} 7-0 -1 8-0; HSET @errors 7-0 2~0~0~old 9-0 1~0~0~old 1-0 9; ZREM @retry 11-0",
        rig.now() + 120_000
    ));
    let rows = rig.go(rig.records(&Vec::from_iter((1..=11).map(entry_ref)))).into_iter().map(|record| {
        record.map_or("none".into(), |it| format!("{} {} {:?}", it.cause, it.failures.failures, it.due_in.map(minutes)))
    });
    let expected = [
        "retry 0 Some(60)",
        "retry 0 None",
        "key_limit 0 None",
        "retry 0 Some(0)",
        "behind_key 0 None",
        "turn 0 None",
        "retry 2 Some(2)",
        "turn 0 None",
        "behind_key 1 None",
        "none",
        "behind_key 0 None",
    ];
    assert_eq!(Vec::<String>::from_iter(rows), expected);
}

#[test]
fn the_busiest_key_is_found_behind_many_small_ones_and_each_key_is_listed_once() {
    let rig = Rig::holding(30);
    let keys = Vec::from_iter((1..=30).map(|n| (n, if n < 10 { n.to_string() } else { "busy".into() })));
    rig.set_aside(&Vec::from_iter(keys.iter().map(|(n, key)| (*n, &**key))));
    rig.ask("ZADD @lanes 0 t0:replay:A1-A0");
    let found = rig.go(rig.waiting_keys(3)).into_iter().map(|it| format!("{}={}", it.key, it.entries));
    assert_eq!(Vec::from_iter(found).join(" "), "busy=21 =1 1=1 2=1");
}

#[test]
fn an_inspection_gives_the_losses_the_owner_and_the_oldest_entry_of_whichever_worker_has_it() {
    let rig = Rig::holding(2);
    rig.ask("HSET @losses unread 3 pending 4; HSET @turn owner b; XCLAIM s g z 0 1");
    let it = rig.go(rig.inspect());
    assert_eq!((it.lost_unread, it.lost_pending, it.owner.as_deref(), it.oldest_held), (3, 4, Some("b"), Some(id(1))));
}
