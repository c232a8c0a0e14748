//! Which arguments and payloads go with which handlers. The attribute has the compiler evaluate this, so a mistake is found
//! whatever a type is called.

use super::Notice;

/// What an argument is, as far as that limits where it can be taken.
#[derive(Clone, Copy)]
pub enum Role {
    /// One `Delivery`.
    Delivery,
    /// A `Vec<Delivery>`.
    Deliveries,
    /// A `&mut Output`.
    Output,
    /// A `&mut Inbox`.
    Inbox,
    /// A `Steps`.
    Steps,
    /// It goes with every handler.
    Other,
}

/// What the attribute says about a handler.
#[derive(Clone, Copy)]
pub struct HandlerKind {
    /// It has `batch`.
    pub is_batch: bool,
    /// It is a channel handler.
    pub is_channel: bool,
    /// It has `noack`.
    pub is_noack: bool,
    /// It has `cursor`.
    pub is_cursor: bool,
}

impl Role {
    /// Why this argument cannot follow the earlier ones in such a handler, if it cannot.
    pub const fn problem(self, handler: HandlerKind, earlier: &[Self]) -> Option<&'static str> {
        let (has_output, has_inbox) = (Self::Output.is_among(earlier), Self::Inbox.is_among(earlier));
        let both =
            "Redis and a database cannot commit together; remove the `Output`, and use `sql::publish(inbox, ..)`";
        let has_steps = Self::Steps.is_among(earlier);
        let lost_output = "an output that is noted in a step would be lost when that step is skipped; remove the `Output`, and use `step.publish(..)`";
        let one_transaction =
            "an inbox commits once, at the end of a run; remove it, and use a transaction in each step";
        Some(match self {
            Self::Steps if has_steps => "one `Steps` serves any number of steps; take one",
            Self::Steps if has_output => lost_output,
            Self::Output if has_steps => lost_output,
            Self::Steps if has_inbox => one_transaction,
            Self::Inbox if has_steps => one_transaction,
            Self::Steps if handler.is_batch => "steps belong to one entry; remove `batch`",
            Self::Steps if handler.is_noack || handler.is_channel || handler.is_cursor => {
                "steps are recorded under an entry's lease, which only a `group` without `noack` has"
            }
            Self::Delivery if handler.is_batch => "a batch has a delivery for each payload; take `Vec<Delivery>`",
            Self::Deliveries if !handler.is_batch => "only a `batch` has several deliveries; take one `Delivery`",
            Self::Output if has_output => "one output serves any number of streams; take one",
            Self::Output if has_inbox => both,
            Self::Output if handler.is_noack || handler.is_channel => {
                "outputs are added with an acknowledgement, which this handler has not; take a `Publisher`"
            }
            Self::Inbox if has_inbox => "two transactions cannot commit together; take one inbox",
            Self::Inbox if has_output => both,
            Self::Inbox if handler.is_batch || handler.is_channel => {
                "an inbox records one entry's idempotency key, which a batch or a message has not; remove it"
            }
            _ => return None,
        })
    }

    /// The same for the option `inbox_window`.
    pub const fn problem_of_window(arguments: &[Self]) -> Option<&'static str> {
        match Self::Inbox.is_among(arguments) {
            true => None,
            false => Some("this handler has no inbox; take `&mut Inbox<..>`, or remove this"),
        }
    }

    const fn is_among(self, roles: &[Self]) -> bool {
        match roles {
            [] => false,
            [first, rest @ ..] => *first as u8 == self as u8 || self.is_among(rest),
        }
    }
}

/// The first argument of a handler that has `batch`.
#[diagnostic::on_unimplemented(message = "with `batch` the payload is a `Vec`; write `Vec<..>` around this type")]
pub trait OfBatch {
    /// What the codec decodes.
    type Payload;
}

#[diagnostic::do_not_recommend]
impl<T> OfBatch for Vec<T> {
    type Payload = T;
}

/// The first argument of a channel handler.
#[diagnostic::on_unimplemented(
    message = "a channel handler must also handle a resync; write `Notice<..>` around this type"
)]
pub trait OfChannel {
    /// What the codec decodes.
    type Payload;
}

#[diagnostic::do_not_recommend]
impl<T> OfChannel for Notice<T> {
    type Payload = T;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_inbox_goes_with_no_output_no_second_inbox_and_no_batch() {
        let plain = HandlerKind { is_batch: false, is_channel: false, is_noack: false, is_cursor: false };
        for (role, handler, earlier, expected) in [
            (Role::Inbox, HandlerKind { is_noack: true, ..plain }, Role::Delivery, None),
            (Role::Inbox, plain, Role::Output, Some("Redis and a database")),
            (Role::Output, plain, Role::Inbox, Some("Redis and a database")),
            (Role::Inbox, plain, Role::Inbox, Some("two transactions can")),
            (Role::Inbox, HandlerKind { is_batch: true, ..plain }, Role::Other, Some("an inbox records one")),
        ] {
            assert_eq!(role.problem(handler, &[Role::Other, earlier]).map(|problem| &problem[..20]), expected);
        }
    }
}
