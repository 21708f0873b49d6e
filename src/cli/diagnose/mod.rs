//! The commands that only look.

mod bundle;
pub mod doctor;
pub mod inspect;
pub mod list;
pub mod next_step;
pub mod older_data;
pub mod platform;
pub mod room_left;
pub mod status;
pub mod usage;
pub mod why;
