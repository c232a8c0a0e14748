//! `publish`: one entry from the command line, or many from a file of JSON lines.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde_json::json;
use stream_runtime::__private::view::partition_name;
use stream_runtime::admin::Admin;
use stream_runtime::{Message, Publisher};

use crate::output::{self, Output};

const PAGE: usize = 256;

#[derive(Args)]
pub(crate) struct Publish {
    stream: String,
    /// The entry's fields
    #[arg(value_name = "NAME=VALUE", value_parser = pair, required_unless_present = "file")]
    fields: Vec<(String, String)>,
    /// A header of the entry
    #[arg(long = "header", value_name = "NAME=VALUE", value_parser = pair)]
    headers: Vec<(String, String)>,
    /// The entry's event id
    #[arg(long, value_name = "ID")]
    event_id: Option<String>,
    /// The key that picks the partition, on a stream that has partitions
    #[arg(long)]
    key: Option<String>,
    /// Publish each JSON line of this file, as `dead export` and `tail --json` write them. `-` is standard input
    #[arg(long, conflicts_with_all = ["fields", "headers", "event_id"])]
    file: Option<PathBuf>,
    /// Only check and count them
    #[arg(long)]
    dry_run: bool,
}

pub(crate) fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write a name and a value with = between them, as in order_id=7")?;
    Ok((name.to_owned(), value.to_owned()))
}

pub(crate) async fn run(admin: &Admin, publisher: &Publisher, command: Publish, out: Output) -> Result<bool> {
    let Publish { stream, fields, headers, event_id, key, file, dry_run } = command;
    let message = fields.into_iter().fold(Message::new(), |it, (name, value)| it.field(name, value));
    let message = headers.into_iter().fold(message, |it, (name, value)| it.header(name, value));
    let lines = match file {
        Some(path) => crate::entry_file::read(&path)?,
        None => vec![(event_id.into_iter().fold(message, Message::event_id), None)],
    };
    let count = admin.partitions(&stream).await?;
    let target = |partition: Option<u32>| match (count, partition) {
        (Some(count), Some(index)) if index < count && key.is_none() => Ok(partition_name(&stream, index, count)),
        (Some(count), _) if key.is_none() => {
            bail!("nothing was published: the stream has {count} partitions; give --key")
        }
        _ => Ok(stream.clone()),
    };
    ensure!(key.is_none() || count.is_some(), "no worker or producer has recorded partitions for it; remove --key");
    if count.is_none() && lines.iter().any(|(_, partition)| partition.is_some()) {
        output::print_note("The stream has no partitions, so those that the file names are not used.");
    }
    let lines =
        lines.into_iter().map(|(message, partition)| Ok((target(partition)?, message))).collect::<Result<Vec<_>>>()?;

    let (mut ids, spinner) = (Vec::new(), output::progress());
    for page in lines.chunk_by(|a, b| a.0 == b.0).flat_map(|run| run.chunks(PAGE)).filter(|_| !dry_run) {
        let messages = page.iter().map(|(_, message)| message.clone());
        let sent = match key.as_ref().zip(count) {
            Some((key, count)) => publisher.partitioned(&stream, count).send_all(messages.map(|it| (key, it))).await,
            None => publisher.send_all(&page[0].0, messages).await,
        };
        ids.extend(sent.with_context(|| format!("the first {} of {} entries were published", ids.len(), lines.len()))?);
        spinner.set_message(format!("{} of {} entries", ids.len(), lines.len()));
    }
    drop(spinner);
    let sentence = match &ids[..] {
        [id] => format!("Published as {id}."),
        _ => format!("Entries {}published: {}.", if dry_run { "that would be " } else { "" }, lines.len()),
    };
    out.json_or_text(&json!({ "published": lines.len(), "ids": ids, "dry_run": dry_run }), sentence).map(|()| true)
}
