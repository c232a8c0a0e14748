//! BullMQ's patterns for steps and for a parent with children, on a server that syncs every write.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use bullmq::options::RedisConnectionOptions;
use bullmq::worker::CancellationToken;
use bullmq::{BulkJob, FlowJob, FlowProducer, FlowProducerOptions, Job, Queue, QueueOptions, Worker, WorkerOptions};
use serde_json::{Value, json};
use tokio::sync::Notify;

use crate::common::*;

/// `of` is `steps` or `fan_out`.
pub async fn run(mut args: Args) -> Result<()> {
    let _server = crate::steps::durable_server(&mut args).await;
    let connection = RedisConnectionOptions { url: args.url.clone(), ..Default::default() };
    let concurrency = args.num("concurrency", 1000) as usize;
    let options = || WorkerOptions { connection: connection.clone(), concurrency, ..Default::default() };
    let (fans_out, count, ended) = (args.str("of", "steps") == "fan_out", args.n, Arc::new(Notify::new()));
    let meter = Arc::new(Mutex::new(Meter::loaded(&args)?));
    let (counted, last_ended, parent_ended) = (meter.clone(), ended.clone(), ended.clone());
    let work = move |mut job: Job, _: CancellationToken| {
        let (meter, ended) = (counted.clone(), last_ended.clone());
        async move {
            for (name, result) in [("a", 1), ("b", 2), ("c", 3)].into_iter().filter(|_| !fans_out) {
                let mut data = job.data().clone();
                data[name] = json!(result);
                job.update_data(data).await?;
            }
            let mut meter = meter.lock().unwrap();
            meter.handle(serde::Deserialize::deserialize(job.data()).expect("an order"));
            if !fans_out && meter.done() {
                ended.notify_one();
            }
            Ok(Value::Null)
        }
    };
    let end = move |_: Job, _: CancellationToken| {
        parent_ended.notify_one();
        async { Ok(Value::Null) }
    };
    let _workers =
        [Worker::with_options(STREAM, work, options()).await?, Worker::with_options("imports", end, options()).await?];
    let queue = Queue::with_options(STREAM, QueueOptions::new().connection(connection.clone())).await?;
    let flows = FlowProducer::with_options(FlowProducerOptions { connection, prefix: None }).await?;
    *meter.lock().unwrap() = Meter::loaded(&args)?;
    if fans_out {
        let job = |queue: &str, n, children| {
            let (name, queue_name, data) = ("job".to_owned(), queue.to_owned(), json!(Order::nth(n)));
            FlowJob { name, queue_name, data, opts: None, prefix: None, children }
        };
        flows.add(job("imports", 0, Some((0..count).map(|n| job(STREAM, n, None)).collect()))).await?;
    } else {
        for from in (0..count).step_by(1000) {
            let page = (from..count.min(from + 1000)).map(|n| BulkJob::new("order", json!(Order::nth(n))));
            queue.add_bulk(page.collect()).await?;
        }
    }
    ended.notified().await;
    meter.lock().unwrap().report()
}
