//! Collects handlers and settings, and finds every mistake in them before anything connects.

use std::any::{TypeId, type_name};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

use super::mount::{Mount, MountContext};
use super::mounts::Mounts;
use super::{Handle, Runtime, mount};
use crate::consume::drive::context::Context;
use crate::consume::drive::flow::Limiter;
use crate::handler::registration::Registration;
use crate::middleware::{Layer, Middleware, States};
use crate::report::{Event, Listener};
use crate::store::{ConnectOptions, Store};
use crate::{Error, Limit, Options, Publisher, Settings};

type Relay = Box<dyn Fn(&MountContext) -> Mount + Send + Sync>;

/// Sets up a [`Runtime`]. The order of the calls matters only among those of `middleware`, and among those of `settings`.
///
/// ```
/// use stream_runtime::{Entry, Runtime, State, stream_handler};
///
/// #[stream_handler(stream = "orders", group = "workers")]
/// async fn charge(order: Entry, State(currency): State<&'static str>) {}
///
/// let runtime = Runtime::builder("redis://127.0.0.1").state("EUR").register(charge).build()?;
/// # Ok::<(), stream_runtime::Error>(())
/// ```
#[must_use]
pub struct Builder {
    to: ConnectOptions,
    states: States,
    discover: bool,
    /// Handlers with their attribute's options, as far as they have been configured.
    known: Vec<(&'static Registration, Options)>,
    registered: Vec<TypeId>,
    configured: Vec<TypeId>,
    mounted: Vec<(&'static Registration, Options)>,
    /// Reported by `build`.
    not_a_handler: Option<&'static str>,
    consumer_name: Option<String>,
    channel_prefix: String,
    shutdown_grace: Duration,
    wait_for_server: bool,
    max_entry_bytes: Option<usize>,
    listeners: Vec<Listener>,
    relays: Vec<Relay>,
    middleware: Vec<Layer>,
    propagated: Vec<String>,
    settings: Vec<Settings>,
    limits: BTreeMap<String, Limit>,
    skips_waits: bool,
}

impl Builder {
    pub(super) fn new(to: ConnectOptions) -> Self {
        Self {
            to,
            states: States::new(),
            discover: false,
            known: Vec::new(),
            registered: Vec::new(),
            configured: Vec::new(),
            mounted: Vec::new(),
            not_a_handler: None,
            consumer_name: None,
            channel_prefix: String::new(),
            shutdown_grace: Duration::from_secs(25),
            wait_for_server: false,
            max_entry_bytes: None,
            listeners: Vec::new(),
            relays: Vec::new(),
            middleware: Vec::new(),
            propagated: Vec::new(),
            settings: Vec::new(),
            limits: BTreeMap::new(),
            skips_waits: false,
        }
    }

    /// Offers a value to every handler that takes a [`State`](crate::State) of its type.
    pub fn state<T: Clone + Send + Sync + 'static>(mut self, value: T) -> Self {
        self.states.insert(TypeId::of::<T>(), Arc::new(value));
        self
    }

    /// Runs every handler in the program. A crate that nothing names is not linked, so write `use that_crate as _;`.
    pub fn discover(self) -> Self {
        Self { discover: true, ..self }
    }

    /// Runs this handler.
    pub fn register<F: 'static>(mut self, _handler: F) -> Self {
        self.find::<F>();
        self.registered.push(TypeId::of::<F>());
        self
    }

    /// Runs this handler with changed options, and once more for each such call.
    ///
    /// It leaves alone what [`discover`](Self::discover) and [`register`](Self::register) run.
    pub fn register_with<F: 'static>(mut self, _handler: F, change: impl FnOnce(Options) -> Options) -> Self {
        if let Some(registration) = self.find::<F>().map(|at| self.known[at].0) {
            self.mounted.push((registration, change((registration.options)())));
        }
        self
    }

    /// Changes the options of a handler that is discovered or registered.
    pub fn configure<F: 'static>(mut self, _handler: F, change: impl FnOnce(Options) -> Options) -> Self {
        if let Some(at) = self.find::<F>() {
            self.known[at].1 = change(self.known[at].1.clone());
            self.configured.push(TypeId::of::<F>());
        }
        self
    }

    /// Changes options from a file or the environment. They win over attributes, `configure` and earlier settings.
    pub fn settings(mut self, settings: Settings) -> Self {
        self.settings.push(settings);
        self
    }

    /// Wraps each run of every handler in an `async fn(Call, Next) -> Result<(), HandlerError>`. See
    /// [`Call`](crate::Call). The first one added is the outermost.
    ///
    /// It runs after decoding, and its result is the run's. A panic or a timeout in it counts as one in the handler.
    pub fn middleware<R>(mut self, middleware: impl Middleware<R>) -> Self {
        self.middleware.push(middleware.into_layer());
        self
    }

    /// Copies these headers from each delivery onto what its run sends through its arguments, unless they are set there.
    ///
    /// A batch passes a header on only if all of its entries have the same value.
    pub fn propagate(mut self, headers: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.propagated.extend(headers.into_iter().map(Into::into));
        self
    }

    /// Names a limit, which the handlers that say `limit = "<name>"` share. A later one of the same name replaces it.
    pub fn limit(mut self, name: impl Into<String>, limit: Limit) -> Self {
        self.limits.insert(name.into(), limit);
        self
    }

    /// Makes retries, deferrals and scheduled messages due at once, for a test. Needs the feature `testing`.
    #[cfg(feature = "testing")]
    pub fn skip_waits(self) -> Self {
        Self { skips_waits: true, ..self }
    }

    /// Names this process in its groups. The default is the host, the process id and a random suffix.
    ///
    /// Under a stable name, a restart takes its own pending entries back at once. No two live processes may share one.
    pub fn consumer_name(self, name: impl Into<String>) -> Self {
        Self { consumer_name: Some(name.into()), ..self }
    }

    /// Puts this before every channel and pattern, also for the publisher that handlers get.
    ///
    /// Channels ignore database numbers. [`ConnectOptions::prefix`] keeps both streams and channels apart.
    pub fn channel_prefix(self, prefix: impl Into<String>) -> Self {
        Self { channel_prefix: prefix.into(), ..self }
    }

    /// How long a stop waits for running work, 25 s by default. Then runs are cancelled and handed back.
    pub fn shutdown_grace(self, grace: Duration) -> Self {
        Self { shutdown_grace: grace.min(Duration::from_secs(u32::MAX.into())), ..self }
    }

    /// Keeps trying if Redis is out of reach or refuses the password at the start, where `run` would fail.
    pub fn wait_for_server(self) -> Self {
        Self { wait_for_server: true, ..self }
    }

    /// Sets [`Publisher::max_entry_bytes`] for the publisher that handlers get.
    pub fn max_entry_bytes(self, bytes: usize) -> Self {
        Self { max_entry_bytes: Some(bytes), ..self }
    }

    /// Publishes the events that are committed to this database's outbox. Any number of processes may do so.
    ///
    /// Needs the feature `postgres` or `sqlite`.
    #[cfg(any(feature = "postgres", feature = "sqlite"))]
    pub fn outbox_relay<D: crate::sql::Database>(mut self, pool: sqlx::Pool<D>) -> Self {
        self.relays.push(Box::new(move |site| {
            let reporter = site.reporter("outbox_relay", "", "");
            let (pool, context) = (pool.clone(), site.context.clone());
            let supervisor = crate::consume::drive::supervisor::Supervisor::new(Arc::clone(&reporter), move |stop| {
                crate::sql::relay::Relay::new(&pool, &context, &reporter, stop)
            });
            Mount::new(supervisor)
        }));
        self
    }

    /// Calls this for every [`Event`]. It must not block. If it panics, nothing else is harmed.
    pub fn on_event(mut self, listener: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        self.listeners.push(Arc::new(listener));
        self
    }

    /// Checks everything that can be checked without Redis.
    pub fn build(self) -> Result<Runtime, Error> {
        let store = Store::new(&self.to, "runtime")?;
        let mut publisher = Publisher::over(store.fork("publisher")).channel_prefix(&self.channel_prefix);
        if let Some(bytes) = self.max_entry_bytes {
            publisher = publisher.max_entry_bytes(bytes);
        }
        let limiter = |(name, limit): (&String, &Limit)| match limit.check(name) {
            Ok(()) => Ok((name.clone(), Limiter::named(name, *limit, &store))),
            Err(problem) => Err(Error::InvalidSettings { problem: format!("in the limit {name:?}, {problem}") }),
        };
        let context = Context {
            limits: Arc::new(self.limits.iter().map(limiter).collect::<Result<_, _>>()?),
            store: store.clone(),
            heartbeats: store.fork("heartbeat"),
            consumer_name: mount::consumer_name(self.consumer_name.as_deref())?,
            channel_prefix: [store.prefix().as_str(), &self.channel_prefix].concat(),
            suspect_permit: Arc::new(Semaphore::new(1)),
        };

        let handlers = self.handlers()?;
        if handlers.is_empty() && self.relays.is_empty() {
            return Err(Error::InvalidSettings { problem: "they leave out every handler; enable one".to_owned() });
        }
        let mounts = Mounts::new(MountContext {
            context,
            states: Arc::new(self.states),
            middleware: self.middleware,
            propagated: self.propagated.into(),
            publisher,
            listeners: self.listeners,
            settings: self.settings,
            skips_waits: self.skips_waits,
        });
        for (registration, options) in handlers {
            mounts.add(mounts.context.mount(registration, options)?)?;
        }
        self.relays.iter().try_for_each(|relay| mounts.add(relay(&mounts.context)))?;
        let (grace, wait_for_server) = (self.shutdown_grace, self.wait_for_server);
        Ok(Runtime { handle: Handle { mounts: Arc::new(mounts) }, store, grace, wait_for_server })
    }

    fn find<F: 'static>(&mut self) -> Option<usize> {
        let is_it = |registration: &Registration| (registration.function)() == TypeId::of::<F>();
        self.known.iter().position(|(known, _)| is_it(known)).or_else(|| {
            let Some(registration) = Registration::of::<F>() else {
                self.not_a_handler.get_or_insert(type_name::<F>());
                return None;
            };
            self.known.push((registration, (registration.options)()));
            Some(self.known.len() - 1)
        })
    }

    fn handlers(&self) -> Result<Vec<(&'static Registration, Options)>, Error> {
        if let Some(function) = self.not_a_handler {
            return Err(Error::NotAHandler { function });
        }
        let mut handlers = Vec::new();
        for registration in inventory::iter::<Registration>() {
            let function = (registration.function)();
            let known = self.known.iter().find(|(known, _)| std::ptr::eq(*known, registration));
            if self.discover || self.registered.contains(&function) {
                handlers.push((registration, known.map_or_else(registration.options, |(_, options)| options.clone())));
            } else if self.configured.contains(&function) {
                let problem = "it is configured but does not run; add `.discover()` or `.register(..)`".to_owned();
                return Err(Error::InvalidOption { handler: registration.name, problem });
            }
        }
        handlers.extend(self.mounted.iter().cloned());
        // The linker's order is arbitrary.
        handlers.sort_by_key(|(registration, _)| registration.name);
        if handlers.is_empty() && self.relays.is_empty() {
            return Err(Error::NoHandlers);
        }
        for settings in &self.settings {
            handlers = settings.apply(handlers, |registration| registration.name)?;
        }
        Ok(handlers)
    }
}

crate::support::text::debug_fields!(Builder { to });
