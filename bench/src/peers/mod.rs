//! The consumers that we measure against.

pub mod bull_steps;
pub mod commands;
pub mod floor;
pub mod queues;
pub mod redis_rs;
pub mod restate;
pub mod rust_stream;
pub mod sea;
