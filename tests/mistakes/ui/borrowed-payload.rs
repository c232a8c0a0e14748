use stream_runtime::stream_handler;

#[derive(serde::Deserialize)]
struct Order<'a> {
    _sku: &'a str,
}

#[stream_handler(stream = "orders", group = "workers")]
async fn charge(_: Order<'_>) {}

fn main() {}
