use stream_runtime::stream_handler;

struct Bank;

impl Bank {
    #[stream_handler(stream = "orders", group = "workers")]
    async fn charge(&self, _: stream_runtime::Entry) {}
}

fn main() {}
