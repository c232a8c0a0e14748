use super::prelude::*;

impl Rig {
    /// The ref that was marked, and whether it waits.
    fn cancel(&self, n: u64) -> String {
        self.go(self.mark_cancelled(id(n))).map_or("none".into(), |(entry, waits)| format!("{entry} {waits}"))
    }

    /// The entries whose letters were written, and then those that a worker has.
    fn write_cancelled_letters(&self, only: &[EntryRef]) -> [String; 2] {
        let (mut written, mut held) = self.go(self.cancel_waiting("h", only));
        (_, _) = (written.sort(), held.sort());
        [Vec::from_iter(written.iter().map(ToString::to_string)), held.iter().map(ToString::to_string).collect()]
            .map(|it| it.join(" "))
    }
}

#[test]
fn a_cancelled_entry_gets_its_letter_at_once_only_if_no_worker_has_it() {
    let rig = Rig::holding(5);
    rig.go(rig.wait(&[waiting(1, HOUR), WaitingEntry::held(entry_ref(2), LEASE, None), waiting(5, HOUR)]));
    rig.replay(6);
    rig.ask("XACK s g 4; CONFIG SET maxmemory 1");
    let marked = [1, 2, 3, 4, 5, 6].map(|n| rig.cancel(n));
    assert_eq!(marked, ["1-0 true", "2-0 false", "3-0 false", "none", "5-0 true", "replay:6-0 true"]);
    assert_eq!(rig.write_cancelled_letters(&[entry_ref(5)]), ["5-0", ""]);
    assert_eq!(rig.write_cancelled_letters(&[]), ["1-0 6-0", "2-0 3-0"]);
    rig.ask("CONFIG SET maxmemory 0");
    rig.end_all_leases();
    rig.finish(&[3]);
    assert_eq!(rig.write_cancelled_letters(&[]), ["2-0", ""]);
    assert_eq!((rig.write_cancelled_letters(&[]), rig.ask("EXISTS @cancelled")), (Default::default(), "0".into()));
}

#[test]
fn a_cancelled_entry_leaves_its_lane_to_the_next() {
    let rig = Rig::holding(4);
    rig.set_aside(&[(1, "k"), (2, "k")]);
    rig.line_up(&[(3, "j"), (4, "j")]);
    assert_eq!([1, 3].map(|n| rig.cancel(n)), ["1-0 true", "3-0 true"]);
    assert_eq!(rig.write_cancelled_letters(&[]), ["1-0 3-0", ""]);
    assert_eq!([rig.room(), rig.ask("ZCARD @lanes")], ["4-0 due, 2-0 turn", "2"]);
    rig.go(rig.wait(&[WaitingEntry { lane: Some(Lane::InOrder("j")), ..waiting(rig.read(5), HOUR) }]));
    assert_eq!([2, 4].map(|n| rig.cancel(n)), ["2-0 true", "4-0 true"]);
    rig.forbid("xadd");
    rig.refusal(rig.cancel_waiting("h", &[]));
    assert_eq!(
        rig.ask("ZRANGE @lanes 0 -1"),
        "k1:jA4-A0 k1:jA5-A0",
        "an ordered one keeps its place until its letter is written"
    );
    assert_eq!(rig.unpack("@records", "2-0")[3], "");
}

#[test]
fn cancelling_stops_at_its_bytes_and_counts_an_entry_that_is_lost() {
    let rig = Rig::holding(1);
    (2..=3).for_each(|n| {
        _ = rig.ask(&format!("XADD s {n} f {}; XREADGROUP GROUP g a STREAMS s >", "v".repeat(SCRIPT_BYTES)))
    });
    rig.set_aside(&[(1, "k"), (2, "k"), (3, "k")]);
    rig.ask("HDEL @copies 1-0; XDEL s 1");
    assert_eq!(rig.write_cancelled_letters(&[1, 2, 3].map(entry_ref)), ["2-0", "3-0"]);
    assert_eq!([rig.ask("HGET @losses pending"), rig.room()], ["1", "3-0 turn"]);
}

#[test]
fn an_entry_ahead_of_a_cursor_is_left_to_the_cursors_owner() {
    let rig = Rig::with_entries(3);
    rig.ask("HSET {s}:cursors g 1-0; ZADD @retry 1 2-0");
    rig.pack("@records", "2-0", "0,''");
    assert_eq!([1, 2, 3, 4].map(|n| rig.cancel(n)), ["none", "2-0 false", "3-0 false", "none"]);
    rig.ask("HSET @cancelled 1-0 1 replay:9-0 1");
    assert_eq!(rig.write_cancelled_letters(&[]), ["", "2-0 3-0"]);
    assert_eq!(rig.sorted("HKEYS @cancelled"), "2-0 3-0");
}
