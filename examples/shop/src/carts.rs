//! Reminding a customer of a cart that stays unpaid.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sqlx::{Sqlite, SqlitePool};
use stream_runtime::{HandlerError, Inbox, State, Steps, sql, stream_handler};

#[derive(Deserialize, Serialize)]
struct Cart {
    cart: String,
}

#[derive(Clone)]
pub(crate) struct RemindAfter(pub Duration);

pub async fn open(database: &SqlitePool, cart: String) -> anyhow::Result<()> {
    let mut transaction = database.begin().await?;
    sql::publish(&mut transaction, "carts", &Cart { cart }).await?;
    Ok(transaction.commit().await?)
}

/// Billing sends the signal. One that overtakes the opening of its cart is kept until this asks for it.
#[stream_handler(stream = "carts", group = "reminding", idempotency_key = "cart")]
async fn watch_cart(cart: Cart, State(wait): State<RemindAfter>, steps: Steps) -> Result<(), HandlerError> {
    if steps.wait_for::<()>("paid", wait.0).await?.is_none() {
        steps.run("remind", async |step| step.publish("reminders", &cart)).await?;
    }
    Ok(())
}

/// A real shop would send a mail. A reminder that is a day late is dropped.
#[stream_handler(stream = "reminders", group = "mail", expire = "1d", inbox_window = "30d")]
async fn remind(reminder: Cart, inbox: &mut Inbox<Sqlite>) -> sqlx::Result<()> {
    sqlx::query("INSERT INTO reminders VALUES ($1)").bind(reminder.cart).execute(&mut **inbox).await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_paid_cart_gets_no_reminder() -> Result<(), HandlerError> {
        let (steps, recording) = Steps::recording();
        recording.signal("paid", &());
        watch_cart(Cart { cart: "c-1".into() }, State(RemindAfter(Duration::ZERO)), steps).await?;
        assert_eq!(recording.steps(), ["paid"]);
        Ok(())
    }
}
