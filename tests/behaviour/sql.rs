use sqlx::{Pool, query, query_scalar};
use stream_runtime_suite::postgres::Database;

use crate::prelude::*;

const CHARGE: &str = "INSERT INTO charges (n) VALUES ($1)";

fn relay<D: sql::Database>(rig: &Rig, pool: &Pool<D>) -> Running {
    Running::start(rig.bare().outbox_relay(pool.clone()))
}

fn published(rig: &Rig, stream: &str) -> Vec<u64> {
    rig.entries(stream).iter().map(|(_, fields)| fields[0].1.parse().unwrap()).collect()
}

/// A database with the runtime's tables.
pub fn sqlite_pool(rig: &Rig) -> sqlx::SqlitePool {
    let pool = block_on(sqlx::SqlitePool::connect(&format!("sqlite://{}?mode=rwc", rig.gate("shop.db")))).unwrap();
    block_on(sql::migrate(&pool)).unwrap();
    pool
}

macro_rules! on_each_database {
    ($db:ty) => {
        fn prepared(rig: &Rig) -> (impl Sized + use<>, Pool<$db>) {
            let (server, pool) = connect(rig);
            block_on(async { tokio::try_join!(sql::migrate(&pool), sql::migrate(&pool), sql::migrate(&pool)) }).unwrap();
            block_on(query("CREATE TABLE charges (n BIGINT)").execute(&pool)).unwrap();
            (server, pool)
        }

        fn numbers(pool: &Pool<$db>, sql: &'static str) -> Vec<i64> {
            block_on(query_scalar(sql).fetch_all(pool)).unwrap()
        }

        fn commit(pool: &Pool<$db>, stream: &str, numbers: impl IntoIterator<Item = u64>) {
            let mut transaction = block_on(pool.begin()).unwrap();
            numbers.into_iter().for_each(|n| _ = block_on(sql::publish(&mut transaction, stream, &Task::numbered(n))).unwrap());
            block_on(transaction.commit()).unwrap();
        }

        #[stream_handler(stream = "orders", group = "workers", max_retries = 1, retry = Fixed::new(ms(10)), timeout = "2s")]
        async fn charge(task: Task, inbox: &mut Inbox<$db>, delivery: Delivery, witness: State<Witness>) -> Result<(), HandlerError> {
            query(CHARGE).bind(task.n as i64).execute(&mut **inbox).await?;
            sql::publish(inbox, "charged", &Task::numbered(task.n)).await?;
            if task.key == "careless" {
                _ = query("SELECT no_such_column").execute(&mut **inbox).await;
            }
            work(task, delivery, witness).await
        }

        #[test]
        fn an_event_has_one_effect_and_a_failed_run_none() {
            let rig = Rig::start();
            let ((_server, pool), long) = (prepared(&rig), format!("n 2 _event_id {}\0", "k".repeat(9000)));
            for fields in ["n 0 _event_id a sleep 100", "n 0 _event_id a", "n 1 fail 1", &long, &long, "n 7 fail 9 how panic"] {
                rig.add(fields);
            }
            let builder = || rig.bare().state(pool.clone()).outbox_relay(pool.clone());
            Rig::drain_with(builder().register(charge));
            rig.add("n 8 sleep 60000");
            Rig::drain_with(builder().register_with(charge, |options| options.timeout(ms(300))));
            assert_eq!(numbers(&pool, "SELECT n FROM charges ORDER BY n"), [0, 1, 2]);
            assert_eq!((published(&rig, "charged").len(), rig.journal.lines("Duplicate").len(), rig.dead().len()), (3, 2, 2));

            rig.run("XTRIM orders MAXLEN 0");
            rig.add("n 0 _event_id a");
            Rig::drain_with(builder().register(charge).register_with(charge, |options| options.cursor("another")));
            assert_eq!(numbers(&pool, "SELECT n FROM charges ORDER BY n"), [0, 0, 1, 2]);
        }

        #[test]
        fn an_inbox_commits_only_if_the_handler_and_every_middleware_succeed() {
            async fn overrule(call: Call, next: Next) -> Result<(), HandlerError> {
                let (witness, is_refused) = (call.state::<Witness>().unwrap().clone(), call.delivery().header("refuse").is_some());
                let result = next.run(call).await;
                note(&witness, format!("> {result:?}"));
                if is_refused { Ok(Err("refused").permanent()?) } else { Ok(()) }
            }
            let rig = Rig::start();
            let (_server, pool) = prepared(&rig);
            for fields in ["n 0 _header.refuse 1", "n 1 fail 9", "n 2 _event_id a", "n 3 _event_id a"] {
                rig.add(fields);
            }
            Rig::drain_with(rig.bare().state(pool.clone()).middleware(overrule).register_with(charge, |it| it.concurrency(1)));
            assert_eq!((numbers(&pool, "SELECT n FROM charges"), rig.dead().len()), (vec![2], 1));
            assert_eq!(rig.journal.lines("> "), ["> Ok(())", "> Err(declined)", "> Ok(())", "> Ok(())"]);
            assert_eq!(rig.journal.lines("Duplicate").len(), 1);
        }

        #[test]
        fn a_duplicate_is_not_counted_as_a_success() {
            let rig = Rig::start();
            let (_server, pool) = prepared(&rig);
            (0..3).for_each(|_| _ = rig.add("n 0 _event_id a"));
            let builder = rig.bare().state(pool).register(charge).register_with(charge, |options| options.cursor("c"));
            let (_, metrics) = crate::observing::drain_observed(builder);
            for group in ["workers", "c"] {
                let labels = format!(r#"handler="charge",stream="orders",group="{group}""#);
                assert_has(&metrics, &[&format!("{labels},outcome=\"success\"}} 1\n"), &format!("duplicates_total{{{labels}}} 2\n")]);
            }
        }

        #[test]
        fn a_missing_table_says_what_to_do_and_old_records_are_pruned() {
            let rig = Rig::start();
            let (_server, pool) = connect(&rig);
            block_on(query("CREATE TABLE charges (n BIGINT)").execute(&pool)).unwrap();
            assert_has(rig.bare().register(charge).build().unwrap_err(), &["Pool<", ".state("]);
            let windowed = |options: Options| options.inbox_window(2 * SECOND).timeout(None);
            let _worker = Running::start(rig.bare().state(pool.clone()).register_with(charge, windowed));
            rig.add("n 1");
            rig.until_line("call `sql::migrate` first");
            block_on(sql::migrate(&pool)).unwrap();
            rig.expect_once([1]);
            let records = || numbers(&pool, "SELECT count(*) FROM stream_runtime_inbox");
            throughout(ms(300), "the record is kept", || records() == [1]);
            until("it is pruned", || records() == [0]);
            assert_eq!(rig.journal.attempts_of(1), [1]);
        }

        #[test]
        fn relays_publish_what_was_committed_in_order_and_past_a_stream_that_refuses() {
            let mut rig = Rig::start_with("--appendonly yes --appendfsync always");
            let ((_server, pool), evil) = (prepared(&rig), "'; DROP TABLE charges; --\"");
            let _relays = [relay(&rig, &pool).ready(), relay(&rig, &pool).ready()];
            let mut undone = block_on(pool.begin()).unwrap();
            block_on(sql::publish(&mut undone, "orders", &Task::numbered(999))).unwrap();
            block_on(undone.rollback()).unwrap();
            rig.try_words::<()>(&["SET", evil, "x"]).unwrap();
            commit(&pool, evil, 0..2100);
            (0..50).for_each(|n| commit(&pool, "orders", [n]));
            until("the other stream is served", || published(&rig, "orders") == Vec::from_iter(0..50));
            rig.until_line("WRONGTYPE");

            rig.try_words::<()>(&["DEL", evil]).unwrap();
            until("the outbox is empty", || numbers(&pool, "SELECT count(*) FROM stream_runtime_outbox") == [0]);
            rig.server.stop();
            commit(&pool, "orders", [50]);
            rig.restart();
            until("an outage has only delayed it", || published(&rig, "orders") == Vec::from_iter(0..51));
            assert_eq!(published(&rig, evil), Vec::from_iter(0..2100));
            assert!(rig.entries("orders").iter().all(|(_, fields)| fields.last().unwrap().0 == "_event_id"));
        }
    };
}

mod sqlite {
    use sqlx::Sqlite;

    use super::*;

    fn connect(rig: &Rig) -> ((), Pool<Sqlite>) {
        ((), block_on(Pool::connect(&format!("sqlite://{}?mode=rwc", rig.gate("bank.db")))).unwrap())
    }

    on_each_database!(Sqlite);

    #[test]
    fn the_outbox_keeps_an_event_id_takes_any_message_and_has_metrics() {
        let (rig, recorder) = (Rig::start(), metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder());
        let ((_server, pool), wide) =
            (prepared(&rig), (0..9000).fold(Message::new(), |it, n| it.field(n.to_string(), [0xff])));
        let mut transaction = block_on(pool.begin()).unwrap();
        let task = Fields.encode(&Task::numbered(1)).unwrap().event_id("given");
        assert_eq!(block_on(sql::send_partitioned(&mut transaction, "orders", 4, "key", task)).unwrap(), "given");
        [wide.clone(), wide].into_iter().for_each(|it| _ = block_on(sql::send(&mut transaction, "wide", it)).unwrap());
        block_on(transaction.commit()).unwrap();

        rig.run("SET {orders}:partitions 8");
        let _recording = metrics::set_default_local_recorder(&recorder);
        let has_one_left = async {
            while !recorder.handle().render().contains("stream_runtime_outbox_events 1\n") {
                tokio::time::sleep(ms(20)).await;
            }
        };
        crate::observing::on_this_thread(
            rig.bare().outbox_relay(pool.clone()).build().unwrap().run_until(has_one_left),
        )
        .unwrap();
        assert!(rig.journal.has("has 8 partitions") && rig.count("XLEN wide") == 2);
        rig.run("DEL {orders}:partitions");
        Rig::drain_with(rig.builder("a", |options| options.partitions(4)).outbox_relay(pool));
        assert_eq!(rig.journal.successes(), [1]);
    }
}

mod postgres {
    use sqlx::Postgres;

    use super::*;

    fn connect(_: &Rig) -> (Database, Pool<Postgres>) {
        let server = Database::start(false);
        let pool = block_on(server.pool());
        (server, pool)
    }

    on_each_database!(Postgres);

    #[test]
    fn migrations_at_once_and_duplicates_at_once_are_safe_under_repeatable_read() {
        let rig = Rig::start();
        let (_server, pool) = connect(&rig);
        block_on(query("ALTER ROLE test SET default_transaction_isolation = 'repeatable read'").execute(&pool))
            .unwrap();
        let mut first = block_on(pool.begin()).unwrap();
        block_on(query("SELECT pg_advisory_xact_lock(hashtext('stream_runtime_schema'))").execute(&mut *first))
            .unwrap();
        std::thread::scope(|threads| {
            (0..2).for_each(|_| _ = threads.spawn(|| block_on(sql::migrate(&pool)).unwrap()));
            until("both have begun", || numbers(&pool, "SELECT count(*) FROM pg_locks WHERE NOT granted") == [2]);
            block_on(first.commit()).unwrap();
        });
        block_on(query("CREATE TABLE charges (n BIGINT)").execute(&pool)).unwrap();
        (0..2).for_each(|_| _ = rig.add("n 0 _event_id a sleep 500"));
        Rig::drain_with(rig.bare().state(pool.clone()).register(charge));
        assert_eq!((numbers(&pool, "SELECT n FROM charges"), rig.journal.lines("Outage")), (vec![0], vec![]));
    }

    #[test]
    fn events_of_transactions_that_touch_one_row_come_in_commit_order() {
        let rig = Rig::start();
        let (_server, pool) = connect(&rig);
        block_on(sqlx::raw_sql(include_str!("format/v1/postgres.sql")).execute(&pool)).unwrap();
        block_on(sql::migrate(&pool)).unwrap();
        block_on(sqlx::raw_sql("CREATE TABLE charges (n BIGINT); INSERT INTO charges VALUES (0)").execute(&pool))
            .unwrap();
        let [mut a, mut b] = [(); 2].map(|()| block_on(pool.begin()).unwrap());
        (1..=2).for_each(|n| _ = block_on(sql::publish(&mut a, "prices", &Task::numbered(n))).unwrap());
        block_on(sql::publish(&mut b, "prices", &Task::numbered(3))).unwrap();
        for (mut transaction, n) in [(b, 3), (a, 2)] {
            block_on(query("UPDATE charges SET n = $1").bind(n).execute(&mut *transaction)).unwrap();
            block_on(transaction.commit()).unwrap();
        }
        Rig::drain_with(rig.bare().outbox_relay(pool.clone()));
        assert_eq!((published(&rig, "prices"), numbers(&pool, "SELECT n FROM charges")), (vec![3, 1, 2], vec![2]));
    }

    #[test]
    fn a_transaction_with_an_event_takes_no_lock_that_all_commits_share() {
        let rig = Rig::start();
        let (server, pool) = prepared(&rig);
        let mut listener = block_on(sqlx::postgres::PgListener::connect_with(&pool)).unwrap();
        block_on(listener.listen_all(["stream_runtime_outbox", "end"])).unwrap();
        commit(&pool, "orders", [1]);
        block_on(query("NOTIFY \"end\"").execute(&pool)).unwrap();
        assert_eq!(block_on(async move { listener.recv().await }).unwrap().channel(), "end");
        drop(server);
    }

    #[test]
    fn a_commit_is_published_soon_and_a_late_one_is_not_skipped() {
        let rig = Rig::start();
        let (_server, pool) = prepared(&rig);
        let (_relay, mut slow) = (relay(&rig, &pool).ready(), block_on(pool.begin()).unwrap());
        block_on(sql::publish(&mut slow, "orders", &Task::numbered(9))).unwrap();
        for n in 0..3 {
            commit(&pool, "orders", [n]);
            within(SECOND + SLACK, "it is published", || published(&rig, "orders").contains(&n));
        }
        block_on(slow.commit()).unwrap();
        until("the late one is published", || published(&rig, "orders") == [0, 1, 2, 9]);
    }

    #[test]
    fn an_ignored_sql_error_is_no_success_and_an_outage_uses_no_attempt() {
        let rig = Rig::start();
        let (mut server, pool) = connect(&rig);
        block_on(sql::migrate(&pool)).unwrap();
        block_on(query("CREATE TABLE charges (n BIGINT)").execute(&pool)).unwrap();
        let builder = rig.bare().state(pool.clone()).outbox_relay(pool.clone());
        let _worker = Running::start(builder.register_with(charge, |options| options.timeout(None))).ready();
        rig.add("n 0 key careless");
        until("it is dead", || rig.dead().len() == 1);
        server.crash();
        rig.add("n 1");
        throughout(SECOND, "it waits", || rig.journal.runs_of(1).is_empty());
        server.restart();
        until("it has come through both boxes", || published(&rig, "charged") == [1]);
        assert_eq!((rig.journal.attempts_of(1), numbers(&pool, "SELECT n FROM charges")), (vec![1], vec![1]));
    }
}
