//! How do I act on dead letters? They are a stream like any other.

use stream_runtime::{Delivery, HandlerError, Publisher, ResultExt, Runtime, TestServer, stream_handler};

#[derive(serde::Serialize, serde::Deserialize)]
struct Order {
    order_id: u64,
}

#[stream_handler(stream = "orders", group = "workers")]
async fn charge(_: Order) -> Result<(), HandlerError> {
    Ok(Err("the card has expired").permanent()?)
}

#[stream_handler(stream = "{orders}:workers:dead", group = "support")]
async fn tell_support(order: Order, delivery: Delivery) {
    if let Some(letter) = delivery.dead_letter() {
        println!("order {} (entry {}) is dead: {}", order.order_id, letter.entry.id(), letter.error);
    }
}

#[tokio::main]
async fn main() -> Result<(), stream_runtime::Error> {
    let server = TestServer::start().await;
    Publisher::connect(server.url()).await?.publish("orders", &Order { order_id: 1 }).await?;
    Runtime::builder(server.url()).discover().build()?.run_until_drained().await
}
