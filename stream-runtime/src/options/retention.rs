use std::time::Duration;

/// How much of a stream's history to keep. An entry that any group has pending or unread is kept whatever this says.
///
/// With both limits, an entry goes once it is outside either.
///
/// ```
/// use stream_runtime::{Entry, Retention, stream_handler};
///
/// #[stream_handler(stream = "orders", group = "workers", retention = Retention::new().max_length(100_000))]
/// async fn charge(order: Entry) {}
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Retention {
    max_age: Option<Duration>,
    max_length: Option<u64>,
}

impl Retention {
    /// Keeps everything.
    pub fn new() -> Self {
        Self::default()
    }

    /// Keeps entries whose id is younger than this.
    pub fn max_age(self, age: Duration) -> Self {
        Self { max_age: Some(age), ..self }
    }

    /// Keeps this many of the newest entries.
    pub fn max_length(self, entries: u64) -> Self {
        Self { max_length: Some(entries), ..self }
    }

    pub(crate) fn limits(self) -> (Option<Duration>, Option<u64>) {
        (self.max_age, self.max_length)
    }
}
