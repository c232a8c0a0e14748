//! What a release has stored opens in every later one. The files of a format never change once it is released.

mod additions;
mod flow;
mod keys_and_steps;
mod writing;

use sqlx::{Pool, Postgres, Sqlite};
use stream_runtime_suite::postgres::Database;

use crate::prelude::*;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/behaviour/format");
const FORMATS: [&str; 2] = ["v1", "v2"];
const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);

/// Each entry that says `fail_in old` failed for the worker that wrote the fixture, and succeeds for any other.
fn group(builder: Builder) -> Builder {
    builder.register_with(work, |options| patient(options).dedupe(CENTURY))
}

fn cursor(builder: Builder) -> Builder {
    builder.register_with(work, |options| patient(options).stream("bookings").cursor("ledger").skip_gaps())
}

fn ordered(builder: Builder) -> Builder {
    builder.register_with(work_in_order, |options| patient(options).stream("transfers").partitions(2))
}

fn patient(options: Options) -> Options {
    options.idle(SECOND).retry(Fixed::new(20 * SECOND))
}

#[stream_handler(stream = "payments", group = "billing")]
async fn on_sqlite(task: Task, _: &mut Inbox<Sqlite>, run: Delivery, by: State<Witness>) -> Result<(), HandlerError> {
    work(task, run, by).await
}

#[stream_handler(stream = "payments", group = "billing")]
async fn on_postgres(
    task: Task,
    _: &mut Inbox<Postgres>,
    run: Delivery,
    by: State<Witness>,
) -> Result<(), HandlerError> {
    work(task, run, by).await
}

fn opened(folder: &str) -> Rig {
    let mut rig = Rig::start();
    let (_, data): (String, String) = rig.ask("CONFIG GET dir");
    std::fs::copy(format!("{FIXTURES}/{folder}/redis.rdb"), format!("{data}/dump.rdb")).unwrap();
    rig.restart();
    rig
}

fn sqlite(file: &str) -> Pool<Sqlite> {
    block_on(Pool::connect(&format!("sqlite://{file}?mode=rwc"))).unwrap()
}

#[test]
fn the_keys_of_each_format_open_and_drain() {
    FORMATS.map(opened).iter().for_each(check_and_drain);
}

fn check_and_drain(rig: &Rig) {
    let status = rig.status();
    // A replayed letter counts as waiting once it is in the room.
    let waiting = 1 + rig.count("EXISTS {orders}:workers:unlisted") as u64;
    assert_eq!((status.lag, status.pending, status.waiting, status.dead, status.replaying), (2, 1, waiting, 2, 1));
    let letter = block_on(rig.group().dead_letters(&Filter::all()).next_page()).unwrap().unwrap().remove(0).letter;
    assert_eq!(
        (letter.entry.id(), letter.reason, letter.deliveries),
        (EntryId::new(2, 0), Some(DeadReason::Permanent), 1)
    );
    assert_eq!(
        [letter.stream, letter.group, letter.handler, letter.key, letter.error],
        ["orders", "workers", "work", "orders:workers:2-0", "card expired"]
    );
    let ledger = block_on(rig.admin().status("bookings")).unwrap().groups.remove(0).cursor.unwrap();
    assert_eq!((ledger.gaps[0].after, ledger.gaps[0].before), (EntryId::new(11, 0), Some(EntryId::new(13, 0))));
    assert!(status.paused && block_on(rig.publisher().partitioned("transfers", 3).publish("k", &())).is_err());

    block_on(rig.group().resume()).unwrap();
    assert_eq!(block_on(rig.group().replay(&Filter::all(), drop)).unwrap(), 2);
    Rig::drain_with(ordered(cursor(group(rig.bare()))));

    rig.expect_once([2, 3, 4, 5, 6, 8, 14, 15, 21, 22]);
    assert_eq!([3, 14, 21, 22].map(|n| rig.journal.attempts_of(n)), [[2], [2], [2], [1]]);
    let started = |n| rig.journal.runs_of(n)[0].started;
    assert!(started(14) < started(15) && started(21) < started(22));
    assert_eq!(rig.journal.lines("Duplicate"), ["a: Duplicate { id: 7-0 }"]);
    assert_eq!([4, 5].map(|n| rig.journal.runs_of(n).remove(0).id), ["4-0", "5-0"]);
}

fn drains<D: sql::Database>(rig: &Rig, pool: Pool<D>, handler: impl std::any::Any) {
    block_on(sql::migrate(&pool)).unwrap();
    Rig::drain_with(rig.bare().state(pool.clone()).outbox_relay(pool).register(handler));
    assert_eq!((rig.journal.successes(), rig.journal.lines("Duplicate").len()), (vec![33], 2));
}

#[test]
fn the_sqlite_tables_of_version_1_open_and_drain() {
    let rig = Rig::start();
    std::fs::copy(format!("{FIXTURES}/v1/sqlite.db"), rig.gate("v1.db")).unwrap();
    drains(&rig, sqlite(&rig.gate("v1.db")), on_sqlite);
}

#[test]
fn the_postgres_tables_of_version_1_open_and_drain() {
    let (rig, server) = (Rig::start(), Database::start(false));
    let pool = block_on(server.pool());
    block_on(sqlx::raw_sql(include_str!("v1/postgres.sql")).execute(&pool)).unwrap();
    drains(&rig, pool, on_postgres);
}
