use stream_runtime::stream_handler;

#[stream_handler(stream = "orders", group = "workers", retry = std::time::Duration::ZERO)]
async fn charge(_: stream_runtime::Entry) {}

fn main() {}
