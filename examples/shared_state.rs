//! How does a handler get at a pool, a client or a counter?

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use stream_runtime::{Publisher, Runtime, State, TestServer, stream_handler};

#[derive(serde::Serialize, serde::Deserialize)]
struct Order {
    cents: u64,
}

/// Each run gets a clone, so what is shared goes in an `Arc`.
#[derive(Clone, Default)]
struct Till(Arc<AtomicU64>);

#[stream_handler(stream = "orders", group = "accounts")]
async fn add_up(order: Order, State(till): State<Till>) {
    till.0.fetch_add(order.cents, Relaxed);
}

#[tokio::main]
async fn main() -> Result<(), stream_runtime::Error> {
    let (server, till) = (TestServer::start().await, Till::default());
    Publisher::connect(server.url()).await?.publish_all("orders", [250, 1000].map(|cents| Order { cents })).await?;

    Runtime::builder(server.url()).state(till.clone()).discover().build()?.run_until_drained().await?;
    println!("the till holds {} cents", till.0.load(Relaxed));
    Ok(())
}
