//! How do I test a handler? Run these with `cargo test --example testing`.

use stream_runtime::{HandlerError, ResultExt, stream_handler};

#[derive(serde::Serialize, serde::Deserialize)]
struct Order {
    qty: u32,
}

#[stream_handler(stream = "orders", group = "workers")]
async fn reserve(order: Order) -> Result<(), HandlerError> {
    if order.qty == 0 {
        Err("an order needs a quantity").permanent()?;
    }
    Ok(())
}

fn main() {
    println!("run `cargo test --example testing`");
}

#[cfg(test)]
mod tests {
    use stream_runtime::{EventKind, Publisher, Runtime, TestServer};

    use super::*;

    #[tokio::test]
    async fn as_a_plain_function() {
        assert!(reserve(Order { qty: 1 }).await.is_ok());
    }

    #[tokio::test]
    async fn against_a_real_server() -> Result<(), stream_runtime::Error> {
        let (server, (sender, dead)) = (TestServer::start().await, std::sync::mpsc::channel());
        let empty = Publisher::connect(server.url()).await?.publish("orders", &Order { qty: 0 }).await?;
        let builder = Runtime::builder(server.url()).register(reserve).on_event(move |event| {
            if let EventKind::DeadLettered { id, .. } = event.kind() {
                _ = sender.send(*id);
            }
        });
        builder.build()?.run_until_drained().await?;
        assert_eq!(dead.try_recv(), Ok(empty));
        Ok(())
    }
}
