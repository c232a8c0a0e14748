//! Consume Redis Streams with annotated async functions.
//!
//! Put [`macro@stream_handler`] on a function and start one [`Runtime`]. It decodes each entry, acknowledges it after
//! success, recovers a dead worker's entries, retries under your [`RetryPolicy`], and keeps what fails for good as a
//! dead letter. Delivery is at least once.
//!
//! ```no_run
//! use stream_runtime::{HandlerError, Runtime, stream_handler};
//!
//! #[derive(serde::Deserialize)]
//! struct Order {
//!     order_id: u64,
//! }
//!
//! #[stream_handler(stream = "orders", group = "workers", max_retries = 5, idle = "60s")]
//! async fn charge(order: Order) -> Result<(), HandlerError> {
//!     println!("charging order {}", order.order_id);
//!     Ok(())
//! }
//!
//! #[tokio::main]
//! async fn main() -> Result<(), stream_runtime::Error> {
//!     Runtime::builder("redis://127.0.0.1:6379").discover().build()?.run().await
//! }
//! ```
//!
//! The [`manual`] has a tutorial, guides by task, and the reference of every option. No feature is on by default.
//!
//! | Feature | Adds |
//! |---|---|
//! | `tls` | `rediss://`, and certificates in [`ConnectOptions`] |
//! | `postgres`, `sqlite` | The module `sql`, `Inbox` and `Builder::outbox_relay` |
//! | `cron` | The options `cron` and `zone`, and `Tick` |
//! | `msgpack`, `protobuf` | The codecs `MessagePack` and `Protobuf` |
//! | `asyncapi` | `Runtime::asyncapi` |
//! | `opentelemetry` | Trace context from publisher to handler |
//! | `dashboard` | `Dashboard` |
//! | `cli` | The program `streamctl` |
//! | `testing` | `TestServer`, `Publisher::recording`, `Steps::recording` and `Builder::skip_waits` |
#![cfg_attr(docsrs, feature(doc_cfg))]

mod codec;
mod consume;
#[cfg(feature = "cron")]
mod cron;

mod delivery;
mod entry;
mod error;
mod handler;
// The workspace's tests compile the manual's code, since it needs crates that this one does not.
mod limit;
#[cfg(all(doc, not(doctest)))]
pub mod manual;
mod middleware;
mod operate;
mod options;
mod publish;
mod report;
mod retry;
mod runtime;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub mod sql;
mod steps;
mod store;
mod support;
#[cfg(any(test, feature = "testing"))]
mod testing;

#[doc(hidden)]
#[path = "private.rs"]
pub mod __private;

pub use stream_macros::{channel_handler, stream_handler};

#[doc(no_inline)]
pub use crate::admin::Admin;
#[cfg(feature = "msgpack")]
pub use crate::codec::MessagePack;
#[cfg(feature = "protobuf")]
pub use crate::codec::Protobuf;
pub use crate::codec::{Codec, CodecError, Encode, FastStream, Fields, Json, Message, When};
#[cfg(feature = "cron")]
pub use crate::cron::Tick;
pub use crate::delivery::Delivery;
pub use crate::entry::{DeadLetter, DeadReason, Entry, EntryId, Gap, ParseIdError};
pub use crate::error::Error;
pub use crate::handler::{FromCall, Notice, Shutdown, State};
pub use crate::limit::Limit;
pub use crate::middleware::{Call, Next};
#[doc(inline)]
pub use crate::operate::admin;
#[cfg(feature = "dashboard")]
pub use crate::operate::dashboard::Dashboard;
pub use crate::options::{Options, Retention, Settings};
#[cfg(feature = "testing")]
pub use crate::publish::Recording;
pub use crate::publish::{Output, Partitioned, Publisher};
pub use crate::report::{Event, EventKind, GateState, HandlerState, HandlerStatus};
pub use crate::retry::{
    Exponential, Failure, FailureKind, Fixed, HandlerError, MarkedError, ResultExt, RetryDecision, RetryPolicy,
    Schedule,
};
pub use crate::runtime::{Builder, Handle, Runtime};
#[cfg(any(feature = "postgres", feature = "sqlite"))]
#[doc(no_inline)]
pub use crate::sql::Inbox;
#[cfg(feature = "testing")]
pub use crate::steps::StepRecording;
pub use crate::steps::{Children, Step, Steps, Tally};
pub use crate::store::{ConnectOptions, Credentials};
#[cfg(any(test, feature = "testing"))]
pub use crate::testing::TestServer;
