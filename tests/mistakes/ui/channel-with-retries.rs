use stream_runtime::channel_handler;

#[channel_handler(channel = "prices", max_retries = 3)]
async fn hear(_: stream_runtime::Notice<u64>) {}

fn main() {}
