//! How do I apply every entry in order, and go on where I left off?

use stream_runtime::{Delivery, Publisher, Runtime, TestServer, stream_handler};

#[derive(serde::Serialize, serde::Deserialize)]
struct Booking {
    cents: i64,
}

#[stream_handler(stream = "bookings", cursor = "statement", stop_on_gap)]
async fn print(booking: Booking, delivery: Delivery) {
    println!("{}: {:+}", delivery.id(), booking.cents);
}

#[tokio::main]
async fn main() -> Result<(), stream_runtime::Error> {
    let server = TestServer::start().await;
    for cents in [500, -120] {
        Publisher::connect(server.url()).await?.publish("bookings", &Booking { cents }).await?;
        // The second run starts after the first booking.
        Runtime::builder(server.url()).discover().build()?.run_until_drained().await?;
    }
    Ok(())
}
