//! Each script's guards, one call at a time against a real server. The stream is `s`, and the group is `g`.

mod cancelling;
mod cursors;
mod erasing;
mod gate;
mod inspecting;
mod key_limits;
mod keyed;
mod members;
mod migrating;
mod model;
mod operating;
mod output_model;
mod recovering;
mod rig;
mod room;
mod scheduling;
mod settling;
mod staging;
mod steps;

pub(crate) use self::rig::{Rig, entry_ref, id};

mod prelude {
    pub(super) use super::rig::*;
    pub(super) use crate::retry::verdict::WaitCause;
    pub(super) use crate::store::group::*;
}
