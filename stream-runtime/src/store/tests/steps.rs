use super::prelude::*;
use super::staging::{outputs, run};
use crate::codec::{Action, ChildOutcome, Outputs};
use crate::entry::{DeadLetter, DeadReason, EntryId};
use crate::store::admin::LetterAction;

const NOTHING_LEFT: &str = "EXISTS @progress @dead_progress @steps @tallies @signals @arrivals";

pub(super) fn record(n: u64, position: usize, stored: &str) -> StepRecord {
    let (idempotency_key, effects) = (format!("i:{n}").into(), StepEffects::default());
    StepRecord { entry_ref: entry_ref(n), lease: LEASE, idempotency_key, position, stored: stored.into(), effects }
}

fn fan_out(position: usize, token: &str, children: u64) -> StepRecord {
    let effects = StepEffects { tally: Some((token.into(), children)), ..StepEffects::default() };
    StepRecord { effects, ..record(1, position, "fan-out") }
}

fn signal(key: &str, name: &str, json: &str) -> Action {
    Action::Signal { group: "g".into(), key: key.into(), name: name.into(), json: json.into() }
}

impl Rig {
    /// With two entries. The first holds its idempotency key, and has one record.
    fn with_steps() -> Self {
        let rig = Self::holding(2);
        rig.ask("HSET @holders @dedupe=i%3A1 1-0");
        rig.append([record(1, 1, "first")]);
        rig
    }

    pub(super) fn append(&self, records: impl IntoIterator<Item = StepRecord>) -> Vec<bool> {
        self.go(self.record_steps(&Vec::from_iter(records), false)).0
    }

    fn steps(&self, entry: EntryRef) -> String {
        String::from_utf8(self.go(self.load_steps(entry, None)).records.join(&b' ')).unwrap()
    }

    fn signal(&self, key: &str, name: &str, json: &str) {
        self.tokio.block_on(self.store.signal("s", "g", &signal(key, name, json))).unwrap();
    }

    fn signal_value(&self, name: &str) -> Option<String> {
        self.go(self.find_signal("i:1", name)).json.map(|json| String::from_utf8(json.into()).unwrap())
    }

    /// As the outputs of a new entry's run.
    fn report(&self, reports: &[(&str, u32, ChildOutcome)]) {
        let report = |&(token, index, outcome): &(&str, _, _)| {
            ("s".to_owned(), Action::Report { group: "g".into(), token: token.into(), index, outcome })
        };
        let (reports, child) = (
            Outputs { messages: reports.iter().map(report).collect(), bytes: 0 },
            3 + self.ask("XLEN s").parse::<u64>().unwrap(),
        );
        let answer = self.go(self.complete_with_outputs(&run(&[self.read(child)], &reports), OutputRules::default()));
        assert_eq!(answer, (vec![RunStatus::Counts], false));
    }

    /// Writes the first entry's dead letter, and returns the id of that.
    fn bury(&self, reason: DeadReason) -> EntryId {
        let (entry, letter) = (
            Completion { entry_ref: entry_ref(1), idempotency_key: None },
            DeadLetter { reason: Some(reason), ..letter(1) },
        );
        assert!(self.go(self.dead_letter(entry, (LEASE, LastCopy::default()), &letter, false)));
        self.firsts("XRANGE @dead - +").parse().unwrap()
    }
}

#[test]
fn loading_steps_says_whether_the_lease_still_holds() {
    let rig = Rig::with_every_lease_status();
    let is_ours = |n, lease| rig.go(rig.load_steps(entry_ref(n), Some(lease))).is_ours;
    assert_eq!(Vec::from_iter((1..=7).filter(|n| is_ours(*n, LEASE))), [1, 5]);

    rig.go(rig.wait(&[waiting(1, NOW)]));
    assert_eq!(rig.take(TERMS, 9), "1-0 2");
    let lease = |deliveries| Lease { deliveries, ..Lease::FROM_ROOM };
    assert_eq!([LEASE, lease(1), lease(2)].map(|lease| is_ours(1, lease)), [false, false, true]);
    assert!(!rig.go(rig.consumer("b").load_steps(entry_ref(1), Some(lease(2)))).is_ours);

    rig.finish(&[1]);
    assert!(!is_ours(1, lease(2)));
}

#[test]
fn only_the_holder_appends_a_record_and_only_the_next_one() {
    let rig = Rig::with_every_lease_status();
    assert_eq!(rig.append((1..=7).map(|n| record(n, 1, "first"))), [true, false, false, false, true, false, false]);
    let more = [record(1, 1, "again"), record(1, 2, "second"), record(1, 4, "early"), record(5, 3, "early")];
    assert_eq!(rig.append(more), [true, true, false, false]);
    assert_eq!([1, 2, 5].map(|n| rig.steps(entry_ref(n))), ["first second", "", "first"]);

    rig.go(rig.wait(&[waiting(1, NOW)]));
    rig.take(TERMS, 9);
    let from_room =
        |deliveries, role| StepRecord { lease: Lease { deliveries, role, ..LEASE }, ..record(1, 3, "third") };
    let leases = [from_room(1, ConsumerRole::Recovery), from_room(2, ConsumerRole::Reader)];
    assert_eq!(rig.append(leases.into_iter().chain([from_room(2, ConsumerRole::Recovery)])), [false, false, true]);
    let of_a_replay = StepRecord { entry_ref: replayed(5), ..record(5, 1, "") };
    assert_eq!(rig.append([of_a_replay, record(5, 2, "second")]), [false, true]);
    assert!(!rig.go(rig.load_steps(replayed(5), Some(LEASE))).is_ours);
}

#[test]
fn a_steps_outputs_are_added_once_and_a_page_of_children_is_emptied_once_it_is_sent() {
    let rig = Rig::holding(2);
    let sending = |n| {
        let effects = StepEffects { outputs: outputs([("t", "child".into())]), sent_page: 1, tally: None };
        StepRecord { effects, ..record(n, 2, "sent") }
    };
    assert_eq!(rig.append([record(1, 1, "page"), sending(1), sending(1), sending(2)]), [true, true, true, false]);
    assert_eq!([rig.steps(entry_ref(1)), rig.texts("t").join(" ")], [" sent", "child"]);
}

#[test]
fn records_are_loaded_whole_in_several_pages_and_a_missing_one_is_empty() {
    let (rig, large) = (Rig::holding(1), "r".repeat(SCRIPT_BYTES / 8));
    rig.append((1..=9).map(|position| record(1, position, &large)));
    assert_eq!(rig.steps(entry_ref(1)), [&*large; 9].join(" "));
    rig.ask("DEL @steps");
    assert_eq!(rig.steps(entry_ref(1)), " ".repeat(8));
}

#[test]
fn the_first_signal_of_a_name_stays_and_wakes_an_entry_that_waits_for_one() {
    for (cause, is_woken) in [(WaitCause::Signal, true), (WaitCause::Children, true), (WaitCause::Sleep, false)] {
        let rig = Rig::with_steps();
        rig.go(rig.wait(&[waiting_for(cause, 1, HOUR)]));
        assert_eq!(rig.signal_value("paid"), None);
        [("paid", "1"), ("paid", "2"), ("sent", "3")]
            .into_iter()
            .for_each(|(name, json)| rig.signal("i:1", name, json));
        assert_eq!(
            ["paid", "sent", "lost"].map(|name| rig.signal_value(name)),
            [Some("1".into()), Some("3".into()), None]
        );
        assert_eq!(rig.take(TERMS, 9), if is_woken { "1-0 1" } else { "" });
    }
}

#[test]
fn a_signal_lets_no_entry_overtake_and_needs_no_entry_to_be_there() {
    let rig = Rig::with_steps();
    rig.go(rig.wait(&[waiting_for(WaitCause::Signal, 1, HOUR)]));
    rig.ask(&format!("ZADD @retry {} 1-0", 5_u64 << 43));
    ["i:1", "nobody"].into_iter().for_each(|key| rig.signal(key, "paid", "1"));
    assert_eq!([rig.room(), rig.sorted("HKEYS @signals")], ["1-0 behind", "i%3A1 nobody"]);
    rig.ask("HSET @holders @dedupe=new 2-0");
    rig.signal("new", "paid", "1");
    assert_eq!(rig.ask("HKEYS @progress"), "1-0", "an entry without steps has not looked for it yet");
    rig.ask("SET {s}:partitions 4");
    assert!(rig.tokio.block_on(rig.store.signal("s", "g", &signal("late", "paid", "1"))).is_err());
    assert_eq!(rig.ask("HEXISTS @signals late"), "0");
}

#[test]
fn a_signal_for_a_running_entry_ends_its_next_wait_unless_it_has_loaded_its_steps_since() {
    for (cause, loader, is_due) in [
        (WaitCause::Signal, None, true),
        (WaitCause::Children, None, true),
        (WaitCause::Sleep, None, false),
        (WaitCause::Signal, Some(LEASE), false),
        (WaitCause::Signal, Some(Lease::FROM_ROOM), true),
    ] {
        let rig = Rig::with_steps();
        rig.signal("i:1", "paid", "1");
        rig.go(rig.load_steps(entry_ref(1), loader));
        rig.go(rig.wait(&[waiting_for(cause, 1, HOUR)]));
        assert_eq!(rig.take(TERMS, 9), if is_due { "1-0 1" } else { "" }, "{cause:?} {loader:?}");
    }
}

#[test]
fn each_child_counts_once_and_the_last_wakes_its_parent() {
    use ChildOutcome::{Cancelled, Dead, Succeeded};
    let rig = Rig::with_steps();
    rig.append([fan_out(2, "token", 4), fan_out(3, "other", 1)]);
    rig.go(rig.wait(&[waiting_for(WaitCause::Children, 1, HOUR)]));
    for (reports, tally, taken) in [
        (&[("token", 0, Succeeded), ("token", 0, Dead), ("gone", 0, Dead)][..], (1, 0, 1), ""),
        (&[("token", 600, Dead), ("token", 600, Dead), ("token", 0, Succeeded)], (1, 1, 2), ""),
        (&[("token", 1, Dead), ("token", 1, Succeeded), ("token", 600, Cancelled)], (2, 1, 3), ""),
        (&[("token", 2, Cancelled)], (2, 1, 4), "1-0 1"),
    ] {
        rig.report(reports);
        let it = rig.go(rig.read_tally("token"));
        assert_eq!(((it.succeeded, it.dead, it.settled), &*rig.take(TERMS, 9)), (tally, taken));
    }
    rig.report(&[("token", 2, Succeeded)]);
    assert_eq!([rig.ask("HKEYS @progress"), rig.sorted("HKEYS @tallies")], ["1-0", "other token token:0 token:1"]);
    let gone = rig.go(rig.read_tally("gone"));
    assert_eq!((gone.succeeded, gone.dead, gone.settled), (0, 0, 0));
}

#[test]
fn a_success_takes_all_that_its_steps_have_left_with_it() {
    let rig = Rig::with_steps();
    rig.append([fan_out(2, "token", 601), fan_out(3, "other", 1), record(1, 4, "last")]);
    rig.report(&[("token", 600, ChildOutcome::Dead), ("other", 0, ChildOutcome::Dead)]);
    rig.signal("i:1", "paid", "1");
    rig.finish(&[1, 2]);
    assert_eq!(rig.ask(NOTHING_LEFT), "0");
}

#[test]
fn a_dead_letter_keeps_its_steps_until_it_is_replayed_or_purged() {
    for (action, steps, left) in
        [(LetterAction::Replay, 3, "3"), (LetterAction::Purge, 0, "0"), (LetterAction::Count, 0, "3")]
    {
        let rig = Rig::with_steps();
        rig.append([fan_out(2, "token", 1)]);
        let dead = rig.bury(DeadReason::Policy);
        assert_eq!([rig.ask("EXISTS @progress @holders @signals"), rig.ask("HLEN @dead_progress")], ["0", "1"]);
        assert!(rig.ask("XRANGE @dead - +").contains(" i:1 "), "the letter has the idempotency key");
        rig.go(rig.remove_letters(&[dead], action, false));
        let replay = EntryRef { replay: true, id: dead };
        assert_eq!((rig.go(rig.load_steps(replay, None)).records.len(), &*rig.ask(NOTHING_LEFT)), (steps, left));
        if action == LetterAction::Replay {
            assert_eq!(rig.unpack("@tallies", "token")[0], replay.to_string());
        }
    }
}

#[test]
fn cancelling_a_parent_stops_its_children_and_leaves_a_key_that_another_entry_holds() {
    let rig = Rig::with_steps();
    rig.append([fan_out(2, "token", 1)]);
    rig.ask("HSET @holders @dedupe=i%3A1 2-0; DEL @tallies");
    let dead = rig.bury(DeadReason::Cancelled);
    assert_eq!([rig.ask("HKEYS @signals"), rig.ask("HVALS @holders")], [":token", "2-0"]);
    assert_eq!(
        (rig.go(rig.remove_letters(&[dead], LetterAction::Replay, false)).taken, &*rig.ask("EXISTS @tallies")),
        (1, "0")
    );
}

#[test]
fn tidying_forgets_the_steps_and_signals_that_nothing_will_come_for() {
    let rig = Rig::with_steps();
    (3..60).for_each(|n| _ = rig.append([record(rig.read(n), 1, "settled by hand")]));
    rig.ask(&format!("XACK s g {}", String::from_iter((3..60).map(|n| format!("{n} ")))));
    rig.go(rig.forget_steps());
    assert_eq!(rig.ask("HKEYS @progress"), "1-0");

    ["i:1", "old", "new"].into_iter().for_each(|key| rig.signal(key, "paid", "1"));
    rig.ask(&format!("ZADD @arrivals 1 i%3A1 1 old {}", String::from_iter((0..300).map(|n| format!("1 {n} ")))));
    rig.ask("HSET @progress !3-0 1");
    rig.go(rig.forget_steps());
    assert_eq!([rig.sorted("HKEYS @progress"), rig.sorted("ZRANGE @arrivals 0 -1")], ["!1-0 1-0", "i%3A1 new"]);
    assert_eq!(rig.sorted("HKEYS @signals"), "i%3A1 new");

    rig.bury(DeadReason::Policy);
    for (step, left) in [("PING", "2"), ("DEL @dead", "0")] {
        rig.ask(step);
        rig.go(rig.forget_steps());
        assert_eq!(rig.ask("EXISTS @dead_progress @steps"), left);
    }
}

#[test]
fn an_entry_with_steps_only_holds_its_key_and_is_told_that_it_has_steps() {
    let rig = Rig::with_steps();
    let (store, keys) =
        (rig.on_terms(Terms { dedupe: Some(NOW), ..TERMS }), [(entry_ref(1), "i:1"), (entry_ref(2), "j")]);
    rig.ask("ZADD @successes 9e12 j");
    assert!(rig.go(store.check_duplicates(&keys)) == [DedupeCheck::HasSteps, DedupeCheck::New]);
    rig.go(store.complete(&[Completion { entry_ref: entry_ref(1), idempotency_key: Some("i:1") }]));
    assert_eq!([rig.ask("ZRANGE @successes 0 -1"), rig.ask("HVALS @holders")], ["j", "2-0"]);
}
