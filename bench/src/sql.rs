//! The inbox and the relay, beside what one would write by hand. PostgreSQL runs with its default durability.

use std::time::Instant;

use anyhow::{Result, ensure};
use redis::cmd;
use sqlx::{PgConnection, PgPool, Postgres, query, query_as, query_scalar};
use stream_runtime::{Inbox, Publisher, Runtime, State, sql, stream_handler};

use crate::common::*;
use crate::ours::{record, start_meter, take_meter};

async fn fresh(args: &Args) -> Result<PgPool> {
    let pool = sqlx::postgres::PgPoolOptions::new().max_connections(16).connect(args.str("database", "")).await?;
    let tables = "DROP SCHEMA public CASCADE; CREATE SCHEMA public; CREATE TABLE charges (order_id bigint); CHECKPOINT";
    sqlx::raw_sql(tables).execute(&pool).await?;
    sql::migrate(&pool).await?;
    Ok(pool)
}

async fn charge(order: &Order, connection: &mut PgConnection) -> sqlx::Result<()> {
    query("INSERT INTO charges VALUES ($1)").bind(order.order_id as i64).execute(connection).await?;
    record(order);
    Ok(())
}

#[stream_handler(stream = STREAM, group = GROUP)]
async fn with_inbox(order: Order, inbox: &mut Inbox<Postgres>) -> sqlx::Result<()> {
    charge(&order, inbox).await
}

#[stream_handler(stream = STREAM, group = GROUP)]
async fn by_hand(order: Order, delivery: stream_runtime::Delivery, State(pool): State<PgPool>) -> sqlx::Result<()> {
    let mut transaction = pool.begin().await?;
    let note = "INSERT INTO stream_runtime_inbox (stream, group_name, idempotency_key) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
    let noted =
        query(note).bind(STREAM).bind(GROUP).bind(delivery.idempotency_key()).execute(&mut *transaction).await?;
    if noted.rows_affected() == 1 {
        charge(&order, &mut transaction).await?;
    }
    transaction.commit().await
}

pub async fn inbox(args: &Args) -> Result<()> {
    let builder = Runtime::builder(args.via()).state(fresh(args).await?);
    let runtime =
        if args.num("by_hand", 0) == 1 { builder.register(by_hand) } else { builder.register(with_inbox) }.build()?;
    start_meter(args)?;
    runtime.run_until_drained().await?;
    take_meter()?.report()
}

pub async fn relay(args: &Args) -> Result<()> {
    let (pool, mut redis) = (fresh(args).await?, args.connect()?);
    cmd("FLUSHDB").arg("SYNC").exec(&mut redis)?;
    let mut transaction = pool.begin().await?;
    sql::publish(&mut transaction, STREAM, &Order::nth(1)).await?;
    let copies = "INSERT INTO stream_runtime_outbox (stream, fields) SELECT stream, fields FROM stream_runtime_outbox, generate_series(2, $1)";
    query(copies).bind(args.n as i64).execute(&mut *transaction).await?;
    transaction.commit().await?;

    let started = Instant::now();
    if args.num("by_hand", 0) == 1 {
        let (publisher, first) =
            (Publisher::connect(args.via()).await?, "SELECT id, stream FROM stream_runtime_outbox ORDER BY id LIMIT 1");
        while let Some((id, stream)) = query_as::<_, (i64, String)>(first).fetch_optional(&pool).await? {
            publisher.publish(&stream, &Order::nth(1)).await?;
            query("DELETE FROM stream_runtime_outbox WHERE id = $1").bind(id).execute(&pool).await?;
        }
    } else {
        Runtime::builder(args.via()).outbox_relay(pool.clone()).build()?.run_until_drained().await?;
    }
    let rate = args.n as f64 / started.elapsed().as_secs_f64();
    let left: i64 = query_scalar("SELECT count(*) FROM stream_runtime_outbox").fetch_one(&pool).await?;
    ensure!(left == 0 && cmd("XLEN").arg(STREAM).query::<u64>(&mut redis)? == args.n, "events are missing or doubled");
    println!("{}", serde_json::json!({ "msg_s": rate, "rss_mb": peak_rss_mb()? }));
    Ok(())
}
