use stream_runtime::stream_handler;

#[stream_handler(stream = "orders", group = "workers")]
async fn charge(_: stream_runtime::Entry) {
    let shared = std::rc::Rc::new(0);
    std::future::ready(()).await;
    drop(shared);
}

fn main() {}
