use stream_runtime::stream_handler;

#[stream_handler(stream = "orders", group = "workers", idempotency_key = "order")]
async fn charge(_: Order) {}

#[derive(serde::Deserialize)]
struct Order {
    order_id: u64,
}

fn main() {}
