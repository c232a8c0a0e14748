//! The story of a bank: each transfer goes from an outbox through a stream into an inbox, and is applied exactly once.
//!
//! Every process is a producer, a relay and a worker at once.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use sqlx::{PgConnection, PgPool, Postgres, query, query_scalar};
use stream_runtime::{Admin, Error, Fixed, Inbox, State, sql, stream_handler};
use stream_runtime_suite::journal::Journal;
use stream_runtime_suite::postgres::Database;
use stream_runtime_suite::wait::{block_on, ms, until};
use stream_runtime_suite::worker::{self, Setup};

use crate::failovers::{Failovers, Redis};
use crate::storm::{IDLE, Storm};
use crate::{Plan, Role};

#[derive(Serialize, Deserialize)]
struct Transfer {
    id: i64,
}

async fn credit(Transfer { id }: Transfer, connection: &mut PgConnection) -> sqlx::Result<()> {
    query("INSERT INTO credits (transfer) VALUES ($1)").bind(id).execute(connection).await.map(drop)
}

#[stream_handler(stream = "orders", group = "workers")]
async fn with_inbox(transfer: Transfer, inbox: &mut Inbox<Postgres>) -> sqlx::Result<()> {
    credit(transfer, inbox).await
}

#[stream_handler(stream = "orders", group = "workers")]
async fn without_inbox(transfer: Transfer, State(pool): State<PgPool>) -> sqlx::Result<()> {
    credit(transfer, &mut *pool.acquire().await?).await
}

async fn debit(pool: &PgPool) -> Result<usize, Error> {
    let mut transaction = pool.begin().await?;
    let take =
        "DELETE FROM unsent WHERE id = ANY (ARRAY(SELECT id FROM unsent LIMIT 20 FOR UPDATE SKIP LOCKED)) RETURNING id";
    let ids: Vec<i64> = query_scalar(take).fetch_all(&mut *transaction).await?;
    for &id in &ids {
        sql::publish(&mut transaction, "orders", &Transfer { id }).await?;
    }
    transaction.commit().await?;
    Ok(ids.len())
}

pub fn play(setup: &Setup, database: &str, has_inbox: bool) -> Result<(), Error> {
    let pool = block_on(async { PgPool::connect_lazy(database) })?;
    let builder = setup.bare(&setup.url, &Journal::default()).state(pool.clone()).outbox_relay(pool.clone());
    std::thread::spawn(move || {
        loop {
            if !block_on(debit(&pool)).is_ok_and(|sent| sent > 0) {
                std::thread::sleep(ms(50));
            }
        }
    });
    let patient = |options| setup.options(options).max_retries(100).retry(Fixed::new(ms(300)));
    worker::serve(if has_inbox {
        builder.register_with(with_inbox, patient)
    } else {
        builder.register_with(without_inbox, patient)
    })
}

pub fn run(plan: Plan, has_inbox: bool, redis: Redis) -> Vec<String> {
    let mut database = Database::start(false);
    let url = database.url();
    let pool = block_on(PgPool::connect(&url)).unwrap();
    block_on(sql::migrate(&pool)).unwrap();
    block_on(
        sqlx::raw_sql("CREATE TABLE unsent (id bigint PRIMARY KEY); CREATE TABLE credits (transfer bigint)")
            .execute(&pool),
    )
    .unwrap();

    let (rig, failovers) = (Storm::server(), Failovers::start(redis, plan.seed));
    let (replicated, journal) = (failovers.as_ref().map(|it| it.url.clone()), rig.journal.clone());
    let status = block_on(Admin::connect(replicated.clone().unwrap_or(rig.server.url()))).unwrap();
    let mut storm = Storm::gather(rig, plan.seed, move |redis, name| {
        let setup = Setup { idle: IDLE, keep: Some(100), ..Setup::new(replicated.clone().unwrap_or(redis), name) };
        Role::Bank(setup, url.clone(), has_inbox).spawn(&journal)
    });
    match &failovers {
        Some(failovers) => failovers.strike_in(&mut storm, &["orders"]),
        None => storm.also(move || database.restart()),
    }
    let order = |Range { start: from, end: to }: Range<u64>| {
        // The count tells whether an earlier try went through.
        let add = "WITH fresh AS (UPDATE ordered SET count = $2 WHERE count = $1 RETURNING 1) \
                   INSERT INTO unsent SELECT generate_series($1, $2 - 1) FROM fresh";
        until("they are ordered", || block_on(query(add).bind(from as i64).bind(to as i64).execute(&pool)).is_ok());
    };
    block_on(query("CREATE TABLE ordered AS SELECT 0::bigint AS count").execute(&pool)).unwrap();
    let transfers = storm.rage_beside(plan, plan.entries.div_ceil(4 * u64::from(plan.faults)), order);
    let redis = failovers.as_ref().map_or(storm.rig.raw.clone(), |it| it.raw("orders"));

    let count = |sql: &'static str| block_on(query_scalar::<_, i64>(sql).fetch_one(&pool)).unwrap() as u64;
    let upstream = "SELECT (SELECT count(*) FROM unsent) + (SELECT count(*) FROM stream_runtime_outbox)";

    let is_read = || block_on(status.status("orders")).is_ok_and(|stream| stream.groups[0].lag == 0);
    storm.disperse_after(
        || count("SELECT count(*) FROM credits") as usize,
        || count(upstream) == 0 && is_read() && redis.is_settled(),
    );
    let (credits, distinct) =
        (count("SELECT count(*) FROM credits"), count("SELECT count(DISTINCT transfer) FROM credits"));
    println!("{transfers} transfers, {credits} credits");
    let faults = [(transfers - distinct, "never applied"), (credits - distinct, "applied again")];
    faults.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("transfers {what}: {count}")).collect()
}
