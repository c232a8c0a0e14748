//! Starts the consumers, and stops them.

#[cfg(feature = "asyncapi")]
mod asyncapi;
mod builder;
mod handle;
mod mount;
mod mounts;
mod system;

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep, sleep_until, timeout};

pub use self::builder::Builder;
pub use self::handle::Handle;
use self::mount::Mount;
use self::system::Heartbeats;
use crate::Error;
use crate::report::SUMMARY_INTERVAL;
use crate::store::{Cause, ConnectOptions, Store, StoreError};
use crate::support::{Backoff, Stop, next_tick};

/// A server that is started together with us may need a moment.
const START_PATIENCE: Duration = Duration::from_secs(2);
const START_LIMIT: Duration = Duration::from_secs(9);

/// Runs handlers. Each way to run it ends in a graceful stop: running work finishes, acknowledgements are flushed, and
/// everything else is handed back for another process to take at once.
///
/// It fails only at the start, within 10 s, if Redis is out of reach, refuses the password, or has another number of
/// partitions. A callback for credentials gets its own time on top. After the start it outlives every outage.
///
/// ```
/// # async fn serve() -> Result<(), stream_runtime::Error> {
/// stream_runtime::Runtime::builder("redis://127.0.0.1").discover().build()?.run().await
/// # }
/// ```
pub struct Runtime {
    handle: Handle,
    store: Store,
    grace: Duration,
    wait_for_server: bool,
}

impl Runtime {
    /// Begins to set up a runtime for the Redis at this URL. See [`ConnectOptions`] for the forms.
    pub fn builder(to: impl Into<ConnectOptions>) -> Builder {
        Builder::new(to.into())
    }

    /// A view of the handlers, which stays valid while the runtime runs.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// An AsyncAPI 3 document, as JSON, with one operation for each handler. It does no I/O, and names no server.
    ///
    /// It has each stream and channel, the handlers' doc comments, groups and dead-letter streams, and the schema of
    /// each payload that implements `schemars::JsonSchema`. It needs the feature `asyncapi`.
    #[cfg(feature = "asyncapi")]
    pub fn asyncapi(&self) -> String {
        asyncapi::document(self.handle.mounts.all().iter().map(Arc::as_ref))
    }

    /// Runs until SIGINT or SIGTERM.
    pub async fn run(self) -> Result<(), Error> {
        self.run_until(system::stop_signal()?).await
    }

    /// Runs until nothing is unread, pending, waiting or staged, for any of its handlers.
    pub async fn run_until_drained(self) -> Result<(), Error> {
        self.check_server().await?;
        self.serve(self.drained()).await
    }

    /// Runs until `stop` completes.
    pub async fn run_until(self, stop: impl Future) -> Result<(), Error> {
        let mut stop = pin!(stop);
        tokio::select! {
            _ = &mut stop => return Ok(()),
            checked = self.check_server() => checked?,
        }
        self.serve(stop).await
    }

    async fn serve(&self, stop: impl Future) -> Result<(), Error> {
        let heartbeats = Heartbeats::start().await?;
        let (mounts, everything, mut running) = (&self.handle.mounts, Stop::default(), FuturesUnordered::new());
        let (mut stop, mut summarizing) = (pin!(stop), pin!(self.summarize_logs()));
        loop {
            let start = |mount| self.start(mount, &heartbeats, &everything);
            running.extend(mounts.take_not_started().into_iter().map(start));
            tokio::select! {
                _ = &mut stop => break,
                () = mounts.until_added() => {}
                Some(()) = running.next() => {}
                () = &mut summarizing => {}
            }
        }
        mounts.close();
        everything.begin(Instant::now() + self.grace);
        while running.next().await.is_some() {}
        Ok(())
    }

    /// Starts a consumer now. The future stops it once it is removed or `everything` stops.
    fn start<'a>(
        &'a self,
        mount: Arc<Mount>,
        heartbeats: &Heartbeats,
        everything: &'a Stop,
    ) -> impl Future<Output = ()> + use<'a> {
        let consumer = mount.supervisor.start(&heartbeats.handle);
        async move {
            let mut is_removed = mount.is_removed.subscribe();
            let grace_end = tokio::select! {
                grace_end = everything.begun() => grace_end,
                _ = is_removed.wait_for(|is_removed| *is_removed) => Instant::now() + self.grace,
            };
            // Boxed, so that a running handler takes little memory.
            Box::pin(consumer.stop(grace_end)).await;
            if *is_removed.borrow() {
                self.handle.mounts.forget(&mount);
            }
        }
    }

    async fn summarize_logs(&self) {
        loop {
            sleep_until(next_tick(SUMMARY_INTERVAL)).await;
            self.handle.mounts.all().iter().for_each(|mount| mount.supervisor.reporter.summarize_log());
        }
    }

    async fn check_server(&self) -> Result<(), Error> {
        if self.wait_for_server {
            return Ok(());
        }
        let (started, mut backoff) = (Instant::now(), Backoff::up_to(START_PATIENCE / 20));
        // A separate connection, which is closed again after the check.
        let store = self.store.fork("start");
        loop {
            let checking =
                timeout((START_LIMIT + store.login_time()).saturating_sub(started.elapsed()), store.check()).await;
            match checking.unwrap_or_else(|_| Err(store.no_answer_error())) {
                Ok(()) => break,
                Err(error) if error.is_temporary() && backoff.pause_within(START_PATIENCE).await => {}
                // The server is there and will serve us in time.
                Err(error) if matches!(error.code(), "LOADING" | "BUSY") => break,
                Err(error) => return Err(error.into()),
            }
        }
        for stream in Vec::from_iter(self.handle.mounts.all().iter().filter_map(|mount| mount.streams.first().cloned()))
        {
            if let Err(error @ StoreError { cause: Cause::PartitionCountDiffers, .. }) =
                store.check_partition_count(&stream).await
            {
                return Err(error.into());
            }
        }
        Ok(())
    }

    /// Handlers publish to each other, so it takes two checks that find nothing, with no work between them.
    async fn drained(&self) {
        let (mut earlier, mut pause) = (None, Duration::ZERO);
        let check = async |mount: Arc<Mount>| {
            let (consumer, mut is_gone) = (mount.supervisor.consumer()?, mount.is_gone.subscribe());
            tokio::select! {
                checked = consumer.check_drained() => checked,
                _ = is_gone.wait_for(|is_gone| *is_gone) => None,
            }
        };
        loop {
            let checks = join_all(Vec::from_iter(self.handle.mounts.all().into_iter().map(&check))).await;
            let clean: Option<Vec<u64>> = checks.into_iter().collect();
            if clean.is_some() && clean == earlier {
                return;
            }
            if clean.is_none() {
                pause = (pause + Duration::from_millis(1)).min(Duration::from_millis(100));
                sleep(pause).await;
            }
            earlier = clean;
        }
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.handle.mounts.end();
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime").field("handlers", &self.handle).finish_non_exhaustive()
    }
}
