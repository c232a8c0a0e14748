//! What the saved data of format 1 does not reach, and the time in which workers of both formats run.

use super::prelude::*;

impl Rig {
    /// `<deliveries> <cause> <failures> <minutes until it is due>` of each entry.
    fn described(&self, entries: &[EntryRef]) -> Vec<String> {
        let row = |it: crate::store::admin::RoomRecord| {
            format!("{} {} {} {:?}", it.deliveries, it.cause, it.failures.failures, it.due_in.map(minutes))
        };
        self.go(self.records(entries)).into_iter().map(|record| record.map_or("none".into(), row)).collect()
    }
}

#[test]
fn waiting_entries_keep_their_times_turns_and_failures_and_get_copies() {
    let rig = Rig::holding(9);
    rig.go(rig.wait(&[waiting_for(WaitCause::Sleep, 8, 2 * HOUR)]));
    let (later, ticket) = (rig.now() + 3_600_000, |n: u64| format!("0 key{n:020}-{:020}", 0));
    rig.ask(&format!(
        "XCLAIM s g _waiting 0 1 2 3 4 5 JUSTID; XACK s g 7; ZADD @retry {later} 1-0 1 2-0 1 3-0 -5 4-0 1 6-0 1 7-0"
    ));
    rig.ask(&format!(
        "HSET @errors 1-0 2~0~0~no 2-0 0~0~2~ 9-0 1~0~0~held; ZADD @order {}",
        [5, 7, 8, 9].map(ticket).join(" ")
    ));
    rig.go(rig.migrate(false));
    let expected = [
        "1 retry 2 Some(60)",
        "1 deferred 0 Some(0)",
        "1 surplus 0 Some(0)",
        "1 turn 0 None",
        "1 surplus 0 Some(0)",
        "none",
        "none",
        "0 sleep 0 Some(120)",
    ];
    assert_eq!(rig.described(&Vec::from_iter((1..=8).map(entry_ref))), expected);
    assert_eq!(
        [rig.sorted("HKEYS @copies"), rig.ask("HKEYS @errors"), rig.ask("EXISTS @order")],
        ["1-0 2-0 3-0 4-0 5-0 8-0", "9-0", "0"]
    );
    assert_eq!(rig.unpack("@records", "1-0")[4], "5", "its size");
}

#[test]
fn a_full_server_migrates_without_copies_and_a_page_stops_at_its_bytes() {
    let (rig, large) = (Rig::holding(1), "v".repeat(SCRIPT_BYTES));
    rig.ask("XCLAIM s g _waiting 0 1; ZADD @retry 1 1-0; CONFIG SET maxmemory 1");
    rig.go(rig.migrate(false));
    assert_eq!([rig.room(), rig.ask("CONFIG SET maxmemory 0; EXISTS @copies")], ["1-0 due", "0"]);
    for n in [2, 3] {
        rig.ask(&format!("XADD s {n} f {large}; XREADGROUP GROUP g _waiting STREAMS s >; ZADD @retry 1 {n}-0; XADD @replay {n} f {large}"));
    }
    let pages = [id(0), id(0), id(0), id(2)].map(|after| rig.go(rig.migrate_page(false, after)));
    assert_eq!(pages, [(1, Some(id(0))), (1, Some(id(0))), (1, Some(id(2))), (1, None)]);
}

#[test]
fn replays_move_unless_a_live_worker_of_format_1_holds_them() {
    let rig = Rig::holding(0);
    (1..=5).for_each(|n| _ = rig.ask(&format!("XADD @replay {n} f v")));
    rig.ask("XGROUP CREATE @replay g 0; XREADGROUP GROUP g old COUNT 4 STREAMS @replay >; XCLAIM @replay g _waiting 0 1 2 JUSTID");
    rig.ask("XCLAIM @replay g old 0 3 IDLE 3600000 JUSTID; ZADD @retry 1 replay:1-0 1 replay:9-0; SET @turns x");
    rig.ask("HSET @errors replay:1-0 2~0~0~no replay:4-0 1~0~0~held replay:8-0 1 7-0 1");
    rig.go(rig.migrate(false));
    let expected = ["1 retry 2 Some(0)", "1 replay 0 Some(0)", "1 replay 0 Some(0)", "0 replay 0 Some(0)", "none"];
    assert_eq!(rig.described(&[1, 2, 3, 5, 9].map(replayed)), expected);
    assert_eq!([rig.firsts("XRANGE @replay - +"), rig.ask("HKEYS @errors")], ["4-0", "replay:4-0"]);
    rig.ask("XACK @replay g 4; XDEL @replay 4; HSET @info format_1_seen 9e12");
    for (step, left) in [("PING", "2"), ("HSET @info format_1_seen 1", "0")] {
        rig.ask(step);
        rig.go(rig.migrate(false));
        assert_eq!([rig.ask("EXISTS @replay @turns"), rig.ask("EXISTS @errors")], [left, "0"], "{step}");
    }
}

#[test]
fn the_failures_of_format_1_go_once_their_entry_is_in_the_room() {
    let rig = Rig::holding(1);
    rig.go(rig.wait(&[waiting(1, HOUR)]));
    rig.ask(&format!("HSET @errors {}", String::from_iter((1..=300).map(|n| format!("{n}-0 1 ")))));
    rig.go(rig.migrate(false));
    assert_eq!([rig.ask("EXISTS @errors"), rig.room()], ["0", "1-0 due"]);
}

#[test]
fn a_cursors_entry_moves_with_or_without_a_due_time() {
    let rig = Rig::holding(2);
    rig.ask("ZADD @retry 1 1-0; HSET @errors 1-0 2~0~0~no 2-0 1~0~1~died; HSET @info format_1_seen 9e12; SET @turns x");
    rig.go(rig.migrate(true));
    assert_eq!(rig.described(&[1, 2].map(entry_ref)), ["0 retry 2 Some(0)", "0 retry 1 Some(0)"]);
    assert_eq!(
        [rig.ask("ZCARD @unlisted"), rig.ask("HLEN @copies"), rig.ask("EXISTS @errors @turns")],
        ["2", "2", "0"]
    );
}

#[test]
fn dedupe_records_of_format_1_are_read_while_any_can_be_left_and_written_while_its_workers_may_run() {
    for (info, is_read, is_written) in [
        ("format 1", true, true),
        ("format_1_seen 90", true, true),
        ("format_1_seen 150", true, false),
        ("format_1_seen 200", false, false),
        ("format 2", false, false),
    ] {
        let rig = Rig::holding(0);
        let ago = |minutes: &str| (rig.now() - minutes.parse::<u64>().unwrap() * 60_000).to_string();
        let info =
            info.strip_prefix("format_1_seen ").map_or(info.to_owned(), |it| format!("format_1_seen {}", ago(it)));
        rig.ask(&format!("HSET @info {info}; SET @dedupe=old 1; ZADD @successes 1 ended"));
        let store = rig.on_terms(DEDUPING);
        assert_eq!(rig.go(store.have_succeeded(&["old", "ended"])), [is_read, false], "{info}");
        rig.go(store.record_successes(&["new"]));
        assert_eq!(
            (rig.ask("DEL @dedupe=new") == "1", rig.go(store.have_succeeded(&["new"]))),
            (is_written, vec![true]),
            "{info}"
        );
    }
}

#[test]
fn a_worker_of_format_1_is_noticed_by_its_settings_or_by_its_consumer() {
    for (step, is_noticed) in [
        ("PING", false),
        ("XGROUP CREATECONSUMER s g _waiting", false),
        ("HSET @info format 1", true),
        (
            "XREADGROUP GROUP g old STREAMS s 0; XGROUP CREATECONSUMER s g old; XGROUP CREATECONSUMER s g z; HSET @info terms:z 9~1~plain",
            true,
        ),
    ] {
        let rig = Rig::holding(1);
        rig.ask(step);
        rig.go(rig.remove_stale_consumers());
        assert_eq!(
            (rig.ask("HEXISTS @info format_1_seen") == "1", &*rig.ask("HGET @info format")),
            (is_noticed, "2"),
            "{step}"
        );
    }
}
