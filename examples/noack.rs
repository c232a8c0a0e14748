//! How do I consume what can be rebuilt, at the least cost?

use stream_runtime::{Publisher, Runtime, TestServer, stream_handler};

#[derive(serde::Serialize, serde::Deserialize)]
struct Click {
    page: String,
}

#[stream_handler(stream = "clicks", group = "counters", noack)]
async fn count(click: Click) {
    println!("a click on {}", click.page);
}

#[tokio::main]
async fn main() -> Result<(), stream_runtime::Error> {
    let server = TestServer::start().await;
    Publisher::connect(server.url()).await?.publish("clicks", &Click { page: "/tea".into() }).await?;
    Runtime::builder(server.url()).discover().build()?.run_until_drained().await
}
