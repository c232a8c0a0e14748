//! Charging an order.

use stream_runtime::{Delivery, Encode, Fields, HandlerError, Output, ResultExt, State, stream_handler};

use crate::orders::Order;
use crate::payments::{PaymentError, PaymentService};
use crate::shipping;

/// The rate keeps all processes within the service's quota, the breaker sits out its outages, and `fair_by` keeps one
/// tenant's import from holding up the others.
#[stream_handler(stream = "orders", group = "billing", rate = "50/s", breaker = 5, fair_by = "tenant")]
async fn charge(
    order: Order,
    delivery: Delivery,
    payments: State<PaymentService>,
    output: &mut Output,
) -> Result<(), HandlerError> {
    // The key is the same for every run of this order, so a run that is repeated after a crash charges nothing.
    let charged = payments.charge(delivery.idempotency_key(), order.cents).await;
    match charged {
        Err(PaymentError::Declined) => charged.permanent()?,
        Err(PaymentError::OverQuota { retry_after }) => charged.throttle(retry_after)?,
        Err(PaymentError::Down) | Ok(()) => charged?,
    }
    output.send_partitioned("paid", shipping::PARTITIONS, &order.account, Fields.encode(&order)?)?;
    output.signal("carts", "reminding", &order.cart, "paid", &())?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use stream_runtime::{Entry, EntryId};

    use super::*;

    #[tokio::test]
    async fn an_order_that_runs_twice_is_charged_once() -> anyhow::Result<()> {
        let order = Order { id: 1, tenant: "t".into(), account: "a".into(), cart: "c".into(), cents: 450 };
        let delivery = Delivery::new("orders", "billing", Entry::new(EntryId::new(1, 0), [("id", "1")]));
        let payments = PaymentService::default();
        for _ in 0..2 {
            charge(order.clone(), delivery.clone(), State(payments.clone()), &mut Output::new()).await?;
        }
        assert_eq!(payments.cents_taken(), 450);
        Ok(())
    }
}
