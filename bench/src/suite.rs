//! Runs the contenders of each comparison in turn on one server, and prints medians as Markdown.

use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use stream_runtime::TestServer;

use crate::chart;
use crate::plan::{Comparison, PLAN};
use crate::proxy::Proxy;
use crate::turns::{self, Runs};

pub fn run(word: &str) -> Result<()> {
    let starting = TestServer::start_with(["--slowlog-log-slower-than", "500", "--slowlog-max-len", "10000"]);
    let server = tokio::runtime::Runtime::new()?.block_on(starting);
    let links =
        [("NEAR", 2, None), ("FAR", 100, None), ("THIN", 0, Some(1_000_000))].map(|(name, millis, bytes_a_second)| {
            let proxy = Proxy::to(server.port());
            proxy.set_speed(Duration::from_millis(millis), bytes_a_second);
            (name, proxy)
        });
    let database = std::cell::LazyCell::new(|| crate::postgres::Database::start(true));
    let chosen: Vec<_> = PLAN.iter().filter(|it| it.title.to_lowercase().contains(&word.to_lowercase())).collect();
    ensure!(!chosen.is_empty(), "no comparison has {word:?} in its title");
    for comparison in chosen {
        let runs = turns::take(comparison, |line| {
            let line = if line.contains("POSTGRES") {
                line.replace("POSTGRES", &database.url())
            } else {
                links.iter().fold(line.to_owned(), |line, (name, proxy)| line.replace(name, &proxy.url()))
            };
            run_one(&line, &server.url())
        })?;
        let medians = print(comparison, &runs)?;
        if let Some(path) = std::env::var_os("BENCH_CHART").filter(|_| comparison.title == PLAN[0].title) {
            std::fs::write(path, chart::bars(&medians))?;
        }
    }
    Ok(())
}

fn run_one(line: &str, url: &str) -> Result<Value> {
    let mut words = line.split(' ');
    let mut command = Command::new(std::env::current_exe()?);
    let output = command.args(words.next()).arg(url).args(words).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "`{line}` failed");
    Ok(serde_json::from_slice(&output.stdout)?)
}

/// Gives each contender's median of the first figure.
fn print(comparison: &Comparison, runs: &[Runs]) -> Result<Vec<(&'static str, f64)>> {
    let Comparison { title, figures, contenders, .. } = comparison;
    let headings: Vec<_> = figures.iter().map(|figure| heading(figure)).collect();
    println!("\n### {title}\n\n| Medians | Runs | Ratio | {} |", headings.join(" | "));
    println!("|---|{}", "--:|".repeat(figures.len() + 2));
    let mut medians = Vec::new();
    for ((name, _), runs) in contenders.iter().zip(runs) {
        let count = runs.reports.len();
        let ratio = runs.ratio().map(|ratio| format!("{ratio:.3}")).unwrap_or_default();
        let margin = runs.margin().map(|margin| format!(" ± {:.0} %", margin * 100.0)).unwrap_or_default();
        let mut cells = Vec::new();
        for figure in *figures {
            let values: Option<Vec<f64>> = runs.reports.iter().map(|report| report[figure].as_f64()).collect();
            let mut values = values.with_context(|| format!("{name} reports no {figure}"))?;
            values.sort_by(f64::total_cmp);
            let (least, median, most) = (values[0], values[count / 2], values[count - 1]);
            if cells.is_empty() {
                medians.push((*name, median));
                cells.push(format!("{} ({} to {})", short(median), short(least), short(most)));
            } else {
                cells.push(short(median));
            }
        }
        println!("| {name} | {count} | {ratio}{margin} | {} |", cells.join(" | "));
    }
    Ok(medians)
}

fn heading(figure: &str) -> &str {
    match figure {
        "msg_s" | "from_first_msg_s" => "Entries a second",
        "ideal_msg_s" => "Concurrency / measured wait",
        "client_us" => "Client µs each",
        "server_us" => "Server µs each",
        "adding_us" => "Server µs to add one",
        "least_share" => "Least % on a node",
        "most_share" => "Most % on a node",
        "dead_page_ms" => "Dead letters, ms",
        "group_page_ms" => "Group, ms",
        "search_ms" => "A search of all letters, ms",
        "rss_mb" => "Peak MiB",
        "p50_us" => "Median µs",
        "p99_us" => "99th percentile µs",
        "longest_command_ms" => "Longest command, ms",
        "cpu_percent" => "% of a core",
        "commands_s_each" => "Commands a second each",
        "commands_s" => "Commands a second",
        "behind" => "Entries behind at the end",
        "most_behind" => "At most",
        "waiting" => "Waiting in Redis",
        "times_ideal" => "Times the ideal time",
        "secs" => "Seconds",
        "find_secs" => "Finding, s",
        "erase_secs" => "Erasing, s",
        "percent_of_rate" => "% of the rate",
        "most_percent" => "% in the busiest second",
        "scripts_each" => "Scripts for each run",
        "new_entry_secs" => "Longest wait of a new entry, s",
        "records_left" => "Keys left",
        "left" => "Not handed back",
        "connections" => "Connections",
        "server_mb" => "Server's extra MB",
        other => other,
    }
}

pub fn short(value: f64) -> String {
    match value {
        100_000.0.. => format!("{:.0}k", value / 1e3),
        10_000.0.. => format!("{:.1}k", value / 1e3),
        100.0.. => format!("{value:.0}"),
        10.0.. => format!("{value:.1}"),
        _ => format!("{value:.2}"),
    }
}
