use stream_runtime::stream_handler;

#[stream_handler(stream = "orders", group = "workers", batch = 10)]
async fn charge(_: Vec<stream_runtime::Entry>, _: stream_runtime::Delivery) {}

fn main() {}
