use stream_runtime::stream_handler;

#[stream_handler(stream = "orders", group = "workers", key_rate = "5/s")]
async fn charge(_: stream_runtime::Entry) {}

fn main() {}
