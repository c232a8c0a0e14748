use stream_runtime::stream_handler;

#[stream_handler(stream = "webhooks", group = "workers", fair_by = "endpont")]
async fn deliver(_: Webhook) {}

#[derive(serde::Deserialize)]
struct Webhook {
    endpoint: String,
}

fn main() {}
