//! Publishes what the outbox holds, and removes it once Redis and its replicas have it.
//!
//! It always takes the oldest rows that are there, and keeps no position, so a late commit cannot be skipped.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use metrics::{describe_gauge, gauge};
use serde_json::json;
use sqlx::Pool;

use tokio::time::{Instant, sleep};

use super::Database;
use super::unconfirmed::Unconfirmed;
use crate::Error;
use crate::consume::drive::context::Context;
use crate::consume::drive::outage::until_ok;
use crate::consume::drive::supervisor::{Consumer, Task};
use crate::report::{Outage, Reporter, is_recorded};
use crate::store::Store;
use crate::support::{Stop, lock};

const PAGE: usize = 2000;
const PAGE_BYTES: usize = 4 << 20;
/// One relay works at a time. The lease only avoids duplicates: two relays at once lose nothing.
const LEASE: Duration = Duration::from_secs(5);
/// If replicas take longer than this to confirm a page, the next is published meanwhile.
const CONFIRMING_TIME: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_millis(500);
/// The relay polls, since a `NOTIFY` would make all of an application's commits wait for one lock. It pauses for an eighth
/// of the time since it last found an event, within these bounds.
const SHORTEST_POLL: Duration = Duration::from_millis(2);
const LONGEST_POLL: Duration = Duration::from_millis(100);

const OUTDATED: &str = "the outbox lacks its latest migration, so events may be published out of commit order; call \
                        `sql::migrate`, or apply the files in the crate's `sql` folder";

pub(crate) struct Relay<D: Database> {
    pool: Pool<D>,
    consumer_name: String,
    stop: Stop,
    store: Store,
    reporter: Arc<Reporter>,

    published: AtomicU64,
    /// When we last took or renewed the lease, if we have it.
    leased: Mutex<Option<Instant>>,
}

/// Streams whose last rows were refused, each with the time at which to try again.
type Refused = HashMap<String, Instant>;

impl<D: Database> Relay<D> {
    pub(crate) fn new(pool: &Pool<D>, context: &Context, reporter: &Arc<Reporter>, stop: Stop) -> Self {
        let (store, consumer_name) = (context.store.clone(), context.consumer_name.clone());
        let (published, leased) = Default::default();
        Self { pool: pool.clone(), consumer_name, stop, store, reporter: Arc::clone(reporter), published, leased }
    }

    async fn relay(self: Arc<Self>) {
        let (stop, mut refused, mut redis) = (&self.stop, Refused::new(), self.reporter.outage());
        let (mut last_found, mut unconfirmed) =
            (Instant::now(), Unconfirmed::new(&self.store, self.reporter.origin.handler));
        while !stop.has_begun() {
            let mut step =
                async || stop.with_patience(self.step(&mut refused, &mut unconfirmed, &mut redis)).await.transpose();
            let Some(has_found) = until_ok!(self.reporter, step(), stop.begun().map(|_| None)).await else { return };
            self.reporter.started();
            if has_found {
                last_found = Instant::now();
            } else {
                stop.unless_begun(sleep((last_found.elapsed() / 8).clamp(SHORTEST_POLL, LONGEST_POLL))).await;
            }
        }
        // The next relay would publish these again.
        let finishing = async {
            while !unconfirmed.is_empty() && self.remove_confirmed(&mut unconfirmed).await.is_ok() {
                sleep(SHORTEST_POLL).await;
            }
        };
        stop.with_patience(finishing).await;
    }

    async fn remove_confirmed(&self, unconfirmed: &mut Unconfirmed) -> Result<(), Error> {
        let ids = unconfirmed.take_confirmed(CONFIRMING_TIME).await;
        if !ids.is_empty() {
            self.published.fetch_add(ids.len() as u64, Relaxed);
            D::remove(&self.pool, json!(ids).to_string()).await?;
        }
        Ok(())
    }

    /// An application that copies the migrations into its own may have missed one.
    async fn check_version(self: Arc<Self>) {
        let mut outage = self.reporter.outage();
        loop {
            let version = async { D::version(&mut *self.pool.acquire().await?).await };
            match version.await {
                Ok(version) if version >= D::MIGRATIONS.len() => break,
                Ok(1..) => outage.report(&OUTDATED, "migration"),
                // The relay itself reports a database that is away or has no tables.
                _ => {}
            }
            sleep(LEASE).await;
        }
        outage.over();
        std::future::pending().await
    }

    /// Publishes one page of events. Returns whether there were any.
    async fn step(
        &self,
        refused: &mut Refused,
        unconfirmed: &mut Unconfirmed,
        redis: &mut Outage<'_>,
    ) -> Result<bool, Error> {
        let now = Instant::now();
        if lock(&self.leased).is_none_or(|since| now - since > LEASE / 3) {
            if D::age(&self.pool).await?.is_none() {
                refused.clear();
                redis.over();
                return Ok(false);
            }
            let has_lease = D::lease(&self.pool, &self.consumer_name, LEASE.as_millis() as i64).await?;
            *lock(&self.leased) = has_lease.then_some(now);
            if !has_lease {
                sleep(RETRY).await;
                return Ok(false);
            }
        }
        refused.retain(|_, again| *again > now);
        let mut streams = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
        let sent = unconfirmed.ids();
        let (except, rows) =
            ([json!(Vec::from_iter(refused.keys())), json!(sent)], Unconfirmed::room(sent.len()).min(PAGE));
        for (id, stream, fields) in
            D::oldest(&self.pool, except.map(|it| it.to_string()), rows as i64, PAGE_BYTES).await?
        {
            let (ids, entries) = streams.entry(stream).or_default();
            ids.push(id);
            entries.push(fields);
        }

        let add =
            async |store: Store, stream: &str, entries| store.add_in_order(&store.prefix().full(stream), entries).await;
        let adding = streams.iter().map(|(stream, (_, entries))| add(unconfirmed.store_for(stream), stream, entries));
        let results = join_all(Vec::from_iter(adding)).await;
        for ((stream, (ids, _)), (added, error)) in streams.iter().zip(results) {
            unconfirmed.note_published(stream, &ids[..added]);
            if let Some(error) = error {
                redis.report(&format_args!("cannot publish to {stream:?}: {error}"), error.code());
                // Each stream gets its own time, since an event that breaks the connection takes all that are sent with
                // it.
                refused.insert(stream.clone(), Instant::now() + RETRY.mul_f64(1.0 + 3.0 * fastrand::f64()));
            }
        }
        self.remove_confirmed(unconfirmed).await?;
        if refused.is_empty() {
            redis.over();
        }
        Ok(!streams.is_empty())
    }

    async fn measure(self: Arc<Self>) {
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
    fn tasks(self: Arc<Self>) -> Vec<Task> {
        let relay = Task::new("relay", &self, Self::relay).ending_at_stop();
        vec![relay, Task::new("version", &self, Self::check_version), Task::new("gauges", &self, Self::measure)]
    }

    fn leave(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            if lock(&self.leased).is_some() {
                _ = D::lease(&self.pool, &self.consumer_name, 0).await;
            }
        })
    }

    fn check_drained(&self) -> BoxFuture<'_, Option<u64>> {
        Box::pin(async { D::age(&self.pool).await.ok()?.is_none().then(|| self.published.load(Relaxed)) })
    }

    fn load(&self) -> (usize, usize) {
        (0, 0)
    }
}
