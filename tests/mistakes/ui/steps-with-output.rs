use stream_runtime::{Entry, Output, Steps, stream_handler};

#[stream_handler(stream = "orders", group = "workers")]
async fn fulfil(_: Entry, _: Steps, _: &mut Output) {}

fn main() {}
