//! `tail`.

use anyhow::{Context, Result};
use clap::Args;
use serde_json::json;
use stream_runtime::__private::view::{add_to_json, escaped};
use stream_runtime::admin::Admin;
use stream_runtime::{Entry, EntryId};

use crate::entry;
use crate::output::Output;

#[derive(Args)]
pub(crate) struct Tail {
    stream: String,
    /// How many of the newest entries to show
    #[arg(long, short = 'n', default_value_t = 10)]
    limit: usize,
    /// Go on, and show each new entry
    #[arg(long, short)]
    follow: bool,
    /// Show only the entry with this id
    #[arg(long, conflicts_with_all = ["limit", "follow"])]
    id: Option<EntryId>,
    /// The partition of that entry, from 0
    #[arg(long, requires = "id", value_name = "NUMBER")]
    partition: Option<u32>,
    /// Print only the value of this field of that entry, byte for byte
    #[arg(long, requires = "id", value_name = "FIELD")]
    raw: Option<String>,
}

pub(crate) async fn run(
    admin: &Admin,
    Tail { stream, limit, follow, id, partition, raw }: Tail,
    out: Output,
) -> Result<bool> {
    if let Some(id) = id {
        let entry = admin.entry(&stream, partition, id).await?.context("the stream has no such entry")?;
        return raw
            .map_or_else(|| print(&entry, partition, out), |field| entry::print_raw(&entry, &field))
            .map(|()| true);
    }
    let mut pages = admin.tail(&stream, limit).await?;
    while let Some(page) = pages.next_page().await? {
        page.iter().try_for_each(|it| print(&it.entry, it.partition, out))?;
        if !follow {
            break;
        }
    }
    Ok(true)
}

/// One line for each entry. As JSON it is what `streamctl publish --file` takes.
fn print(entry: &Entry, partition: Option<u32>, out: Output) -> Result<()> {
    if out.json {
        let mut json = json!({ "id": entry.id() });
        partition.inspect(|partition| json["partition"] = json!(partition));
        add_to_json(entry, &mut json);
        return out.json(&json);
    }
    let fields = Vec::from_iter(entry.fields().map(|(name, value)| format!("{}={}", escaped(name), escaped(value))));
    let partition = partition.map(|partition| format!(" (partition {partition})")).unwrap_or_default();
    out.line(format_args!("{}{partition} {}", entry.id(), fields.join(" ")))
}
