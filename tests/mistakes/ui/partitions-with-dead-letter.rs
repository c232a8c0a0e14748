use stream_runtime::stream_handler;

#[stream_handler(stream = "orders", group = "workers", partitions = 8, dead_letter = "dead")]
async fn charge(_: stream_runtime::Entry) {}

fn main() {}
