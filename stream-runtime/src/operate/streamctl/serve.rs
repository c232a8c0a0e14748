//! `dashboard`.

use anyhow::{Context, Result, ensure};
use stream_runtime::{Admin, Dashboard};

use crate::arguments::Serve;
use crate::output::Output;

pub(crate) async fn serve(
    admin: Admin,
    Serve { listen, token, allow_host, read_only }: Serve,
    out: Output,
) -> Result<bool> {
    let token = token.filter(|token| !token.is_empty());
    let addresses: Vec<_> =
        tokio::net::lookup_host(&listen).await.context("write --listen as in 127.0.0.1:8080")?.collect();
    let is_private = addresses.iter().all(|address| address.ip().is_loopback());
    ensure!(
        is_private || token.is_some(),
        "other machines can reach {listen}; set STREAMCTL_TOKEN, or listen on 127.0.0.1"
    );
    let listener =
        tokio::net::TcpListener::bind(&*addresses).await.with_context(|| format!("cannot listen on {listen}"))?;

    let dashboard = match token {
        Some(token) => Dashboard::new(admin).token(token),
        None => Dashboard::new(admin).behind_own_authentication(),
    };
    let dashboard = allow_host.into_iter().fold(dashboard, Dashboard::allow_host);
    let routes: axum::Router = if read_only { dashboard.read_only() } else { dashboard }.router();
    let url = format!("http://{}/", listener.local_addr()?);
    out.json_or_text(&serde_json::json!({ "url": url }), format_args!("The dashboard is at {url}"))?;
    Ok(axum::serve(listener, routes).await.map(|()| true)?)
}
