//! How do I deliver webhooks, so that one endpoint's flood, outage or 429 delays no other?

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use serde::Deserialize;
use stream_runtime::{HandlerError, Runtime, State, TestServer, stream_handler};

#[derive(Deserialize)]
struct Webhook {
    endpoint: String,
}

#[stream_handler(
    stream = "webhooks",
    group = "delivery",
    key = "endpoint",
    key_concurrency = 2,
    key_rate = "50/s",
    key_breaker = 5,
    expire = "24h"
)]
async fn deliver(webhook: Webhook, State(internet): State<Internet>) -> Result<(), HandlerError> {
    match internet.post(&webhook.endpoint).await {
        200 => Ok(()),
        429 => Err(HandlerError::throttle_key(Duration::from_secs(1))),
        status => Err(format!("the endpoint has answered {status}").into()),
    }
}

/// Stands for the endpoints. For the first second, `down` fails and `busy` asks for a rest.
#[derive(Clone)]
struct Internet {
    started: Instant,
    delivered: Arc<AtomicU64>,
}

impl Internet {
    async fn post(&self, endpoint: &str) -> u16 {
        tokio::time::sleep(Duration::from_millis(10)).await;
        match (endpoint, self.started.elapsed().as_secs()) {
            ("down", 0) => return 503,
            ("busy", 0) => return 429,
            ("bakery", _) => {
                println!("The bakery has its webhook after {:.1?}, behind 120 others.", self.started.elapsed())
            }
            _ => {}
        }
        self.delivered.fetch_add(1, Relaxed);
        200
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let server = TestServer::start().await;
    let mut redis = redis::Client::open(server.url())?.get_connection()?;
    // Another team's producer, which keeps the stream short.
    let mut produce = |endpoint: &str, most_kept: u32| {
        redis::cmd("XADD").arg(("webhooks", "MAXLEN", most_kept, "*", "endpoint", endpoint)).exec(&mut redis)
    };
    for (endpoint, count) in [("megacorp", 100), ("down", 10), ("busy", 10)] {
        (0..count).try_for_each(|_| produce(endpoint, 1000))?;
    }
    produce("bakery", 1000)?;

    let internet = Internet { started: Instant::now(), delivered: Arc::default() };
    let running =
        tokio::spawn(Runtime::builder(server.url()).state(internet.clone()).discover().build()?.run_until_drained());
    while internet.delivered.load(Relaxed) < 20 {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    // Those that wait for their endpoints have copies, so this trim takes nothing from them.
    produce("florist", 1)?;
    running.await??;
    println!("{} of 122 are delivered after {:.1?}.", internet.delivered.load(Relaxed), internet.started.elapsed());
    Ok(())
}
