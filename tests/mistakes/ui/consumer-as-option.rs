use stream_runtime::stream_handler;

#[stream_handler(stream = "orders", group = "workers", consumer = "one")]
async fn charge(_: stream_runtime::Entry) {}

fn main() {}
