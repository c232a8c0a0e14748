//! A user's code around each run.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use crate::{Delivery, HandlerError};

pub(crate) type Running = BoxFuture<'static, Result<(), HandlerError>>;
pub(crate) type States = HashMap<TypeId, Arc<dyn Any + Send + Sync>>;
pub(crate) type Layer = Arc<dyn Fn(Call, Next) -> Running + Send + Sync>;

#[diagnostic::on_unimplemented(
    message = "this cannot be a middleware",
    label = "write it as `async fn name(call: Call, next: Next) -> Result<(), HandlerError>`",
    note = "it runs the handler with `next.run(call).await`, and finds shared values with `call.state::<T>()`"
)]
pub trait Middleware<R>: Fn(Call, Next) -> R + Send + Sync + 'static {
    fn into_layer(self) -> Layer;
}

#[diagnostic::do_not_recommend]
impl<F, R> Middleware<R> for F
where
    F: Fn(Call, Next) -> R + Send + Sync + 'static,
    R: Future<Output: MiddlewareResult> + Send + 'static,
{
    fn into_layer(self) -> Layer {
        Arc::new(move |call, next| Box::pin(futures_util::FutureExt::map(self(call, next), MiddlewareResult::result)))
    }
}

/// A bound in place of the type itself, so that a wrong type gets the message of [`Middleware`].
pub trait MiddlewareResult {
    fn result(self) -> Result<(), HandlerError>;
}

impl MiddlewareResult for Result<(), HandlerError> {
    fn result(self) -> Self {
        self
    }
}

/// One run on its way through the middleware to its handler. A batch is one call.
///
/// ```
/// use stream_runtime::{Call, HandlerError, Next, ResultExt};
///
/// #[derive(Clone)]
/// struct Tenant(String);
///
/// async fn tenant(mut call: Call, next: Next) -> Result<(), HandlerError> {
///     let name = call.delivery().header("tenant").ok_or("no tenant").permanent()?.to_owned();
///     call.insert(Tenant(name));
///     next.run(call).await
/// }
/// ```
pub struct Call {
    /// Never empty.
    deliveries: Vec<Delivery>,
    states: Arc<States>,
    values: Vec<Box<dyn Any + Send + Sync>>,
}

impl Call {
    /// A call for a unit test.
    pub fn new(delivery: Delivery) -> Self {
        Self { deliveries: vec![delivery], states: Arc::default(), values: Vec::new() }
    }

    /// Offers a value to [`state`](Self::state), for a unit test.
    #[must_use]
    pub fn with_state<T: Send + Sync + 'static>(mut self, value: T) -> Self {
        Arc::make_mut(&mut self.states).insert(TypeId::of::<T>(), Arc::new(value));
        self
    }

    /// The name of the handler function.
    pub fn handler(&self) -> &str {
        self.delivery().handler()
    }

    /// The delivery, or the first of a batch.
    pub fn delivery(&self) -> &Delivery {
        &self.deliveries[0]
    }

    /// One delivery for each payload of the run, in the same order.
    pub fn deliveries(&self) -> &[Delivery] {
        &self.deliveries
    }

    /// Passes a value on to later middleware and to a [`FromCall`](crate::FromCall). It replaces one of the same type.
    pub fn insert<T: Send + Sync + 'static>(&mut self, value: T) {
        self.values.retain(|known| !known.is::<T>());
        self.values.push(Box::new(value));
    }

    /// The value of this type that a middleware has inserted.
    pub fn get<T: 'static>(&self) -> Option<&T> {
        self.values.iter().find_map(|value| value.downcast_ref())
    }

    /// The value of this type that [`Builder::state`](crate::Builder::state) was given.
    pub fn state<T: 'static>(&self) -> Option<&T> {
        self.states.get(&TypeId::of::<T>())?.downcast_ref()
    }
}

crate::support::text::debug_fields!(Call { deliveries });

/// The rest of a run: any further middleware, and then the handler.
///
/// A middleware that returns `Ok` without running it has the entry acknowledged.
pub struct Next {
    layers: Arc<[Layer]>,
    position: usize,
    handler: Box<dyn FnOnce(Call) -> Running + Send>,
}

impl Next {
    /// Stands in for the handler, for a unit test.
    pub fn new<F>(handler: impl FnOnce(Call) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<(), HandlerError>> + Send + 'static,
    {
        Self { layers: Arc::default(), position: 0, handler: Box::new(|call| Box::pin(handler(call))) }
    }

    /// Runs the rest, and returns its result.
    pub async fn run(self, call: Call) -> Result<(), HandlerError> {
        self.start(call).await
    }

    fn start(self, call: Call) -> Running {
        match self.layers.get(self.position).cloned() {
            Some(layer) => layer(call, Self { position: self.position + 1, ..self }),
            None => (self.handler)(call),
        }
    }
}

crate::support::text::debug_fields!(Next {});

/// The middleware of one handler, outermost first. A handler that needs no [`Call`] has none of this.
pub(crate) struct Layers {
    pub(crate) layers: Arc<[Layer]>,
    pub(crate) states: Arc<States>,
}

impl Layers {
    /// `deliveries` must not be empty.
    pub(crate) fn start(
        &self,
        deliveries: Vec<Delivery>,
        handler: impl FnOnce(Call) -> Running + Send + 'static,
    ) -> Running {
        let call = Call { deliveries, states: Arc::clone(&self.states), values: Vec::new() };
        Next { layers: Arc::clone(&self.layers), position: 0, handler: Box::new(handler) }.start(call)
    }
}
