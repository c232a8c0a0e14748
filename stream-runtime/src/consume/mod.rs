//! Consumes entries: the pure `engine` decides, `run` takes an entry through its run, and `drive` does the I/O.

pub(crate) mod drive;
mod engine;
mod run;
#[cfg(test)]
mod tests;
