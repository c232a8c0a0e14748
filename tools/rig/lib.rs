//! What the tests and the chaos run share: real servers, real worker processes, and a record of every run.

pub mod flow;
pub mod journal;
pub mod letters;
pub mod mirror;
pub mod postgres;
pub mod proxy;
pub mod raw;
pub mod replicated;
mod rig;
pub mod task;
pub mod topology;
pub mod wait;
pub mod web;
pub mod worker;

pub use crate::rig::Rig;

/// Compiles the code in the manual.
#[cfg(doctest)]
mod manual {
    macro_rules! pages {
        ($($name:ident $path:literal)*) => { $(#[doc = include_str!($path)] mod $name {})* };
    }
    pages! {
        readme "../../README.md"
        connecting "../../docs/connecting.md"
        deploying "../../docs/deploying.md"
        tutorial "../../docs/tutorial.md"
        workflows "../../docs/workflows.md"
        handlers "../../docs/handlers.md"
        middleware "../../docs/middleware.md"
        support "../../docs/support.md"
        once "../../docs/exactly-once.md"
        scaling "../../docs/scaling.md"
        operating "../../docs/operating.md"
        payloads "../../docs/payloads.md"
        producers "../../docs/producers.md"
        rate_limits "../../docs/rate-limits.md"
        retries "../../docs/retries.md"
        tenants "../../docs/tenants.md"
        taking_over "../../docs/taking-over.md"
        testing "../../docs/testing.md"
        time "../../docs/time.md"
        ways "../../docs/ways-to-consume.md"
    }
}
