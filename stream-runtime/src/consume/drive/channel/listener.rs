//! Keeps the subscription, and fills the backlog.

use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use super::backlog::Backlog;
use crate::consume::drive::context::Context;
use crate::consume::drive::outage::until_ok;
use crate::delivery::Origin;
use crate::handler::Handler;
use crate::store::{Push, Result, Store, Subscriber, Subscription};
use crate::support::lock;
use crate::{Entry, EventKind};

/// What the listener shares with the task that runs the messages.
pub(super) struct Listener {
    pub(super) handler: Arc<Handler>,
    pub(super) context: Context,
    pub(super) subscription: Subscription,
    pub(super) backlog: Mutex<Backlog>,
    pub(super) work: Notify,
}

pub(super) async fn listen(channel: Arc<Listener>) {
    let reporter = &channel.handler.reporter;
    let (store, mut connection) = (channel.context.store_for(reporter.origin.handler), None);
    lock(&channel.backlog).set_subscribed(false);
    loop {
        let mut receive = async || {
            let receiving = async {
                let mut open = match connection.take() {
                    Some(open) => open,
                    None => Connection::open(&channel, &store).await?,
                };
                open.receive(&channel).await.map(|()| connection = Some(open))
            };
            receiving.await.map_err(|mut error| {
                lock(&channel.backlog).set_subscribed(false);
                reporter.set_connection(false, false);
                store.update_routes(&mut error);
                error
            })
        };
        until_ok!(channel.handler, receive()).await;
        reporter.started();
        channel.work.notify_one();
        // If the handler shares this thread, it gets to run these messages before more are read.
        tokio::task::yield_now().await;
    }
}

struct Connection {
    subscriber: Subscriber,
    is_confirmed: bool,
    /// That of the latest message. A pattern's messages come from many channels.
    origin: Arc<Origin>,
    messages: Vec<(Arc<Origin>, Entry)>,
}

impl Connection {
    async fn open(channel: &Listener, store: &Store) -> Result<Self> {
        let (reporter, prefix) = (&channel.handler.reporter, &channel.context.channel_prefix);
        let is_special = |letter| channel.subscription == Subscription::Pattern && "*?[]\\".contains(letter);
        let escaped: String =
            prefix.chars().flat_map(|letter| is_special(letter).then_some('\\').into_iter().chain([letter])).collect();
        let subscriber = Subscriber::open(store, channel.subscription, &(escaped + &reporter.origin.stream)).await?;
        reporter.set_connection(true, false);
        Ok(Self { subscriber, is_confirmed: false, origin: Arc::clone(&reporter.origin), messages: Vec::new() })
    }

    /// Puts the next messages in the backlog. On a new connection it first waits until Redis confirms the subscription.
    async fn receive(&mut self, Listener { handler, context, backlog, .. }: &Listener) -> Result<()> {
        let (was_confirmed, Self { subscriber, is_confirmed, origin, messages }) = (self.is_confirmed, self);
        loop {
            let receiving = subscriber.receive(|push| match push {
                Push::Confirmed => *is_confirmed = true,
                Push::Message { channel, entry } => {
                    let name = channel.strip_prefix(context.channel_prefix.as_bytes()).unwrap_or(channel);
                    if name != origin.stream.as_bytes() {
                        *origin = Arc::new(Origin::new(
                            origin.handler,
                            String::from_utf8_lossy(name).into_owned(),
                            String::new(),
                        ));
                    }
                    messages.push((Arc::clone(origin), entry));
                }
            });
            receiving.await?;
            if *is_confirmed {
                break;
            }
        }
        if !was_confirmed {
            handler.reporter.set_connection(true, true);
            lock(backlog).set_subscribed(true);
        }
        let dropped = lock(backlog).extend(messages.drain(..));
        if dropped > 0 {
            handler.reporter.set_synced(false);
            handler.reporter.emit(EventKind::Overflowed { dropped });
        }
        Ok(())
    }
}
