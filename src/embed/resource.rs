//! The plain guard, for work that is not HTTP.

use std::{
    fmt,
    sync::{Arc, atomic::Ordering::Acquire},
};

use arc_swap::ArcSwap;

use super::{
    Error, Refused, Weir,
    core::{Core, write_label},
    counters::ResourceCounters,
};
use crate::{admission::Permit, config::Call, routing::Matched};

/// A kind of work that rules limit. [`Weir::resource`] makes one.
pub struct Resource {
    weir: Weir,
    name: Box<str>,
    key: Option<Box<str>>,
    resolved: ArcSwap<Resolved>,
}

/// All that depends only on the rules, so that a decision parses and allocates nothing.
struct Resolved {
    rules_version: u64,
    call: Call,
    /// The same call, which will not wait.
    at_once: Call,
    matched: Matched,
    counters: Arc<ResourceCounters>,
}

/// Admitted work. It holds its slots until it is dropped.
///
/// Breakers hear only of [`Self::succeeded`] and [`Self::failed`]. Work that is just dropped, as
/// on cancellation, counts as neither.
#[must_use = "dropping it gives the slot back at once"]
pub struct Guard<'a> {
    /// Work under rates alone holds nothing.
    permit: Option<Box<Permit>>,
    resource: &'a Resource,
}

impl Weir {
    /// A handle for work that is not an HTTP call. `name` is a bare name, as in a rule's `match`,
    /// or `METHOD:URL`. Keep the handle: it matches rules once for each change, not for each call.
    pub fn resource(&self, name: &str) -> Result<Resource, Error> {
        Resource::new(self.clone(), name, None)
    }

    /// Like [`Self::resource`], with the value for rules keyed by a header, query or JSON field.
    pub fn keyed_resource(&self, name: &str, key: &str) -> Result<Resource, Error> {
        Resource::new(self.clone(), name, Some(key))
    }
}

impl Resource {
    fn new(weir: Weir, name: &str, key: Option<&str>) -> Result<Self, Error> {
        let resolved = Resolved::new(&weir.core, name, key);
        let resolved = resolved.map_err(|why| Error::invalid("the resource", why))?;
        let resolved = ArcSwap::from_pointee(resolved);
        Ok(Self { weir, name: name.into(), key: key.map(Into::into), resolved })
    }

    /// Decides at once, whatever the rules' `max_wait`. It needs no async runtime.
    #[inline]
    pub fn try_enter(&self) -> Result<Guard<'_>, Refused> {
        let Resolved { at_once, matched, counters, .. } = &**self.resolved()?;
        let engine = &self.weir.core.engine;
        let decision =
            engine.authorise(at_once, matched).and_then(|()| engine.start_now(at_once, matched));
        let mut permit = counters.count(decision)?;
        if let Some(permit) = &mut permit {
            permit.sending();
        }
        Ok(Guard { permit, resource: self })
    }

    /// Waits for up to the rules' `max_wait`, on any executor. Dropping the future leaves the queue.
    pub async fn enter(&self) -> Result<Guard<'_>, Refused> {
        let Resolved { call, matched, counters, .. } =
            &*arc_swap::Guard::into_inner(self.resolved()?);
        let mut permit = counters.count(self.weir.core.decide(call, matched).await)?;
        begin(&mut permit);
        Ok(Guard { permit: Some(permit.into()), resource: self })
    }

    #[inline]
    fn resolved(&self) -> Result<arc_swap::Guard<Arc<Resolved>>, Refused> {
        let resolved = self.resolved.load();
        if resolved.rules_version == self.weir.core.rules_version.load(Acquire) {
            return Ok(resolved);
        }
        let fresh = Resolved::new(&self.weir.core, &self.name, self.key.as_deref());
        let fresh = Arc::new(fresh.map_err(Refused::unreadable)?);
        self.resolved.store(fresh.clone());
        Ok(arc_swap::Guard::from_inner(fresh))
    }
}

/// The library sees no socket, so quota is spent as the work is handed over.
pub(super) fn begin(permit: &mut Permit) {
    permit.sending();
    if let Some(reservations) = permit.take_reservations() {
        reservations.spend();
    }
}

impl Resolved {
    #[cold]
    fn new(core: &Core, name: &str, key: Option<&str>) -> Result<Self, String> {
        // Read first: if an edit lands in between, this is only resolved once more.
        let rules_version = core.rules_version.load(Acquire);
        let rules = core.engine.rules();
        let mut call = Call { caller: core.caller.clone(), ..rules.locate_resource(name)? };
        let matched = rules.matching(&call);
        matched.read_keys(&mut call, &key);
        let mut label = String::new();
        match name.contains(':') {
            true => write_label(&mut label, &rules, &call, &matched),
            false => label.push_str(name),
        }
        let at_once = Call { timeout: Some(std::time::Duration::ZERO), ..call.clone() };
        Ok(Self { rules_version, call, at_once, matched, counters: core.counters.resource(&label) })
    }
}

impl Guard<'_> {
    /// Ends the work as a success. A `slow_ratio` breaker judges the time until now.
    #[inline]
    pub fn succeeded(mut self) {
        if let Some(permit) = &mut self.permit {
            permit.answered(200);
        }
    }

    /// Ends the work as an error.
    pub fn failed(mut self) {
        if let Some(permit) = &mut self.permit {
            permit.broke();
        }
        self.resource.resolved.load().counters.failed.add();
    }
}

impl fmt::Debug for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resource").finish_non_exhaustive()
    }
}

impl fmt::Debug for Guard<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").finish_non_exhaustive()
    }
}
