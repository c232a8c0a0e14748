use stream_runtime::{Entry, Steps, stream_handler};

#[stream_handler(stream = "orders", cursor = "index")]
async fn fulfil(_: Entry, _: Steps) {}

fn main() {}
