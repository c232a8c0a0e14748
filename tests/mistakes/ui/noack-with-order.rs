use stream_runtime::stream_handler;

#[stream_handler(stream = "orders", group = "workers", noack, order_by = "account")]
async fn charge(_: stream_runtime::Entry) {}

fn main() {}
