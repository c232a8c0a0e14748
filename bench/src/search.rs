//! Finds one entry among many, and erases one in a thousand.

use std::time::Instant;

use anyhow::{Result, ensure};
use stream_runtime::admin::{Admin, Filter};

use crate::common::*;

pub async fn run(args: &Args) -> Result<()> {
    crate::load::load(args)?;
    let (admin, started) = (Admin::connect(&args.url).await?, Instant::now());
    ensure!(admin.find(STREAM, &Filter::all().field("order_id", "7")).await?.matches.len() == 1, "it was not found");
    let (find, started) = (started.elapsed().as_secs_f64(), Instant::now());
    let erased = admin.erase(STREAM, &Filter::all().field("sku", "item-7")).await?;
    ensure!(erased.entries == args.n / 1000, "not all was erased");
    let (erase, longest) = (started.elapsed().as_secs_f64(), longest_command_ms(&mut args.connect()?)?);
    println!("{}", serde_json::json!({ "find_secs": find, "erase_secs": erase, "longest_command_ms": longest }));
    Ok(())
}
