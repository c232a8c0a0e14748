use stream_runtime::channel_handler;

#[channel_handler(channel = "prices")]
async fn hear(_: u64) {}

fn main() {}
