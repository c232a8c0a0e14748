//! Publishes what the outbox holds, and then removes it.
//!
//! It always takes the oldest rows that are there, and keeps no position, so a late commit cannot be skipped.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use metrics::{describe_gauge, gauge};
use serde_json::json;
use sqlx::Pool;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::Database;
use crate::Error;
use crate::consumer::{COURTESY, Consumer, Context};
use crate::report::{Outage, Reporter, is_recorded};
use crate::store::Store;

const PAGE: i64 = 2000;
const PAGE_BYTES: usize = 4 << 20;
/// One relay works at a time. The lease only spares duplicates: two at once lose nothing.
const LEASE: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(500);

pub(crate) struct Relay<D: Database> {
    pool: Pool<D>,
    context: Context,
    store: Store,
    reporter: Arc<Reporter>,
    commits: Notify,
    published: AtomicU64,
}

#[derive(Default)]
struct Progress {
    leased: Option<Instant>,
    /// Streams whose last rows were refused, each with when to try again.
    refused: HashMap<String, Instant>,
}

impl<D: Database> Relay<D> {
    pub(crate) fn new(pool: Pool<D>, context: Context, reporter: Arc<Reporter>) -> Self {
        let store = context.store.fork(reporter.origin.handler);
        Self { pool, context, store, reporter, commits: Notify::new(), published: AtomicU64::new(0) }
    }

    async fn relay(&self) {
        let (stop, mut progress) = (&self.context.stop, Progress::default());
        let [mut database, mut redis] = [(); 2].map(|()| self.reporter.outage(Duration::MAX));
        while !stop.has_begun() {
            match stop.with_courtesy(self.step(&mut progress, &mut redis)).await {
                Some(Ok(rest)) => {
                    database.over();
                    self.reporter.started();
                    if !rest.is_zero() {
                        stop.unless_begun(timeout(rest, self.commits.notified())).await;
                    }
                }
                Some(Err(error)) => {
                    database.report(&error, "database");
                    stop.unless_begun(database.wait()).await;
                }
                None => {}
            }
        }
        if progress.leased.is_some() {
            _ = timeout(COURTESY, D::lease(&self.pool, &self.context.name, 0)).await;
        }
    }

    /// Gives how long to rest.
    async fn step(&self, progress: &mut Progress, redis: &mut Outage<'_>) -> Result<Duration, Error> {
        let (now, poll) = (Instant::now(), Duration::from_millis(D::POLL_MILLIS));
        if progress.leased.is_none_or(|since| now - since > LEASE / 3) {
            if D::age(&self.pool).await?.is_none() {
                progress.refused.clear();
                redis.over();
                return Ok(poll);
            }
            progress.leased = D::lease(&self.pool, &self.context.name, LEASE.as_millis() as i64).await?.then_some(now);
            if progress.leased.is_none() {
                // Commits do not end this wait, since they are the other relay's business.
                sleep(RETRY).await;
                return Ok(Duration::ZERO);
            }
        }
        progress.refused.retain(|_, again| *again > now);
        let mut streams = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
        let except = json!(Vec::from_iter(progress.refused.keys())).to_string();
        for (id, stream, fields) in D::oldest(&self.pool, except, PAGE, PAGE_BYTES).await? {
            let (ids, entries) = streams.entry(stream).or_default();
            ids.push(id);
            entries.push(fields);
        }

        let results =
            join_all(streams.iter().map(|(stream, (_, entries))| self.store.add_in_order(stream, entries))).await;
        let mut published = Vec::new();
        for ((stream, (ids, _)), (added, error)) in streams.iter().zip(results) {
            published.extend(&ids[..added]);
            if let Some(error) = error {
                redis.report(&format_args!("cannot publish to {stream:?}: {error}"), error.code());
                // Apart, since an event that breaks the connection would take the others with it each time.
                progress.refused.insert(stream.clone(), Instant::now() + RETRY.mul_f64(1.0 + 3.0 * fastrand::f64()));
            }
        }
        if !published.is_empty() {
            self.published.fetch_add(published.len() as u64, Relaxed);
            D::remove(&self.pool, json!(published as Vec<i64>).to_string()).await?;
        }
        if progress.refused.is_empty() {
            redis.over();
        }
        Ok(match (streams.is_empty(), progress.refused.is_empty()) {
            (false, _) => Duration::ZERO,
            (true, false) => RETRY.min(poll),
            (true, true) => poll,
        })
    }

    /// Polling covers the time without a listener.
    async fn listen(&self) {
        loop {
            _ = D::listen(&self.pool, &self.commits).await;
            sleep(RETRY).await;
        }
    }

    async fn measure(&self) {
        describe_gauge!("stream_runtime_outbox_events", "Events in the outbox");
        describe_gauge!("stream_runtime_outbox_oldest_age_seconds", "The age of the oldest event in the outbox, or 0");
        let (events, oldest) =
            (gauge!("stream_runtime_outbox_events"), gauge!("stream_runtime_outbox_oldest_age_seconds"));
        loop {
            if is_recorded(&events)
                && let Ok((count, age)) = tokio::try_join!(D::count(&self.pool), D::age(&self.pool))
            {
                events.set(count as f64);
                oldest.set(age.unwrap_or(0).max(0) as f64 / 1000.0);
            }
            sleep(LEASE).await;
        }
    }
}

impl<D: Database> Consumer for Relay<D> {
    fn run(self: Arc<Self>, _: tokio::runtime::Handle) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            tokio::select! {
                () = self.relay() => {}
                () = self.listen() => {}
                () = self.measure() => {}
            }
            self.reporter.stopped(Vec::new());
        })
    }

    fn look(&self) -> BoxFuture<'_, Option<u64>> {
        Box::pin(async { D::age(&self.pool).await.ok()?.is_none().then(|| self.published.load(Relaxed)) })
    }

    fn load(&self) -> (usize, usize) {
        (0, 0)
    }
}
