use stream_runtime::stream_handler;

struct Json<T>(T);

#[stream_handler(stream = "orders", group = "workers")]
async fn charge(_: Json<u64>) {}

fn main() {}
