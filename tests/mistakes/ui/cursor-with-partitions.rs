use stream_runtime::stream_handler;

#[stream_handler(stream = "orders", cursor = "projection", partitions = 8)]
async fn charge(_: stream_runtime::Entry) {}

fn main() {}
