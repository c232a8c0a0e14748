//! What operators use. Nothing else depends on it. The program `streamctl` lies here too, and is a crate of its own.

pub mod admin;
#[cfg(feature = "dashboard")]
pub(crate) mod dashboard;
#[cfg(feature = "dashboard")]
pub(crate) mod view;
