use stream_runtime::channel_handler;

#[channel_handler(pattern = "prices.*", sharded)]
async fn hear(_: stream_runtime::Notice<u64>) {}

fn main() {}
