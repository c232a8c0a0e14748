use stream_runtime::{Entry, Output, stream_handler};

type Out = Output;

#[stream_handler(stream = "orders", group = "workers")]
async fn bill(_: Entry, _: &mut Output, _: &mut Out) {}

fn main() {}
