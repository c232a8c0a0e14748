//! What a runtime needs from the operating system.

use tokio::sync::oneshot;

use crate::Error;

/// A thread for the duties that must go on while handlers block every other. It ends when this is dropped.
pub(super) struct Heartbeats {
    pub(super) handle: tokio::runtime::Handle,
    _alive: oneshot::Sender<()>,
}

impl Heartbeats {
    pub(super) async fn start() -> Result<Self, Error> {
        let failed = |source| Error::System { action: "start the heartbeat thread", source };
        let ((alive, dropped), (ready, started)) = (oneshot::channel(), oneshot::channel());
        let beat = move || match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                _ = ready.send(Ok(runtime.handle().clone()));
                _ = runtime.block_on(dropped);
            }
            Err(error) => _ = ready.send(Err(error)),
        };
        std::thread::Builder::new().name("stream-heartbeat".to_owned()).spawn(beat).map_err(failed)?;
        let handle = started.await.unwrap_or_else(|closed| Err(std::io::Error::other(closed))).map_err(failed)?;
        Ok(Self { handle, _alive: alive })
    }
}

/// Listens from now on, so that a signal during the start is not missed.
#[cfg(unix)]
pub(super) fn stop_signal() -> Result<impl Future<Output = ()>, Error> {
    use tokio::signal::unix::{SignalKind, signal};
    let listen = |kind| signal(kind).map_err(|source| Error::System { action: "listen for signals", source });
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(not(unix))]
pub(super) fn stop_signal() -> Result<impl Future<Output = ()>, Error> {
    Ok(async { _ = tokio::signal::ctrl_c().await })
}
