//! Workflows of three steps on a single Restate node with its default durability, which `RESTATE_SERVER` names.

use std::process::Stdio;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use restate_sdk::prelude::{ContextSideEffects, Endpoint, HandlerResult, HttpServer, RunFuture, WorkflowContext};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;

use crate::common::Args;

const CONNECTIONS: u64 = 256;
static RETURNED: AtomicU64 = AtomicU64::new(0);

struct Steps;

#[restate_sdk::workflow]
impl Steps {
    #[handler]
    async fn run(&self, context: WorkflowContext<'_>) -> HandlerResult<()> {
        for (name, result) in [("a", 1_u32), ("b", 2), ("c", 3)] {
            context.run(|| async move { Ok(result) }).name(name).await?;
        }
        RETURNED.fetch_add(1, Relaxed);
        Ok(())
    }
}

/// Just enough HTTP, so that submitting takes little of the processor from the server.
async fn post(socket: &mut BufReader<TcpStream>, path: &str, json: &str) -> Result<()> {
    let kind = if json.is_empty() { "" } else { "content-type: application/json\r\n" };
    let request =
        format!("POST {path} HTTP/1.1\r\nhost: restate\r\n{kind}content-length: {}\r\n\r\n{json}", json.len());
    socket.write_all(request.as_bytes()).await?;
    let mut head = String::new();
    while socket.read_line(&mut head).await? > 2 {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).context("no length")?;
    socket.read_exact(&mut vec![0; length.parse()?]).await?;
    ensure!(head.starts_with("HTTP/1.1 2"), "{head}");
    Ok(())
}

async fn connect(address: &str) -> Result<BufReader<TcpStream>> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    Ok(BufReader::new(socket))
}

async fn submit_and_wait(ingress: &str, numbers: std::ops::Range<u64>) -> Result<()> {
    let submit = async |offset| {
        let mut socket = connect(ingress).await?;
        for n in (numbers.start + offset..numbers.end).step_by(CONNECTIONS as usize) {
            post(&mut socket, &format!("/Steps/{n}/run/send"), "").await?;
        }
        anyhow::Ok(())
    };
    futures_util::future::try_join_all((0..CONNECTIONS).map(submit)).await?;
    while RETURNED.load(Relaxed) < numbers.end {
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    Ok(())
}

pub async fn run(args: &Args) -> Result<()> {
    let listeners = futures_util::future::try_join_all([0; 4].map(|_| TcpListener::bind("127.0.0.1:0"))).await?;
    let [service, node, ingress, admin] = [0, 1, 2, 3].map(|at| listeners[at].local_addr().unwrap().to_string());
    let listener = listeners.into_iter().next().context("no listener")?;
    tokio::spawn(HttpServer::new(Endpoint::builder().bind(Steps).build()).serve(listener));
    let (program, folder) =
        (std::env::var("RESTATE_SERVER").context("run this with ./dev bench")?, tempfile::tempdir()?);
    let _server = Command::new(program)
        .args("--no-logo --listen-mode tcp --bind-ip 127.0.0.1 --advertised-host 127.0.0.1".split(' '))
        .args(["--default-num-partitions", "4", "--bind-address", &node])
        .args(["--advertised-address", &format!("http://{node}/"), "--base-dir"])
        .arg(folder.path())
        .envs([("RESTATE_INGRESS__BIND_ADDRESS", &ingress), ("RESTATE_ADMIN__BIND_ADDRESS", &admin)])
        .envs([("RESTATE_DISABLE_TELEMETRY", "true"), ("RESTATE_ADMIN__DISABLE_WEB_UI", "true"), ("DO_NOT_TRACK", "1")])
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()?;
    let (deployment, launched) = (format!(r#"{{"uri":"http://{service}"}}"#), Instant::now());
    let warm_up = async || {
        post(&mut connect(&admin).await?, "/deployments", &deployment).await?;
        submit_and_wait(&ingress, 0..500).await
    };
    while let Err(error) = warm_up().await {
        ensure!(launched.elapsed().as_secs() < 60, "Restate has not started: {error}");
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    let started = Instant::now();
    submit_and_wait(&ingress, 500..500 + args.n).await?;
    println!("{}", serde_json::json!({ "msg_s": args.n as f64 / started.elapsed().as_secs_f64() }));
    Ok(())
}
