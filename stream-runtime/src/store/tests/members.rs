use super::prelude::*;
use crate::entry::EntryId;

#[test]
fn a_group_is_created_once_and_a_vanished_one_never_beyond_its_stream() {
    for (entries, position, settled_up_to) in [
        (3, Position::Latest, id(3)),
        (3, Position::After(id(9)), id(9)),
        (3, Position::Again(id(3)), id(3)),
        (3, Position::Again(id(10)), EntryId::ZERO),
        (3, Position::Again(EntryId::new(3, 1)), EntryId::ZERO),
        (10, Position::Again(id(9)), id(9)),
        (0, Position::Again(id(2)), EntryId::ZERO),
    ] {
        let rig = Rig::with_entries(entries);
        let joins = [position, Position::After(id(1))].map(|position| rig.go(rig.join(position, TERMS)));
        assert_eq!(
            joins.map(|it| (it.created, it.has_replay, it.settled_up_to)),
            [(true, true, settled_up_to), (false, true, settled_up_to)]
        );
    }
}

#[test]
fn noack_gets_no_replay_stream_and_a_full_server_is_joined_with_one() {
    let rig = Rig::empty();
    assert!(!rig.go(rig.join(Position::Latest, Terms { has_leases: false, ..TERMS })).has_replay);
    assert_eq!(rig.ask("EXISTS @replay; CONFIG SET maxmemory 1; EXISTS @replay"), "0");
    assert!(rig.go(rig.join(Position::Latest, TERMS)).has_replay);
}

#[test]
fn a_consumer_leaves_only_the_streams_in_which_it_holds_nothing() {
    let rig = Rig::holding(1);
    rig.ask("XGROUP CREATECONSUMER s g a:recovery; XGROUP CREATECONSUMER @replay g a");
    rig.go(rig.leave());
    assert_eq!([rig.consumer_names("s"), rig.consumer_names("@replay")], ["a", ""]);
    rig.forbid("xpending");
    rig.go(rig.leave());
    assert_eq!(rig.consumer_names("s"), "a");
}

#[test]
fn tidying_deletes_only_other_consumers_that_are_silent_and_hold_nothing() {
    let rig = Rig::holding(1);
    rig.ask("XCLAIM s g holder 0 1; XGROUP CREATECONSUMER s g silent; XGROUP CREATECONSUMER @replay g a");
    rig.go(rig.remove_stale_consumers(TERMS));
    assert_eq!(rig.consumer_names("s"), "a holder silent");
    rig.ask("DEL @info");
    rig.go(rig.remove_stale_consumers(Terms { idle: NOW, ..TERMS }));
    assert_eq!([rig.consumer_names("s"), rig.consumer_names("@replay")], ["a holder", "a"]);
}

#[test]
fn tidying_deletes_1000_consumers_at_a_time() {
    let rig = Rig::holding(0);
    (0..1001).for_each(|n| _ = rig.ask(&format!("XGROUP CREATECONSUMER @replay g {n:04}")));
    rig.ask("DEL @info");
    rig.go(rig.remove_stale_consumers(Terms { idle: NOW, ..TERMS }));
    assert_eq!(rig.consumer_names("@replay"), "1000");
}

#[test]
fn tidying_drops_only_records_of_entries_that_are_gone() {
    let rig = Rig::holding(1);
    rig.ask("HSET @errors 1-0 x 2-0 x 3-0 x; ZADD @retry 1 2-0; HSET @holders i 1-0 j 2-0; DEL @replay");
    rig.go(rig.remove_stale_consumers(TERMS));
    assert_eq!([rig.sorted("HKEYS @errors"), rig.sorted("HKEYS @holders")], ["1-0 2-0", "i"]);
}

#[test]
fn a_group_is_drained_when_nothing_is_unread_pending_waiting_or_replayed() {
    let rig = Rig::holding(0);
    for (step, drained, for_noack) in [
        ("PING", true, true),
        ("XADD s 1 f v", false, false),
        ("XREADGROUP GROUP g a STREAMS s >", false, true),
        ("XACK s g 1; XADD @replay 1 f v", false, true),
        ("XDEL @replay 1; ZADD @retry 1 1-0", false, true),
        ("DEL @retry; ZADD @staged 1 t", false, false),
        ("DEL @staged; XGROUP SETID s g 18446744073709551615-18446744073709551615", true, true),
        ("XGROUP DESTROY s g", false, false),
    ] {
        rig.ask(step);
        assert_eq!([false, true].map(|noack| rig.go(rig.is_drained(noack))), [drained, for_noack], "{step}");
    }
}

#[test]
fn a_poll_that_finds_nothing_names_each_key_only_once() {
    let rig = Rig::holding(0);
    let poll_after = |step: &str| {
        rig.ask(&format!("{step}; CONFIG SET slowlog-log-slower-than 0; SLOWLOG RESET"));
        let is_paused = rig.go(rig.poll()).is_paused;
        let log = rig.ask("SLOWLOG GET 99");
        (is_paused, log.matches("EXISTS").count(), log.matches("more arguments").count())
    };
    assert_eq!(poll_after("PING"), (false, 1, 0));
    assert_eq!(poll_after("SET @paused 1"), (true, 2, 1));
    assert_eq!(poll_after("PING"), (true, 1, 1));
    assert_eq!(poll_after("DEL @paused"), (false, 1, 1));
    assert_eq!(poll_after("PING"), (false, 1, 0));
}
