use std::io::{self, Write};

use anyhow::Result;
use serde_json::json;
use stream_runtime::__private::view::{add_to_json, age, due, shortened, step};
use stream_runtime::EntryId;
use stream_runtime::admin::{GroupAdmin, IdleSpread, PendingEntry, PendingState};

use crate::entry;
use crate::output::{self, Output};

pub(crate) async fn show_one(group: &GroupAdmin, id: EntryId, raw: Option<&str>, out: Output) -> Result<bool> {
    let Some((it, fields)) = group.pending_entry(id).await? else {
        return out.json_or_text(&json!({ "entry": null }), "No such entry is pending.").map(|()| false);
    };
    let steps = group.steps(id).await?;
    if let Some((field, fields)) = raw.zip(fields.as_ref()) {
        return entry::print_raw(fields, field).map(|()| true);
    } else if out.json {
        let mut json = json!(it);
        if !steps.is_empty() {
            json["steps"] = json!(steps);
        }
        fields.inspect(|fields| add_to_json(fields, &mut json));
        return out.json(&json!({ "entry": json })).map(|()| true);
    }
    let facts = [
        ("id", it.id.to_string()),
        ("state", it.state.to_string()),
        ("owner", it.owner.clone()),
        ("due", due(&it)),
        ("deliveries", it.deliveries.to_string()),
        ("failures", it.failures.to_string()),
        ("last error", it.last_error.unwrap_or("-".to_owned())),
    ];
    out.facts(facts.into_iter().chain(it.key.map(|key| ("key", key))), it.partition)?;
    out.table(["STEP", "STATE"], steps.iter().map(|it| [it.name.clone(), step(it)]))?;
    fields.map_or_else(|| out.line("It has been deleted from its stream."), |it| entry::show(&it, out)).map(|()| true)
}

pub(crate) async fn show(group: &GroupAdmin, state: Option<PendingState>, limit: usize, out: Output) -> Result<bool> {
    let spinner = output::progress();
    let spreads =
        group.idle_spread(u64::MAX, |it| spinner.set_message(format!("{} of {} entries", it.seen, it.total))).await?;
    drop(spinner);

    let headings = ["ID", "OWNER", "IDLE", "#DELIVERIES", "DUE", "LAST ERROR"];
    let table = |entries: Vec<PendingEntry>| {
        out.entries(headings, entries.into_iter().map(|it| (it.partition, row(it))).collect())
    };
    let pages = state.map_or_else(|| group.pending(), |state| group.pending_in(state));
    let (count, more) = out.list(("entries", pages, limit), |entry| entry, table).await?;
    if out.json {
        write!(io::stdout(), ",\"consumers\":")?;
        out.json(&spreads)?;
        return out.line("}").map(|()| true);
    }
    match (count, more) {
        (_, true) => out.line("There are more; raise --limit to see them.")?,
        (0, _) if state.is_some() => out.line("No entry is in that state.")?,
        (0, _) => out.line("Nothing is pending.")?,
        _ => {}
    }
    if !spreads.is_empty() {
        out.line("\nEntries by idle time")?;
    }
    let spread = |IdleSpread { consumer, under_1s, under_10s, under_1m, under_10m, longer, .. }| {
        let [a, b, c, d, e] = [under_1s, under_10s, under_1m, under_10m, longer].map(|count| count.to_string());
        [consumer, a, b, c, d, e]
    };
    out.table(["CONSUMER", "#<1s", "#<10s", "#<1m", "#<10m", "#LONGER"], spreads.into_iter().map(spread)).map(|()| true)
}

fn row(entry: PendingEntry) -> [String; 6] {
    let (due, error) = (due(&entry), entry.last_error.map_or("-".to_owned(), |error| shortened(&error)));
    [entry.id.to_string(), entry.owner, age(entry.idle), entry.deliveries.to_string(), due, error]
}
