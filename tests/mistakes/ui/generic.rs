use stream_runtime::stream_handler;

#[stream_handler(stream = "orders", group = "workers")]
async fn charge<T>(_: T) {}

fn main() {}
