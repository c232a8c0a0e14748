//! Runs the shop, as the environment sets it up.

mod simulation;

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use figment::Figment;
use figment::providers::Env;
use metrics_exporter_prometheus::PrometheusBuilder;
use shop::Shop;
use shop::payments::PaymentService;
use stream_runtime::{Admin, Settings, TestServer};
use tokio::net::TcpListener;
use tokio::sync::oneshot;

#[derive(serde::Deserialize)]
#[serde(default)]
struct Config {
    redis_url: Option<String>,
    database: Option<PathBuf>,
    listen: String,
    dashboard_token: String,
    simulate: bool,
    remind_after_seconds: u64,
    handlers: Settings,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            redis_url: None,
            database: None,
            listen: "127.0.0.1:8080".to_owned(),
            // The standard library seeds each hasher from the operating system.
            dashboard_token: format!("{:x}{:x}", RandomState::new().hash_one(0), RandomState::new().hash_one(1)),
            simulate: true,
            remind_after_seconds: 60,
            handlers: Settings::default(),
        }
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt::init();
    let config: Config = Figment::from(Env::prefixed("SHOP_").split("__")).extract()?;
    let (_private_redis, redis_url) = match config.redis_url {
        Some(url) => (None, url),
        None => {
            let server = TestServer::start_with(["--appendonly", "yes"]).await;
            let url = server.url();
            (Some(server), url)
        }
    };
    let dashboard = shop::http::dashboard(Admin::connect(&redis_url).await?, &config.dashboard_token);
    let folder = tempfile::tempdir()?;
    let shop = Shop {
        redis_url,
        database: shop::open_database(&config.database.unwrap_or_else(|| folder.path().join("shop.db"))).await?,
        payments: PaymentService::default(),
        remind_after: Duration::from_secs(config.remind_after_seconds),
        handlers: config.handlers,
        metrics: PrometheusBuilder::new().install_recorder()?,
    };
    if config.simulate {
        tokio::spawn(simulation::run(shop.database.clone(), shop.payments.clone()));
    }

    let listener =
        TcpListener::bind(&config.listen).await.context("cannot listen; set SHOP_LISTEN to a free address")?;
    println!("The shop is open. Its dashboard is at http://{}/dashboard/", listener.local_addr()?);
    if std::env::var_os("SHOP_DASHBOARD_TOKEN").is_none() {
        println!("Log in under any name, with the password {}", config.dashboard_token);
    }
    let (runtime, routes) = shop.assemble().await?;
    // The runtime stops at SIGINT or SIGTERM, and the server after it, so that probes are answered until the end.
    let (ended, result) = oneshot::channel();
    axum::serve(listener, routes.merge(dashboard))
        .with_graceful_shutdown(async { _ = ended.send(runtime.run().await) })
        .await?;
    Ok(result.await??)
}
