//! A program of its own, since discovery finds every handler that is linked.

use renamed as _;
use stream_runtime::{Entry, Message, Publisher, Runtime, State, TestServer, stream_handler};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

#[stream_handler(stream = "near", group = "here")]
async fn collect(entry: Entry, State(seen): State<UnboundedSender<Entry>>) {
    seen.send(entry).unwrap();
}

#[tokio::test]
async fn a_private_handler_in_another_crate_is_found_and_a_drain_follows_what_it_publishes() {
    let (server, (sender, mut seen)) = (TestServer::start().await, unbounded_channel::<Entry>());
    let publisher = Publisher::connect(server.url()).await.unwrap();
    let id = publisher.send("far", Message::new().field("a", "1")).await.unwrap();
    Runtime::builder(server.url()).state(sender).discover().build().unwrap().run_until_drained().await.unwrap();
    assert_eq!(seen.try_recv().unwrap().get("from"), Some(id.to_string().as_bytes()));
}
