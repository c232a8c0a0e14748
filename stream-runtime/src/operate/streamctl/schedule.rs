//! `scheduled` and `cron`.

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::json;
use stream_runtime::__private::view::{add_to_json, escaped, message_due as due, obstacle_to_tick, utc};
use stream_runtime::admin::{Admin, ScheduleAdmin, ScheduledMessage};

use crate::entry;
use crate::output::Output;

#[derive(Subcommand)]
pub(crate) enum Scheduled {
    /// One line for each, by due time
    List {
        #[command(flatten)]
        of: Stream,
        /// The most to show [default: 100, or all as JSON]
        #[arg(long)]
        limit: Option<usize>,
    },
    /// The time and every field of one
    Show(One),
    /// Remove one, so that it is never added
    Cancel(One),
    /// Add one to its stream now
    Send(One),
}

#[derive(Args)]
pub(crate) struct Stream {
    stream: String,
    /// Only this partition, from 0. A key is unique only within its partition
    #[arg(long, value_name = "NUMBER")]
    partition: Option<u32>,
}

#[derive(Args)]
pub(crate) struct One {
    #[command(flatten)]
    of: Stream,
    /// The key under which it was scheduled
    key: String,
}

#[derive(Subcommand)]
pub(crate) enum Cron {
    /// Each cron's last and next time
    List,
    /// Add a tick now, beside the cron's own
    Fire { stream: String },
    /// Forget one whose handler is gone from the code
    Remove { stream: String },
}

impl Stream {
    async fn find(&self, admin: &Admin) -> Result<ScheduleAdmin> {
        let all = admin.scheduled(&self.stream).await?;
        Ok(self.partition.map(|partition| all.partition(partition)).transpose()?.unwrap_or(all))
    }
}

const MISSING: &str = "There is no such scheduled message. It may have been added or cancelled.";

pub(crate) async fn scheduled(admin: &Admin, command: Scheduled, out: Output) -> Result<bool> {
    let (name, sentence, is_done) = match command {
        Scheduled::List { of, limit } => return list(&of.find(admin).await?, out.limit(limit), out).await,
        Scheduled::Show(One { of, key }) => return show(&of.find(admin).await?, &key, out).await,
        Scheduled::Cancel(One { of, key }) => ("cancelled", "Cancelled.", of.find(admin).await?.cancel(&key).await?),
        Scheduled::Send(One { of, key }) => {
            ("sent", "Added to its stream.", of.find(admin).await?.send_now(&key).await?)
        }
    };
    out.json_or_text(&json!({ name: is_done }), if is_done { sentence } else { MISSING }).map(|()| is_done)
}

async fn list(schedule: &ScheduleAdmin, limit: usize, out: Output) -> Result<bool> {
    let row = |it: ScheduledMessage| (it.partition, [it.key.clone(), utc(it.due_at), due(&it)]);
    let table = |messages: Vec<_>| out.entries(["KEY", "TIME", "DUE"], messages.into_iter().map(row).collect());
    match out.list(("messages", schedule.list(), limit), |message| message, table).await? {
        _ if out.json => out.line("}")?,
        (_, true) => out.line("There are more; raise --limit to see them.")?,
        (0, _) => out.line("Nothing is scheduled.")?,
        _ => {}
    }
    Ok(true)
}

async fn show(schedule: &ScheduleAdmin, key: &str, out: Output) -> Result<bool> {
    let Some((message, fields)) = schedule.get(key).await? else {
        let keys = Vec::from_iter(schedule.keys_containing(key).await?.into_iter().map(|(key, _)| escaped(key)));
        let text = if keys.is_empty() {
            MISSING.to_owned()
        } else {
            format!("No key is exactly that. These hold it:\n{}", keys.join("\n"))
        };
        return out.json_or_text(&json!({ "message": null }), text).map(|()| false);
    };
    if out.json {
        let mut json = json!(message);
        add_to_json(&fields, &mut json);
        return out.json_or_text(&json!({ "message": json }), "").map(|()| true);
    }
    let time = format!("{}, {}", utc(message.due_at), due(&message));
    out.facts([("key", message.key), ("due", time)], message.partition)?;
    entry::show(&fields, out).map(|()| true)
}

pub(crate) async fn cron(admin: &Admin, command: Cron, out: Output) -> Result<bool> {
    if let Cron::Fire { stream } = command {
        let id = admin.fire_cron(&stream).await?;
        obstacle_to_tick(admin, &stream)
            .await
            .inspect(|obstacle| crate::output::print_note(&format!("note: {obstacle}")));
        return out.json_or_text(&json!({ "id": id }), format_args!("The tick is the entry {id}.")).map(|()| true);
    } else if let Cron::Remove { stream } = command {
        admin.remove_cron(&stream).await?;
        return out.json_or_text(&json!({ "done": true }), "The cron is forgotten.").map(|()| true);
    }
    let crons =
        Vec::from_iter(admin.overview().await?.streams.into_iter().filter_map(|it| Some((it.stream, it.cron?))));
    if out.json || crons.is_empty() {
        let crons = crons.iter().map(|(stream, cron)| json!({ "stream": stream, "cron": cron }));
        return out.json_or_text(&json!({ "crons": Vec::from_iter(crons) }), "There is no cron.").map(|()| true);
    }
    let rows = crons.into_iter().map(|(stream, it)| [stream, it.expression, it.zone, utc(it.last), utc(it.next)]);
    out.table(["STREAM", "CRON", "ZONE", "LAST", "NEXT"], rows).map(|()| true)
}
