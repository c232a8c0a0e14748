//! Makes a consumer of a handler and its options.

use std::sync::Arc;

use tokio::sync::watch;

use crate::consume::drive::channel::Channel;
use crate::consume::drive::context::Context;
use crate::consume::drive::cursor::Cursor;
use crate::consume::drive::group::GroupConsumer;
use crate::consume::drive::supervisor::Supervisor;
use crate::delivery::Origin;
use crate::handler::Handler;
use crate::handler::argument::Binder;
use crate::handler::callable::{KeyOption, Signature};
use crate::handler::registration::Registration;
use crate::middleware::{Layer, Layers, States};
use crate::options::Mode;
use crate::report::{Listener, Reporter};
use crate::store::keys::{self, Keys};
use crate::store::{RECOVERY, Store, WAITING, partitions};
use crate::{Error, Options, Publisher, Retention, Settings};

const KEPT_TICKS: u64 = 1000;

pub(super) struct Mount {
    pub(super) supervisor: Supervisor,
    /// The streams that it reads. A channel handler and a relay read none.
    pub(super) streams: Vec<String>,
    /// Its expression and its zone.
    cron: Option<(String, Option<String>)>,
    /// A relay has none.
    #[cfg(feature = "asyncapi")]
    pub(super) operation: Option<super::asyncapi::Operation>,
    pub(super) is_removed: watch::Sender<bool>,
    pub(super) is_gone: watch::Sender<bool>,
}

impl Mount {
    pub(super) fn new(supervisor: Supervisor) -> Self {
        let (streams, cron, is_removed, is_gone) = Default::default();
        Self {
            supervisor,
            streams,
            cron,
            #[cfg(feature = "asyncapi")]
            operation: None,
            is_removed,
            is_gone,
        }
    }

    pub(super) fn origin(&self) -> &Origin {
        &self.supervisor.reporter.origin
    }

    /// Fails if the two cannot run in one process.
    pub(super) fn check_beside(&self, earlier: &Self) -> Result<(), Error> {
        let (Origin { handler: first, stream, group, .. }, second) = (earlier.origin(), self.origin());
        // Every handler of a channel gets every message.
        if *stream != second.stream || self.streams.is_empty() || earlier.streams.is_empty() {
            return Ok(());
        }
        // Redis records one cron for each stream, and every group of the stream gets its ticks.
        if self.cron.is_some() && earlier.cron.is_some() && self.cron != earlier.cron {
            let problem = format!("`{first}` has another `cron` on the same stream; give each its own stream");
            return Err(Error::InvalidOption { handler: second.handler, problem });
        } else if *group == second.group {
            let (second, stream, group) = (second.handler, stream.clone(), group.clone());
            return Err(Error::DuplicateHandler { first, second, stream, group });
        }
        Ok(())
    }
}

/// What every mount is made from.
pub(super) struct MountContext {
    pub(super) context: Context,
    pub(super) states: Arc<States>,
    pub(super) middleware: Vec<Layer>,
    pub(super) propagated: Arc<[String]>,
    pub(super) publisher: Publisher,
    pub(super) listeners: Vec<Listener>,
    pub(super) settings: Vec<Settings>,
    pub(super) skips_waits: bool,
}

impl MountContext {
    pub(super) fn reporter(&self, name: &'static str, stream: &str, group: &str) -> Arc<Reporter> {
        Arc::new(Reporter::new(Origin::new(name, stream.to_owned(), group.to_owned()), self.listeners.to_vec()))
    }

    pub(super) fn mount(&self, registration: &Registration, mut options: Options) -> Result<Mount, Error> {
        let invalid = |problem| Error::InvalidOption { handler: registration.name, problem };
        let (MountContext { context, states, middleware, propagated, publisher, .. }, reporter) =
            (self, self.reporter(registration.name, &options.stream, &options.group));
        options.skips_waits = self.skips_waits;
        let needs = Default::default();
        let binder = Binder { options: &options, reporter: &reporter, states, publisher, propagated, needs };
        let callable = (registration.bind)(&binder)?.0;
        let (background_task, has_effects) = (binder.needs.background_task.take(), binder.needs.effects.get());
        let layers: Arc<[_]> = middleware.iter().chain(&options.middleware).cloned().collect();
        let layers =
            (binder.needs.call.get() || !layers.is_empty()).then(|| Layers { layers, states: Arc::clone(states) });
        let Signature { takes_batches, takes_notices, key, .. } = callable.signature();
        (options.output, options.steps) = (binder.needs.output.get(), binder.needs.steps.get());
        [options.key, options.order_by, options.fair_by] =
            [KeyOption::Key, KeyOption::OrderBy, KeyOption::FairBy].map(|it| key == Some(it));
        if options.batch.is_some() && !takes_batches {
            return Err(invalid("it takes one entry; put `batch` in its attribute, and take a `Vec`".to_owned()));
        }
        if takes_notices != matches!(options.mode, Mode::Channel(_)) {
            return Err(invalid(
                "a stream handler and a channel handler have different attributes; use the other".to_owned(),
            ));
        }
        if options.inbox_window.is_some() && background_task.is_none() {
            return Err(invalid("it has no inbox; take `&mut Inbox<..>`, or remove `inbox_window`".to_owned()));
        }
        options.check().map_err(invalid)?;
        check_limit(&options, context).map_err(invalid)?;
        if options.cron.is_some() && !options.has_retention() {
            options.retention = Retention::new().max_length(KEPT_TICKS);
        }
        let prefix = context.store.prefix();
        let (stream, dead) = (prefix.full(&options.stream), options.dead_letter.as_ref().map(|name| prefix.full(name)));
        let streams = if takes_notices { Vec::new() } else { partitions::names(&stream, options.partitions) };
        let keys: Vec<_> = streams.iter().map(|it| Keys::new(it, &options.group, dead.as_deref())).collect();
        if !keys.iter().all(Keys::has_room_for_names) {
            let problem = "the names of its stream and its group would make keys of over 4,096 bytes; shorten them";
            return Err(invalid(problem.to_owned()));
        }
        keys.iter().try_for_each(|keys| check_dead_letter(keys, &context.store)).map_err(invalid)?;

        let (mode, context) = (options.mode, context.clone());
        let cron = options.cron.clone().map(|expression| (expression, options.zone.clone()));
        let handler = Arc::new(Handler { options, callable, layers, has_effects, reporter, background_task });
        let reporter = Arc::clone(&handler.reporter);
        #[cfg(feature = "asyncapi")]
        let operation = {
            let address =
                if keys.is_empty() { context.channel_prefix.clone() + &handler.options.stream } else { stream };
            Some(super::asyncapi::Operation::new(registration.description, &handler, address, &keys))
        };
        let supervisor = match mode {
            Mode::Group | Mode::Noack => {
                Supervisor::new(reporter, move |stop| GroupConsumer::new(&handler, &context, &keys, stop))
            }
            Mode::Cursor => Supervisor::new(reporter, move |stop| Cursor::new(&handler, &context, &keys[0], stop)),
            Mode::Channel(subscription) => {
                Supervisor::new(reporter, move |stop| Channel::new(&handler, &context, subscription, stop))
            }
        };
        Ok(Mount {
            streams,
            cron,
            #[cfg(feature = "asyncapi")]
            operation,
            ..Mount::new(supervisor)
        })
    }
}

fn check_dead_letter(keys: &Keys, store: &Store) -> Result<(), String> {
    let [dead, stream] = [&keys.dead, &keys.stream].map(|key| store.prefix().short(key));
    if keys.clashes_with(&keys.dead) {
        return Err(format!("`dead_letter` is `{dead}`, which the group needs for itself; choose another name"));
    }
    if store.is_cluster() && keys::slot(&keys.dead) != keys.slot {
        let example = Keys::new(&stream, "my", None).dead;
        return Err(format!(
            "`dead_letter` is `{dead}`, outside the Cluster slot of `{stream}`; name it like `{example}`"
        ));
    }
    Ok(())
}

fn check_limit(options: &Options, context: &Context) -> Result<(), String> {
    let Some(name) = options.limit.as_ref().filter(|name| !context.limits.contains_key(*name)) else { return Ok(()) };
    let known = Vec::from_iter(context.limits.keys().map(|known| format!(", or write {known:?}"))).concat();
    Err(format!("no limit is named {name:?}; give the builder `.limit({name:?}, Limit::new().concurrency(8))`{known}"))
}

pub(super) fn consumer_name(given: Option<&str>) -> Result<String, Error> {
    match given {
        None => {
            let (host, suffix) = (gethostname::gethostname(), crate::support::text::random() as u32 >> 8);
            Ok(format!("{}-{}-{suffix:06x}", host.to_string_lossy(), std::process::id()))
        }
        Some(name) if name.is_empty() || name == WAITING || name.ends_with(RECOVERY) => Err(Error::InvalidConnection {
            problem: format!("the consumer name {name:?} is empty or reserved; choose another"),
        }),
        Some(name) => Ok(name.to_owned()),
    }
}
