//! Keeps the subscription, and fills the backlog.

use std::convert::Infallible;
use std::sync::Arc;

use super::Channel;
use crate::delivery::Origin;
use crate::report::{EventKind, Outage};
use crate::store::read::{Push, Subscriber, Subscription};
use crate::store::{Result, Store};
use crate::sync::lock;

pub(super) async fn listen(channel: Arc<Channel>) {
    let reporter = &channel.handler.reporter;
    let (store, mut outage) =
        (channel.context.store.fork(reporter.origin.handler), reporter.outage(channel.handler.options.idle));
    loop {
        let Err(mut error) = subscribe(&channel, &store, &mut outage).await;
        lock(&channel.backlog).set_subscribed(false);
        reporter.set_connection(false, false);
        store.learn(&mut error);
        outage.failed(&error).await;
    }
}

async fn subscribe(channel: &Channel, store: &Store, outage: &mut Outage<'_>) -> Result<Infallible> {
    let (reporter, prefix) = (&channel.handler.reporter, channel.context.channel_prefix.as_str());
    let literal = |letter| if "*?[]\\".contains(letter) { format!("\\{letter}") } else { String::from(letter) };
    let start = if channel.subscription == Subscription::Pattern {
        prefix.chars().map(literal).collect()
    } else {
        prefix.to_owned()
    };
    let mut subscriber = Subscriber::open(store, channel.subscription, &(start + &reporter.origin.stream)).await?;
    reporter.set_connection(true, false);
    let (mut origin, mut pushes) = (Arc::clone(&reporter.origin), Vec::new());
    loop {
        let received = subscriber.receive(|push| match push {
            Push::Confirmed => pushes.push(None),
            Push::Message { channel, entry } => {
                let name = channel.strip_prefix(prefix.as_bytes()).unwrap_or(channel);
                if name != origin.stream.as_bytes() {
                    let stream = String::from_utf8_lossy(name).into_owned();
                    origin = Arc::new(Origin::new(origin.handler, stream, String::new()));
                }
                pushes.push(Some((Arc::clone(&origin), entry)));
            }
        });
        received.await?;
        if pushes.first().is_some_and(Option::is_none) {
            reporter.set_connection(true, true);
            outage.over();
            reporter.started();
        }
        let mut dropped = 0;
        {
            let mut backlog = lock(&channel.backlog);
            for push in pushes.drain(..) {
                match push {
                    Some((origin, entry)) => dropped += backlog.push(origin, entry),
                    None => backlog.set_subscribed(true),
                }
            }
        }
        if dropped > 0 {
            reporter.set_synced(false);
            reporter.emit(EventKind::Overflowed { dropped });
        }
        channel.work.notify_one();
        // A quick handler gets through these before more are read, so that a burst alone overflows nothing.
        tokio::task::yield_now().await;
    }
}
