//! Measures stream-runtime beside other consumers.
//!
//! `bench [word]` starts a server and runs every comparison whose title has that word. It calls itself for each single
//! run, as `bench <program> <url> <count> [key=value ...]`, **which empties the database at that URL**.

mod channels;
mod chart;
mod cliffs;
mod common;
mod keys;
mod load;
mod ours;
mod outputs;
mod pages;
mod partitions;
mod peers;
mod plan;
#[path = "../../tools/rig/postgres.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod postgres;
#[path = "../../tools/rig/proxy.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod proxy;
mod replicas;
mod scheduled;
mod search;
mod sql;
mod steps;
mod suite;
mod turns;

use anyhow::{Result, bail};

use crate::common::Args;
use crate::peers::{bull_steps, commands, floor, queues, redis_rs, restate, rust_stream, sea};

fn main() -> Result<()> {
    if std::env::args().count() <= 2 {
        return suite::run(&std::env::args().nth(1).unwrap_or_default());
    }
    let args = Args::parse()?;
    let mut runtime = match args.str("rt", "current") {
        "multi" => tokio::runtime::Builder::new_multi_thread(),
        _ => tokio::runtime::Builder::new_current_thread(),
    };
    runtime.enable_all().build()?.block_on(async {
        match args.cmd.as_str() {
            "load" => load::load(&args),
            "produce" => load::produce(&args),
            "ours" => ours::consume(&args).await,
            "publish" => ours::publish(&args).await,
            "replicated" => replicas::run(args).await,
            "waiting_keys" => keys::waiting(&args).await,
            "steps" => steps::run(args).await,
            "sleeping" => steps::sleeping(&args).await,
            "bullmq_steps" => bull_steps::run(args).await,
            "restate" => restate::run(&args).await,
            "idle" => ours::idle(&args).await,
            "broadcast" => channels::broadcast(&args),
            "channel" => channels::ours(&args).await,
            "subscriber" => channels::bare(&args).await,
            "cliff" => cliffs::run(&args).await,
            "chasqui" => queues::chasqui(&args).await,
            "bullmq" => queues::bull(&args).await,
            "outputs" => outputs::run(&args).await,
            "scheduled" => scheduled::run(&args).await,
            "search" => search::run(&args).await,
            "pages" => pages::run(&args).await,
            "inbox" => sql::inbox(&args).await,
            "relay" => sql::relay(&args).await,
            "partitions" => partitions::run(&args).await,
            "commands" => commands::run(&args),
            "floor" => floor::floor(&args),
            "naive" => redis_rs::naive(&args).await,
            "tuned" => redis_rs::tuned(&args).await,
            "pipeline" => redis_rs::pipeline(&args).await,
            "ruststream" => rust_stream::bench(&args).await,
            "sea" => sea::bench(&args).await,
            other => bail!("there is no program named {other}"),
        }
    })
}
