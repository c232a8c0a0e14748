//! The handlers that a runtime has now. They can be added and removed while it runs.

use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use super::mount::{Mount, MountContext};
use crate::Error;
use crate::support::lock;

pub(super) struct Mounts {
    pub(super) context: MountContext,
    list: Mutex<List>,
    added: Notify,
}

#[derive(Default)]
struct List {
    /// In the order of their names, with the relays last. One that is being removed stays until it has stopped.
    all: Vec<Arc<Mount>>,
    not_started: Vec<Arc<Mount>>,
    is_closed: bool,
    has_ended: bool,
}

impl Mounts {
    pub(super) fn new(context: MountContext) -> Self {
        Self { context, list: Mutex::default(), added: Notify::new() }
    }

    pub(super) fn all(&self) -> Vec<Arc<Mount>> {
        lock(&self.list).all.clone()
    }

    pub(super) fn add(&self, mount: Mount) -> Result<(), Error> {
        let (mount, mut list) = (Arc::new(mount), lock(&self.list));
        if list.is_closed {
            return Err(Error::InvalidOption {
                handler: mount.origin().handler,
                problem: "the runtime has begun to stop, so no handler can be added to it".to_owned(),
            });
        }
        list.all.iter().try_for_each(|earlier| mount.check_beside(earlier))?;
        let rank = |mount: &Mount| (mount.origin().stream.is_empty(), mount.origin().handler);
        let place = list.all.partition_point(|earlier| rank(earlier) <= rank(&mount));
        list.all.insert(place, Arc::clone(&mount));
        list.not_started.push(mount);
        self.added.notify_one();
        Ok(())
    }

    /// Asks the handlers of this stream and group to stop, and returns them.
    pub(super) fn begin_removal(&self, stream: &str, group: &str) -> Vec<Arc<Mount>> {
        let is_meant = |mount: &&Arc<Mount>| {
            !stream.is_empty() && (&*mount.origin().stream, &*mount.origin().group) == (stream, group)
        };
        let mut list = lock(&self.list);
        let meant = Vec::from_iter(list.all.iter().filter(is_meant).cloned());
        let never_started = Vec::from_iter(list.not_started.extract_if(.., |mount| is_meant(&&*mount)));
        drop(list);
        never_started.iter().for_each(|mount| self.forget(mount));
        meant.iter().for_each(|mount| mount.is_removed.send_modify(|is_removed| *is_removed = true));
        meant
    }

    /// For a handler that was removed, and has stopped.
    pub(super) fn forget(&self, mount: &Arc<Mount>) {
        lock(&self.list).all.retain(|other| !Arc::ptr_eq(other, mount));
        mount.is_gone.send_replace(true);
    }

    pub(super) fn take_not_started(&self) -> Vec<Arc<Mount>> {
        std::mem::take(&mut lock(&self.list).not_started)
    }

    pub(super) async fn until_added(&self) {
        self.added.notified().await;
    }

    /// Takes no more handlers from now on.
    pub(super) fn close(&self) {
        lock(&self.list).is_closed = true;
    }

    /// The whole runtime has ended, also if it never started or was dropped.
    pub(super) fn end(&self) {
        let mut list = lock(&self.list);
        (list.is_closed, list.has_ended) = (true, true);
        drop(list);
        for mount in self.all() {
            mount.supervisor.reporter.ended();
            mount.is_gone.send_replace(true);
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        lock(&self.list).has_ended
    }
}
