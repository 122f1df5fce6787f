//! Whether this caller may make this call at all. It comes first, so that no stage can skip it.

use super::Context;
use crate::{egress::Failure, upstream::DialError};

pub fn authorise(cx: &mut Context<'_>) -> Result<(), Failure> {
    let origin = &cx.target.call.origin;
    cx.egress.pool.check_literal(origin, cx.is_trusted).map_err(DialError::from)?;
    Ok(())
}
