//! A handler's options: what its attribute says, and what `configure` changes.

mod limit;
mod rules;
mod settings;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use self::limit::Limit;
pub(crate) use self::limit::Rate;
pub use self::settings::Settings;
use super::middleware::{Layer, Middleware};
use crate::admin::Retention;
use crate::retry::{Exponential, RetryPolicy};
use crate::store::read::Subscription;

const DEFAULT_IDLE: Duration = Duration::from_secs(60);
/// Longer durations overflow a clock.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);

/// How a handler consumes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mode {
    Group,
    Noack,
    Cursor,
    Channel(Subscription),
}

impl Mode {
    /// Whether a failed entry is retried, and becomes a dead letter in the end.
    pub(crate) fn retries(self) -> bool {
        matches!(self, Self::Group | Self::Cursor)
    }
}

/// The options of one handler, for [`Builder::configure`](crate::Builder::configure). They start as its attribute
/// sets them, and `build` checks them.
///
/// ```
/// use stream_runtime::{Entry, Runtime, stream_handler};
///
/// #[stream_handler(stream = "orders", group = "workers")]
/// async fn charge(order: Entry) {}
///
/// let builder = Runtime::builder("redis://127.0.0.1").register(charge);
/// let runtime = builder.configure(charge, |options| options.concurrency(64).max_retries(2)).build()?;
/// # Ok::<(), stream_runtime::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Options {
    pub(crate) mode: Mode,
    /// Or the channel, or the pattern.
    pub(crate) stream: String,
    /// Or the cursor.
    pub(crate) group: String,
    pub(crate) stop_on_gap: bool,
    pub(crate) skip_gaps: bool,
    pub(crate) buffer: usize,
    pub(crate) dedupe: Option<Duration>,
    pub(crate) inbox_window: Option<Duration>,
    pub(crate) partitions: Option<u32>,
    /// Whether the attribute has `order_by`.
    pub(crate) ordered: bool,
    /// Whether the attribute has `fair_by`.
    pub(crate) is_fair: bool,
    /// Whether the handler takes an `Output`.
    pub(crate) has_output: bool,
    pub(crate) max_retries: u32,
    pub(crate) idle: Duration,
    pub(crate) retry: Arc<dyn RetryPolicy>,
    pub(crate) alert_after: u32,
    pub(crate) alert_age: Option<Duration>,
    pub(crate) retention: Retention,
    pub(crate) dead_letter_retention: Retention,
    pub(crate) timeout: Option<Duration>,
    pub(crate) concurrency: usize,
    start: String,
    pub(crate) dead_letter: Option<String>,
    pub(crate) batch: Option<usize>,
    pub(crate) batch_wait: Option<Duration>,
    pub(crate) expire: Option<Duration>,
    pub(crate) cron: Option<String>,
    pub(crate) zone: Option<String>,
    pub(crate) rate: Option<Rate>,
    pub(crate) breaker: Option<u32>,
    pub(crate) limit: Option<String>,
    pub(crate) weight: Option<u32>,
    pub(crate) read_ahead: Option<usize>,
    pub(crate) read_ahead_bytes: usize,
    pub(crate) sweep_interval: Option<Duration>,
    pub(crate) sweep_page_size: usize,
    pub(crate) sweep_share: f64,
    /// Outermost first.
    pub(crate) middleware: Vec<Layer>,
    pub(crate) skips_waits: bool,
}

impl Options {
    pub(crate) fn new() -> Self {
        Self {
            stream: String::new(),
            mode: Mode::Group,
            stop_on_gap: false,
            skip_gaps: false,
            buffer: 65_536,
            dedupe: None,
            inbox_window: None,
            partitions: None,
            ordered: false,
            has_output: false,
            group: String::new(),
            max_retries: 5,
            idle: DEFAULT_IDLE,
            retry: Arc::new(Exponential::default()),
            alert_after: 3,
            alert_age: None,
            retention: Retention::new(),
            dead_letter_retention: Retention::new(),
            timeout: Some(Duration::from_secs(30 * 60)),
            concurrency: 16,
            start: "beginning".to_owned(),
            dead_letter: None,
            batch: None,
            batch_wait: None,
            expire: None,
            cron: None,
            zone: None,
            is_fair: false,
            rate: None,
            breaker: None,
            limit: None,
            weight: None,
            read_ahead: None,
            read_ahead_bytes: 64 << 20,
            sweep_interval: None,
            sweep_page_size: 256,
            sweep_share: 0.5,
            middleware: Vec::new(),
            skips_waits: false,
        }
    }

    /// How long an entry really waits when a policy or a handler asks for this delay.
    pub(crate) fn wait(&self, delay: Duration) -> Duration {
        if self.skips_waits { Duration::ZERO } else { delay }
    }

    /// Whether each run must wait for a rate or a limit.
    pub(crate) fn needs_permits(&self) -> bool {
        self.rate.is_some() || self.limit.is_some()
    }

    /// Wraps each run of this handler, inside any [`Builder::middleware`](crate::Builder::middleware).
    pub fn middleware<R>(mut self, middleware: impl Middleware<R>) -> Self {
        self.middleware.push(middleware.into_layer());
        self
    }

    /// The stream to consume.
    pub fn stream(self, stream: impl Into<String>) -> Self {
        Self { stream: stream.into(), ..self }
    }

    /// The consumer group, which is created if it does not exist.
    pub fn group(self, group: impl Into<String>) -> Self {
        Self { group: group.into(), mode: if self.mode == Mode::Cursor { Mode::Group } else { self.mode }, ..self }
    }

    /// Consumes at most once: nothing is pending, retried or dead-lettered, so the options for retries do nothing.
    pub fn noack(self) -> Self {
        Self { mode: Mode::Noack, ..self }
    }

    /// In place of a group: runs every entry in order, from a position that is saved under this name.
    pub fn cursor(self, name: impl Into<String>) -> Self {
        Self { group: name.into(), mode: Mode::Cursor, ..self }
    }

    /// Lets a cursor record a gap and go on. By default it halts at a certain gap, until an operator resets it.
    pub fn skip_gaps(self) -> Self {
        Self { skip_gaps: true, ..self }
    }

    /// Halts a cursor also at a gap that is only possible.
    pub fn stop_on_gap(self) -> Self {
        Self { stop_on_gap: true, ..self }
    }

    /// The channel of a channel handler.
    pub fn channel(self, channel: impl Into<String>) -> Self {
        let is_sharded = self.mode == Mode::Channel(Subscription::Sharded);
        Self {
            stream: channel.into(),
            mode: if is_sharded { self.mode } else { Mode::Channel(Subscription::Channel) },
            ..self
        }
    }

    /// In place of a channel: every channel that this glob matches.
    pub fn pattern(self, pattern: impl Into<String>) -> Self {
        Self { stream: pattern.into(), mode: Mode::Channel(Subscription::Pattern), ..self }
    }

    /// Makes the channel a sharded one, which on a Cluster stays on one shard. It needs Redis 7.
    pub fn sharded(self) -> Self {
        Self { mode: Mode::Channel(Subscription::Sharded), ..self }
    }

    /// The most messages that wait for a channel handler, 65,536 by default. More are dropped, and a resync follows.
    pub fn buffer(self, messages: usize) -> Self {
        Self { buffer: messages, ..self }
    }

    /// Retries after the first attempt: with 5, the default, a failing handler runs 6 times. It caps every policy.
    pub fn max_retries(self, max_retries: u32) -> Self {
        Self { max_retries, ..self }
    }

    /// How long a silent consumer keeps its entries before another takes them. The default is 60 s, the least 100 ms.
    pub fn idle(self, idle: Duration) -> Self {
        Self { idle: idle.min(CENTURY), ..self }
    }

    /// The policy that decides when a failed entry runs again. The default is [`Exponential`].
    pub fn retry(self, policy: impl RetryPolicy) -> Self {
        Self { retry: Arc::new(policy), ..self }
    }

    /// From this failure of an entry on, each is a warning and an alert event. The default is 3.
    pub fn alert_after(self, alert_after: u32) -> Self {
        Self { alert_after, ..self }
    }

    /// Raises an alert event when the oldest unread, pending or waiting entry gets older than this.
    pub fn alert_age(self, age: Duration) -> Self {
        Self { alert_age: Some(age), ..self }
    }

    /// Keeps trimming the stream to this window, but never what anybody has pending or unread.
    pub fn retention(self, retention: Retention) -> Self {
        Self { retention, ..self }
    }

    /// Keeps trimming the dead letters to this window. By default they are kept for ever.
    pub fn dead_letter_retention(self, dead_letter_retention: Retention) -> Self {
        Self { dead_letter_retention, ..self }
    }

    /// Cancels and fails a run after this, 30 minutes by default. `None` turns that off.
    pub fn timeout(self, timeout: impl Into<Option<Duration>>) -> Self {
        Self { timeout: timeout.into().filter(|timeout| *timeout < CENTURY), ..self }
    }

    /// Runs at once in one process. The default is 16, the most 100,000.
    pub fn concurrency(self, concurrency: usize) -> Self {
        Self { concurrency, ..self }
    }

    /// Where a new group starts: `"beginning"`, which is the default, `"latest"`, or after an id.
    pub fn start(self, start: impl fmt::Display) -> Self {
        Self { start: start.to_string(), ..self }
    }

    /// Another name for the dead-letter stream. On a Cluster it must lie in the stream's slot.
    pub fn dead_letter(self, stream: impl Into<String>) -> Self {
        Self { dead_letter: Some(stream.into()), ..self }
    }

    /// Skips an entry whose idempotency key has succeeded within this time.
    pub fn dedupe(self, window: Duration) -> Self {
        Self { dedupe: Some(window.min(CENTURY)), ..self }
    }

    /// Prunes the records of the handler's inbox after this time. By default they are kept for ever.
    pub fn inbox_window(self, window: Duration) -> Self {
        Self { inbox_window: Some(window.min(CENTURY)), ..self }
    }

    /// Reads a stream that is spread over this many, from 1 to 256.
    pub fn partitions(self, partitions: u32) -> Self {
        Self { partitions: Some(partitions), ..self }
    }

    /// The most entries in one run, for a handler whose attribute has `batch`.
    pub fn batch(self, entries: usize) -> Self {
        Self { batch: Some(entries), ..self }
    }

    /// How long a batch's first entry waits for the batch to fill. By default it waits at most 2 ms.
    pub fn batch_wait(self, wait: Duration) -> Self {
        Self { batch_wait: Some(wait.min(CENTURY)), ..self }
    }

    /// Dead-letters an entry that is older than this by its id, in place of running it. A replay is exempt.
    pub fn expire(self, age: Duration) -> Self {
        Self { expire: Some(age), ..self }
    }

    /// Adds one entry to the handler's stream at each of these times, such as `"0 3 * * *"`. Needs the feature `cron`.
    pub fn cron(self, expression: impl Into<String>) -> Self {
        Self { cron: Some(expression.into()), ..self }
    }

    /// The time zone of the `cron`, such as `"Europe/Oslo"`. The default is UTC.
    pub fn zone(self, zone: impl Into<String>) -> Self {
        Self { zone: Some(zone.into()), ..self }
    }

    /// The most runs that the group starts in each period, in all processes together. They are evenly spaced. Retries
    /// count, and a batch is one run.
    pub fn rate(self, runs: u32, period: Duration) -> Self {
        Self { rate: Some(Rate { runs, period }), ..self }
    }

    /// Stops the group in all processes once this many different entries have failed in a row in one. One entry at a
    /// time is then tried, without using its attempts, until one succeeds.
    pub fn breaker(self, failures: u32) -> Self {
        Self { breaker: Some(failures), ..self }
    }

    /// Puts the handler under the [`Limit`] that [`Builder::limit`](crate::Builder::limit) has given this name.
    pub fn limit(self, name: impl Into<String>) -> Self {
        Self { limit: Some(name.into()), ..self }
    }

    /// The handler's share of the runs of its `limit`, while other handlers in this process wait too. The default is 1.
    pub fn weight(self, weight: u32) -> Self {
        Self { weight: Some(weight), ..self }
    }

    /// The most entries to hold at once, running ones included, for a service that caps a consumer's pending entries.
    ///
    /// By default it follows from the handler's speed. A read that waits for news may bring one more for each
    /// partition.
    pub fn read_ahead(self, entries: usize) -> Self {
        Self { read_ahead: Some(entries), ..self }
    }

    /// The most bytes of entries to hold in memory, 64 MiB by default. A larger entry runs alone.
    pub fn read_ahead_bytes(self, read_ahead_bytes: usize) -> Self {
        Self { read_ahead_bytes, ..self }
    }

    /// How often to look for abandoned entries. The default is a quarter of `idle`, and at most 15 s.
    pub fn sweep_interval(self, interval: Duration) -> Self {
        Self { sweep_interval: Some(interval.min(CENTURY)), ..self }
    }

    /// The most abandoned or due entries to take in one command. The default is 256.
    pub fn sweep_page_size(self, sweep_page_size: usize) -> Self {
        Self { sweep_page_size, ..self }
    }

    /// The share of the runs that abandoned and due entries get while new ones wait too. The default is 0.5.
    pub fn sweep_share(self, sweep_share: f64) -> Self {
        Self { sweep_share, ..self }
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options").field("stream", &self.stream).field("group", &self.group).finish_non_exhaustive()
    }
}
