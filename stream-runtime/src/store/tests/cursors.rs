use super::prelude::*;
use super::staging::outputs;
use crate::entry::Entry;
use crate::entry::EntryId;
use crate::retry::verdict::FailureRecord;
use crate::store::cursor::{Checkpoint, CursorStore, GapSearch, GapToHaltAt};

const BEGINNING: Position = Position::After(EntryId::ZERO);

fn cursor(rig: &Rig, owner: &str) -> CursorStore {
    CursorStore(rig.consumer(owner))
}

fn taken(rig: &Rig, start: Position) -> (CursorStore, Checkpoint) {
    let cursor = cursor(rig, "a");
    let checkpoint = rig.go(cursor.take_ownership(NOW, false, start, GapToHaltAt::None)).unwrap().checkpoint;
    (cursor, checkpoint)
}

fn position(rig: &Rig) -> String {
    rig.ask("HGET {s}:cursors g")
}

#[test]
fn a_new_cursor_is_placed_so_that_earlier_trimming_is_no_gap() {
    let (trimmed, emptied) = ("XTRIM s MAXLEN 1", "XTRIM s MAXLEN 0");
    for (history, start, position, read) in [
        ("DEL s", BEGINNING, EntryId::ZERO, Some(0)),
        (trimmed, BEGINNING, id(10).previous(), Some(9)),
        ("XADD s 10-10 f v; XTRIM s MAXLEN 1", BEGINNING, EntryId::new(10, 9), Some(10)),
        (trimmed, Position::Latest, id(10), Some(10)),
        (trimmed, Position::After(id(10)), id(10), Some(10)),
        (emptied, BEGINNING, id(10), Some(10)),
        (emptied, Position::After(id(11)), id(11), None),
        ("PING", Position::After(id(2)), id(2), Some(2)),
        ("PING", Position::Again(id(2)), id(2), Some(2)),
        ("PING", Position::Again(id(11)), id(1).previous(), Some(0)),
    ] {
        let rig = Rig::with_entries(10);
        rig.ask(history);
        let (at, read) = (taken(&rig, start).1, read.filter(|_| rig.counts() || history == "DEL s"));
        assert_eq!((at.position, at.read), (position, read), "{history}");
    }
}

#[test]
fn a_turn_is_taken_only_when_it_is_free_or_overdue_and_each_death_is_counted() {
    let rig = Rig::with_entries(2);
    let take = |owner, may_take_over, had_it| {
        let turn = rig.go(cursor(&rig, owner).take_ownership(
            if may_take_over { HOUR * 9 } else { NOW },
            had_it,
            Position::Latest,
            GapToHaltAt::None,
        ));
        turn.map(|turn| (turn.checkpoint.epoch, turn.deaths))
    };
    assert_eq!(
        [take("a", false, false), take("a", false, true), take("b", true, false)],
        [Some((1, 0)), Some((2, 0)), None]
    );
    assert_eq!(take("a", false, false), Some((3, 1)));
    rig.ask("HSET @turn ends 1; XADD s 3 f v");
    assert_eq!([take("b", false, false), take("b", true, true)], [None, Some((4, 2))]);
    assert_eq!(position(&rig), "2-0");
    rig.ask("XGROUP CREATE s g 0");
    assert!(
        rig.refusal(cursor(&rig, "b").take_ownership(HOUR, true, BEGINNING, GapToHaltAt::None))
            .contains("rename the cursor")
    );
}

#[test]
fn only_the_owner_saves_and_never_backwards() {
    let rig = Rig::with_entries(3);
    let (own, at) = taken(&rig, BEGINNING);
    let save = |cursor: &CursorStore, at| rig.go(cursor.save(at)).is_some();
    assert!(!save(&cursor(&rig, "b"), at.after(id(3))) && !save(&own, Checkpoint { epoch: 9, ..at.after(id(3)) }));
    rig.ask("HSET @turn deaths 1; CONFIG SET maxmemory 1");
    assert!([2, 1].into_iter().all(|n| save(&own, Checkpoint { is_sure: false, ..at.after(id(n)) })));
    assert_eq!([position(&rig), rig.ask("HGET @turn deaths")], ["2-0", "1"]);
    assert!(save(&own, at) && rig.ask("HEXISTS @turn deaths") == "0");
    rig.ask("DEL {s}:cursors");
    assert!(!save(&own, at));
}

#[test]
fn only_a_cancelled_run_leaves_the_next_owner_unsure() {
    for cancelled in [false, true] {
        let rig = Rig::empty();
        let (own, at) = taken(&rig, BEGINNING);
        rig.go(own.leave(at, cancelled)).unwrap();
        assert_eq!(
            rig.go(cursor(&rig, "b").take_ownership(NOW, false, BEGINNING, GapToHaltAt::None)).unwrap().deaths,
            u64::from(cancelled)
        );
    }
}

#[test]
fn an_entry_waits_with_its_copy_and_has_a_due_time_unless_it_is_a_suspect_that_runs() {
    let rig = Rig::with_entries(1);
    let (own, at) = taken(&rig, BEGINNING);
    for (wait, room) in [(waiting(1, HOUR).wait, "1-0 due"), (None, "1-0 leased")] {
        rig.go(own.wait(at, WaitingEntry { wait, ..waiting(1, HOUR) }, &FailureRecord::default()));
        assert_eq!(rig.room(), room);
    }
    rig.ask("XTRIM s MAXLEN 0");
    assert_eq!(summary(rig.go(own.first_waiting(false))), "1-0 1");
}

#[test]
fn passing_an_entry_twice_writes_one_dead_letter() {
    let rig = Rig::with_entries(2);
    let (own, at) = taken(&rig, BEGINNING);
    [1, 7].into_iter().for_each(|n| rig.replay(n));
    rig.ask("XADD s 7 f v");
    for entry_ref in [entry_ref(1), entry_ref(1), replayed(1), replayed(1), replayed(7), replayed(7)] {
        assert!(!rig.go(own.is_drained()));
        rig.go(own.complete(at, entry_ref, Some(&letter(entry_ref.id.millis())), None)).unwrap();
    }
    assert_eq!([rig.dead(), position(&rig), rig.room()], ["1-0 1-0 7-0", "1-0", ""]);
    rig.go(CursorStore(rig.on_terms(DEDUPING)).complete(at, entry_ref(7), None, Some("i"))).unwrap();
    assert_eq!([rig.ask("XLEN @dead"), position(&rig), rig.ask("ZRANGE @successes 0 -1")], ["3", "7-0", "i"]);
    assert!(rig.go(own.is_drained()));
    for harm in ["ZADD @staged 1 t", "DEL @staged; XADD @replay 8 f v", "DEL @replay {s}:cursors"] {
        rig.ask(harm);
        assert!(!rig.go(own.is_drained()));
    }
}

#[test]
fn passing_an_entry_twice_adds_its_outputs_once_and_never_without_its_dedupe_record() {
    let rig = Rig::with_entries(3);
    let (own, at, outputs) =
        (CursorStore(rig.on_terms(DEDUPING)), taken(&rig, BEGINNING).1, outputs([("t", "1".into())]));
    let pass =
        |entry_ref, key: Option<&'static str>| own.complete_with_outputs((at, entry_ref), (&outputs, false), key);
    rig.replay(7);
    for (entry_ref, key) in [(entry_ref(1), None), (replayed(7), None), (entry_ref(2), Some("i"))] {
        assert_eq!([(); 2].map(|()| rig.go(pass(entry_ref, key))), [Some(false); 2]);
    }
    assert_eq!([position(&rig), rig.room(), rig.ask("ZRANGE @successes 0 -1")], ["2-0", "", "i"]);
    rig.forbid("zremrangebyrank");
    rig.refusal(pass(entry_ref(3), Some("j")));
    assert_eq!(rig.ask("XLEN t"), "3");
}

#[test]
fn a_gap_is_recorded_only_if_unread_entries_may_be_gone() {
    // Whether it is certain and how many are missing, from Redis 7 on and on Redis 6.2.
    let (possible, certain) = (Some((false, None)), Some((true, None)));
    for (history, gap, uncounted, next) in [
        ("PING", None, None, Some(id(3))),
        ("XTRIM s MAXLEN 3", None, possible, Some(id(3))),
        ("XTRIM s MAXLEN 1", Some((true, Some(2))), possible, Some(id(5))),
        ("XTRIM s MAXLEN 0", Some((true, Some(3))), certain, None),
        ("XDEL s 1 2 3", possible, possible, Some(id(4))),
        ("XDEL s 1 2 3 4 5", certain, certain, None),
        ("XTRIM s MAXLEN 1; HSET @turn read ''", possible, possible, Some(id(5))),
        ("XTRIM s MAXLEN 1; HSET @turn read 9", possible, possible, Some(id(5))),
    ] {
        let rig = Rig::with_entries(5);
        let (own, at) = taken(&rig, BEGINNING);
        let at = at.after(id(1)).after(id(2));
        rig.go(own.save(at));
        rig.ask(history);
        let (bridge, gap) = (
            rig.go(own.check_gap(at, GapSearch::Anywhere, GapToHaltAt::None)).unwrap(),
            if rig.counts() { gap } else { uncounted },
        );
        assert_eq!(
            (bridge.gap.map(|gap| (gap.certain, gap.entries)), bridge.next.map(|it| it.id())),
            (gap, next),
            "{history}"
        );
        assert_eq!(rig.go(own.inspect()).gaps, Vec::from_iter(bridge.gap));
    }
}

#[test]
fn a_cursor_that_halts_stays_before_its_gap_and_a_new_stream_has_none() {
    for (history, counted, uncounted) in
        [("PING", false, false), ("XTRIM s MAXLEN 1", true, false), ("XTRIM s MAXLEN 0", true, true)]
    {
        let rig = Rig::empty();
        let (own, at) = taken(&rig, BEGINNING);
        rig.ask(&format!("XADD s 1 f v; XADD s 2 f v; {history}"));
        let (bridge, halts) = (
            rig.go(own.check_gap(at, GapSearch::Anywhere, GapToHaltAt::Certain)).unwrap(),
            if rig.counts() { counted } else { uncounted },
        );
        assert_eq!(
            [bridge.gap.is_some(), rig.go(own.inspect()).halted, position(&rig) == "0-0"],
            [halts; 3],
            "{history}"
        );
    }
}

/// With a cursor that has read two of six entries.
fn after_two() -> (Rig, CursorStore, Checkpoint) {
    let rig = Rig::with_entries(6);
    let (own, at) = taken(&rig, BEGINNING);
    let at = at.after(id(1)).after(id(2));
    rig.go(own.save(at));
    (rig, own, at)
}

/// Leaves a hole that no foreign `XDEL` can explain, as a trim with `ACKED` does.
const HOLE: &str = "XDEL s 3 4; HSET @losses erased_last 4-0";

#[test]
fn holes_are_found_by_counting_and_what_was_erased_is_none() {
    use GapSearch::{Anywhere, Holes};
    const AHEAD: &str = "XGROUP CREATE s other $";
    // What is found from Redis 7 on, and how many entries the cursor has then counted.
    for (history, search, gap, read) in [
        (format!("XDEL s 1; {AHEAD}"), Anywhere, None, Some(2)),
        (format!("XDEL s 1 2 3; {AHEAD}"), Holes, None, Some(2)),
        (format!("{HOLE}; {AHEAD}"), Holes, Some((true, Some(2))), Some(4)),
        (HOLE.into(), Holes, None, Some(2)),
        (format!("{HOLE} erased 2; {AHEAD}"), Anywhere, None, Some(4)),
        (format!("{HOLE} erased 1; {AHEAD}"), Holes, Some((true, Some(1))), Some(4)),
        (format!("XDEL s 3 4; {AHEAD}"), Anywhere, Some((false, None)), Some(4)),
        (format!("XDEL s 3 4; {AHEAD}"), Holes, None, Some(4)),
        ("XDEL s 3 4".into(), Anywhere, None, Some(4)),
        (format!("XDEL s 3 4; HSET @turn removed 2; {AHEAD}"), Anywhere, None, Some(2)),
        (
            format!("XDEL s 1 2; HSET {{s}}:cursors g {}; HSET @turn read ''; {AHEAD}", id(3).previous()),
            Anywhere,
            None,
            Some(2),
        ),
        (format!("HSET @turn read ''; {AHEAD}"), Anywhere, None, Some(2)),
        (format!("XDEL s 1; HSET @turn read ''; {AHEAD}"), Anywhere, Some((false, None)), Some(2)),
        (format!("XDEL s 3; HSET @turn read ''; HSET @losses erased_last 3-0; {AHEAD}"), Anywhere, None, Some(3)),
        (
            format!("XDEL s 1; HSET @turn read ''; HSET @losses erased_last 1-0; {AHEAD}"),
            Anywhere,
            Some((false, None)),
            Some(2),
        ),
        (format!("XDEL s 3 4; HSET @losses erased_last 3-0; {AHEAD}"), Anywhere, Some((false, None)), Some(4)),
    ] {
        let (rig, own, at) = after_two();
        rig.ask(&history);
        let found = rig.go(own.check_gap(at, search, GapToHaltAt::None)).unwrap();
        let expected = if rig.counts() { (gap, read) } else { (None, None) };
        assert_eq!((found.gap.map(|gap| (gap.certain, gap.entries)), found.checkpoint.read), expected, "{history}");
        assert_eq!(found.checkpoint.position, found.next.as_ref().map_or(id(2), |it| it.id().previous()));
        assert_eq!(found.next.is_some(), search == Anywhere);
        assert!(!rig.counts() || ["", "0"].contains(&&*rig.ask("HGET @losses erased")));
        assert_eq!(rig.ask("HEXISTS @turn halted"), "0");
    }
}

#[test]
fn entries_that_were_erased_from_the_front_are_no_gap() {
    for (notes, lost) in [("erased_edge 4-18446744073709551615", None), ("erased 1 erased_last 0-0", Some(1))] {
        let (rig, own, at) = after_two();
        rig.ask(&format!("XTRIM s MAXLEN 2; HSET @losses {notes}"));
        let gap = rig.go(own.check_gap(at, GapSearch::Anywhere, GapToHaltAt::None)).unwrap().gap;
        assert_eq!(gap.map(|gap| gap.entries), lost.map(|lost| rig.counts().then_some(lost)), "{notes}");
    }
}

#[test]
fn a_cursor_halts_at_a_possible_gap_only_if_asked_to_and_goes_on_once_that_option_is_gone() {
    for (halts_at, halts) in [(GapToHaltAt::Possible, true), (GapToHaltAt::Certain, false)] {
        let (rig, own, at) = after_two();
        rig.ask("XDEL s 1 2 3");
        assert_eq!(rig.go(own.check_gap(at, GapSearch::Anywhere, halts_at)).unwrap().has_halted, halts);
        let is_halted = |halts_at| rig.go(own.take_ownership(NOW, true, BEGINNING, halts_at)).unwrap().halted;
        assert_eq!(
            [GapToHaltAt::Possible, GapToHaltAt::Certain, GapToHaltAt::None].map(is_halted),
            [halts, false, false]
        );
        assert_eq!(rig.go(own.inspect()).gaps.len(), usize::from(!halts));
    }
}

#[test]
fn a_cursor_far_from_both_ends_of_its_stream_has_no_count_and_a_hole_there_reaches_back_to_its_last_one() {
    let rig = Rig::empty();
    rig.ask(
        "EVAL for~n=1,4000~do~redis.call('XADD','s',2*n,'f','v')~end 0; XTRIM s MAXLEN 3999; XGROUP CREATE s other $",
    );
    let (own, _) = taken(&rig, BEGINNING);
    for (start, position, read) in
        [(11, id(11), Some(5)), (7991, id(7991), Some(3995)), (4000, id(4000), None), (4001, id(4002).previous(), None)]
    {
        rig.go(own.reset(Some(id(start))));
        let at = taken(&rig, BEGINNING).1;
        assert_eq!((at.position, at.read), if rig.counts() { (position, read) } else { (id(start), None) });
    }
    let at = taken(&rig, BEGINNING).1;
    let gaps = [at, Checkpoint { read: Some(2050), ..at.after(id(4100)) }]
        .map(|at| rig.go(own.check_gap(at, GapSearch::Anywhere, GapToHaltAt::None)).unwrap().gap);
    assert_eq!(gaps.map(|gap| gap.map(|gap| gap.after)), [rig.counts().then_some(at.position); 2]);
}

#[test]
fn an_owner_whose_saved_position_was_undone_has_lost_its_ownership() {
    let (rig, own, at) = after_two();
    assert!(rig.go(own.save(Checkpoint { saved: id(3), ..at })).is_none());
}

#[test]
fn the_entry_that_waits_keeps_or_gets_its_copy_and_leaves_once_the_cursor_is_past_it() {
    let (rig, own, at) = after_two();
    let (sent, record) = (Entry::new(id(3), [("f", "sent")]), FailureRecord::default());
    let value = |n, entry| {
        rig.go(own.wait(at, WaitingEntry { entry, ..waiting(n, HOUR) }, &record));
        rig.go(rig.copy_of(entry_ref(n))).map(|it| String::from_utf8(it.get("f").unwrap().into()).unwrap())
    };
    assert_eq!([value(2, None), value(3, None), value(3, Some(&sent))], [None, Some("v".into()), Some("v".into())]);
    rig.ask("DEL @copies");
    assert_eq!([value(3, None), value(3, Some(&sent))], [None, Some("sent".into())]);
    assert_eq!(summary(rig.go(own.first_waiting(true))), "");
    rig.replay(9);
    assert_eq!(
        (rig.go(own.inspect()).waiting, &*summary(rig.go(own.first_waiting(true)))),
        (Some(entry_ref(3)), "replay:9-0 1")
    );
    rig.go(own.save(at.after(id(3))));
    assert_eq!([(); 2].map(|()| summary(rig.go(own.first_waiting(false)))), [""; 2]);
    assert_eq!(value(8, None), None, "it is in no stream");
    rig.finish(&[8]);
    rig.ask("ZADD @retry 1 4-0");
    assert_eq!((rig.go(own.inspect()).waiting, &*rig.room()), (Some(entry_ref(4)), "4-0 old, replay:9-0 due"));
}
