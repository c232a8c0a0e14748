#![doc = stream_macros::__manual_page!("README.md")]

macro_rules! pages {
    ($($name:ident $file:literal)*) => { $(#[doc = stream_macros::__manual_page!($file)] pub mod $name {})* };
}

pages! {
    comparison "comparison.md"
    connecting "connecting.md"
    dashboard "dashboard.md"
    deploying "deploying.md"
    exactly_once "exactly-once.md"
    glossary "glossary.md"
    guarantees "guarantees.md"
    handlers "handlers.md"
    middleware "middleware.md"
    operating "operating.md"
    payloads "payloads.md"
    performance "performance.md"
    producers "producers.md"
    rate_limits "rate-limits.md"
    retries "retries.md"
    scaling "scaling.md"
    support "support.md"
    stored_format "stored-format.md"
    taking_over "taking-over.md"
    tenants "tenants.md"
    testing "testing.md"
    time "time.md"
    tutorial "tutorial.md"

    ways_to_consume "ways-to-consume.md"
    workflows "workflows.md"
}
