use stream_runtime::stream_handler;

#[stream_handler(stream = "orders", group = "workers", cursor = "projection")]
async fn charge(_: stream_runtime::Entry) {}

fn main() {}
