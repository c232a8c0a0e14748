//! `find` and `erase`.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use futures_util::FutureExt;
use serde_json::{Value, json};
use stream_runtime::__private::view::{
    add_to_json, erased, escaped, fate, letter_json, parse_age, preview, time_of, utc,
};
use stream_runtime::EntryId;
use stream_runtime::admin::{Admin, Fate, Filter, Found, Match, Progress, ScheduledMatch, Unreached};

use crate::output::{self, Output};

#[derive(Args)]
#[command(group(clap::ArgGroup::new("condition").required(true).multiple(true)))]
pub(crate) struct Wanted {
    stream: String,
    /// The field, header or JSON member of this name is equal to this value
    #[arg(long, group = "condition", value_name = "NAME=VALUE", value_parser = crate::publish::pair)]
    field: Vec<(String, String)>,
    /// Text in any field or header, in any case
    #[arg(long, group = "condition", value_parser = NonEmptyStringValueParser::new())]
    text: Option<String>,
    /// The entry's id
    #[arg(long, group = "condition")]
    id: Vec<EntryId>,
    /// The entry's event id
    #[arg(long, group = "condition", value_name = "ID")]
    event_id: Option<String>,
    /// Added at this time or later: an age such as 2h, or a time in UTC such as 2026-01-31T09:00
    #[arg(long, group = "condition", alias = "newer-than", value_name = "TIME", value_parser = parse_age)]
    since: Option<Duration>,
    /// Added at this time or earlier
    #[arg(long, group = "condition", alias = "older-than", value_name = "TIME", value_parser = parse_age)]
    until: Option<Duration>,
}

impl Wanted {
    fn filter(&self) -> Filter {
        let filter = self.field.iter().fold(Filter::all(), |filter, (name, value)| filter.field(name, value));
        let filter = self.event_id.iter().fold(self.text.iter().fold(filter, Filter::text), Filter::event_id);
        let filter =
            self.until.into_iter().fold(self.since.into_iter().fold(filter, Filter::newer_than), Filter::older_than);
        if self.id.is_empty() { filter } else { filter.ids(self.id.clone()) }
    }
}

/// Ctrl-C ends it between two steps. Also returns whether it has got to the end.
async fn search(admin: &Admin, wanted: &Wanted, limit: usize) -> Result<(Found, bool)> {
    let mut search = admin.begin_find(&wanted.stream, &wanted.filter(), limit).await?;
    let (spinner, mut interrupted) = (output::progress(), std::pin::pin!(tokio::signal::ctrl_c()));
    while interrupted.as_mut().now_or_never().is_none() {
        if !search.step().await? {
            return Ok((search.found().await?, true));
        }
        let Progress { seen, total, .. } = search.progress();
        spinner.set_message(format!("{seen} of {total} searched, {} found; Ctrl-C stops", search.count()));
    }
    Ok((search.found().await?, false))
}

pub(crate) async fn find(admin: &Admin, wanted: Wanted, limit: usize, out: Output) -> Result<bool> {
    let (found, is_complete) = search(admin, &wanted, limit).await?;
    let has_any = !found.matches.is_empty() || !found.scheduled.is_empty();
    if out.json {
        let (matches, scheduled) = (found.matches.iter().map(match_json), found.scheduled.iter().map(message_json));
        let erased = found.erased.iter().map(|(id, time)| json!({ "id": id, "at": utc(*time) }));
        let [matches, scheduled, erased]: [Value; 3] = [matches.collect(), scheduled.collect(), erased.collect()];
        let (truncated, stopped) = (found.truncated, !is_complete);
        out.json(&json!({ "matches": matches, "scheduled": scheduled, "erased": erased, "truncated": truncated, "stopped": stopped }))?;
        return Ok(has_any && is_complete);
    }
    print(&found, out)?;
    match (is_complete, found.truncated) {
        (false, _) => out.line("The search was stopped, so there may be more.")?,
        (_, true) => out.line("There are more; raise --limit to see them.")?,
        _ if !has_any && found.erased.is_empty() => {
            out.line("Nothing matches. An entry that every group has finished with is gone once it is trimmed.")?;
        }
        _ => {}
    }
    Ok(has_any && is_complete)
}

fn print(Found { matches, scheduled, erased, .. }: &Found, out: Output) -> Result<()> {
    let in_partition = |partition: Option<u32>| partition.map(|it| format!(" in partition {it}")).unwrap_or_default();
    for Match { entry, partition, is_in_stream, fates, .. } in matches {
        let gone = if *is_in_stream { "" } else { ", no longer in the stream" };
        out.line(format_args!("{}{}, added at {}{gone}", entry.id(), in_partition(*partition), time_of(entry.id())))?;
        out.line(format_args!("  {}", escaped(preview(entry))))?;
        fates.iter().try_for_each(|it| out.line(format_args!("  {}: {}", escaped(&it.group), escaped(fate(it)))))?;
    }
    for ScheduledMatch { key, partition, entry, .. } in scheduled {
        out.line(format_args!(
            "scheduled as {}{}\n  {}",
            escaped(key),
            in_partition(*partition),
            escaped(preview(entry))
        ))?;
    }
    erased.iter().try_for_each(|(id, time)| out.line(format_args!("{id} was erased at {}", utc(*time))))
}

fn match_json(Match { entry, partition, is_in_stream, fates, .. }: &Match) -> Value {
    let of_group = |Fate { group, state, pending, letter, .. }: &Fate| json!({ "group": group, "state": state, "pending": pending, "letter": letter.as_ref().map(letter_json) });
    let groups = Value::from_iter(fates.iter().map(of_group));
    let mut json = json!({ "id": entry.id(), "partition": partition, "in_stream": is_in_stream, "groups": groups });
    add_to_json(entry, &mut json);
    json
}

fn message_json(ScheduledMatch { key, partition, entry, .. }: &ScheduledMatch) -> Value {
    let mut json = json!({ "key": key, "partition": partition });
    add_to_json(entry, &mut json);
    json
}

pub(crate) async fn erase(admin: &Admin, wanted: Wanted, is_agreed: bool, out: Output) -> Result<bool> {
    let mut erasure = admin.begin_erase(&wanted.stream, &wanted.filter()).await?;
    if !is_agreed {
        ask(admin, &wanted, out).await?;
        erasure = admin.begin_erase(&wanted.stream, &wanted.filter()).await?;
    }
    let (spinner, mut interrupted) = (output::progress(), std::pin::pin!(tokio::signal::ctrl_c()));
    loop {
        let so_far = format!("{} Run it again for the rest", erased(erasure.erased()));
        ensure!(interrupted.as_mut().now_or_never().is_none(), "stopped. {so_far}");
        if !erasure.step().await.context(so_far)? {
            break;
        }
        let Progress { seen, total, removed, .. } = erasure.progress();
        spinner.set_message(format!("{seen} of {total} searched, {removed} erased"));
    }
    drop(spinner);
    let mut lines = vec![erased(erasure.erased())];
    lines.extend(erasure.erased().unreached.iter().map(|Unreached { stream, id, group, .. }| {
        format!(
            "Not reached: {id} in {}, which {} is running. Erase again once that has ended.",
            escaped(stream),
            escaped(group)
        )
    }));
    out.json_or_text(erasure.erased(), lines.join("\n")).map(|()| lines.len() == 1)
}

async fn ask(admin: &Admin, wanted: &Wanted, out: Output) -> Result<()> {
    const SHOWN: usize = 10;
    const COUNTED: usize = 1000;
    let (mut found, is_complete) = search(admin, wanted, COUNTED).await?;
    ensure!(is_complete, "stopped; nothing was erased");
    let (count, more) = (found.matches.len() + found.scheduled.len(), if found.truncated { "more than " } else { "" });
    if count > 0 {
        found.matches.truncate(SHOWN);
        found.scheduled.truncate(SHOWN);
        if !out.json {
            print(&found, out)?;
        }
        write!(io::stderr(), "Matches to erase for good: {more}{count}. Go on? [y/N] ")?;
        ensure!(output::is_answer_yes().await?, "nothing was erased; answer y, or pass --yes");
    }
    Ok(())
}
