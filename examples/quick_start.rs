//! The least that consumes a stream. Try it with `redis-cli XADD orders '*' order_id 1 sku tea`.

use stream_runtime::{HandlerError, Runtime, stream_handler};

#[derive(serde::Deserialize)]
struct Order {
    order_id: u64,
    sku: String,
}

#[stream_handler(stream = "orders", group = "workers", max_retries = 5, idle = "60s")]
async fn charge(order: Order) -> Result<(), HandlerError> {
    println!("charging order {} for {}", order.order_id, order.sku);
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), stream_runtime::Error> {
    let url = std::env::var("REDIS_URL").unwrap_or("redis://127.0.0.1:6379".into());
    Runtime::builder(url).discover().build()?.run().await
}
