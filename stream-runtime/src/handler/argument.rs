//! What a handler may take after its payload.

use std::any::{TypeId, type_name};
use std::cell::Cell;

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::callable::DecodedAhead;
use super::effects::Effects;
use super::role::Role;
use super::{BackgroundTask, Shutdown};
use crate::delivery::{Delivery, Origin};
use crate::middleware::{Call, States};
use crate::publish::{Headers, Output};
use crate::report::Reporter;
use crate::support::Stop;
use crate::{Entry, Error, HandlerError, Options, Publisher, Steps};

/// A handler argument: a clone of the value of this type that [`Builder::state`](crate::Builder::state) was given.
#[derive(Clone, Copy, Debug, Default)]
pub struct State<T>(pub T);

impl<T> Deref for State<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for State<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

/// Makes a type of your own a handler argument.
///
/// ```
/// use stream_runtime::{Call, FromCall, HandlerError};
///
/// struct Tenant(String);
///
/// impl FromCall for Tenant {
///     fn from_call(call: &Call) -> Result<Self, HandlerError> {
///         Ok(Self(call.delivery().header("tenant").ok_or("the entry has no tenant")?.to_owned()))
///     }
/// }
/// ```
pub trait FromCall: Sized {
    #[doc(hidden)]
    const __ROLE: Role = Role::Other;

    /// Makes the argument, after every middleware and before the handler. An error is the run's failure.
    fn from_call(call: &Call) -> Result<Self, HandlerError>;
}

/// For a batch: one delivery for each payload, in the same order.
impl FromCall for Vec<Delivery> {
    const __ROLE: Role = Role::Deliveries;

    fn from_call(call: &Call) -> Result<Self, HandlerError> {
        Ok(call.deliveries().to_vec())
    }
}

/// What arguments are resolved from, once, when the runtime is built.
#[cfg_attr(not(any(feature = "postgres", feature = "sqlite")), allow(dead_code, reason = "only an inbox needs it all"))]
pub struct Binder<'a> {
    pub(crate) options: &'a Options,
    pub(crate) reporter: &'a Arc<Reporter>,
    pub(crate) states: &'a States,
    pub(crate) publisher: &'a Publisher,
    /// The names of the headers that a run passes on.
    pub(crate) propagated: &'a Arc<[String]>,
    pub(crate) needs: Needs,
}

/// What a handler's arguments ask of the runtime.
#[derive(Default)]
pub(crate) struct Needs {
    pub(crate) background_task: Cell<Option<BackgroundTask>>,
    pub(crate) call: Cell<bool>,
    pub(crate) effects: Cell<bool>,
    pub(crate) output: Cell<bool>,
    pub(crate) steps: Cell<bool>,
}

impl Binder<'_> {
    pub(crate) fn state<T: Clone + 'static>(&self) -> Result<T, Error> {
        let state = self.states.get(&TypeId::of::<T>()).and_then(|state| state.downcast_ref::<T>()).cloned();
        state.ok_or(Error::MissingState { handler: self.reporter.origin.handler, state: type_name::<T>() })
    }
}

/// One entry on its way into a handler.
#[derive(Clone, Copy)]
pub(crate) struct Attempt<'a> {
    pub(crate) origin: &'a Arc<Origin>,
    pub(crate) entry: &'a Entry,
    pub(crate) number: u32,
    pub(crate) deliveries: u64,
    pub(crate) decoded: Option<&'a DecodedAhead>,
}

impl Attempt<'_> {
    /// `key` is the payload's idempotency key, if the handler names one.
    pub(crate) fn delivery(self, key: Option<String>) -> Delivery {
        Delivery::of(Arc::clone(self.origin), self.entry.clone(), key)
            .with_attempt(self.number)
            .with_delivery_count(self.deliveries)
    }
}

/// What arguments are made from, for each run.
pub struct Run<'a> {
    pub(super) source: Source<'a>,
    pub(super) stop: &'a Stop,
    pub(super) effects: Option<&'a Effects>,
}

pub(super) enum Source<'a> {
    /// The entries of the run, of which there is at least one, and the idempotency key of the first one's payload.
    Attempts(&'a [Attempt<'a>], Option<&'a str>),
    Call(&'a Call),
}

impl Run<'_> {
    /// That of the first entry.
    pub(crate) fn delivery(&self) -> Delivery {
        match self.source {
            Source::Attempts(attempts, key) => attempts[0].delivery(key.map(str::to_owned)),
            Source::Call(call) => call.delivery().clone(),
        }
    }

    /// Where an argument leaves what is to happen after the run.
    pub fn effects(&self) -> Effects {
        self.effects.cloned().unwrap_or_default()
    }

    /// The headers of these names. A batch passes on only those on which all of its entries agree.
    pub(crate) fn headers(&self, names: &[String]) -> Headers {
        let header = |name: &String| {
            let value = match self.source {
                Source::Attempts(attempts, _) => common(attempts.iter().map(|attempt| attempt.entry.header(name))),
                Source::Call(call) => common(call.deliveries().iter().map(|delivery| delivery.header(name))),
            };
            Some((name.clone(), value?.to_owned()))
        };
        if names.is_empty() { Headers::default() } else { names.iter().filter_map(header).collect() }
    }
}

fn common<'a>(mut values: impl Iterator<Item = Option<&'a str>>) -> Option<&'a str> {
    values.next()?.filter(|first| values.all(|other| other == Some(first)))
}

pub(crate) type Provider<T> = Box<dyn Fn(&Run<'_>) -> Result<T, HandlerError> + Send + Sync>;

/// An argument that a handler owns.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a handler argument",
    label = "after the payload come `State<T>`, `Delivery`, `Steps`, `&mut Output`, `&mut Inbox<..>`, `Publisher`, `Shutdown`, and types that implement `FromCall`",
    note = "take a shared value as `State<T>`, and give it to the builder with `.state(..)`",
    note = "`T` must be `Clone + Send + Sync`; put one that is not `Clone` in an `Arc`"
)]
pub trait Argument: Sized {
    /// What it is.
    const ROLE: Role = Role::Other;

    /// Resolves it, once.
    fn bind(binder: &Binder<'_>) -> Result<Provider<Self>, Error>;
}

/// An argument that a handler takes as `&mut`, since the runtime needs it back after a success.
#[diagnostic::on_unimplemented(
    message = "a handler cannot take `&mut {Self}`",
    label = "only an `Output` and an `Inbox` are taken as `&mut`",
    note = "a handler owns its other arguments; remove the `&mut`"
)]
pub trait Lent: Sized {
    /// What it is.
    const ROLE: Role;
    /// What it is made from when the run begins.
    type Prepared: Send + 'static;

    /// Resolves it, once.
    fn bind(binder: &Binder<'_>) -> Result<Provider<Self::Prepared>, Error>;

    /// Returns `None` if the handler is not to be called.
    fn lend(prepared: Self::Prepared, effects: &Effects) -> impl Future<Output = Option<Self>> + Send;

    /// For a handler that has succeeded: leaves what is to happen if every middleware succeeds too.
    fn take_back(self, effects: &Effects);
}

#[diagnostic::do_not_recommend]
impl Lent for Output {
    const ROLE: Role = Role::Output;
    type Prepared = Self;

    fn bind(binder: &Binder<'_>) -> Result<Provider<Self>, Error> {
        binder.needs.effects.set(true);
        binder.needs.output.set(true);
        let (propagated, max_entry_bytes) = (Arc::clone(binder.propagated), binder.publisher.max_entry_bytes);
        let is_batch = binder.options.batch.is_some();
        Ok(Box::new(move |run| {
            // Two batches may begin with entries that have one key, and their outputs must not share event ids.
            let parent = if is_batch { run.delivery().keyed_by_entry() } else { run.delivery() };
            Ok(Self::of(parent, run.headers(&propagated), max_entry_bytes))
        }))
    }

    async fn lend(output: Self, _: &Effects) -> Option<Self> {
        Some(output)
    }

    fn take_back(self, effects: &Effects) {
        effects.keep(self);
    }
}

#[diagnostic::do_not_recommend]
impl<T: Clone + Send + Sync + 'static> Argument for State<T> {
    fn bind(binder: &Binder<'_>) -> Result<Provider<Self>, Error> {
        let state: T = binder.state()?;
        Ok(Box::new(move |_| Ok(Self(state.clone()))))
    }
}

#[diagnostic::do_not_recommend]
impl Argument for Delivery {
    const ROLE: Role = Role::Delivery;

    fn bind(_: &Binder<'_>) -> Result<Provider<Self>, Error> {
        Ok(Box::new(|run| Ok(run.delivery())))
    }
}

#[diagnostic::do_not_recommend]
impl Argument for Publisher {
    fn bind(binder: &Binder<'_>) -> Result<Provider<Self>, Error> {
        let (publisher, propagated) = (binder.publisher.clone(), Arc::clone(binder.propagated));
        Ok(Box::new(move |run| Ok(publisher.inheriting(run.headers(&propagated)))))
    }
}

#[diagnostic::do_not_recommend]
impl Argument for Steps {
    const ROLE: Role = Role::Steps;

    fn bind(binder: &Binder<'_>) -> Result<Provider<Self>, Error> {
        binder.needs.effects.set(true);
        binder.needs.steps.set(true);
        let (propagated, max_entry_bytes, skips_sleeps) =
            (Arc::clone(binder.propagated), binder.publisher.max_entry_bytes, binder.options.skips_waits);
        Ok(Box::new(move |run| {
            Ok(Self {
                session: run.effects.and_then(Effects::session).ok_or("this run has no steps")?,
                delivery: run.delivery(),
                headers: run.headers(&propagated),
                max_entry_bytes,
                skips_sleeps,
                #[cfg(feature = "testing")]
                recording: None,
            })
        }))
    }
}

#[diagnostic::do_not_recommend]
impl Argument for Shutdown {
    fn bind(_: &Binder<'_>) -> Result<Provider<Self>, Error> {
        Ok(Box::new(|run| Ok(Self(run.stop.clone()))))
    }
}

#[diagnostic::do_not_recommend]
impl<T: FromCall> Argument for T {
    const ROLE: Role = T::__ROLE;

    fn bind(binder: &Binder<'_>) -> Result<Provider<Self>, Error> {
        binder.needs.call.set(true);
        Ok(Box::new(|run| match run.source {
            Source::Call(call) => T::from_call(call),
            Source::Attempts(..) => T::from_call(&Call::new(run.delivery())),
        }))
    }
}
