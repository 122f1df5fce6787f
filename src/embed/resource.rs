//! The plain guard, for work that is not HTTP.

use std::{
    fmt,
    sync::{Arc, atomic::Ordering::Acquire},
};

use arc_swap::ArcSwap;

use super::{
    Error, Refused, Weir,
    meters::Meter,
    weir::{Core, write_label},
};
use crate::{
    admission::{Matched, Permit, Tab},
    config::Call,
};

/// A kind of work that rules limit. [`Weir::resource`] makes one.
pub struct Resource {
    weir: Weir,
    name: Box<str>,
    key: Option<Box<str>>,
    resolved: ArcSwap<Resolved>,
    tab: Arc<Tab>,
}

/// All that depends only on the rules, so that a decision parses and allocates nothing.
struct Resolved {
    edition: u64,
    call: Call,
    /// The same call, which will not wait.
    impatient: Call,
    matched: Matched,
    meter: Arc<Meter>,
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

impl Resource {
    pub(super) fn new(weir: Weir, name: &str, key: Option<&str>) -> Result<Self, Error> {
        let resolved = Resolved::new(&weir.core, name, key);
        let resolved = resolved.map_err(|why| Error::invalid("the resource", why))?;
        let resolved = ArcSwap::from_pointee(resolved);
        let tab = weir.core.engine.tab();
        Ok(Self { weir, name: name.into(), key: key.map(Into::into), resolved, tab })
    }

    /// Decides at once, whatever the rules' `max_wait`. It needs no async runtime.
    #[inline]
    pub fn try_enter(&self) -> Result<Guard<'_>, Refused> {
        match self.tab.draw() {
            true => Ok(Guard { permit: None, resource: self }),
            false => self.decide_now(),
        }
    }

    fn decide_now(&self) -> Result<Guard<'_>, Refused> {
        let Resolved { impatient, matched, meter, .. } = &**self.resolved()?;
        let tab = (&self.tab, &meter.passed);
        let permit = meter.count(self.weir.core.engine.start_now(impatient, matched, tab))?;
        let mut permit = permit.map(Box::new);
        permit.iter_mut().for_each(|permit| permit.sending());
        Ok(Guard { permit, resource: self })
    }

    /// Waits for up to the rules' `max_wait`, on any executor. Dropping the future leaves the queue.
    pub async fn enter(&self) -> Result<Guard<'_>, Refused> {
        let engine = &self.weir.core.engine;
        if self.tab.draw() {
            return Ok(Guard { permit: None, resource: self });
        }
        let Resolved { call, matched, meter, .. } = &*arc_swap::Guard::into_inner(self.resolved()?);
        let (decision, _) = engine.admit(call, matched, Some((&self.tab, &meter.passed))).await;
        let mut permit = meter.count(decision)?;
        begin(&mut permit);
        Ok(Guard { permit: Some(permit.into()), resource: self })
    }

    #[inline]
    fn resolved(&self) -> Result<arc_swap::Guard<Arc<Resolved>>, Refused> {
        let resolved = self.resolved.load();
        if resolved.edition == self.weir.core.edition.load(Acquire) {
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
        let edition = core.edition.load(Acquire);
        let rules = core.engine.rules();
        let mut call = Call { caller: core.caller.clone(), ..rules.locate_resource(name)? };
        let matched = rules.matching(&call);
        matched.read_keys(&mut call, &key);
        let mut label = String::new();
        match name.contains(':') {
            true => write_label(&mut label, &rules, &call, &matched),
            false => label.push_str(name),
        }
        let impatient = Call { patience: Some(0), ..call.clone() };
        Ok(Self { edition, call, impatient, matched, meter: core.meters.resource(&label) })
    }
}

impl Guard<'_> {
    /// Ends the work as a success. A `slow_ratio` breaker judges the time until now.
    #[inline]
    pub fn succeeded(mut self) {
        self.permit.iter_mut().for_each(|permit| permit.answered(200));
    }

    /// Ends the work as an error.
    pub fn failed(mut self) {
        self.permit.iter_mut().for_each(|permit| permit.broke());
        self.resource.resolved.load().meter.failed.add();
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
