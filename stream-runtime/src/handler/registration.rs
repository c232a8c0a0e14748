use std::any::TypeId;

use super::argument::Binder;
use super::callable::Bound;
use super::description::Description;
use crate::{Error, Options};

/// What an attribute leaves for the builder to find.
pub struct Registration {
    /// The function's name.
    pub name: &'static str,
    /// The function's own type, which no other function has.
    pub function: fn() -> TypeId,
    /// The attribute's options.
    pub options: fn() -> Options,
    /// Its doc comment and its payload's type.
    pub description: Description,
    /// Resolves the function's arguments.
    pub bind: fn(&Binder<'_>) -> Result<Bound, Error>,
}

inventory::collect!(Registration);

impl Registration {
    /// That of the function which has this type, if it has a handler attribute.
    pub(crate) fn of<F: 'static>() -> Option<&'static Self> {
        inventory::iter::<Self>().find(|registration| (registration.function)() == TypeId::of::<F>())
    }
}

/// Names a type that cannot be written, such as a function's.
pub fn type_of<F: 'static>(_: &F) -> TypeId {
    TypeId::of::<F>()
}
