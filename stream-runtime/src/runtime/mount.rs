//! Makes a consumer of a handler and its options.

use std::sync::Arc;

use crate::channel::Channel;
use crate::consumer::{Consumer, Context};
use crate::cursor::Cursor;
use crate::delivery::Origin;
use crate::group::Group;
use crate::handler::argument::Binder;
use crate::handler::registration::Registration;
use crate::handler::{Handler, Way};
use crate::report::{Listener, Reporter};
use crate::store::group::WAITING;
use crate::store::keys::{self, Keys};
use crate::{Error, Options};

pub(super) struct Mount {
    pub(super) handler: Arc<Handler>,
    pub(super) consumer: Arc<dyn Consumer>,
    /// The slot of a stream that it reads.
    pub(super) slot: u16,
}

pub(super) fn mount(
    registration: &Registration,
    options: Options,
    binder: &Binder<'_>,
    context: &Context,
    listeners: &[Listener],
) -> Result<Mount, Error> {
    let invalid = |problem| Error::InvalidOption { handler: registration.name, problem };
    options.check().map_err(invalid)?;
    let callable = (registration.bind)(binder)?.0;
    if options.batch.is_some() && !callable.takes_batches() {
        return Err(invalid("it takes one entry; put `batch` in its attribute, and take a `Vec`".to_owned()));
    }
    if callable.takes_notices() != matches!(options.way, Way::Channel(_)) {
        return Err(invalid(
            "options cannot turn a stream handler into a channel handler, or back; use the other attribute".to_owned(),
        ));
    }
    let keys = Keys::new(&options.stream, &options.group, options.dead_letter.as_deref());
    check_dead_letter(&keys, context.store.is_cluster()).map_err(invalid)?;

    let origin = Origin { handler: registration.name, stream: options.stream.clone(), group: options.group.clone() };
    let handler = Arc::new(Handler { options, callable, reporter: Reporter::new(origin, listeners.to_vec()) });
    let (slot, shared, context) = (keys.slot, Arc::clone(&handler), context.clone());
    let consumer: Arc<dyn Consumer> = match handler.options.way {
        Way::Group | Way::Noack => Arc::new(Group::new(shared, context, vec![keys])),
        Way::Cursor => Arc::new(Cursor::new(shared, context, keys)),
        Way::Channel(subscription) => Arc::new(Channel::new(shared, context, subscription)),
    };
    Ok(Mount { consumer, handler, slot })
}

fn check_dead_letter(keys: &Keys, cluster: bool) -> Result<(), String> {
    let Keys { dead, stream, .. } = keys;
    if keys.clashes_with(dead) {
        return Err(format!("`dead_letter` is `{dead}`, which the group needs for itself; choose another name"));
    }
    if cluster && keys::slot(dead) != keys.slot {
        let example = Keys::new(stream, "my", None).dead;
        return Err(format!(
            "`dead_letter` is `{dead}`, outside the Cluster slot of `{stream}`; name it like `{example}`"
        ));
    }
    Ok(())
}

pub(super) fn check_distinct(mounts: &[Mount]) -> Result<(), Error> {
    // Every handler of a channel gets every message.
    let sharing = mounts.iter().filter(|mount| !matches!(mount.handler.options.way, Way::Channel(_)));
    let origins: Vec<&Origin> = sharing.map(|mount| &*mount.handler.reporter.origin).collect();
    for (at, Origin { handler: second, stream, group }) in origins.iter().enumerate() {
        if let Some(first) = origins[..at].iter().find(|first| first.stream == *stream && first.group == *group) {
            return Err(Error::DuplicateHandler {
                first: first.handler,
                second,
                stream: stream.clone(),
                group: group.clone(),
            });
        }
    }
    Ok(())
}

pub(super) fn consumer_name(given: Option<&str>) -> Result<String, Error> {
    match given {
        None => {
            let host = gethostname::gethostname();
            Ok(format!("{}-{}-{:06x}", host.to_string_lossy(), std::process::id(), crate::text::random() as u32 >> 8))
        }
        Some(name) if name.is_empty() || name == WAITING || name.ends_with(":recovery") => {
            Err(Error::InvalidConnection {
                problem: format!("the consumer name {name:?} is empty or reserved; choose another"),
            })
        }
        Some(name) => Ok(name.to_owned()),
    }
}
