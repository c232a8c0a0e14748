//! How do I retry some errors and not others?

use std::io::{self, ErrorKind};
use std::time::Duration;

use stream_runtime::{
    Delivery, Entry, Failure, Message, Publisher, RetryDecision, RetryPolicy, Runtime, TestServer, stream_handler,
};

struct OnlyTimeouts;

impl RetryPolicy for OnlyTimeouts {
    fn decide(&self, failure: &Failure<'_>) -> RetryDecision {
        match failure.downcast_ref::<io::Error>().map(io::Error::kind) {
            Some(ErrorKind::TimedOut) => RetryDecision::RetryAfter(Duration::from_millis(100) * failure.attempt()),
            _ => RetryDecision::DeadLetter,
        }
    }
}

#[stream_handler(stream = "orders", group = "workers", retry = OnlyTimeouts)]
async fn charge(_: Entry, delivery: Delivery) -> io::Result<()> {
    let error = if delivery.attempt() < 3 { ErrorKind::TimedOut } else { ErrorKind::PermissionDenied };
    println!("attempt {}: {error}", delivery.attempt());
    Err(error.into())
}

#[tokio::main]
async fn main() -> Result<(), stream_runtime::Error> {
    let server = TestServer::start().await;
    Publisher::connect(server.url()).await?.send("orders", Message::new().field("order_id", "1")).await?;
    Runtime::builder(server.url()).discover().build()?.run_until_drained().await
}
