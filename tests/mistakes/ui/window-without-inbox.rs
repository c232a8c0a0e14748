use stream_runtime::stream_handler;

#[stream_handler(stream = "orders", group = "workers", inbox_window = "30d")]
async fn charge(_: stream_runtime::Entry) {}

fn main() {}
