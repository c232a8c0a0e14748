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
        let joins = [position, Position::After(id(1))].map(|position| rig.go(rig.join(position)));
        assert_eq!(joins.map(|it| (it.created, it.settled_up_to)), [(true, settled_up_to), (false, settled_up_to)]);
    }
}

#[test]
fn a_group_is_created_on_a_full_server() {
    let rig = Rig::empty();
    rig.ask("CONFIG SET maxmemory 1");
    assert!(rig.go(rig.join(Position::Latest)).created);
}

#[test]
fn a_process_deletes_only_those_of_its_consumers_that_hold_nothing() {
    let rig = Rig::holding(1);
    rig.ask("XGROUP CREATECONSUMER s g a:recovery");
    rig.go(rig.leave());
    assert_eq!(rig.consumer_names("s"), "a");
    rig.forbid("xpending");
    rig.go(rig.leave());
    assert_eq!(rig.consumer_names("s"), "a");
}

#[test]
fn tidying_deletes_only_other_consumers_that_are_silent_and_hold_nothing() {
    let rig = Rig::holding(1);
    rig.ask("XCLAIM s g holder 0 1; XGROUP CREATECONSUMER s g silent");
    rig.go(rig.remove_stale_consumers());
    assert_eq!(rig.consumer_names("s"), "a holder silent");
    rig.ask("DEL @info");
    rig.go(rig.on_terms(Terms { idle: NOW, ..TERMS }).remove_stale_consumers());
    assert_eq!(rig.consumer_names("s"), "a holder");
}

#[test]
fn tidying_deletes_1000_consumers_at_a_time() {
    let rig = Rig::holding(0);
    (0..1001).for_each(|n| _ = rig.ask(&format!("XGROUP CREATECONSUMER s g {n:04}")));
    rig.ask("DEL @info");
    rig.go(rig.on_terms(Terms { idle: NOW, ..TERMS }).remove_stale_consumers());
    assert_eq!(rig.consumer_names("s"), "1000 a");
}

#[test]
fn tidying_drops_only_records_of_entries_that_were_settled_by_hand() {
    let rig = Rig::holding(4);
    rig.go(rig.wait(&[1, 2, 3].map(|n| waiting(n, HOUR))));
    rig.ask("XACK s g 2; XDEL s 3; HSET @holders i 4-0 j 5-0");
    rig.go(rig.remove_stale_consumers());
    assert_eq!([rig.sorted("HKEYS @copies"), rig.sorted("HKEYS @holders")], ["1-0 3-0", "i"]);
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
fn the_polls_of_many_groups_share_two_commands_while_nothing_changes() {
    let rig = Rig::holding(0);
    let group = |n: usize| {
        GroupStore::new(rig.store.clone(), crate::store::keys::Keys::new("s", &n.to_string(), None), "a", TERMS)
    };
    let groups = Vec::from_iter((0..100).map(group));
    let poll_after = |step: &str| {
        rig.ask(&format!("{step}; CONFIG RESETSTAT"));
        let found = rig.go(futures_util::future::try_join_all(groups.iter().map(|group| group.poll(None))));
        let stats = rig.ask("INFO commandstats");
        let commands: u32 =
            stats.split_once("cmdstat_exists:calls=").unwrap().1.split(',').next().unwrap().parse().unwrap();
        (Vec::from_iter((0..100).filter(|at| found[*at].is_paused)), commands <= 2)
    };
    assert_eq!(poll_after("PING"), (vec![], true));
    assert_eq!(poll_after("SET {s}:7:paused 1"), (vec![7], false));
    assert_eq!(poll_after("PING"), (vec![7], true));
    assert_eq!(poll_after("RENAME {s}:7:paused {s}:8:paused"), (vec![8], false));
}

#[test]
fn a_new_group_knows_how_many_entries_it_has_behind_it_wherever_that_is_certain() {
    for (step, position, read) in [
        ("PING", Position::After(id(5)), Some(5)),
        ("XTRIM s MAXLEN 2", Position::After(id(1)), Some(3)),
        ("XTRIM s MAXLEN 0", Position::After(id(1)), Some(5)),
        ("XTRIM s MAXLEN 3", Position::After(id(4)), None),
        ("XTRIM s MAXLEN 0", Position::After(id(9)), None),
    ] {
        let rig = Rig::with_entries(5);
        rig.ask(step);
        rig.go(rig.join(position));
        let found =
            rig.ask("XINFO GROUPS s").split_once("entries-read ").and_then(|it| it.1.split(' ').next()?.parse().ok());
        assert_eq!(found, read.filter(|_| rig.counts()), "{step}");
    }
}

#[test]
fn a_shorter_idle_leaves_consumers_without_terms_the_longer_one_and_noack_records_no_terms() {
    let rig = Rig::holding(1);
    rig.ask("XGROUP CREATECONSUMER s g old; XGROUP CREATECONSUMER s g _waiting");
    rig.go(GroupStore::new(rig.store.clone(), (*rig.keys).clone(), "b", Terms { idle: HOUR / 2, ..TERMS })
        .join(Position::Latest));
    let noack = GroupStore::new(rig.store.clone(), (*rig.keys).clone(), "n", Terms { has_leases: false, ..TERMS });
    rig.go(noack.join(Position::Latest));
    rig.go(noack.remove_stale_consumers());
    assert_eq!(
        ["a", "old", "b", "_waiting", "n"].map(|name| terms_of(&rig, name)),
        ["3600000 plain", "3600000 unknown", "1800000 plain", "", ""]
    );
}

/// Its lease and its mode.
fn terms_of(rig: &Rig, process: &str) -> String {
    Vec::from_iter(rig.ask(&format!("HGET @info terms:{process}")).split(' ').step_by(2)).join(" ")
}

#[test]
fn a_process_that_leaves_ends_its_leases_or_takes_its_terms_with_it() {
    for (entries, terms) in [(1, "0 plain"), (0, "")] {
        let rig = Rig::holding(entries);
        rig.go(rig.leave());
        assert_eq!(terms_of(&rig, "a"), terms);
    }
}

#[test]
fn tidying_forgets_only_old_terms_without_a_consumer_and_spares_replays() {
    let rig = Rig::holding(1);
    rig.replay(1);
    rig.ask(&format!(
        "XCLAIM s g b 0 1; HSET @info terms:b 9~1~plain terms:gone 9~1~plain terms:new 60000~{}~plain",
        rig.now()
    ));
    rig.go(rig.remove_stale_consumers());
    assert_eq!(["b", "gone", "new"].map(|name| terms_of(&rig, name)), ["9 plain", "", "60000 plain"]);
    assert_eq!(rig.room(), "replay:1-0 due");
    rig.ask("DEL @info; XGROUP CREATECONSUMER s g silent");
    rig.go(rig.on_terms(Terms { idle: NOW, ..TERMS }).remove_stale_consumers());
    assert_eq!(
        rig.ask("HEXISTS @info format_1_seen"),
        "1",
        "only the process itself is not silent, and it had no terms"
    );
    rig.ask("HDEL @info format_1_seen");
    rig.go(rig.on_terms(Terms { idle: NOW, ..TERMS }).remove_stale_consumers());
    assert_eq!(rig.ask("HEXISTS @info format_1_seen"), "0");
}

#[test]
fn the_check_of_access_names_each_denied_command_that_the_options_need() {
    let rig = Rig::holding(0);
    rig.ask("SET @lanes in-the-way");
    rig.forbid("zmscore");
    rig.go(rig.check_access());
    rig.forbid("hscan");
    assert!(rig.refusal(rig.on_terms(DEDUPING).check_access()).contains("+hscan +zmscore"));
}
