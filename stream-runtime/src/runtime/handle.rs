use std::any::type_name;
use std::fmt;
use std::sync::Arc;

use super::mount::Mount;
use super::mounts::Mounts;
use crate::handler::registration::Registration;
use crate::{Error, HandlerState, HandlerStatus, Options};

/// Looks into a [`Runtime`](super::Runtime) from outside, as a health probe does, and adds or removes its handlers.
///
/// Only [`remove`](Self::remove) waits for Redis.
#[derive(Clone)]
pub struct Handle {
    pub(super) mounts: Arc<Mounts>,
}

impl Handle {
    /// Each handler as it is now, in the order of their names.
    pub fn status(&self) -> Vec<HandlerStatus> {
        let load = |mount: &Mount| mount.supervisor.consumer().map_or((0, 0), |consumer| consumer.load());
        self.mounts.all().iter().map(|mount| mount.supervisor.reporter.status(load(mount))).collect()
    }

    /// For a readiness probe: whether every handler is consuming or standing by, and every channel handler synced.
    ///
    /// A handler that is being removed does not count.
    pub fn is_ready(&self) -> bool {
        let is_up = |status: HandlerStatus| {
            matches!(status.state, HandlerState::Running | HandlerState::Standby)
                && (status.synced || !status.subscribed)
        };
        let is_ready =
            |mount: &Arc<Mount>| *mount.is_removed.borrow() || is_up(mount.supervisor.reporter.status((0, 0)));
        !self.mounts.has_ended() && self.mounts.all().iter().all(is_ready)
    }

    /// For a liveness probe: true until the runtime has ended, also in an outage and during a graceful stop.
    ///
    /// It also turns false if one of the runtime's own tasks has died five times in a row, which a restart may cure.
    pub fn is_alive(&self) -> bool {
        !self.mounts.has_ended() && self.mounts.all().iter().all(|mount| mount.supervisor.reporter.is_alive())
    }

    /// Runs one more handler, as [`Builder::register_with`](crate::Builder::register_with) would have, and with the same
    /// checks. It starts in a moment, or with the runtime if that has not started.
    ///
    /// ```
    /// # use stream_runtime::{Entry, Handle, stream_handler};
    /// #[stream_handler(stream = "imports", group = "workers")]
    /// async fn import(row: Entry) {}
    ///
    /// # async fn serve(handle: Handle) -> Result<(), stream_runtime::Error> {
    /// handle.add(import, |options| options.stream("imports:acme"))?;
    /// handle.remove("imports:acme", "workers").await?;
    /// # Ok(()) }
    /// ```
    pub fn add<F: 'static>(&self, _handler: F, change: impl FnOnce(Options) -> Options) -> Result<(), Error> {
        let registration = Registration::of::<F>().ok_or(Error::NotAHandler { function: type_name::<F>() })?;
        let (context, mut handlers) = (&self.mounts.context, vec![(registration, change((registration.options)()))]);
        for settings in &context.settings {
            let Some((_, options)) = handlers.first() else { break };
            handlers = settings.of_mount(registration.name, &options.stream).apply(handlers, |it| it.name)?;
        }
        handlers
            .into_iter()
            .try_for_each(|(registration, options)| self.mounts.add(context.mount(registration, options)?))
    }

    /// Stops the handler of this stream and group or cursor gracefully, and returns once it has stopped. The group and
    /// its entries stay in Redis. For the handlers of a channel, give its name and an empty group.
    ///
    /// The stop goes on if this future is dropped.
    pub async fn remove(&self, stream: &str, group: &str) -> Result<(), Error> {
        let stopping = self.mounts.begin_removal(stream, group);
        if stopping.is_empty() {
            let problem = format!("no handler here consumes {stream:?} as {group:?}; `Handle::status` lists them");
            return Err(Error::NotFound { problem });
        }
        for mount in stopping {
            _ = mount.is_gone.subscribe().wait_for(|is_gone| *is_gone).await;
        }
        Ok(())
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.status()).finish()
    }
}
