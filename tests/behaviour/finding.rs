//! An operator finds an entry, corrects a letter, and asks for the backlog.

use stream_runtime::admin::EntryState::{self, Dead, Done, DoneOrDead, Lost, Unread, Waiting};
use stream_runtime::admin::Found;
use stream_runtime_suite::web::{ask, get};

use crate::dashboard::{OF, serve};
use crate::prelude::*;
use crate::streamctl::at;

pub fn find(rig: &Rig, filter: Filter) -> Found {
    block_on(rig.admin().find("orders", &filter)).unwrap()
}

fn states(rig: &Rig, n: u64) -> Vec<EntryState> {
    let found = find(rig, Filter::all().field("n", n.to_string()));
    found.matches.iter().flat_map(|it| &it.fates).map(|fate| fate.state).collect()
}

#[test]
fn each_match_has_its_state_in_every_group_also_once_only_a_copy_or_a_letter_holds_it() {
    let rig = Rig::start();
    rig.run("XGROUP CREATE orders zeta 0 MKSTREAM");
    let _worker = rig.worker("a", |options| options.retry(Fixed::new(HOUR)));
    let gate = format!("n 4 gate {}", rig.gate("never"));
    _ = ["n 1", "n 2 fail 1", "n 3 fail 1 how permanent", &gate, "n 11"].map(|fields| rig.add(fields));
    let expected = [[Done, Unread], [Waiting, Unread], [Dead, Unread], [EntryState::Running, Unread]];
    until("each is in its state", || [1, 2, 3, 4].map(|n| states(&rig, n)) == expected);
    assert_has(
        at(&rig.server.url(), "find orders --field n=2"),
        &["workers: waiting for a retry, due in", "declined", "zeta: unread"],
    );

    rig.run("XTRIM orders MAXLEN 0");
    assert_eq!([1, 2, 3].map(|n| states(&rig, n)), [vec![], vec![Waiting, Lost], vec![Dead, Lost]]);
    assert_has(
        at(&rig.server.url(), "find orders --field n=3"),
        &["no longer in the stream", "permanent: card expired"],
    );
    assert_has(at(&rig.server.url(), "find orders --field n=1"), &["Nothing matches", "[exit 1]"]);
    block_on(rig.group().pause()).unwrap();
    until("the worker knows", || _worker.status().gate == GateState::Paused);
    block_on(rig.group().replay(&Filter::all(), drop)).unwrap();
    assert_eq!(states(&rig, 3), [Waiting, Lost]);
}

#[test]
fn a_cursor_is_done_with_what_lies_behind_it_and_waits_at_its_failure() {
    let rig = Rig::start();
    _ = ["n 1", "n 2 fail 1", "n 3"].map(|fields| rig.add(fields));
    let _worker = rig.worker("a", |options| options.cursor("workers").retry(Fixed::new(HOUR)));
    until("it waits", || [1, 2, 3].map(|n| states(&rig, n)) == [[Done], [Waiting], [Unread]]);
}

#[test]
fn entries_are_found_by_every_condition_and_by_text_as_pages_show_it() {
    let rig = Rig::start();
    rig.run("XADD orders 1000-0 order ORD-1 n 1");
    let json = r#"{"id":17,"customer":{"email":"a@example.com"}}"#;
    let id = rig.add(&format!("order ORD-17 payload {json} _event_id e-17"));
    let all = Filter::all;
    for filter in [
        all().field("order", "ORD-17 "),
        all().field("id", "17"),
        all().field("customer.email", "a@example.com"),
        all().text("    \"email\": \"a@example.com\"\n"),
        all().text("order=ORD-17 payload={"),
        all().text("ord-17 "),
        all().event_id("e-17"),
        all().ids([id.parse().unwrap()]),
        all().newer_than(HOUR),
    ] {
        let ids = Vec::from_iter(find(&rig, filter.clone()).matches.iter().map(|it| it.entry.id().to_string()));
        assert_eq!(ids, [&*id], "{filter:?}");
    }
    assert!(find(&rig, all().field("id", "1")).matches.is_empty());
    let url = rig.server.url();
    assert_has(at(&url, "find orders --until 1970-01-02"), &["ORD-1 "]);
    assert_has(at(&url, "find orders --since 2h --json"), &["ORD-17", "\"truncated\":false"]);
    assert_has(at(&url, "find orders --since yesterday"), &["2026-01-31T09:00", "[exit 2]"]);
    assert_has(at(&url, "find orders --text ord --limit 1"), &["ORD-17", "There are more"]);
}

#[test]
fn a_long_search_goes_in_small_pages_and_one_that_is_stopped_calls_nothing_done() {
    let rig = Rig::start();
    rig.add_many(0..20_000, "");
    rig.run("XGROUP CREATE orders workers $");
    let mut search = block_on(rig.admin().begin_find("orders", &Filter::all().field("n", "19999"), 10)).unwrap();
    let mut step = || {
        let before = search.progress().seen;
        let goes_on = block_on(search.step()).unwrap();
        assert!(search.progress().seen - before <= 512);
        (goes_on, block_on(search.found()).unwrap().matches.first().map(|it| it.fates[0].state))
    };
    assert_eq!([step(), step()][1], (true, Some(DoneOrDead)));
    assert_eq!(std::iter::repeat_with(step).find(|(goes_on, _)| !goes_on), Some((false, Some(Done))));
    assert_eq!((search.progress().seen, search.progress().total), (20_000, 20_000));
}

#[test]
fn a_corrected_letter_runs_in_its_own_group_alone_with_its_own_id() {
    let rig = Rig::start();
    rig.run("XGROUP CREATE orders other 0 MKSTREAM");
    let (id, url) = (rig.add("n seven sleep soon"), rig.server.url());
    let _worker = rig.worker("a", same);
    until("it is dead", || rig.dead().len() == 1);
    let replay = |changes: &str| at(&url, &format!("dead replay orders workers {id} {changes}"));
    assert_has(replay("--unset slep"), &["\"slep\" is not in it", "[exit 2]"]);
    assert_has(replay("--set n=7 --unset sleep"), &["replayed: 1"]);
    rig.expect_once([7]);
    assert_eq!((&rig.journal.runs()[0].id, rig.count("XLEN orders"), rig.dead().len()), (&id, 1, 0));
}

#[test]
fn the_backlog_is_what_more_workers_could_run_now() {
    let rig = Rig::start();
    let backlog = || at(&rig.server.url(), "backlog orders workers").trim().parse::<u64>().unwrap();
    rig.add_many(0..5, "fail 1");
    assert_eq!(backlog(), 5, "no worker has created the group");
    let worker = rig.worker("a", |options| options.idle(SECOND).retry(Fixed::new(HOUR)));
    until("they wait", || rig.status().waiting == 5);
    worker.stop();
    let due = rig.entries("orders").remove(0).0;
    block_on(rig.group().retry(due.parse().unwrap(), false)).unwrap();
    rig.add_many(5..10, "");
    rig.abandon("dead-worker", 2);
    until("the unread, the abandoned and the due one count", || backlog() == 6);
    let (_site, url) = serve(rig.admin(), same);
    assert_eq!(get(&format!("{url}/backlog?{OF}")), r#"{"backlog":6}"#);
    ask("POST", &format!("{url}/pause?{OF}"), &[], "");
    assert_eq!(backlog(), 0);
}

#[test]
fn entries_that_are_set_aside_for_their_turn_count_as_backlog() {
    let rig = Rig::start();
    rig.add_many(0..3000, "key megacorp sleep 200");
    let worker = Running::start(Setup { fair: true, ..rig.setup("a") }.builder(&rig.journal)).ready();
    until("they are set aside", || rig.status().lag == 0 && rig.status().set_aside > 2000);
    worker.stop();
    assert_eq!(rig.status().backlog as usize, 3000 - rig.journal.successes().len());
}
