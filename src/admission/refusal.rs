use std::{fmt, sync::Arc, time::Duration};

use crate::{
    config::{ConnectionRule, FlowRule, Name, Policy, Rate},
    limiter::Cause,
};

/// Why admission refused a call.
#[derive(Clone, Debug)]
pub enum Refusal {
    Limited { by: Limiter, retry_after: Duration, cause: Cause },
    Stopping,
}

#[derive(Clone, Debug)]
pub enum Limiter {
    Flow(Arc<FlowRule>),
    /// `None` is the node's own bound on an origin that no rule caps.
    Sockets(Option<Arc<ConnectionRule>>),
    Vendor,
}

impl Refusal {
    /// Whether the call is too costly for its rule, and not merely shut out by a limit of 0.
    pub fn never_fits(&self) -> bool {
        matches!(self, Self::Limited { by: Limiter::Flow(rule), cause: Cause::NeverFits, .. }
            if rule.policy.cost().is_some() && rule.policy.budget().is_some_and(|budget| budget.limit > 0))
    }

    pub fn rule(&self) -> Option<&Name> {
        match self {
            Self::Limited { by: Limiter::Flow(rule), .. } => Some(&rule.name),
            Self::Limited { by: Limiter::Sockets(rule), .. } => {
                rule.as_ref().map(|rule| &rule.name)
            }
            Self::Limited { by: Limiter::Vendor, .. } | Self::Stopping => None,
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Limited { by, cause, .. } = self else {
            return f.write_str("Outweir is stopping");
        };
        match by {
            Limiter::Flow(rule) => {
                let (name, each) = (
                    &rule.name,
                    rule.key.as_ref().map(|key| format!(" for each {key}")).unwrap_or_default(),
                );
                match &rule.policy {
                    _ if *cause == Cause::NoGrant => write!(
                        f,
                        "this node was not granted room under rule {name} in time; the database or Redis is slow or unavailable"
                    ),
                    _ if self.never_fits() => write!(
                        f,
                        "this call costs more than rule {name} ever allows, so it can never be sent; split it up"
                    ),
                    Policy::Access(_) => {
                        write!(f, "rule {name} does not let this caller make this call")
                    }
                    Policy::Breaker(_) => {
                        write!(f, "breaker {name} is open, after too many slow or failed calls")
                    }
                    policy
                        if policy.budget().is_some_and(|budget| !budget.overrides.is_empty()) =>
                    {
                        write!(f, "rule {name} has a limit{each}, and this call's is reached")
                    }
                    Policy::Rate(Rate { budget, per, .. }) => {
                        write!(f, "rule {name} limits calls to {} per {per}{each}", budget.limit)
                    }
                    Policy::Concurrency(budget) => {
                        write!(f, "rule {name} limits calls to {} at once{each}", budget.limit)
                    }
                }
            }
            Limiter::Vendor if *cause == Cause::NoGrant => {
                write!(
                    f,
                    "this node was not granted room in the vendor's budget in time; Redis is slow"
                )
            }
            Limiter::Vendor => {
                write!(f, "the vendor has asked for a pause in calls like this one, or their rate limit has nothing left for now; the console's Budgets page says which")
            }
            Limiter::Sockets(Some(rule)) => {
                write!(
                    f,
                    "no socket is free: rule {} caps them at {}",
                    rule.name, rule.max_connections
                )
            }
            Limiter::Sockets(None) => f.write_str(
                "no socket is free: this origin holds half of those that the limit on open files allows",
            ),
        }?;
        f.write_str(if *cause == Cause::QueueFull { ", and the queue is full" } else { "" })
    }
}
