use stream_runtime::stream_handler;

#[stream_handler(stream = "orders", group = "workers")]
async fn charge(_: Order) {}

struct Order;

fn main() {}
