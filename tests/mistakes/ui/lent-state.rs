use stream_runtime::{Entry, State, stream_handler};

#[stream_handler(stream = "orders", group = "workers")]
async fn charge(_: Entry, _: &mut State<u8>) {}

fn main() {}
