//! A handler's options: what its attribute says, and what `configure` changes.

mod limit;
mod retention;
mod rules;
mod settings;
mod table;
mod value;

pub use self::limit::Limit;
pub(crate) use self::limit::Rate;
pub use self::retention::Retention;
pub use self::settings::Settings;
pub(crate) use self::table::Mode;
pub use self::table::Options;
