//! `status` and `doctor`.

use std::time::Duration;

use anyhow::Result;
use console::{Term, style};
use serde_json::json;
use stream_runtime::__private::view::{age, escaped, gate, length, schedule};
use stream_runtime::admin::{Admin, Finding, GroupStatus, Severity, StreamStatus};

use crate::output::{self, Output};

#[derive(serde::Serialize)]
struct Report {
    /// The errors of the nodes whose streams are missing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    errors: Vec<String>,
    streams: Vec<StreamStatus>,
    truncated: bool,
}

async fn fetch(admin: &Admin, stream: Option<&str>) -> Result<Report, stream_runtime::Error> {
    let spinner = output::progress().with_message("looking");
    spinner.enable_steady_tick(Duration::from_millis(200));
    match stream {
        Some(stream) => Ok(Report { errors: Vec::new(), streams: vec![admin.status(stream).await?], truncated: false }),
        None => {
            admin.overview().await.map(|it| Report { errors: it.errors, streams: it.streams, truncated: it.truncated })
        }
    }
}

/// Returns whether nothing needs attention.
pub(crate) async fn show(admin: &Admin, stream: Option<&str>, out: Output) -> Result<bool> {
    print(fetch(admin, stream).await?, stream.is_some(), out)
}

pub(crate) async fn watch(admin: &Admin, stream: Option<&str>, out: Output) -> Result<bool> {
    loop {
        let fetched = fetch(admin, stream).await;
        if !out.json && Term::stdout().is_term() {
            Term::stdout().clear_screen()?;
        }
        match fetched {
            Ok(status) => _ = print(status, stream.is_some(), out)?,
            Err(error @ stream_runtime::Error::Redis { .. }) => output::print_note(&format!("{error}; trying again")),
            Err(error) => return Err(error.into()),
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}

fn print(report: Report, in_detail: bool, out: Output) -> Result<bool> {
    let Report { errors, streams, truncated } = &report;
    let findings = |stream: &StreamStatus| {
        Vec::from_iter(stream.groups.iter().flat_map(|it| &it.findings).chain(&stream.findings).cloned())
    };
    let is_well = errors.is_empty() && streams.iter().all(|it| it.error.is_none() && is_well(&findings(it)));
    if out.json {
        return out.json(&json!(report)).map(|()| is_well);
    }
    let warn =
        |subject, error| out.line(format_args!("{}: {subject}: {}", style("warning").yellow().bold(), escaped(error)));
    errors.iter().try_for_each(|error| warn("the streams of a node are missing", error))?;
    for (at, stream) in streams.iter().enumerate() {
        let (gap, name) = (if at == 0 { "" } else { "\n" }, style(escaped(&stream.stream)).bold());
        let no_group = if stream.groups.is_empty() && stream.error.is_none() { ", no group" } else { "" };
        out.line(format_args!("{gap}{name}: length {}{no_group}", length(stream)))?;
        stream.error.iter().try_for_each(|error| warn("it cannot be read in full", error))?;
        schedule(stream).iter().try_for_each(|line| out.line(escaped(line)))?;
        let headings =
            ["GROUP", "#LAG", "#PENDING", "#WAITING", "#DEAD", "OLDEST UNREAD", "OLDEST PENDING", "CONSUMERS"];
        out.table(headings, stream.groups.iter().map(row))?;
        for GroupStatus { group, staged, oldest_staged, .. } in stream.groups.iter().filter(|it| it.staged > 0) {
            out.line(format_args!(
                "{}: {staged} staged outputs, the oldest for {}",
                escaped(group),
                age(*oldest_staged)
            ))?;
        }
        for GroupStatus { group, set_aside, busiest_keys, .. } in stream.groups.iter().filter(|it| it.set_aside > 0) {
            out.line(format_args!("{}: {set_aside} entries are set aside for their keys", escaped(group)))?;
            crate::key::print_waiting(
                &busiest_keys[..busiest_keys.len().min(if in_detail { usize::MAX } else { 3 })],
                out,
            )?;
        }
        if in_detail {
            details(stream, out)?;
        }
        print_findings(&findings(stream), out)?;
    }
    match (streams.is_empty(), truncated) {
        (true, _) => out.line("There is no stream.")?,
        (_, true) => out.line("\nThere are more streams; name one to see it.")?,
        _ => {}
    }
    Ok(is_well)
}

fn row(group: &GroupStatus) -> [String; 8] {
    if group.error.is_some() {
        return std::array::from_fn(|column| if column == 0 { group.group.clone() } else { "?".to_owned() });
    }
    [
        format!(
            "{}{}{}",
            group.group,
            if group.cursor.is_some() { " (cursor)" } else { "" },
            gate(group).map(|reason| format!(" ({reason})")).unwrap_or_default()
        ),
        format!("{}{}", if group.lag_at_least { "at least " } else { "" }, group.lag),
        group.pending.to_string(),
        group.waiting.to_string(),
        group.dead.to_string(),
        age(group.oldest_unread),
        age(group.oldest_pending),
        format!(
            "{} of {} live",
            group.consumers.iter().filter(|consumer| consumer.live).count(),
            group.consumers.len()
        ),
    ]
}

fn details(stream: &StreamStatus, out: Output) -> Result<()> {
    let consumers = stream.groups.iter().flat_map(|group| group.consumers.iter().map(move |it| (&group.group, it)));
    let rows: Vec<_> = consumers
        .map(|(group, it)| {
            let state = if it.live { "live" } else { "silent" };
            [it.name.clone(), group.clone(), it.pending.to_string(), age(it.idle), state.to_owned()]
        })
        .collect();
    if !rows.is_empty() {
        out.line("")?;
    }
    out.table(["CONSUMER", "GROUP", "#PENDING", "LAST HEARD", "STATE"], rows)?;
    for group in stream.groups.iter().filter(|group| !group.partitions.is_empty()) {
        let rows = group.partitions.iter().map(|it| {
            let [partition, lag, pending, waiting] =
                [it.partition.into(), it.lag, it.pending, it.waiting].map(|count| count.to_string());
            [group.group.clone(), partition, lag, pending, waiting, it.owner.clone().unwrap_or("-".to_owned())]
        });
        out.line("")?;
        out.table(["GROUP", "#PARTITION", "#LAG", "#PENDING", "#WAITING", "OWNER"], rows)?;
    }
    for (name, cursor) in stream.groups.iter().filter_map(|it| Some((escaped(&it.group), it.cursor.as_ref()?))) {
        out.line(format_args!(
            "cursor {name} {} {}",
            if cursor.halted { "has halted at" } else { "is at" },
            cursor.position
        ))?;
        cursor.gaps.iter().try_for_each(|gap| out.line(format_args!("  gap: {gap}")))?;
    }
    Ok(())
}

fn is_well(findings: &[Finding]) -> bool {
    findings.iter().all(|finding| finding.severity >= Severity::Unknown)
}

fn print_findings(findings: &[Finding], out: Output) -> Result<()> {
    findings.iter().try_for_each(|Finding { severity, subject, problem, fix, .. }| {
        let label = match severity {
            Severity::Danger => style("danger").red().bold(),
            Severity::Warning => style("warning").yellow().bold(),
            Severity::Notice => style("notice").cyan(),
            Severity::Info => style("info").dim(),
            _ => style("unknown").dim(),
        };
        let advice = if *severity == Severity::Info { "advice" } else { "fix" };
        out.line(format_args!("{label}: {}: {}\n  {advice}: {fix}", escaped(subject), escaped(problem)))
    })
}

pub(crate) async fn doctor(admin: &Admin, out: Output) -> Result<bool> {
    let findings = admin.doctor().await?;
    if !out.json {
        print_findings(&findings, out)?;
    }
    if out.json || findings.iter().all(|finding| finding.severity == Severity::Info) {
        out.json_or_text(&json!({ "findings": findings }), "Nothing needs attention.")?;
    }
    Ok(is_well(&findings))
}
