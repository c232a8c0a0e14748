//! A handler's options: what its attribute says, and what `configure` changes.

mod retention;
mod rules;
mod settings;
mod table;
mod value;

pub use self::retention::Retention;
pub use self::settings::Settings;
pub(crate) use self::table::Mode;
pub use self::table::Options;
