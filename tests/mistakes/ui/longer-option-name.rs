use stream_runtime::stream_handler;

#[stream_handler(stream = "orders", consumer_group = "workers")]
async fn charge(_: stream_runtime::Entry) {}

fn main() {}
