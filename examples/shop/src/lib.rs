//! A small shop: it takes orders over HTTP, charges them, ships them, and reminds of carts that stay unpaid.

mod billing;
pub mod carts;
pub mod http;
pub mod orders;
pub mod payments;
mod report;
mod shipping;

use std::path::Path;
use std::time::Duration;

use metrics_exporter_prometheus::PrometheusHandle;
use sqlx::SqlitePool;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode};
use stream_runtime::{Runtime, Settings, sql};

use crate::carts::RemindAfter;
use crate::payments::PaymentService;

pub struct Shop {
    pub redis_url: String,
    pub database: SqlitePool,
    pub payments: PaymentService,
    pub remind_after: Duration,
    pub handlers: Settings,
    pub metrics: PrometheusHandle,
}

impl Shop {
    /// The handlers and the HTTP routes, neither of which runs yet.
    pub async fn assemble(self) -> anyhow::Result<(Runtime, axum::Router)> {
        let runtime = Runtime::builder(&self.redis_url)
            .state(self.database.clone())
            .state(self.payments)
            .state(RemindAfter(self.remind_after))
            .outbox_relay(self.database.clone())
            .settings(self.handlers)
            .discover()
            .build()?;

        let routes = http::routes(self.database, runtime.handle(), self.metrics);
        Ok((runtime, routes))
    }
}

/// Opens the SQLite file, and makes the shop's tables and those of the inbox and the outbox.
pub async fn open_database(file: &Path) -> anyhow::Result<SqlitePool> {
    let options =
        SqliteConnectOptions::new().filename(file).create_if_missing(true).journal_mode(SqliteJournalMode::Wal);
    let database = SqlitePool::connect_with(options).await?;
    sql::migrate(&database).await?;
    sqlx::raw_sql(include_str!("schema.sql")).execute(&database).await?;
    Ok(database)
}
