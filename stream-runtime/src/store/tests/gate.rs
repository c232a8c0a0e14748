use std::time::Duration;

use super::prelude::*;
use crate::store::gate::BreakerStep::{self, *};
use crate::store::gate::SlotRequest;
use crate::store::gate::{BreakerAnswer, EntriesLeft, Reservation};

const FAR_OFF: u64 = 99_999_999_999_999;

/// Makes one step as the consumer `a`, on a breaker that `b` has opened and that has these fields too. Returns the
/// answer's name, and the holder and the gap afterwards.
fn step(rig: &Rig, fields: &str, step: BreakerStep) -> String {
    rig.ask(&format!("DEL @breaker; HSET @breaker opener b gap 4000 next 0 holder - until 0 {fields}"));
    let answer = format!("{:?}", rig.go(rig.step_breaker(step, HOUR, 5)));
    format!("{} {}", answer.split(' ').next().unwrap(), rig.ask("HMGET @breaker holder gap")).trim().to_owned()
}

#[test]
fn a_closed_breaker_changes_only_when_it_is_opened() {
    let rig = Rig::empty();
    for step in [Look, Close, AskWithUntried, AskWithOnlyTriedLeft, Renew, Failed, Release] {
        assert_eq!(rig.go(rig.step_breaker(step, HOUR, 5)), BreakerAnswer::Closed);
    }
    assert_eq!(rig.ask("EXISTS @breaker"), "0");
    // The second call is as if the reply to the first was lost.
    assert_eq!([Open; 2].map(|step| rig.go(rig.step_breaker(step, HOUR, 5))), [BreakerAnswer::OpenedByUs; 2]);
    assert!(matches!(rig.go(rig.step_breaker(Look, HOUR, 5)), BreakerAnswer::Open { .. }));
}

#[test]
fn an_open_breaker_grants_one_trial_when_it_is_due_and_only_its_holder_can_end_it() {
    let rig = Rig::empty();
    let until = rig.now() + 600_000;
    let (ours, theirs) = (&*format!("holder a until {until}"), &*format!("holder b until {until}"));
    let not_due = &*format!("next {}", rig.now() + 25_000);
    for (fields, asked, expected) in [
        ("", Open, "Open - 4000"),
        ("", Look, "Open - 4000"),
        ("", Close, "Closed"),
        ("", AskWithUntried, "Granted a 4000"),
        ("", AskWithTried, "Granted a 4000"),
        ("holder b until 1", AskWithUntried, "Granted a 4000"),
        (ours, AskWithUntried, "Granted a 4000"),
        (theirs, AskWithUntried, "Open b 4000"),
        (not_due, AskWithUntried, "Open - 4000"),
        (not_due, AskWithTried, "Open - 4000"),
        (not_due, AskWithOnlyTriedLeft, "Granted a 4000"),
        (theirs, AskWithOnlyTriedLeft, "Open b 4000"),
        (ours, Look, "Open a 4000"),
        (ours, Renew, "Granted a 4000"),
        (theirs, Renew, "Open b 4000"),
        (ours, Failed, "Open  8000"),
        (theirs, Failed, "Open b 4000"),
        (ours, Release, "Open  4000"),
        (theirs, Release, "Open b 4000"),
    ] {
        assert_eq!(step(&rig, fields, asked), expected, "{asked:?} with {fields}");
    }
}

#[test]
fn a_trial_that_has_just_fallen_due_waits_for_an_entry_that_has_not_been_tried() {
    let rig = Rig::empty();
    assert_eq!(step(&rig, &format!("next {}", rig.now()), AskWithTried), "Skip - 4000");
    assert_eq!(step(&rig, &format!("next {}", rig.now()), AskWithUntried), "Granted a 4000");
}

#[test]
fn a_breaker_knows_whether_any_entry_that_could_run_is_still_untried() {
    const BOTH_TRIED: &str = "ZADD @tried 0 1-0 0 2-0";
    const REPLAYS: &str = "ZADD @retry 9000000000000 replay:3-0";
    const WAITS: &str = "XCLAIM s g _waiting 0 2";
    for (commands, expected) in [
        ("DEL s".to_owned(), EntriesLeft::None),
        ("XACK s g 1 2".to_owned(), EntriesLeft::None),
        ("XACK s g 1 2; XADD s 3 f v".to_owned(), EntriesLeft::Untried),
        (format!("XACK s g 1 2; {REPLAYS}"), EntriesLeft::Untried),
        ("ZADD @tried 0 1-0".to_owned(), EntriesLeft::Untried),
        ("ZADD @tried 0 1-0 0 9-0".to_owned(), EntriesLeft::Untried),
        (BOTH_TRIED.to_owned(), EntriesLeft::OnlyTried),
        (format!("XACK s g 1 2; {REPLAYS}; ZADD @tried 0 replay:3-0"), EntriesLeft::OnlyTried),
        (format!("{BOTH_TRIED} 0 replay:3-0; {REPLAYS}"), EntriesLeft::OnlyTried),
        (format!("{WAITS}; ZADD @tried 0 1-0"), EntriesLeft::OnlyTried),
        (format!("{WAITS}; ZADD @tried 0 1-0; ZADD @retry 0 2-0"), EntriesLeft::Untried),
    ] {
        let rig = Rig::holding(2);
        rig.ask(&commands);
        assert_eq!(rig.go(rig.entries_left()), expected, "{commands}");
    }
}

#[test]
fn start_times_follow_one_another_and_none_is_reserved_too_far_off() {
    let (rig, interval) = (Rig::empty(), Duration::from_secs(4));
    let reserve =
        |most_wait| rig.go(rig.store.reserve("rate", Reservation { interval, count: 2, least_wait: NOW, most_wait }));
    let [first, refused, second] = [NOW, interval / 2, 3 * interval].map(reserve);
    assert_eq!([first, refused, second].map(|it| it.is_granted), [true, false, true]);
    assert_eq!(second.first - first.first, 2 * interval);
}

#[test]
fn a_throttle_is_extended_and_never_shortened() {
    let rig = Rig::empty();
    let throttle = |at_least| rig.go(rig.store.throttle("throttle", at_least));
    assert_eq!([NOW, HOUR].map(throttle), [NOW, HOUR]);
    assert!([Duration::from_secs(1), NOW].map(throttle).iter().all(|left| *left > HOUR / 2));
}

#[test]
fn the_reason_for_a_wait_is_shown_only_while_it_is_recent() {
    let rig = Rig::holding(0);
    rig.go(rig.record_wait("", "at_rate"));
    rig.go(rig.record_wait("", ""));
    let shown_at = |time| {
        rig.ask(&format!("HSET @gate time {time}"));
        rig.go(rig.inspect_gate()).wait_reason
    };
    assert_eq!([FAR_OFF, 1].map(shown_at), ["at_rate", ""]);
}

#[test]
fn times_from_before_the_clock_stepped_back_hold_nothing_up_for_longer_than_they_were_meant_to() {
    let rig = Rig::empty();
    for fields in [format!("next {FAR_OFF}"), format!("holder b until {FAR_OFF}")] {
        assert_eq!(step(&rig, &fields, AskWithUntried), "Granted a 4000");
    }
    rig.ask(&format!("HSET throttle until {FAR_OFF} length 3600000; HSET rate next {FAR_OFF}00"));
    assert_eq!(rig.go(rig.store.throttle("throttle", NOW)), HOUR);
    rig.ask(&format!("HSET throttle until {}", rig.now() + 600_000));
    assert_eq!(minutes(rig.go(rig.store.throttle("throttle", NOW))), 10);
    let reserved =
        rig.go(rig.store.reserve("rate", Reservation { interval: HOUR, count: 1, least_wait: NOW, most_wait: NOW }));
    assert_eq!(reserved.first - reserved.now, HOUR);
}

#[test]
fn processes_share_the_slots_of_their_group_and_get_only_those_that_the_others_have_given_up() {
    let rig = Rig::empty();
    let ask = |process, sequence, (held, wanted), connected_for| {
        rig.go(rig.share_slots((process, HOUR), 10, connected_for, SlotRequest { sequence, held, wanted }))
    };
    for (process, sequence, usage, granted) in [
        ("a", 5, (0, 20), 10),
        ("b", 1, (0, 3), 0),
        ("a", 4, (0, 1), 0),
        ("a", 6, (10, 20), 7),
        ("b", 2, (0, 3), 0),
        ("a", 7, (7, 20), 7),
        ("b", 5_000_000_000, (0, 3), 3),
        ("b", 1, (3, 2), 2),
        ("b", 2, (0, 0), 0),
    ] {
        assert_eq!(ask(process, sequence, usage, HOUR), granted, "{process} {sequence}");
    }
    assert_eq!(rig.ask("HKEYS @shares"), "a");
    rig.pack("@shares", "a", "1,3600000,1,10,10");
    assert_eq!([NOW, HOUR].map(|connected_for| ask("b", 3, (0, 9), connected_for)), [0, 9]);
    rig.pack("@shares", "a", "1,3600000,1,10,10");
    rig.go(rig.remove_stale_consumers());
    assert_eq!(rig.ask("HKEYS @shares"), "b");
}
