use stream_runtime::stream_handler;

#[stream_handler(stream = "orders", group = "workers")]
async fn charge(_: stream_runtime::Entry, _: Inbox<()>) {}

struct Inbox<D>(D);

fn main() {}
