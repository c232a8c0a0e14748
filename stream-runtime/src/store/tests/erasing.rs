use super::prelude::*;
use crate::store::read::Source;

const LIVE_OWNER: &str = "HSET @turn owner b ends 9e12 epoch 1";

impl Rig {
    /// How many were deleted from the stream, and each that is left with whoever has it.
    fn erase(&self, entries: &[u64], is_recorded: bool) -> String {
        let (stream, ids) = (self.go(self.store.describe("s")), Vec::from_iter(entries.iter().copied().map(id)));
        let (deleted, left) = self.go(self.store.erase(&stream, &ids, is_recorded));
        left.iter().fold(deleted.to_string(), |text, (id, holder)| format!("{text}, {id} {holder}"))
    }

    /// Those that were removed, and those that a worker has.
    fn erase_from_group(&self, entries: &[EntryRef]) -> [String; 2] {
        <[_; 2]>::from(self.go(self.erase_unsettled(entries)))
            .map(|refs| Vec::from_iter(refs.iter().map(ToString::to_string)).join(" "))
    }

    fn erasure_notes(&self) -> String {
        self.ask("HMGET @losses erased erased_last erased_edge").replace("18446744073709551615", "max")
    }

    /// What the group's next read finds trimmed.
    fn count_trimmed(&self) -> u64 {
        self.go(async {
            let mut reader = Source::new(&self.store, self.keys.slot).open("s".into()).await?;
            reader.request(self, 9, None).await?;
            while reader.take(&mut Vec::new())?.is_some() {
                reader.fill().await?;
            }
            Ok(reader.take_trimmed())
        })
    }
}

#[test]
fn erasing_leaves_what_is_pending_and_remembers_the_rest_if_asked_to() {
    let rig = Rig::holding(3);
    rig.ask("XACK s g 1 3; CONFIG SET maxmemory 1");
    assert_eq!([rig.erase(&[1, 2, 9], true), rig.erase(&[3], false)], ["1, 2-0 g", "1"]);
    assert_eq!([rig.firsts("XRANGE s - +"), rig.ask("ZRANGE {s}:erased 0 -1")], ["2-0", "1-0 9-0"]);
    rig.ask(&format!(
        "CONFIG SET maxmemory 0; ZADD {{s}}:erased {}",
        String::from_iter((10..10_010).map(|n| format!("1 {n} ")))
    ));
    rig.ask("DEL s");
    assert_eq!([rig.erase(&[4], true), rig.ask("ZCARD {s}:erased")], ["0", "10000"]);
}

#[test]
fn erasing_leaves_the_entry_that_a_cursors_live_owner_is_at() {
    for (step, expected) in [
        ("PING", "1, 2-0 g"),
        ("HSET @turn owner ''", "2"),
        ("HSET @turn ends 1", "2"),
        ("HDEL @turn ends", "2"),
        ("HSET @turn halted 1", "2"),
        ("SET @paused 1", "2"),
        ("HSET {s}:cursors g 3-0", "2"),
    ] {
        let rig = Rig::with_entries(3);
        rig.ask(&format!("HSET {{s}}:cursors g 1-0; {LIVE_OWNER}; {step}"));
        assert_eq!(rig.erase(&[2, 3], false), expected, "{step}");
    }
}

#[test]
fn each_reader_is_told_what_was_erased_ahead_of_it() {
    let rig = Rig::with_entries(8);
    rig.ask("XGROUP CREATE s g 1");
    for (step, erased, notes) in [
        ("PING", &[9][..], "  "),
        ("PING", &[4, 1, 2], "2 4-0 2-max"),
        ("PING", &[3], "3 4-0 4-max"),
        ("XDEL s 5", &[6], "4 6-0 4-max"),
        ("XGROUP SETID s g 7", &[7, 8], "5 8-0 8-0"),
    ] {
        rig.ask(step);
        rig.erase(erased, false);
        assert_eq!(rig.erasure_notes(), notes, "{erased:?}");
    }
}

#[test]
fn a_read_counts_what_was_trimmed_before_it_and_nothing_that_was_erased() {
    for (erased, step, lost) in [
        (&[][..], "PING", 0),
        (&[], "XTRIM s MAXLEN 5", 0),
        (&[], "XTRIM s MAXLEN 2", 3),
        (&[], "XTRIM s MAXLEN 0", 5),
        (&[], "XDEL s 1 4 5", 2),
        (&[], "XDEL s 4 5", 0),
        (&[2, 3], "XDEL s 1", 0),
        (&[2, 3], "XTRIM s MAXLEN 1", 2),
        (&[6], "PING", 0),
    ] {
        let rig = Rig::holding(1);
        rig.ask("XACK s g 1; XGROUP CREATE s a-first 0; XGROUP CREATE s last $");
        (2..=6).for_each(|n| _ = rig.ask(&format!("XADD s {n} f v")));
        rig.erase(erased, false);
        rig.ask(step);
        let lost = if rig.counts() { lost } else { 0 };
        let unread = rig.firsts("XRANGE s 2 +");
        assert_eq!(rig.count_trimmed(), lost, "{erased:?} {step}");
        assert!(lost == 0 || rig.ask("HEXISTS @losses erased") == "0");
        assert_eq!((rig.count_trimmed(), rig.firsts("XPENDING s g - + 9")), (0, unread));
        assert_eq!(rig.ask("HGET @losses unread"), if lost > 0 { lost.to_string() } else { String::new() });
        assert!(!erased.is_empty() || rig.ask("HEXISTS @losses read_at_most") == "0");
        assert!(erased.len() < 2 || rig.ask("HEXISTS @losses erased") == "0");
    }
}

#[test]
fn a_group_that_has_passed_what_was_erased_counts_later_trims_in_full() {
    let rig = Rig::holding(1);
    rig.ask("XADD s 2 f v; XADD s 3 f v; XADD s 4 f v");
    rig.erase(&[3], false);
    assert_eq!([(); 2].map(|()| rig.count_trimmed()), [0; 2]);
    rig.ask("XADD s 5 f v; XADD s 6 f v; XTRIM s MAXLEN 0");
    assert_eq!(rig.count_trimmed(), if rig.counts() { 2 } else { 0 });
}

#[test]
fn trims_are_counted_while_an_erased_entry_lies_far_ahead_also_on_a_full_server() {
    let rig = Rig::holding(1);
    (2..=50).for_each(|n| _ = rig.ask(&format!("XADD s {n} f v")));
    rig.erase(&[30], false);
    rig.ask("CONFIG SET maxmemory 1");
    let counts = [1, 11, 25, 38, 48].map(|first| {
        rig.ask(&format!("XTRIM s MINID {first}"));
        rig.count_trimmed()
    });
    assert_eq!(counts, if rig.counts() { [0, 0, 5, 3, 1] } else { [0; 5] });
    assert!(!rig.counts() || rig.ask("HMGET @losses erased read_at_most").trim().is_empty());
}

#[test]
fn a_group_gives_up_what_waits_or_is_abandoned_and_keeps_what_a_worker_has() {
    let rig = Rig::holding(10);
    let held = |n| WaitingEntry::held(entry_ref(n), LEASE, None);
    rig.go(rig.wait(&[waiting(1, HOUR), held(2), held(3)]));
    rig.set_aside(&[(10, "k")]);
    rig.replay(5);
    rig.ask(&format!("ZADD @retry {} 3-0; XACK s g 4; XCLAIM s g a 0 6 IDLE 3600000; XCLAIM s g '' 0 7", 2_u64 << 43));
    rig.ask("XCLAIM s g a 0 5 IDLE 600000; XCLAIM s g foreign 0 8 IDLE 9000; XCLAIM s g foreign 0 9 IDLE 600000; HDEL @info idle");
    let entries = Vec::from_iter((1..=10).map(entry_ref).chain([replayed(5)]));
    assert_eq!(rig.erase_from_group(&entries), ["1-0 3-0 6-0 7-0 9-0 10-0 replay:5-0", "2-0 5-0 8-0"]);
    assert_eq!([rig.room(), rig.ask("EXISTS @losses @turn {s}:cursors")], ["2-0 leased", "0"]);
}

#[test]
fn a_cursor_moves_past_an_erased_entry_unless_its_owner_is_running_it() {
    for (step, entry, expected) in [
        ("PING", entry_ref(2), None),
        ("ZADD @retry 17e12 2-0", entry_ref(2), Some("2-0 6 2")),
        ("HSET @turn owner ''", entry_ref(2), Some("2-0 6 2")),
        ("HDEL @turn ends read", entry_ref(2), Some("2-0  2")),
        ("SET @paused 1; HSET {s}:cursors g 3-0", entry_ref(2), Some("3-0 5 2")),
        ("SET @paused 1; ZADD @retry 1 replay:9-0", replayed(9), Some("1-0 5 2")),
    ] {
        let rig = Rig::with_entries(3);
        rig.ask(&format!("HSET {{s}}:cursors g 1-0; ZADD @retry 1 2-0; {LIVE_OWNER} read 5; {step}"));
        let [removed, _] = rig.erase_from_group(&[entry]);
        let cursor = format!("{} {}", rig.ask("HGET {s}:cursors g"), rig.ask("HMGET @turn read epoch"));
        assert_eq!((!removed.is_empty()).then_some(&*cursor), expected, "{step}");
    }
}

#[test]
fn a_group_that_is_past_what_was_erased_but_still_behind_is_not_taken_to_have_caught_up() {
    let rig = Rig::holding(1);
    (2..=30).for_each(|n| _ = rig.ask(&format!("XADD s {n} f v")));
    rig.erase(&[1, 2], false);
    assert_eq!([(); 2].map(|()| rig.count_trimmed()), [0; 2]);
    assert_eq!(rig.ask("HGET @losses erased"), "1");
}

#[test]
fn erasing_goes_on_beside_an_ordered_groups_owner_and_a_group_that_has_just_gone() {
    let rig = Rig::with_entries(1);
    rig.ask(&format!("XGROUP CREATE s g 0; XGROUP CREATE s gone 0; {LIVE_OWNER}"));
    let stream = rig.go(rig.store.describe("s"));
    rig.ask("XGROUP DESTROY s gone");
    assert_eq!(rig.go(rig.store.erase(&stream, &[id(1)], false)), (1, vec![]));
}
