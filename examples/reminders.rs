//! How do I send a message in an hour, withdraw it, and run a job every night?

use std::time::Duration;

use serde::{Deserialize, Serialize};
use stream_runtime::{Admin, Encode, Error, Fields, Output, Publisher, Runtime, TestServer, Tick, stream_handler};

#[derive(Serialize, Deserialize)]
struct Cart {
    id: String,
    is_paid: bool,
}

// `order_by` keeps a cart's payment from overtaking its opening.
#[stream_handler(stream = "carts", group = "reminding", order_by = "id")]
async fn watch(cart: Cart, output: &mut Output) -> Result<(), Error> {
    match cart.is_paid {
        true => output.cancel("reminders", &cart.id),
        false => output.schedule("reminders", &cart.id, Duration::from_secs(3600), Fields.encode(&cart)?),
    }
}

#[stream_handler(stream = "reminders", group = "mail")]
async fn remind(cart: Cart) {
    println!("reminding cart {}", cart.id);
}

// A cursor runs one entry at a time, so two nights' reports never overlap.
#[stream_handler(stream = "nightly", cursor = "reports", cron = "0 3 * * *", zone = "Europe/Oslo")]
async fn report(tick: Tick) {
    println!("writing the report, after {} missed nights", tick.missed());
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let server = TestServer::start().await;
    let carts = [("A", false), ("B", false), ("A", true)].map(|(id, is_paid)| Cart { id: id.into(), is_paid });
    Publisher::connect(server.url()).await?.publish_all("carts", carts).await?;
    let builder = || Runtime::builder(server.url()).discover();
    builder().build()?.run_until(tokio::time::sleep(Duration::from_secs(2))).await?;

    // In place of waiting for the night and for the hour:
    Admin::connect(server.url()).await?.fire_cron("nightly").await?;
    builder().skip_waits().build()?.run_until_drained().await
}
