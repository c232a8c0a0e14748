//! An operator erases entries, and nobody takes that for a loss.

use stream_runtime::admin::Erased;

use crate::finding::find;
use crate::prelude::*;
use crate::streamctl::{at, command, said};

fn erase(rig: &Rig) -> Erased {
    block_on(rig.admin().erase("orders", &Filter::all().field("key", "secret"))).unwrap()
}

/// Whether any value in Redis still has the word. The dump of a stream has its deleted entries until their neighbours go.
fn is_stored(rig: &Rig) -> bool {
    rig.run("CONFIG SET rdbcompression no");
    let has = |key: &String| match &*rig.ask::<String>(&format!("TYPE {key}")) {
        "stream" => format!("{:?}", rig.entries(key)).contains("secret"),
        _ => rig.try_words::<Vec<u8>>(&["DUMP", key]).unwrap().windows(6).any(|it| it == b"secret"),
    };
    rig.ask::<Vec<String>>("KEYS *").iter().any(has)
}

#[track_caller]
fn expect_no_loss(rig: &Rig) {
    let status = rig.status();
    let kinds =
        Vec::from_iter(status.findings.iter().map(|it| it.kind).filter(|it| it.starts_with("trimmed") || *it == "gap"));
    assert_eq!((status.lost_unread, status.lost_pending, kinds), (0, 0, vec![]));
    assert!(!rig.journal.has("Lost {") && !rig.journal.has("Gap"));
}

#[test]
fn it_is_gone_from_the_stream_copies_letters_and_scheduled_messages_and_a_running_one_is_listed() {
    let rig = Rig::start();
    let _worker = rig.worker("a", |options| options.retry(Fixed::new(HOUR)));
    rig.add("n 0 key secret fail 1");
    until("it waits", || rig.status().waiting == 1);
    rig.run("XTRIM orders MAXLEN 0");
    let done = ["n 1 key secret", "n 2 key secret fail 1", "n 3 key secret fail 1 how permanent", "n 4 key secrets"]
        .map(|it| rig.add(it));
    let running = rig.add(&format!("n 5 key secret gate {}", rig.gate("end")));
    block_on(rig.publisher().schedule("orders", "k", HOUR, Message::new().field("key", "secret"))).unwrap();
    until("each is in its state", || rig.journal.run_count() == 6 && rig.status().pending == 1);

    let asked = |answer| said(&mut command(&rig.server.url(), "erase orders --field key=secret"), answer);
    assert_has(asked("n\n"), &["for good: 6.", "nothing was erased", "[exit 2]"]);
    let counts = "3 from the stream, 2 that waited, 1 of the dead letters, and 1 that were scheduled";
    assert_has(asked("y\n"), &[counts, &format!("Not reached: {running}"), "[exit 1]"]);
    rig.open("end");
    rig.expect_once([1, 4, 5]);
    assert_eq!((erase(&rig).entries, rig.count("XLEN orders")), (1, 1));
    assert_has(at(&rig.server.url(), &format!("find orders --id {}", done[0])), &["was erased at"]);
    expect_no_loss(&rig);
    rig.run(&format!("XDEL orders {}", done[3]));
    assert!(!is_stored(&rig));
}

#[test]
fn an_erasure_needs_more_than_a_time() {
    let rig = Rig::start();
    rig.add("n 1");
    assert_has(at(&rig.server.url(), "erase orders --since 1h --yes"), &["say which entries", "[exit 2]"]);
    assert_eq!(find(&rig, Filter::all()).matches.len(), 1);
}

#[test]
fn the_steps_of_a_waiting_entry_and_of_a_letter_go_too() {
    let rig = Rig::start();
    let _worker = rig.flow(|it| async move {
        it.steps.run("look up", async |_| Ok::<_, HandlerError>("secret".to_owned())).await?;
        it.steps.sleep("night", HOUR).await
    });
    let ids = rig.add_many(0..2, "key secret");
    rig.until_sleeping(2);
    block_on(rig.group().cancel(ids[0].parse().unwrap())).unwrap();
    assert!(is_stored(&rig));
    erase(&rig);
    assert!(!is_stored(&rig));
}

#[test]
fn no_pattern_of_erased_entries_is_a_loss_or_a_gap_also_after_a_later_trim() {
    let rig = Rig::start();
    let has_counts = rig.info("redis_version").as_str() >= "7";
    for (is_cursor, erased) in
        [false, true].into_iter().flat_map(|it| [0b0001, 0b0010, 0b0110, 0b0100, 0b1000, 0b1111].map(|bits| (it, bits)))
    {
        rig.run("FLUSHALL");
        let mode = move |options: Options| if is_cursor { options.cursor("workers").stop_on_gap() } else { options };
        // On Redis 6.2, a cursor finds a possible gap in any stream that has been empty, for whatever reason.
        let erased = if is_cursor && !has_counts && erased == 0b1111 { 0b0111 } else { erased };
        let add = |n: u64| rig.add(&format!("n {n} key {}", if erased >> n & 1 == 1 { "secret" } else { "other" }));
        _ = [0, 1].map(add);
        rig.drain(mode);
        _ = [2, 3].map(add);
        rig.run("XGROUP CREATE orders ahead $");
        assert_eq!(erase(&rig).entries, u64::from(u64::count_ones(erased)));
        expect_no_loss(&rig);
        add(4);
        let before = rig.journal.run_count();
        rig.drain(mode);
        assert_eq!(rig.journal.run_count() - before, 3 - (erased >> 2).count_ones() as usize, "{is_cursor} {erased:b}");
        // Redis 6.2 cannot tell a trim of read entries from one of unread entries.
        if has_counts {
            add(5);
            rig.run("XTRIM orders MAXLEN 1");
            rig.drain(mode);
        }
        expect_no_loss(&rig);
    }
}

#[test]
fn a_trim_after_an_erasure_is_still_a_loss() {
    let rig = Rig::start();
    rig.add("n 0");
    rig.drain(same);
    _ = ["n 1 key secret", "n 2", "n 3"].map(|fields| rig.add(fields));
    erase(&rig);
    rig.run("XTRIM orders MAXLEN 0");
    let finding = rig.status().findings.into_iter().find(|it| it.kind == "trimmed_unread").unwrap();
    assert!(finding.problem.ends_with(": 2") || rig.info("redis_version").as_str() < "7", "{finding:?}");
}

#[test]
fn a_cursor_and_an_ordered_key_go_on_once_the_entry_that_they_wait_for_is_erased() {
    for is_cursor in [true, false] {
        let rig = Rig::start();
        _ = ["n 1 key k fail 1 note secret", "n 2 key k"].map(|fields| rig.add(fields));
        let setup = Setup { cursor: is_cursor, ordered: !is_cursor, delay: HOUR, ..rig.setup("a") };
        let _worker = Running::start(setup.builder(&rig.journal)).ready();
        rig.until_line("RetryScheduled");
        assert_eq!(block_on(rig.admin().erase("orders", &Filter::all().text("secret"))).unwrap().waiting, 1);
        until("the next runs", || rig.journal.successes() == [2]);
        expect_no_loss(&rig);
        assert!(!is_stored(&rig));
    }
}
