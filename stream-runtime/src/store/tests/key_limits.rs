use std::time::Duration;

use super::prelude::*;
use crate::limit::{Limit, Rate};

const ONE_AT_ONCE: KeyTerms = KeyTerms { concurrency: Some(1), ..NO_KEY_LIMITS };
const BREAKER: KeyTerms = KeyTerms { has_breaker: true, ..NO_KEY_LIMITS };
const DEBOUNCE: KeyTerms = KeyTerms { debounce: Some((HOUR, Duration::from_secs(7200))), ..NO_KEY_LIMITS };
const EXPIRE: KeyTerms = KeyTerms { expire: Some(HOUR), ..NO_KEY_LIMITS };
const DAY: u64 = 86_400_000;

/// So many in 40 hours, so that a start may be one hour early.
fn rate(runs: u32) -> KeyTerms {
    KeyTerms { rate: Some(Rate { runs, period: 40 * HOUR }), ..NO_KEY_LIMITS }
}

fn plain(keys: KeyTerms) -> Terms {
    Terms { keys, ..TERMS }
}

fn ordered(keys: KeyTerms) -> Terms {
    Terms { keys, ..ORDERED }
}

fn word(check: KeyCheck) -> String {
    match check {
        KeyCheck::Granted(Slot { is_trial: true, .. }) => "trial".into(),
        KeyCheck::Granted(Slot { has_rate, .. }) => if has_rate { "paced" } else { "runs" }.into(),
        KeyCheck::NoRoom(NOW) => "waits".into(),
        KeyCheck::NoRoom(wait) if minutes(wait) == 0 => format!("{wait:?}"),
        KeyCheck::NoRoom(wait) => format!("{}min", minutes(wait)),
        KeyCheck::Superseded => "superseded".into(),
        KeyCheck::Expired => "expired".into(),
    }
}

impl Rig {
    /// Asks for slots for entries that come straight from the stream.
    fn slots(&self, terms: Terms, entries: &[(u64, &str)]) -> String {
        self.slots_of(terms, &Vec::from_iter(entries.iter().map(|&(n, key)| (entry_ref(n), key))), true)
    }

    fn slots_of(&self, terms: Terms, entries: &[(EntryRef, &str)], are_new: bool) -> String {
        Vec::from_iter(self.go(self.on_terms(terms).take_slots(entries, are_new)).into_iter().map(word)).join(" ")
    }

    /// The entries that come from the room, each with its slot if it has one.
    fn turns(&self, keys: KeyTerms, most: usize) -> String {
        let due = self.go(self.on_terms(plain(keys)).take_due(PLENTY, HOUR, most, Choice::LongestDue, 0.5));
        let slot =
            |entry| due.slots.0.iter().find(|it| it.0 == entry).map_or(String::new(), |it| format!(" {}", word(it.2)));
        Vec::from_iter(due.taken.claimed.iter().map(|it| format!("{}{}", it.entry_ref, slot(it.entry_ref)))).join(", ")
    }

    fn minutes_until_due(&self, keys: KeyTerms) -> Option<u64> {
        self.go(self.on_terms(plain(keys)).take_due(PLENTY, HOUR, 9, Choice::LongestDue, 0.0)).next_due_in.map(minutes)
    }

    fn tell(&self, keys: KeyTerms, news: KeyNews) {
        self.go(self.on_terms(plain(keys)).tell_keys(&[(Lane::InTurns("k"), news)]));
    }

    fn limit(&self, limit: Limit) {
        self.go(self.set_key_limit("k", limit));
    }

    /// In the order of `load_keys()`.
    fn set_state(&self, values: &str) {
        self.pack("@key_states", "t1:k", values);
    }

    fn state(&self) -> Vec<String> {
        self.unpack("@key_states", "t1:k")
    }

    fn minutes_until(&self, time: &str) -> u64 {
        minutes(Duration::from_millis(time.parse::<u64>().unwrap().saturating_sub(self.now())))
    }

    /// Returns how many entries were superseded.
    fn debounce(&self, entry: WaitingEntry<'_>) -> u64 {
        let entry = WaitingEntry { lane: Some(Lane::InTurns("k")), debounced: Some("k"), ..entry };
        self.go(self.on_terms(plain(DEBOUNCE)).wait_and_supersede(&[entry])).1
    }

    fn why_keys_wait(&self) -> String {
        let row =
            |it: crate::store::admin::KeyCount| format!("{} {:?} {:?}", it.entries, it.reason, it.wait.map(minutes));
        Vec::from_iter(self.go(self.waiting_keys(9)).into_iter().map(row)).join(", ")
    }
}

fn held_back(n: u64) -> WaitingEntry<'static> {
    waiting_for(WaitCause::KeyLimit, n, NOW)
}

#[test]
fn a_key_has_as_many_slots_as_its_concurrency_and_asking_twice_takes_no_more() {
    for are_new in [true, false] {
        let (rig, terms) = (Rig::holding(5), plain(KeyTerms { concurrency: Some(2), ..NO_KEY_LIMITS }));
        rig.ask("CONFIG SET maxmemory 1");
        let entries = [(1, "k"), (2, "k"), (3, "k"), (4, "j"), (5, "k")].map(|(n, key)| (entry_ref(n), key));
        assert_eq!([(); 2].map(|()| rig.slots_of(terms, &entries, are_new)), ["runs runs waits runs waits"; 2]);
        rig.finish(&[1]);
        assert_eq!(rig.slots_of(terms, &entries[1..], are_new), "runs runs runs waits");
        rig.go(rig.wait(&[waiting(2, HOUR)]));
        rig.finish(&[3, 4]);
        assert_eq!(rig.ask("EXISTS @slots @key_states"), "0");
    }
}

#[test]
fn an_entry_whose_key_a_deploy_has_changed_gives_its_old_slot_back() {
    let (rig, terms) = (Rig::holding(3), plain(ONE_AT_ONCE));
    assert_eq!(rig.slots(terms, &[(1, "k")]), "runs");
    assert_eq!(rig.slots_of(terms, &[(entry_ref(1), "j")], false), "runs");
    assert_eq!(rig.slots(terms, &[(2, "k"), (3, "j")]), "runs waits");
}

#[test]
fn an_entry_takes_no_slot_before_an_earlier_one_that_waits_and_replays_come_last() {
    let (rig, terms) = (Rig::holding(5), plain(NO_KEY_LIMITS));
    rig.set_aside(&[(2, "k")]);
    assert_eq!(rig.slots(terms, &[(3, "k"), (1, "k"), (4, "j")]), "waits runs runs");
    assert_eq!(rig.slots_of(terms, &[(replayed(1), "k")], false), "waits");
    assert_eq!(rig.slots(ordered(NO_KEY_LIMITS), &[(3, "k")]), "runs", "its own lane keeps its order");
    rig.ask("ZADD @lanes 0 t1:rreplay:A2-A0");
    let entries = [(entry_ref(5), "r"), (replayed(1), "r"), (replayed(3), "r")];
    assert_eq!(rig.slots_of(terms, &entries, false), "runs runs waits");
}

#[test]
fn a_key_that_keeps_order_is_told_how_long_to_wait() {
    let rig = Rig::holding(4);
    assert_eq!(rig.slots(ordered(ONE_AT_ONCE), &[(1, "j"), (2, "j")]), "runs 1s");
    assert_eq!(rig.slots(ordered(rate(1)), &[(3, "k"), (4, "k")]), format!("paced {}min", 39 * 60));
    rig.go(rig.set_key_limit("j", Limit::new().concurrency(0)));
    assert_eq!(rig.slots(ordered(ONE_AT_ONCE), &[(1, "j")]), "10min");
    let (fresh, expiring) = (rig.read(rig.now()), ordered(KeyTerms { expire: Some(HOUR), ..rate(1) }));
    assert_eq!(rig.slots(expiring, &[(fresh, "k")]), "60min");
    assert_eq!(rig.slots_of(expiring, &[(replayed(1), "k")], false), format!("{}min", 39 * 60));
}

#[test]
fn a_rate_lets_a_burst_leave_and_parks_the_rest_until_the_next_start() {
    let rig = Rig::holding(5);
    rig.set_aside(&[1, 2, 3, 4, 5].map(|n| (n, "k")));
    assert_eq!(rig.turns(rate(80), 9), "1-0 paced, 2-0 paced, 3-0 paced");
    assert_eq!((rig.minutes_until_due(rate(80)), rig.room().matches("aside").count()), (Some(30), 2));
    assert_eq!(rig.why_keys_wait(), "2 AtRate Some(90)");
    assert_eq!(rig.turns(KeyTerms { concurrency: Some(1), ..rate(80) }, 9), "");
}

#[test]
fn a_start_is_reserved_only_under_a_rate_and_only_if_it_is_near() {
    let rig = Rig::empty();
    let reserve = |keys| rig.go(rig.on_terms(plain(keys)).reserve_key_start(Lane::InTurns("k")));
    assert_eq!((reserve(ONE_AT_ONCE), rig.ask("EXISTS @key_states")), (Some(NOW), "0".into()));
    assert_eq!([(); 4].map(|()| reserve(rate(40))), [Some(NOW), Some(NOW), None, None]);
    assert_eq!(rig.minutes_until(&rig.state()[3]), 120);
    rig.limit(Limit::new().rate(8, 80 * HOUR));
    assert_eq!([(); 2].map(|()| reserve(rate(40))), [Some(NOW), None], "the operator's rate has the longer burst");
}

#[test]
fn a_throttle_holds_its_key_back_even_with_a_slot_and_is_never_shortened() {
    let (rig, terms) = (Rig::holding(4), ordered(NO_KEY_LIMITS));
    assert_eq!(rig.slots(terms, &[(1, "k")]), "runs");
    [HOUR, NOW].into_iter().for_each(|time| rig.tell(NO_KEY_LIMITS, KeyNews::Throttled(time)));
    assert_eq!(rig.slots(terms, &[(1, "k"), (2, "k"), (3, "j")]), "60min 60min runs");
    rig.finish(&[1]);
    assert_eq!(rig.slots(terms, &[(2, "k")]), "60min");
    rig.set_aside(&[(4, "k")]);
    assert_eq!((rig.minutes_until_due(NO_KEY_LIMITS), rig.why_keys_wait()), (Some(60), "1 Throttled Some(60)".into()));
    rig.limit(Limit::new());
    assert_eq!((rig.turns(NO_KEY_LIMITS, 9), rig.ask("ZSCORE @key_times t1:k")), ("4-0 runs".into(), "0".into()));
}

#[test]
fn a_keys_breaker_waits_twice_as_long_after_each_failed_trial() {
    use KeyNews::{BreakerOpens, Throttled, TrialFailed, TrialSucceeded};
    let rig = Rig::empty();
    for (before, news, after, gap) in [
        ("false", BreakerOpens, "0", 1000),
        ("false", TrialFailed, "", 0),
        ("false", TrialSucceeded, "", 0),
        ("false", Throttled(NOW), "", 0),
        ("0", TrialFailed, "1", 2000),
        ("9", TrialFailed, "10", 30_000),
        ("3", BreakerOpens, "3", 0),
        ("3", Throttled(NOW), "3", 0),
        ("3", TrialSucceeded, "", 0),
    ] {
        rig.set_state(&format!("false,{before}"));
        let (earliest, (), latest) = (rig.now() + gap, rig.tell(BREAKER, news), rig.now() + gap);
        let (state, kept_until) = (rig.state(), rig.ask("ZSCORE @key_times t1:k"));
        assert!(state[1] == after && (earliest..=latest).contains(&state[0].parse().unwrap()), "{news:?} {state:?}");
        assert_eq!(rig.minutes_until(&kept_until) >= 15, !after.is_empty());
    }
}

#[test]
fn an_open_breaker_tries_one_entry_at_a_time_the_newest_or_a_random_one_and_its_closing_frees_the_lane() {
    for (failed_trials, tried) in [(0, "5-0 trial"), (1, "3-0 trial")] {
        let rig = Rig::holding(6);
        rig.set_aside(&[1, 2, 3, 4, 5].map(|n| (n, "k")));
        rig.set_state(&format!("{},{failed_trials}", rig.now() + DAY));
        assert_eq!([rig.turns(BREAKER, 9), rig.why_keys_wait()], ["", "5 BreakerOpen Some(1440)"]);
        rig.set_state(&format!("1,{failed_trials}"));
        rig.ask(&format!("ZADD @retry {} 1-0", (4_u64 << 43) + 1));
        assert_eq!([(); 2].map(|()| rig.turns(BREAKER, 9)), [tried, ""]);
        rig.tell(BREAKER, KeyNews::TrialSucceeded);
        assert_eq!(rig.turns(BREAKER, 9).matches("runs").count(), 4);
    }
}

#[test]
fn the_only_entry_of_a_key_is_its_trial_and_the_first_keeps_no_turn_when_another_is_tried() {
    let rig = Rig::holding(3);
    rig.set_state("1,0");
    rig.set_aside(&[(1, "k")]);
    assert_eq!([rig.turns(BREAKER, 9), rig.room()], ["1-0 trial", "1-0 leased"]);
    rig.finish(&[1]);
    rig.set_aside(&[(2, "k"), (3, "k")]);
    assert_eq!([rig.turns(BREAKER, 9), rig.room()], ["3-0 trial", "3-0 leased, 2-0 aside"]);
}

#[test]
fn what_other_settings_or_an_earlier_clock_have_left_holds_a_key_no_longer_than_ours_would() {
    for (state, keys, expected) in [
        ("LATER,3", NO_KEY_LIMITS, "runs"),
        ("LATER,3", BREAKER, "5760min"),
        ("false,false,LATER", rate(1), "2340min"),
        ("false,false,false,LATER", rate(1), "2340min"),
        ("false,false,false,false,'1-0',LATER", NO_KEY_LIMITS, "runs"),
    ] {
        let rig = Rig::holding(2);
        rig.set_state(&state.replace("LATER", &(rig.now() + 4 * DAY).to_string()));
        assert_eq!(rig.slots(ordered(keys), &[(2, "k")]), expected, "{state}");
    }
    let rig = Rig::holding(1);
    rig.set_aside(&[(1, "k")]);
    rig.set_state(&format!("false,false,false,false,'1-0',{}", rig.now() + DAY));
    assert_eq!(rig.minutes_until_due(DEBOUNCE), Some(60));
}

#[test]
fn an_operators_limit_takes_the_place_of_the_handlers_and_is_listed_until_it_is_cleared() {
    let rig = Rig::holding(7);
    let listed =
        || Vec::from_iter(rig.go(rig.key_limits()).into_iter().map(|(key, it)| (key, it.concurrency, it.rate)));
    rig.limit(Limit::new().concurrency(0));
    assert_eq!(
        (rig.slots(plain(NO_KEY_LIMITS), &[(1, "k")]), listed()),
        ("waits".into(), vec![("k".into(), Some(0), None)])
    );
    rig.set_aside(&[1, 2, 3, 4, 5, 6, 7].map(|n| (n, "k")));
    assert_eq!([rig.turns(NO_KEY_LIMITS, 9), rig.why_keys_wait()], ["", "7 Paused None"]);
    rig.limit(Limit::new().concurrency(2));
    assert_eq!(rig.turns(KeyTerms { concurrency: Some(1), ..rate(4000) }, 9), "1-0 paced, 2-0 paced");
    rig.ask("DEL @key_states");
    assert_eq!(rig.why_keys_wait(), "5 AtConcurrency None");
    rig.limit(Limit::new().rate(40, 40 * HOUR));
    assert_eq!(listed(), [("k".into(), None, rate(40).rate)]);
    assert_eq!(rig.turns(KeyTerms { concurrency: Some(3), ..NO_KEY_LIMITS }, 9), "3-0 paced");
    rig.finish(&[1, 2, 3]);
    assert_eq!(rig.turns(NO_KEY_LIMITS, 9), "4-0 paced");
    rig.limit(Limit::new());
    assert_eq!((rig.turns(ONE_AT_ONCE, 9), listed()), (String::new(), vec![]));
}

#[test]
fn a_lane_is_parked_while_its_key_is_full_and_a_freed_slot_wakes_it() {
    let rig = Rig::holding(5);
    rig.set_aside(&[(1, "k"), (2, "k"), (3, "k"), (4, "j"), (5, "j")]);
    assert_eq!(rig.why_keys_wait(), "3 Turn None, 2 Turn None");
    assert_eq!(
        (rig.turns(ONE_AT_ONCE, 9), rig.minutes_until_due(ONE_AT_ONCE)),
        ("1-0 runs, 4-0 runs".into(), Some(10))
    );
    rig.finish(&[1, 4]);
    assert_eq!(rig.turns(ONE_AT_ONCE, 9), "2-0 runs, 5-0 runs");
    rig.finish(&[2]);
    assert_eq!(rig.turns(ONE_AT_ONCE, 9), "3-0 runs");
}

#[test]
fn an_entry_gets_a_slot_with_its_turn_only_if_its_key_has_some_limit() {
    for (keys, expected) in [
        (NO_KEY_LIMITS, "1-0"),
        (ONE_AT_ONCE, "1-0 runs"),
        (rate(1), "1-0 paced"),
        (BREAKER, "1-0 runs"),
        (DEBOUNCE, "1-0 runs"),
    ] {
        let rig = Rig::holding(1);
        rig.set_aside(&[(1, "k")]);
        assert_eq!(rig.turns(keys, 9), expected);
    }
}

#[test]
fn expired_entries_leave_their_lane_without_a_slot_however_full_their_key_is() {
    let (rig, keys) = (Rig::holding(4), KeyTerms { concurrency: Some(1), ..EXPIRE });
    let fresh = [0, 1].map(|later| rig.read(rig.now() + later));
    assert_eq!(rig.slots(plain(EXPIRE), &[(4, "j"), (fresh[0], "k")]), "expired runs");
    assert_eq!(rig.slots_of(plain(EXPIRE), &[(replayed(1), "j")], false), "runs");
    rig.set_aside(&[1, 2, 3, fresh[1]].map(|n| (n, "k")));
    assert_eq!([1, 9, 9].map(|most| rig.turns(keys, most)), ["1-0", "2-0, 3-0", ""]);
    rig.set_aside(&[(4, "j")]);
    assert_eq!(rig.turns(keys, 9), "4-0");
}

#[test]
fn only_the_newest_entry_of_a_debounced_key_waits_and_each_arrival_puts_its_run_off() {
    let rig = Rig::holding(5);
    assert_eq!(rig.slots(plain(DEBOUNCE), &[(2, "k")]), "waits");
    assert_eq!([2, 3, 1].map(|n| rig.debounce(held_back(n))), [0, 1, 1]);
    assert_eq!([rig.room(), rig.pending_list()], ["3-0 turn", "3-0 _waiting 1, 4-0 a 1, 5-0 a 1"]);
    assert_eq!(rig.slots(plain(DEBOUNCE), &[(2, "k"), (4, "k")]), "superseded waits");
    assert_eq!((rig.minutes_until_due(DEBOUNCE), rig.why_keys_wait()), (Some(60), "1 Debounce Some(60)".into()));

    rig.set_state(&format!("false,false,false,false,'3-0',1,{}", rig.now() - 90 * 60_000));
    assert_eq!(
        (rig.debounce(held_back(4)), rig.minutes_until(&rig.state()[5])),
        (1, 30),
        "its longest wait ends first"
    );
    rig.set_state("false,false,false,false,'4-0',1,1");
    assert_eq!([rig.turns(DEBOUNCE, 9), rig.state().join(",")], ["4-0 runs", ",,,,4-0,1,"]);
    assert_eq!(rig.debounce(held_back(5)), 0, "an entry that runs is not superseded");
    rig.set_state("false,false,false,false,'5-0',1,1");
    assert_eq!(rig.turns(DEBOUNCE, 9), "", "a debounced key has one run at a time");
}

#[test]
fn a_debounced_entry_that_waits_for_a_retry_is_superseded_but_does_not_put_itself_off() {
    let rig = Rig::holding(3);
    rig.set_state("false,false,false,false,'2-0',1");
    assert_eq!((rig.debounce(waiting(2, HOUR)), &*rig.state()[5]), (0, "1"));
    assert_eq!(rig.debounce(WaitingEntry::held(entry_ref(1), LEASE, None)), 0, "one that stays ours is running");
    rig.replay(1);
    rig.take(TERMS, 1);
    assert_eq!(rig.debounce(WaitingEntry { entry_ref: replayed(1), lease: Lease::FROM_ROOM, ..waiting(1, HOUR) }), 0);
    assert_eq!(rig.debounce(held_back(3)), 1);
    assert_eq!(rig.slots_of(plain(DEBOUNCE), &[(replayed(1), "j")], false), "runs");
}

#[test]
fn a_key_is_forgotten_once_it_has_come_to_rest_and_no_earlier_entry_can_still_come() {
    for (state, step, keys, is_kept) in [
        ("1", "PING", NO_KEY_LIMITS, false),
        ("LATER", "PING", NO_KEY_LIMITS, true),
        ("LATER", "XACK s g 2 3", NO_KEY_LIMITS, true),
        ("false,false,LATER", "PING", NO_KEY_LIMITS, true),
        ("1", "PING", DEBOUNCE, false),
        ("false,false,false,false,'2-0',1", "PING", NO_KEY_LIMITS, false),
        ("false,false,false,false,'2-0',1", "PING", DEBOUNCE, true),
        ("false,false,false,false,'2-0',1", "XACK s g 2", DEBOUNCE, false),
        ("false,false,false,false,'2-0',1", "XACK s g 2; ZADD @unlisted 0 A1-A0", DEBOUNCE, true),
        ("false,false,false,false,'2-0',1", "ZADD @unlisted 0 A9-A0", DEBOUNCE, true),
        ("false,false,false,false,'2-0',1", "XACK s g 2 3; ZADD @unlisted 0 A1-A0", DEBOUNCE, true),
        ("false,false,false,false,'2-0',1", "XACK s g 2 3; ZADD @key_times 9e12 t1:k", DEBOUNCE, false),
        ("1", "ZADD @key_times 9e12 t1:k", DEBOUNCE, true),
        ("1", "DEL @key_states", DEBOUNCE, false),
    ] {
        let rig = Rig::holding(3);
        rig.set_state(&state.replace("LATER", &(rig.now() + DAY).to_string()));
        rig.ask(&format!("XACK s g 1; ZADD @key_times 2 t1:k; {step}"));
        rig.go(rig.on_terms(plain(keys)).forget_keys());
        assert_eq!(rig.ask("EXISTS @key_states @key_times"), if is_kept { "2" } else { "0" }, "{state} {step}");
    }
}

#[test]
fn more_than_a_page_of_keys_is_forgotten_at_once() {
    let rig = Rig::holding(0);
    rig.ask(&format!("ZADD @key_times {}", String::from_iter((0..1001).map(|n| format!("1 t{n} ")))));
    rig.go(rig.forget_keys());
    assert_eq!(rig.ask("EXISTS @key_times"), "0");
}

#[test]
fn a_slot_is_freed_when_its_entry_has_lost_its_lease_behind_our_back() {
    let (rig, terms) = (Rig::holding(45), plain(NO_KEY_LIMITS));
    rig.go(rig.wait(&[WaitingEntry::held(entry_ref(2), LEASE, None), waiting(3, HOUR)]));
    rig.slots(terms, &[1, 2, 3, 4, 5].map(|n| (n, "k")));
    rig.slots_of(terms, &[(replayed(1), "k")], false);
    rig.ask("XACK s g 4; XCLAIM s g _waiting 0 5");
    rig.go(rig.forget_keys());
    assert_eq!(rig.sorted("HKEYS @slots"), "1-0 2-0 t1:k");
    rig.finish(&[1, 2]);
    rig.slots(terms, &Vec::from_iter((100..140).map(|n| (n, "k"))));
    rig.go(rig.forget_keys());
    assert_eq!(rig.ask("EXISTS @slots"), "0", "it goes on while its samples find any");
}

#[test]
fn parked_lanes_are_woken_once_when_a_deploy_changes_any_limit() {
    let rig = Rig::holding(1);
    rig.set_aside(&[(1, "k")]);
    let is_woken = |keys| {
        rig.ask(&format!("ZADD @retry {} 1-0", (4_u64 << 43) + rig.now() + DAY));
        rig.go(rig.on_terms(plain(keys)).unpark_after_deploy());
        rig.room() == "1-0 turn"
    };
    for keys in [ONE_AT_ONCE, rate(1), BREAKER, DEBOUNCE, EXPIRE] {
        assert_eq!([NO_KEY_LIMITS, keys, keys].map(is_woken), [true, true, false]);
    }
    rig.ask("DEL @info");
    assert_eq!((is_woken(BREAKER), rig.ask("EXISTS @info")), (true, "0".into()));
}

#[test]
fn a_deploy_wakes_more_than_a_page_of_parked_lanes() {
    let (rig, parked) = (Rig::holding(0), (4_u64 << 43) + 9);
    rig.ask(&format!("ZADD @retry {}", String::from_iter((1..=2001).map(|n| format!("{parked} {n}-0 ")))));
    rig.go(rig.unpark_after_deploy());
    assert_eq!([rig.ask(&format!("ZCOUNT @retry {parked} +inf")), rig.ask("HEXISTS @info key_limits")], ["0", "1"]);
}

#[test]
fn an_ordered_lane_is_parked_for_as_long_as_its_key_has_no_room_and_an_operator_wakes_it() {
    let rig = Rig::holding(3);
    let entry = |(n, cause, key)| WaitingEntry { lane: Some(Lane::InOrder(key)), ..waiting_for(cause, n, HOUR) };
    let entries = [(1, WaitCause::KeyLimit, "k"), (2, WaitCause::BehindKey, "k"), (3, WaitCause::Retry, "j")];
    rig.go(rig.on_terms(ORDERED).wait(&entries.map(entry)));
    assert_eq!([rig.room(), rig.why_keys_wait()], ["3-0 due, 1-0 aside, 2-0 behind", "2 Turn None, 1 Order None"]);
    rig.limit(Limit::new());
    assert_eq!([rig.take(ORDERED, 9), rig.take(ORDERED, 9)], ["1-0 1", ""]);
}

#[test]
fn each_of_many_keys_has_its_own_slots_and_states() {
    let (rig, names) = (Rig::holding(20), Vec::from_iter((0..10).map(|n| n.to_string())));
    let entries = |first: u64| Vec::from_iter((first..).zip(names.iter().map(String::as_str)));
    assert_eq!(rig.slots(plain(rate(1)), &entries(1)), ["paced"; 10].join(" "));
    rig.finish(&Vec::from_iter(1..=10));
    assert_eq!(rig.slots(plain(rate(1)), &entries(11)), ["waits"; 10].join(" "));
}

#[test]
fn a_new_entry_that_is_alone_in_its_key_gets_its_slot_without_a_look_at_any_state() {
    let rig = Rig::holding(2);
    rig.forbid("time");
    rig.ask("CONFIG RESETSTAT");
    assert_eq!(rig.slots(plain(ONE_AT_ONCE), &[(1, "k"), (2, "j")]), "runs runs");
    assert!(rig.ask("INFO commandstats").contains("cmdstat_hmget:calls=1,"));
}

#[test]
fn a_key_that_is_full_waits_for_a_slot_and_not_for_its_rate() {
    let rig = Rig::holding(2);
    assert_eq!(rig.slots(ordered(KeyTerms { concurrency: Some(1), ..rate(1) }), &[(1, "k"), (2, "k")]), "paced 1s");
}

#[test]
fn a_debounced_entry_that_waits_outside_its_lane_is_superseded_too() {
    let rig = Rig::holding(2);
    rig.go(rig.on_terms(plain(DEBOUNCE)).wait(&[WaitingEntry { debounced: Some("k"), ..waiting(1, HOUR) }]));
    assert_eq!([rig.debounce(held_back(2)).to_string(), rig.ask("EXISTS @slots")], ["1", "0"]);
}

#[test]
fn an_entry_that_stays_ours_in_the_room_keeps_its_slot_and_a_full_key_gets_no_turn_beside_another() {
    let rig = Rig::holding(4);
    rig.slots(plain(ONE_AT_ONCE), &[(1, "k")]);
    rig.go(rig.wait(&[WaitingEntry::held(entry_ref(1), LEASE, None)]));
    rig.set_aside(&[(2, "k"), (3, "j"), (4, "j")]);
    rig.ask(&format!("ZADD @retry {} 4-0", (3_u64 << 43) + 9));
    assert_eq!(rig.turns(ONE_AT_ONCE, 9), "3-0 runs", "two turns in one lane are one");
}

#[test]
fn an_entry_whose_lane_was_evicted_still_has_its_trial() {
    let rig = Rig::holding(1);
    rig.set_aside(&[(1, "k")]);
    rig.set_state("1,0");
    rig.ask("DEL @lanes");
    assert_eq!(rig.turns(BREAKER, 9), "1-0 trial");
}
