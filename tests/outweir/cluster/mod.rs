//! Three real processes on PostgreSQL and Redis, under load and through faults.

mod budgets;
mod faults;
mod limits;
mod nodes;
mod traffic;
mod views;

use self::{nodes::Cluster, traffic::Vendors};
use crate::support::*;
