//! How do I keep a cache equal to its source with Pub/Sub?

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use stream_runtime::{Notice, Publisher, Runtime, State, TestServer, channel_handler};

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
struct Price {
    sku: String,
    cents: u64,
    version: u64,
}

type Cache = Arc<Mutex<HashMap<String, Price>>>;

fn tea(cents: u64, version: u64) -> Price {
    Price { sku: "tea".into(), cents, version }
}

async fn load_from_database() -> Vec<Price> {
    vec![tea(320, 2)]
}

#[channel_handler(channel = "prices")]
async fn refresh(notice: Notice<Price>, State(cache): State<Cache>) {
    match notice {
        Notice::Resync => {
            let snapshot = load_from_database().await.into_iter().map(|price| (price.sku.clone(), price));
            *cache.lock().unwrap() = snapshot.collect();
        }
        Notice::Message(price) => {
            let mut cache = cache.lock().unwrap();
            // A message that was buffered during the resync can be older than the snapshot.
            if cache.get(&price.sku).is_none_or(|cached| cached.version < price.version) {
                cache.insert(price.sku.clone(), price);
            }
        }
    }
}

#[tokio::main]
async fn main() -> Result<(), stream_runtime::Error> {
    let (server, cache) = (TestServer::start().await, Cache::default());
    let runtime = Runtime::builder(server.url()).state(cache.clone()).discover().build()?;
    let (publisher, handle) = (Publisher::connect(server.url()).await?, runtime.handle());
    let until = async |condition: &dyn Fn() -> bool| {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let story = async {
        until(&|| handle.is_ready()).await;
        for price in [tea(300, 1), tea(350, 3)] {
            publisher.notify("prices", &price).await.expect("the server is ours");
        }
        until(&|| cache.lock().unwrap()["tea"].version == 3).await;
    };
    runtime.run_until(story).await?;
    println!("{:?}", cache.lock().unwrap()["tea"]);
    Ok(())
}
