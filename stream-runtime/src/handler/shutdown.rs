//! Lets a long run end by itself when the runtime stops.

use std::fmt;

use crate::support::Stop;

/// A handler argument that tells when a graceful stop has begun. The default one never does, for a unit test.
///
/// A long job saves its progress then, and returns [`HandlerError::defer`](crate::HandlerError::defer). Another process
/// goes on with it, and no attempt is used.
///
/// ```
/// use std::time::Duration;
/// use stream_runtime::{Entry, HandlerError, Shutdown, stream_handler};
/// # async fn render(_: Entry) {}
///
/// #[stream_handler(stream = "videos", group = "workers")]
/// async fn convert(video: Entry, shutdown: Shutdown) -> Result<(), HandlerError> {
///     tokio::select! {
///         () = render(video) => Ok(()),
///         () = shutdown.requested() => Err(HandlerError::defer(Duration::ZERO)),
///     }
/// }
/// ```
#[derive(Clone, Default)]
pub struct Shutdown(pub(super) Stop);

impl Shutdown {
    /// One that has been requested, for a unit test.
    pub fn already_requested() -> Self {
        let stop = Stop::default();
        stop.begin(tokio::time::Instant::now());
        Self(stop)
    }

    /// Whether the stop has begun. The run is cancelled if it outlasts the grace period.
    pub fn is_requested(&self) -> bool {
        self.0.has_begun()
    }

    /// Waits until the stop begins.
    pub async fn requested(&self) {
        self.0.begun().await;
    }
}

impl fmt::Debug for Shutdown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shutdown").field("is_requested", &self.is_requested()).finish()
    }
}
