//! How the fixture is made. With `WRITE_FIXTURE` set, these tests save their data as the latest format's. Run them
//! on Redis 6.2 for that, whose files every later server reads.

use std::collections::BTreeSet;
use std::process::Command;

use super::*;

fn keep(folder: &str, name: &str, data: impl AsRef<[u8]>) {
    if std::env::var_os("WRITE_FIXTURE").is_some() {
        std::fs::create_dir_all(format!("{FIXTURES}/{folder}")).unwrap();
        std::fs::write(format!("{FIXTURES}/{folder}/{name}"), data).unwrap();
    }
}

pub(super) fn compare_with_fixture(rig: &Rig, folder: &str) {
    rig.run("SAVE");
    keep(folder, "redis.rdb", std::fs::read(rig.ask::<(String, String)>("CONFIG GET dir").1 + "/dump.rdb").unwrap());
    // A key that is about to expire may be in either.
    let lasting = |rig: &Rig| {
        let is_lasting = |key: &str| matches!(rig.ask::<i64>(&format!("PTTL {key}")), -1 | 86_400_000..);
        BTreeSet::from_iter(keys(rig).into_iter().filter(|(_, key)| is_lasting(key)))
    };
    assert_eq!(lasting(rig), lasting(&opened(folder)));
}

pub(super) fn old(rig: &Rig) -> Builder {
    rig.setup("old").bare(rig.server.url(), &rig.journal).consumer_name("old")
}

pub(super) fn keys(rig: &Rig) -> BTreeSet<(String, String)> {
    rig.ask::<Vec<String>>("KEYS *").into_iter().map(|key| (rig.ask(&format!("TYPE {key}")), key)).collect()
}

fn leave_a_group(rig: &Rig) {
    let dies = "fail_in old how permanent";
    for (n, fields) in
        [(1, "_event_id e"), (2, dies), (3, "fail_in old"), (4, dies), (5, &(dies.to_owned() + &" x y".repeat(3001)))]
    {
        rig.run(&format!("XADD orders {n} n {n} {fields}"));
    }
    let worker = Running::start(group(old(rig)));
    until("all have run", || {
        rig.journal.successes() == [1] && rig.dead().len() == 3 && rig.journal.has("RetryScheduled")
    });
    worker.stop();
    for (n, fields) in [(6, ""), (7, "_event_id e"), (8, "")] {
        rig.run(&format!("XADD orders {n} n {n} {fields}"));
    }
    rig.abandon("gone", 1);
    block_on(rig.group().pause()).unwrap();
    block_on(rig.group().replay(&Filter::all().ids([EntryId::new(4, 0)]), drop)).unwrap();
}

#[test]
fn the_fixture_has_every_key_that_this_version_writes_and_the_manual_lists() {
    let rig = Rig::start();
    leave_a_group(&rig);
    rig.run("XADD bookings 11 n 11");
    Rig::drain_with(cursor(old(&rig)));
    (12..=15).for_each(|n| rig.run(&format!("XADD bookings {n} n {n} {}", if n == 14 { "fail_in old" } else { "" })));
    rig.run("XTRIM bookings MAXLEN 3");
    for task in [Task { fail_in: Some("old".into()), ..Task::numbered(21) }, Task::numbered(22)] {
        block_on(rig.publisher().partitioned("transfers", 2).publish("", &task)).unwrap();
    }
    // They are still running when the data is saved, as if they had crashed.
    let _workers = Running::start(ordered(cursor(old(&rig))));
    let waiting = |stream| block_on(rig.admin().status(stream)).unwrap().groups.first().map(|group| group.waiting);
    until("entries wait", || (waiting("bookings"), waiting("transfers")) == (Some(1), Some(2)));
    until("both partitions are owned", || rig.ask::<Vec<String>>("KEYS *transfers*:turn").len() == 2);
    until("the dealing of partitions is over", || rig.ask::<Vec<String>>("KEYS *:dealing").is_empty());
    rig.run("HSET {orders}:workers:losses unread 3 pending 1");
    compare_with_fixture(&rig, "v2");
    let kind = |key: &str| key.rsplit(':').next().unwrap().split('=').next().unwrap().to_owned();
    let rows = include_str!("../../../docs/stored-format.md")
        .lines()
        .take_while(|line| *line != "## Format 1")
        .filter(|line| line.starts_with("| `{"));
    let listed = BTreeSet::from_iter(rows.map(|row| kind(row.split('`').nth(1).unwrap())));
    let stored = ["v2", "v2-additions", "v2-flow", "v2-keys", "v2-steps"].map(|folder| keys(&opened(folder)));
    let companions = stored.iter().flatten().filter(|(_, key)| key.contains('}') && !key.ends_with("/2"));
    assert_eq!(BTreeSet::from_iter(companions.map(|(_, key)| kind(key))), listed);
}

/// Leaves the records of two events, one of them with a hashed key, and an outbox that holds both again and a third.
fn leave_tables<D: sql::Database>(rig: &Rig, pool: &Pool<D>, handler: impl std::any::Any) {
    let commit = |count| {
        let mut transaction = block_on(pool.begin()).unwrap();
        for (n, id) in
            [(31, "short".to_owned()), (32, "long".repeat(129)), (33, "new".to_owned())].into_iter().take(count)
        {
            let message = Fields.encode(&Task::numbered(n)).unwrap().event_id(id);
            block_on(sql::send(&mut transaction, "payments", message)).unwrap();
        }
        block_on(transaction.commit()).unwrap();
    };
    block_on(sql::migrate(pool)).unwrap();
    commit(2);
    Rig::drain_with(old(rig).state(pool.clone()).outbox_relay(pool.clone()).register(handler));
    commit(3);
}

#[test]
fn the_fixture_has_every_table_that_this_version_writes() {
    let (rig, server) = (Rig::start(), Database::start(false));
    let pool = sqlite(&rig.gate("new.db"));
    leave_tables(&rig, &pool, on_sqlite);
    block_on(pool.close());

    leave_tables(&Rig::start(), &block_on(server.pool()), on_postgres);
    let dump = Command::new("pg_dump").args(["--inserts", "--no-owner", &server.url()]).output().unwrap().stdout;
    let is_noise = |line: &&str| {
        line.is_empty() || ["--", "\\", "SET", "SELECT pg_catalog.set_config"].iter().any(|it| line.starts_with(it))
    };
    let dump = String::from_iter(
        str::from_utf8(&dump).unwrap().lines().filter(|line| !is_noise(line)).flat_map(|line| [line, "\n"]),
    );

    let tables =
        |dump: &str| Vec::from_iter(dump.lines().filter(|line| line.starts_with("CREATE TABLE")).map(str::to_owned));
    assert_eq!(tables(&dump), tables(include_str!("v1/postgres.sql")));
}
