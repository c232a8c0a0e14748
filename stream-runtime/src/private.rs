//! What the attribute macros expand to. None of it is a public promise.

pub use inventory::submit;

pub use crate::codec::{JsonOrEntry, Layout};
pub use crate::handler::argument::{Argument, Binder, Lent, Run};
pub use crate::handler::callable::{Bound, Decoder, boxed, key, outcome};
pub use crate::handler::description::{Description, NoSchema, SchemaOf};
pub use crate::handler::effects::Effects;
pub use crate::handler::registration::{Registration, type_of};
pub use crate::handler::role::{HandlerKind, OfBatch, OfChannel, Role};
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub use crate::sql::inbox::Opening;

/// The options that an attribute starts from.
pub fn options() -> crate::Options {
    crate::Options::new()
}

/// For `streamctl`.
#[cfg(feature = "dashboard")]
pub mod view {
    pub use crate::operate::view::*;
}
