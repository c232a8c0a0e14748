use stream_runtime::stream_handler;

#[stream_handler(stream = "orders", group = "workers", noack, max_retries = 3)]
async fn charge(_: stream_runtime::Entry) {}

fn main() {}
