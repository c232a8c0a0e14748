use crate::prelude::*;

#[test]
fn nothing_is_pending_retried_or_dead_lettered() {
    let rig = Rig::start();
    ["n 0", "n 1 fail 1", "n x", "n 2"].iter().for_each(|fields| _ = rig.add(fields));
    rig.drain(Options::noack);
    rig.expect_once([0, 2]);
    assert_eq!(
        (rig.journal.run_count(), rig.journal.lines("Failed").len(), rig.journal.lines("Undecodable").len()),
        (3, 1, 1)
    );
    assert_eq!(rig.count("EXISTS {orders}:workers:dead {orders}:workers:replay"), 0);
}

#[test]
fn it_reads_little_ahead_and_a_stop_runs_all_that_it_has_read() {
    let rig = Rig::start();
    rig.add_many(0..600, "sleep 20");
    for _ in 0..3 {
        let (before, worker) = (rig.journal.run_count(), rig.worker("a", |options| options.noack().concurrency(4)));
        rig.until_runs(before + 60);
        // Four run, and 100 ms of work are twenty more. On a busy machine, three round trips add some.
        assert!(worker.status().held <= 48, "{:?}", worker.status());
        worker.stop();
        assert_eq!(rig.journal.successes(), Vec::from_iter(0..600 - rig.status().lag));
    }
}

#[test]
fn a_stop_that_races_an_entry_does_not_lose_it() {
    let rig = Rig::start();
    for n in 0..15 {
        let worker = rig.worker("a", Options::noack);
        let stopping = std::thread::spawn(|| worker.stop());
        rig.add(&format!("n {n}"));
        stopping.join().unwrap();
    }
    rig.drain(Options::noack);
    rig.expect_once(0..15);
}

#[test]
fn what_a_stop_had_to_drop_is_reported() {
    let rig = Rig::start();
    rig.add_many(0..500, "");
    let ids = rig.add_many(500..510, "sleep 60000");
    let worker = Running::start(rig.builder("a", |options| options.noack().concurrency(1)).shutdown_grace(ms(100)));
    until("they are read", || rig.journal.run_count() == 501 && rig.status().lag == 0);
    worker.stop();
    assert_eq!(rig.journal.lines("Dropped"), [format!("a: Dropped {{ ids: [{}] }}", ids.join(", "))]);
    assert_eq!(rig.journal.run_count(), 501);
}

#[test]
fn a_reliable_consumers_entries_are_warned_of_and_left_alone() {
    let rig = Rig::start();
    rig.add_many(0..2, "");
    rig.abandon("reliable", 1);
    let _worker = rig.worker("a", Options::noack);
    rig.until_line("GroupShared { pending: 1 }");
    throughout(ms(2500), "it is left alone", || {
        rig.pending()[0].1 == "reliable" && !rig.journal.successes().contains(&0)
    });
    assert_eq!((rig.journal.successes(), rig.journal.lines("GroupShared").len()), (vec![1], 1));
}

#[test]
fn a_vanished_group_repeats_nothing() {
    let rig = Rig::start();
    let _worker = rig.worker("a", Options::noack);
    rig.add("n 0");
    rig.expect_once([0]);
    rig.run("XGROUP DESTROY orders workers");
    rig.add("n 1");
    rig.expect_once(0..2);
}

#[stream_handler(stream = "orders", group = "workers", noack, batch = 10)]
async fn refuse_all(entries: Vec<Entry>, witness: State<Witness>) -> Result<(), &'static str> {
    witness.journal.note(Note::Line(format!("got {}", entries.len())));
    Err("no")
}

#[test]
fn a_failed_batch_is_not_run_again() {
    let rig = Rig::start();
    rig.add_many(0..5, "");
    Rig::drain_with(rig.bare().register(refuse_all));
    assert_eq!((rig.journal.lines("got"), rig.journal.lines("Failed").len()), (vec!["got 5".to_owned()], 5));
}
