//! The one table of options. A row gives an option its field, its setter, its setting and its rule.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::retention::Retention;
use super::value::{CENTURY, Checked, FromSetting, Text, Value};
use crate::limit::Rate;
use crate::middleware::{Layer, Middleware};
use crate::retry::RetryPolicy;
use crate::store::{MAX_PARTITIONS, Subscription};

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

/// A bit for each mode.
pub(super) type Modes = u8;
pub(super) const GROUP: Modes = 1;
pub(super) const NOACK: Modes = 2;
pub(super) const CURSOR: Modes = 4;
pub(super) const CHANNEL: Modes = 8;
pub(super) const STREAMS: Modes = GROUP | NOACK | CURSOR;
const ANY: Modes = STREAMS | CHANNEL;

pub(super) struct Row {
    pub(super) name: &'static str,
    /// The modes that do not ignore it.
    pub(super) modes: Modes,
    pub(super) differs: fn(&Options, &Options) -> bool,
    pub(super) set: fn(&mut Options, &Value) -> Checked<()>,
    /// What is wrong with its value, as the end of a sentence that begins with its name.
    pub(super) problem: fn(&Options) -> Option<&'static str>,
}

/// A row reads: the setter, `->` the field's type `=` what the setter stores, `or` the default, `for` the modes that it
/// applies to, and perhaps `if` a rule for its value, with what to say where that is broken.
macro_rules! options {
    ($(#[$docs:meta])* pub struct Options; $(
        $(#[$doc:meta])*
        $name:ident($($parameter:ident: $given:ty),*) -> $type:ty = $stored:expr, or $default:expr, for $modes:expr
        $(, if $rule:expr, $problem:literal)?;
    )*) => {
        $(#[$docs])*
        #[derive(Clone)]
        #[must_use]
        pub struct Options {
            pub(crate) mode: Mode,
            /// Or the cursor.
            pub(crate) group: String,
            /// `None` stands for the default policy.
            pub(super) retry: Option<Arc<dyn RetryPolicy>>,
            /// Outermost first.
            pub(crate) middleware: Vec<Layer>,
            /// Whether the attribute has this key, or the handler this argument.
            pub(crate) order_by: bool,
            pub(crate) fair_by: bool,
            pub(crate) key: bool,
            pub(crate) output: bool,
            pub(crate) steps: bool,
            pub(crate) skips_waits: bool,
            $(pub(crate) $name: $type,)*
        }

        impl Options {
            pub(crate) fn new() -> Self {
                Self {
                    mode: Mode::Group, group: String::new(), retry: None, middleware: Vec::new(),
                    order_by: false, fair_by: false,
                    key: false, output: false,
                    steps: false, skips_waits: false,
                    $($name: $default,)*
                }
            }

            $(
                $(#[$doc])*
                pub fn $name(self, $($parameter: $given),*) -> Self {
                    Self { $name: $stored, ..self }
                }
            )*
        }

        pub(super) const ROWS: &[Row] = &[$(Row {
            name: stringify!($name),
            modes: $modes,
            differs: |ours, theirs| ours.$name != theirs.$name,
            set: |options, value| FromSetting::read(value).map(|value| options.$name = value),
            problem: |_options| None$(.or((!($rule as fn(&$type) -> bool)(&_options.$name)).then_some($problem)))?,
        }),*];
    };
}

options! {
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
    pub struct Options;

    /// The stream to consume.
    stream(stream: impl Into<String>) -> String = stream.into(), or String::new(), for ANY;
    /// Lets a cursor record a gap and go on. By default it halts at a certain gap, until an operator resets it.
    skip_gaps() -> bool = true, or false, for CURSOR;
    /// Halts a cursor also at a gap that is only possible.
    stop_on_gap() -> bool = true, or false, for CURSOR;
    /// The most messages that wait for a channel handler, 65,536 by default. More are dropped, and a resync follows.
    buffer(messages: usize) -> usize = messages, or 65_536, for CHANNEL,
        if |it| *it > 0, "must be at least 1";
    /// Retries after the first attempt: with 5, the default, a failing handler runs 6 times. It caps every policy.
    max_retries(max_retries: u32) -> u32 = max_retries, or 5, for STREAMS;
    /// How long a silent consumer keeps its entries before another takes them. The default is 60 s, the least 100 ms.
    idle(idle: Duration) -> Duration = idle.min(CENTURY), or Duration::from_secs(60), for STREAMS,
        if |it| it.as_millis() >= 100, "must be at least 100 ms";
    /// From this failure of an entry on, each is a warning and an alert event. The default is 3.
    alert_after(alert_after: u32) -> u32 = alert_after, or 3, for ANY;
    /// Raises an alert event when the oldest unread, pending or waiting entry gets older than this.
    alert_age(age: Duration) -> Option<Duration> = Some(age), or None, for STREAMS,
        if |it| it.is_none_or(|age| age.as_millis() >= 100), "must be at least 100 ms";
    /// Keeps trimming the stream to this window, but never what anybody has pending or unread.
    retention(retention: Retention) -> Retention = retention, or Retention::new(), for STREAMS;
    /// Keeps trimming the dead letters to this window. By default they are kept for ever.
    dead_letter_retention(dead_letter_retention: Retention) -> Retention = dead_letter_retention,
        or Retention::new(), for GROUP | CURSOR;
    /// Cancels and fails a run after this, 30 minutes by default. `None` turns that off.
    timeout(timeout: impl Into<Option<Duration>>) -> Option<Duration> = timeout.into().filter(|it| *it < CENTURY),
        or Some(Duration::from_secs(30 * 60)), for ANY,
        if |it| *it != Some(Duration::ZERO), "is zero; pass `None` to turn it off";
    /// Runs at once in one process. The default is 16, the most 100,000.
    concurrency(concurrency: usize) -> usize = concurrency, or 16, for ANY,
        if |it| (1..=100_000).contains(it), "must be from 1 to 100,000";
    /// Where a new group starts: `"beginning"`, which is the default, `"latest"`, or after an id.
    start(start: impl fmt::Display) -> Text = Text(start.to_string()), or Text("beginning".to_owned()), for STREAMS;
    /// Another name for the dead-letter stream. On a Cluster it must lie in the stream's slot.
    dead_letter(stream: impl Into<String>) -> Option<String> = Some(stream.into()), or None, for GROUP | CURSOR,
        if |it| it.as_deref() != Some(""), "is empty; name a stream, or leave it out";
    /// Skips an entry whose idempotency key has succeeded within this time.
    dedupe(window: Duration) -> Option<Duration> = Some(window.min(CENTURY)), or None, for GROUP | CURSOR,
        if |it| *it != Some(Duration::ZERO), "must be above zero";
    /// Prunes the records of the handler's inbox after this time. By default they are kept for ever.
    inbox_window(window: Duration) -> Option<Duration> = Some(window.min(CENTURY)), or None, for STREAMS,
        if |it| it.is_none_or(|window| window.as_secs() >= 1), "must be at least 1 s";
    /// Reads a stream that is spread over this many, from 1 to 256.
    partitions(partitions: u32) -> Option<u32> = Some(partitions), or None, for GROUP | NOACK,
        if |it| it.is_none_or(|count| (1..=MAX_PARTITIONS).contains(&count)), "must be from 1 to 256";
    /// The most entries in one run, for a handler whose attribute has `batch`.
    batch(entries: usize) -> Option<usize> = Some(entries), or None, for GROUP | NOACK,
        if |it| it.is_none_or(|batch| (1..=100_000).contains(&batch)), "must be from 1 to 100,000";
    /// How long a batch's first entry waits for the batch to fill. By default it waits at most 2 ms.
    batch_wait(wait: Duration) -> Option<Duration> = Some(wait.min(CENTURY)), or None, for GROUP | NOACK;
    /// Dead-letters an entry that is older than this by its id, in place of running it. A replay is exempt.
    expire(age: Duration) -> Option<Duration> = Some(age), or None, for GROUP | CURSOR,
        if |it| *it != Some(Duration::ZERO), "must be above zero";
    /// Adds one entry to the handler's stream at each of these times, such as `"0 3 * * *"`. Needs the feature `cron`.
    cron(expression: impl Into<String>) -> Option<String> = Some(expression.into()), or None, for STREAMS,
        if |it| cfg!(feature = "cron") || it.is_none(), "needs the feature `cron` of stream-runtime; turn it on";
    /// The time zone of the `cron`, such as `"Europe/Oslo"`. The default is UTC.
    zone(zone: impl Into<String>) -> Option<String> = Some(zone.into()), or None, for STREAMS;
    /// The most runs that the group starts in each period, in all processes together. They are evenly spaced. Retries
    /// count, and a batch is one run.
    rate(runs: u32, period: Duration) -> Option<Rate> = Some(Rate { runs, period }), or None, for STREAMS;
    /// Stops the group in all processes once this many different entries have failed in a row in one. One entry at a
    /// time is then tried, without using its attempts, until one succeeds.
    breaker(failures: u32) -> Option<u32> = Some(failures), or None, for GROUP,
        if |it| it.is_none_or(|count| (1..=100_000).contains(&count)), "must be from 1 to 100,000";
    /// The most runs of the whole group at once, in all processes together.
    total_concurrency(runs: usize) -> Option<usize> = Some(runs), or None, for GROUP | NOACK,
        if |it| it.is_none_or(|runs| (1..=100_000).contains(&runs)), "must be from 1 to 100,000";
    /// The most entries of one key that run at once, in all processes together. The attribute names the key.
    key_concurrency(runs: usize) -> Option<usize> = Some(runs), or None, for GROUP,
        if |it| it.is_none_or(|runs| (1..=100_000).contains(&runs)), "must be from 1 to 100,000";
    /// The most entries of one key that start in each period, in all processes together. They are evenly spaced.
    key_rate(runs: u32, period: Duration) -> Option<Rate> = Some(Rate { runs, period }), or None, for GROUP;
    /// Stops one key in all processes once this many of its entries have failed in a row in one. One of them at a time is
    /// then tried, without using its attempts, until one succeeds.
    key_breaker(failures: u32) -> Option<u32> = Some(failures), or None, for GROUP,
        if |it| it.is_none_or(|count| (1..=100_000).contains(&count)), "must be from 1 to 100,000";
    /// Runs a key once it has been quiet for this long, with its newest entry. The earlier ones never run.
    debounce(quiet: Duration) -> Option<Duration> = Some(quiet.min(CENTURY)), or None, for GROUP,
        if |it| *it != Some(Duration::ZERO), "must be above zero";
    /// The longest that `debounce` puts a key off while its entries keep coming. The default is ten times `debounce`.
    debounce_max(wait: Duration) -> Option<Duration> = Some(wait.min(CENTURY)), or None, for GROUP;
    /// Puts the handler under the [`Limit`](crate::Limit) that [`Builder::limit`](crate::Builder::limit) has given this name.
    limit(name: impl Into<String>) -> Option<String> = Some(name.into()), or None, for STREAMS;
    /// The handler's share of the runs of its `limit`, while other handlers in this process wait too. The default is 1.
    weight(weight: u32) -> Option<u32> = Some(weight), or None, for STREAMS,
        if |it| *it != Some(0), "must be at least 1";
    /// Hides the fields of these names, also inside JSON, in `streamctl`, the dashboard, `Admin` and decoding errors.
    redact(names: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> = names.into_iter().map(Into::into).collect(),
        or Vec::new(), for STREAMS;
    /// The most entries to hold at once, running ones included, for a service that caps a consumer's pending entries.
    ///
    /// By default it follows from the handler's speed. A read that waits for news may bring one more for each
    /// partition.
    read_ahead(entries: usize) -> Option<usize> = Some(entries), or None, for STREAMS,
        if |it| *it != Some(0), "must be at least 1";
    /// The most bytes of entries to hold in memory, 64 MiB by default. A larger entry runs alone.
    read_ahead_bytes(read_ahead_bytes: usize) -> usize = read_ahead_bytes, or 64 << 20, for ANY,
        if |it| *it > 0, "must be at least 1";
    /// How often to look for abandoned entries. The default is a quarter of `idle`, and at most 15 s.
    sweep_interval(interval: Duration) -> Option<Duration> = Some(interval.min(CENTURY)), or None, for GROUP,
        if |it| *it != Some(Duration::ZERO), "must be above zero";
    /// The most abandoned or due entries to take in one command. The default is 512.
    sweep_page_size(sweep_page_size: usize) -> usize = sweep_page_size, or 512, for GROUP,
        if |it| (1..=10_000).contains(it), "must be from 1 to 10,000";
    /// The share of the runs that abandoned and due entries get while new ones wait too. The default is 0.5.
    sweep_share(sweep_share: f64) -> f64 = sweep_share, or 0.5, for GROUP,
        if |it| *it > 0.0 && *it <= 1.0, "must be above 0 and at most 1";
}

/// The setters that take code, or change the mode.
impl Options {
    /// The policy that decides when a failed entry runs again. The default is [`Exponential`](crate::Exponential).
    pub fn retry(self, policy: impl RetryPolicy) -> Self {
        Self { retry: Some(Arc::new(policy)), ..self }
    }

    /// Wraps each run of this handler, inside any [`Builder::middleware`](crate::Builder::middleware).
    pub fn middleware<R>(mut self, middleware: impl Middleware<R>) -> Self {
        self.middleware.push(middleware.into_layer());
        self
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
}

crate::support::text::debug_fields!(Options { stream, group });
