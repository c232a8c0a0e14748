//! How does money move exactly once? From an outbox, through a stream, into an inbox.

use sqlx::{Sqlite, SqlitePool, query, query_as};
use stream_runtime::{Encode, Fields, Inbox, Publisher, Runtime, TestServer, sql, stream_handler};

#[derive(serde::Serialize, serde::Deserialize)]
struct Transfer {
    to: String,
    cents: i64,
}

const BOOK: &str = "UPDATE accounts SET cents = cents + $1 WHERE name = $2";

/// The debit and the event commit together, or neither does.
async fn debit(pool: &SqlitePool, from: &str, transfer: &Transfer) -> anyhow::Result<String> {
    let mut transaction = pool.begin().await?;
    query(BOOK).bind(-transfer.cents).bind(from).execute(&mut *transaction).await?;
    let event_id = sql::publish(&mut transaction, "transfers", transfer).await?;
    transaction.commit().await?;
    Ok(event_id)
}

/// So do the credit and the record of the event.
#[stream_handler(stream = "transfers", group = "credits", inbox_window = "30d")]
async fn credit(transfer: Transfer, inbox: &mut Inbox<Sqlite>) -> sqlx::Result<()> {
    query(BOOK).bind(transfer.cents).bind(transfer.to).execute(&mut **inbox).await?;
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (server, folder) = (TestServer::start().await, tempfile::tempdir()?);
    let pool = SqlitePool::connect(&format!("sqlite://{}/bank.db?mode=rwc", folder.path().display())).await?;
    sql::migrate(&pool).await?;
    let accounts =
        "CREATE TABLE accounts (name, cents); INSERT INTO accounts VALUES ('checking', 1000), ('savings', 0)";
    sqlx::raw_sql(accounts).execute(&pool).await?;

    let transfer = Transfer { to: "savings".into(), cents: 250 };
    let event_id = debit(&pool, "checking", &transfer).await?;
    // A second copy, as a relay leaves when it dies between publishing an event and removing it.
    Publisher::connect(server.url()).await?.send("transfers", Fields.encode(&transfer)?.event_id(event_id)).await?;

    Runtime::builder(server.url())
        .state(pool.clone())
        .outbox_relay(pool.clone())
        .discover()
        .build()?
        .run_until_drained()
        .await?;
    let balances: Vec<(String, i64)> = query_as("SELECT name, cents FROM accounts").fetch_all(&pool).await?;
    println!("{balances:?}");
    assert_eq!([balances[0].1, balances[1].1], [750, 250]);
    Ok(())
}
