//! The commands that an option needs, built in advance and sent in one pipeline whose replies nobody reads.
//!
//! It decides nothing and is not atomic, so no client can be quicker.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use redis::{Pipeline, cmd};

use crate::common::*;
use crate::load::xadd;

const PAGE: usize = 256;
const END: &str = "the end of the pipeline";

fn with<'a>(value: &'a str, names: &'a [String]) -> Vec<(&'a str, &'a String)> {
    names.iter().map(|name| (value, name)).collect()
}

fn add_page(to: &mut Pipeline, work: &str, ids: &[String], first: u64) -> Result<()> {
    let numbers = first..first + ids.len() as u64;
    let keys = Vec::from_iter(numbers.clone().map(|number| number.to_string()));
    let read = ["GROUP", GROUP, "c", "COUNT", &PAGE.to_string(), "STREAMS", STREAM, ">"];
    let add = |to: &mut Pipeline| {
        numbers.clone().try_for_each(|number| xadd("flat", &Order::nth(number)).map(|it| _ = to.add_command(it)))
    };
    let time = "1800000000000";
    match work {
        "dedupe" => {
            let fields = Vec::from_iter(keys.iter().map(|key| format!("{{orders}}:g:dedupe={key}")));
            to.cmd("XREADGROUP").arg(&read).cmd("ZMSCORE").arg(("successes", &keys));
            to.cmd("HMGET").arg(("holders", &fields));
            to.cmd("HSET").arg(("holders", Vec::from_iter(fields.iter().zip(ids))));
            to.cmd("ZADD").arg(("successes", with(time, &keys))).cmd("HDEL").arg(("holders", &fields));
        }
        "output" => add(to.cmd("XREADGROUP").arg(&read))?,
        "abandoned" => {
            to.cmd("XPENDING").arg((STREAM, GROUP, "-", "+", PAGE, "gone"));
            to.cmd("XCLAIM").arg((STREAM, GROUP, "c", 0, ids));
        }
        "due" => {
            let [times, records, copies] = ["retry", "records", "copies"].map(|end| format!("{{orders}}:g:{end}"));
            let leased = Vec::from_iter(ids.iter().map(|id| (id, "a record that has the name of its holder")));
            to.cmd("ZRANGE").arg((&times, 0, PAGE - 1)).cmd("HMGET").arg((&records, ids));
            to.cmd("HSET").arg((&records, leased)).cmd("ZADD").arg((&times, with("19400000000000", ids)));
            to.cmd("HMGET").arg((&copies, ids)).cmd("ZREM").arg((&times, ids));
            to.cmd("HDEL").arg((&records, ids)).cmd("HDEL").arg((&copies, ids));
        }
        "publish_once" => {
            add(to.cmd("HMGET").arg(("ids", &keys)))?;
            to.cmd("HSET").arg(("ids", Vec::from_iter(keys.iter().zip(ids))));
            to.cmd("ZADD").arg(("ends", with(time, &keys)));
            return Ok(());
        }
        other => bail!("there is no work named {other}"),
    }
    to.cmd("XACK").arg((STREAM, GROUP, ids));
    Ok(())
}

pub fn run(args: &Args) -> Result<()> {
    ensure!(args.child("load", args.n, "flat")?.wait()?.success(), "load failed");
    let (mut redis, mut pipeline) = (args.connect()?, redis::pipe());
    let mut ids = Vec::<String>::new();
    while ids.len() < args.n as usize {
        let from = ids.last().map_or("-".to_owned(), |last| format!("({last}"));
        let page = cmd("XRANGE").arg((STREAM, from, "+", "COUNT", PAGE)).query::<Vec<Vec<redis::Value>>>(&mut redis)?;
        ids.extend(page.iter().filter_map(|entry| redis::from_redis_value_ref::<String>(&entry[0]).ok()));
    }
    for (number, page) in ids.chunks(PAGE).enumerate() {
        add_page(&mut pipeline, args.str("work", ""), page, (number * PAGE) as u64)?;
    }
    let bytes = pipeline.cmd("ECHO").arg(END).get_packed_pipeline();
    let mut socket = TcpStream::connect(args.url.strip_prefix("redis://").context("redis://host:port")?)?;
    let errors = |redis: &mut redis::Connection| cmd("INFO").arg("errorstats").query::<String>(redis);
    let (errors_before, cpu_before, started) = (errors(&mut redis)?, server_cpu(&mut redis)?, Instant::now());
    let mut writer = socket.try_clone()?;
    let writing = std::thread::spawn(move || writer.write_all(&bytes));
    let (mut buffer, mut tail) = (vec![0; 1 << 19], Vec::new());
    while !tail.trim_ascii_end().ends_with(END.as_bytes()) {
        let got = socket.read(&mut buffer)?;
        ensure!(got > 0, "the server has closed the connection");
        tail = [&tail[tail.len().saturating_sub(64)..], &buffer[got.saturating_sub(64)..got]].concat();
    }
    let (count, secs) = (args.n as f64, started.elapsed().as_secs_f64());
    let server_us = (server_cpu(&mut redis)? - cpu_before) * 1e6 / count;
    ensure!(writing.join().is_ok_and(|it| it.is_ok()) && errors(&mut redis)? == errors_before, "a command has failed");
    let rate = count / secs;
    println!("{}", serde_json::json!({ "msg_s": rate, "from_first_msg_s": rate, "server_us": server_us }));
    Ok(())
}
