use std::time::{Duration, UNIX_EPOCH};

use super::prelude::*;
use crate::codec::{Action, Message, When};
use crate::store::schedule::ScheduleStore;

impl Rig {
    fn schedule(&self) -> ScheduleStore {
        ScheduleStore::new(&self.store, "s")
    }

    /// Returns whether a message was cancelled.
    fn change(&self, action: Action) -> bool {
        self.go(async { self.schedule().change(&action).await.map_err(|(error, _)| error) })
    }
}

/// The message has its key as its one value.
pub(super) fn scheduled(key: &str, when: impl Into<When>) -> Action {
    Action::Schedule { key: key.into(), when: when.into(), message: Message::new().field("o", key) }
}

#[test]
fn a_message_is_moved_once_it_is_due_or_asked_for() {
    let rig = Rig::empty();
    for action in [scheduled("now", NOW), scheduled("past", UNIX_EPOCH), scheduled("a", HOUR), scheduled("b", HOUR)] {
        rig.change(action);
    }
    let (moved, wait) = rig.go(rig.schedule().move_due(false));
    assert_eq!((moved, rig.texts("s")), (2, vec!["now".into(), "past".into()]));
    assert!(wait > Some(HOUR / 2));
    assert_eq!(["b", "b", "none"].map(|key| rig.go(rig.schedule().send_now(key))), [true, false, false]);
    assert_eq!(rig.go(rig.schedule().move_due(true)), (1, None));
    assert_eq!([rig.texts("s").join(" "), rig.ask("KEYS {s}:sched*")], ["now past b a", ""]);
}

#[test]
fn a_message_with_no_delay_is_due_within_the_same_millisecond() {
    let rig = Rig::empty();
    for _ in 0..200 {
        rig.change(scheduled("k", NOW));
        let (now, due, _) = rig.go(rig.schedule().read("k")).unwrap();
        assert!(due <= now);
    }
}

#[test]
fn a_poll_tells_whether_a_message_is_due_soon() {
    let rig = Rig::empty();
    let look = || Some(rig.go(rig.poll(None))).map(|it| (it.has_scheduled_messages, it.is_message_due_soon));
    let after = |action| (rig.change(action), look());
    let [nothing, later, due_soon] = [(false, false), (true, false), (true, true)].map(Some);
    let cancel = || Action::Cancel { key: "k".into() };
    assert_eq!(after(scheduled("k", HOUR)), (false, later));
    assert_eq!(after(scheduled("k", Duration::from_millis(500))), (false, due_soon));
    assert_eq!(after(scheduled("k", HOUR)), (false, later));
    assert_eq!([cancel(), cancel()].map(after), [(true, nothing), (false, nothing)]);
    rig.ask("ZADD {s}:scheduled 1 late; SET {s}:scheduled=quiet 1");
    assert_eq!(after(cancel()), (false, due_soon));
}

#[test]
fn a_message_stays_scheduled_and_is_not_added_unless_both_steps_can_be_made() {
    for (obstacle, problem) in [("SET s x", "WRONGTYPE"), ("ACL SETUSER default -hdel", "")] {
        let rig = Rig::empty();
        rig.change(scheduled("k", NOW));
        rig.ask(obstacle);
        assert!(rig.refusal(rig.schedule().move_due(false)).contains(problem));
        assert_eq!(rig.ask("ZRANGE {s}:scheduled 0 -1"), "k");
        assert_ne!(rig.ask("TYPE s"), "stream");
    }
}

#[test]
fn a_due_time_without_a_message_holds_up_no_other() {
    let rig = Rig::empty();
    rig.ask("ZADD {s}:scheduled 1 orphan");
    rig.change(scheduled("k", NOW));
    rig.go(rig.schedule().move_due(false));
    assert_eq!([rig.texts("s").join(" "), rig.ask("ZCARD {s}:scheduled")], ["k", "0"]);
}

#[test]
fn one_move_takes_only_a_page_of_bytes() {
    let rig = Rig::empty();
    for key in ["a", "b"] {
        let message = Message::new().field("o", vec![b'x'; SCRIPT_BYTES]);
        rig.change(Action::Schedule { key: key.into(), when: NOW.into(), message });
    }
    assert_eq!(rig.go(rig.schedule().move_due(false)), (1, Some(NOW)));
}

#[test]
fn only_messages_that_were_due_some_seconds_ago_are_overdue() {
    let rig = Rig::empty();
    rig.change(scheduled("later", HOUR));
    rig.change(scheduled("now", NOW));
    rig.ask("ZADD {s}:scheduled 1 late 2 as-late");
    let facts = rig.go(rig.schedule().inspect());
    assert_eq!((facts.scheduled, facts.overdue), (4, 2));
}

#[cfg(feature = "cron")]
#[test]
fn a_tick_is_added_only_by_the_process_that_knows_how_far_the_cron_has_come() {
    let rig = Rig::empty();
    let tick = |earlier, reached, tick| {
        let record = crate::store::schedule::CronRecord { last: Some(reached), next: Some(9), ..Default::default() };
        rig.go(rig.schedule().tick(earlier, &record, tick))
    };
    assert_eq!([tick(None, 1, None), tick(None, 1, None)], [true, false]);
    assert_eq!([tick(Some(1), 2, Some((2, 0))), tick(Some(1), 2, Some((2, 0)))], [true, false]);
    assert_eq!([rig.ask("XLEN s"), rig.ask("HMGET {s}:scheduled=cron last next")], ["1", "2 9"]);
}

#[test]
fn an_operator_fires_a_cron_only_once_within_the_gap() {
    let rig = Rig::empty();
    assert_eq!([HOUR, HOUR, NOW].map(|gap| rig.go(rig.schedule().fire(gap)).is_some()), [true, false, true]);
}
