//! For keys that take turns: keeps count of what is set aside.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::time::sleep_until;

use super::partition::{Group, GroupConsumer};
use crate::consume::engine::{Job, weight};
use crate::handler::Handler;
use crate::support::next_tick;

const INTERVAL: Duration = Duration::from_millis(200);

/// Entries that cannot be decoded share one key, and become dead letters in its turns.
pub(super) fn key_of(job: &Job, handler: &Handler) -> Arc<str> {
    handler.callable.lane(&job.entry).unwrap_or_default().into()
}

pub(super) async fn keep_turns(consumer: Arc<GroupConsumer>) {
    let Group { handler, engine, .. } = &*consumer.group;
    let mut tries = handler.tries();
    loop {
        sleep_until(next_tick(INTERVAL)).await;
        let count = async |partition: usize| {
            let load = consumer.partitions[partition].store.measure_room().await;
            load.map(|load| engine.with(|it| it.turns.handle_count(partition, load.set_aside * weight(load.mean_size))))
        };
        // One partition's outage must not keep the others from deciding, so a failure waits for the next round.
        let counted = join_all(Vec::from_iter(engine.with(|it| it.poll_turns(Instant::now())).into_iter().map(&count)));
        let result: crate::store::Result<()> = counted.await.into_iter().collect();
        tries.note(result);
    }
}
