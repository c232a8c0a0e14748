//! How do I serve metrics and health probes, and stop the web server together with the runtime?

use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use metrics_exporter_prometheus::PrometheusBuilder;
use stream_runtime::{Entry, Handle, Runtime, stream_handler};

#[stream_handler(stream = "orders", group = "workers", alert_age = "5m")]
async fn charge(entry: Entry) {
    println!("charging {}", entry.id());
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let setting = |name, default: &str| std::env::var(name).unwrap_or(default.to_owned());
    let metrics = PrometheusBuilder::new().set_buckets(&[0.001, 0.01, 0.1, 1.0, 10.0])?.install_recorder()?;
    let runtime = Runtime::builder(setting("REDIS_URL", "redis://127.0.0.1")).discover().build()?;

    let probe = |check: fn(&Handle) -> bool| {
        let handle = runtime.handle();
        get(async move || if check(&handle) { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE })
    };
    let page = metrics.clone();
    let routes = Router::new()
        .route("/metrics", get(async move || page.render()))
        .route("/live", probe(Handle::is_alive))
        .route("/ready", probe(Handle::is_ready));
    let listener = tokio::net::TcpListener::bind(setting("LISTEN", "127.0.0.1:9100")).await?;
    println!("metrics are at http://{}/metrics", listener.local_addr()?);

    // The recorder keeps every sample until it is tidied.
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            metrics.run_upkeep();
        }
    });

    // The probes answer for as long as running work takes to finish, and the web server stops after that.
    let (stopped, after_runtime) = tokio::sync::oneshot::channel::<()>();
    let web = axum::serve(listener, routes).with_graceful_shutdown(async { _ = after_runtime.await });
    let (consumed, served) = tokio::join!(async { runtime.run().await.inspect(|()| drop(stopped)) }, web);
    consumed?;
    Ok(served?)
}
