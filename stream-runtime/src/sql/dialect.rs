//! Every statement, for each database. Values are always bound; a list is bound as JSON text.

use futures_util::TryStreamExt;
use futures_util::future::BoxFuture;
use sqlx::{Pool, query, query_as};

type Done<'a, T> = BoxFuture<'a, sqlx::Result<T>>;

/// A row of the outbox: its id, its stream, and its packed fields.
pub(super) type Row = (i64, String, Vec<u8>);

#[doc(hidden)]
pub trait Dialect: sqlx::Database {
    /// Each brings the tables to the next version, from 1 on.
    const MIGRATIONS: &[&str];
    /// Begins a transaction that no other migration runs beside.
    const BEGIN_ALONE: &str;
    const HAS_ONE_WRITER: bool;

    fn script<'a>(connection: &'a mut Self::Connection, sql: &'static str) -> Done<'a, ()>;
    /// The version of the tables, or 0 if there are none.
    fn version(connection: &mut Self::Connection) -> Done<'_, usize>;

    /// Returns whether the record is new. It waits for a transaction that is writing the same one.
    fn record<'a>(connection: &'a mut Self::Connection, names: &'a [String; 2], key: &'a str) -> Done<'a, bool>;
    /// Deletes a page of records, and returns whether there were any.
    fn prune<'a>(pool: &'a Pool<Self>, names: &'a [String; 2], age_millis: i64) -> Done<'a, bool>;

    fn add<'a>(connection: &'a mut Self::Connection, stream: &'a str, fields: Vec<u8>) -> Done<'a, ()>;
    /// The oldest rows but those of the listed streams and those with the listed ids, up to about `bytes`.
    fn oldest(pool: &Pool<Self>, except: [String; 2], rows: i64, bytes: usize) -> Done<'_, Vec<Row>>;
    fn remove(pool: &Pool<Self>, ids: String) -> Done<'_, ()>;
    /// The age of the oldest row in milliseconds, if there is one.
    fn age(pool: &Pool<Self>) -> Done<'_, Option<i64>>;
    fn count(pool: &Pool<Self>) -> Done<'_, i64>;
    /// Takes or keeps the relay's lease, and returns whether it is ours.
    fn lease<'a>(pool: &'a Pool<Self>, owner: &'a str, millis: i64) -> Done<'a, bool>;
}

macro_rules! statements {
    (now: $now:literal, texts: $texts:literal, numbers: $numbers:literal, ids: $ids:literal,  tables: $tables:literal) => {
        fn script<'a>(connection: &'a mut Self::Connection, sql: &'static str) -> Done<'a, ()> {
            Box::pin(async move { sqlx::Executor::execute(connection, sql).await.map(drop) })
        }

        fn version(connection: &mut Self::Connection) -> Done<'_, usize> {
            Box::pin(async move {
                if query($tables).fetch_optional(&mut *connection).await?.is_none() {
                    return Ok(0);
                }
                let latest = sqlx::query_scalar::<_, Option<i32>>("SELECT max(version) FROM stream_runtime_schema");
                Ok(latest.fetch_one(connection).await?.unwrap_or(0) as usize)
            })
        }

        fn record<'a>(
            connection: &'a mut Self::Connection,
            [stream, group]: &'a [String; 2],
            key: &'a str,
        ) -> Done<'a, bool> {
            let sql = "INSERT INTO stream_runtime_inbox (stream, group_name, idempotency_key) VALUES ($1, $2, $3) \
                       ON CONFLICT DO NOTHING";
            Box::pin(async move {
                Ok(query(sql).bind(stream).bind(group).bind(key).execute(connection).await?.rows_affected() == 1)
            })
        }

        fn prune<'a>(pool: &'a Pool<Self>, [stream, group]: &'a [String; 2], age: i64) -> Done<'a, bool> {
            let sql = concat!(
                "DELETE FROM stream_runtime_inbox WHERE stream = $1 AND group_name = $2 AND idempotency_key IN (",
                "SELECT idempotency_key FROM stream_runtime_inbox WHERE stream = $1 AND group_name = $2 ",
                "AND created_at < (SELECT ",
                $now,
                " - $3) LIMIT 1000)",
            );
            Box::pin(async move {
                Ok(query(sql).bind(stream).bind(group).bind(age).execute(pool).await?.rows_affected() > 0)
            })
        }

        fn add<'a>(connection: &'a mut Self::Connection, stream: &'a str, fields: Vec<u8>) -> Done<'a, ()> {
            let sql = "INSERT INTO stream_runtime_outbox (stream, fields) VALUES ($1, $2)";
            Box::pin(async move { query(sql).bind(stream).bind(fields).execute(connection).await.map(drop) })
        }

        fn oldest(pool: &Pool<Self>, [streams, ids]: [String; 2], rows: i64, mut bytes: usize) -> Done<'_, Vec<Row>> {
            let sql = concat!(
                "SELECT id, stream, fields FROM stream_runtime_outbox WHERE stream NOT IN (",
                $texts,
                ") AND id NOT IN (",
                $ids,
                ") ORDER BY id LIMIT $3"
            );
            Box::pin(async move {
                let (mut found, mut rows) =
                    (Vec::new(), query_as::<_, Row>(sql).bind(streams).bind(ids).bind(rows).fetch(pool));
                while bytes > 0
                    && let Some(row) = rows.try_next().await?
                {
                    bytes = bytes.saturating_sub(row.2.len());
                    found.push(row);
                }
                Ok(found)
            })
        }

        fn remove(pool: &Pool<Self>, ids: String) -> Done<'_, ()> {
            let sql = concat!("DELETE FROM stream_runtime_outbox WHERE id ", $numbers);
            Box::pin(async move { query(sql).bind(ids).execute(pool).await.map(drop) })
        }

        fn age(pool: &Pool<Self>) -> Done<'_, Option<i64>> {
            let sql = concat!("SELECT ", $now, " - created_at FROM stream_runtime_outbox ORDER BY id LIMIT 1");
            Box::pin(sqlx::query_scalar(sql).fetch_optional(pool))
        }

        fn count(pool: &Pool<Self>) -> Done<'_, i64> {
            Box::pin(sqlx::query_scalar("SELECT count(*) FROM stream_runtime_outbox").fetch_one(pool))
        }

        fn lease<'a>(pool: &'a Pool<Self>, owner: &'a str, millis: i64) -> Done<'a, bool> {
            let sql = concat!(
                "INSERT INTO stream_runtime_relay (id, owner, expires_at) VALUES (1, $1, ",
                $now,
                " + $2) ",
                "ON CONFLICT (id) DO UPDATE SET owner = excluded.owner, expires_at = excluded.expires_at ",
                "WHERE stream_runtime_relay.owner = excluded.owner OR stream_runtime_relay.expires_at <= ",
                $now,
            );
            Box::pin(async move { Ok(query(sql).bind(owner).bind(millis).execute(pool).await?.rows_affected() == 1) })
        }
    };
}

#[cfg(feature = "postgres")]
impl Dialect for sqlx::Postgres {
    const MIGRATIONS: &[&str] = &[
        include_str!("../../sql/postgres/0001_stream_runtime.sql"),
        include_str!("../../sql/postgres/0002_commit_order.sql"),
    ];
    // At a stricter level, the snapshot would be from before the lock, and would not show the tables of its last
    // holder.
    const BEGIN_ALONE: &str =
        "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(hashtext('stream_runtime_schema'))";
    const HAS_ONE_WRITER: bool = false;

    statements! {
        now: "CAST(extract(epoch FROM clock_timestamp()) * 1000 AS BIGINT)",
        texts: "SELECT json_array_elements_text($1::json)",
        numbers: "= ANY (ARRAY(SELECT json_array_elements_text($1::json)::bigint))",
        ids: "SELECT json_array_elements_text($2::json)::bigint",
        tables: "SELECT 1 FROM pg_tables WHERE tablename = 'stream_runtime_schema' AND schemaname = current_schema()"
    }
}

#[cfg(feature = "sqlite")]
impl Dialect for sqlx::Sqlite {
    const MIGRATIONS: &[&str] = &[include_str!("../../sql/sqlite/0001_stream_runtime.sql")];
    const BEGIN_ALONE: &str = "BEGIN IMMEDIATE";
    const HAS_ONE_WRITER: bool = true;

    statements! {
        now: "CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)",
        texts: "SELECT value FROM json_each($1)",
        numbers: "IN (SELECT value FROM json_each($1))",
        ids: "SELECT value FROM json_each($2)",
        tables: "SELECT 1 FROM sqlite_master WHERE name = 'stream_runtime_schema'"
    }
}
