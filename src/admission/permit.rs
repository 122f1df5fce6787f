use std::sync::{Arc, atomic::Ordering::Relaxed};

use smallvec::SmallVec;
use tokio::time::Instant;

use super::{Engine, Matched, matched::VENDOR_BUDGET, vendor::Sent};
use crate::config::{Call, Name};
use crate::limiter::{Claim, Claims, Hold, Nanos, Verdict};

/// What an admitted call holds. Dropping it gives back all that is unspent, and tells the call's
/// breakers how it went.
pub struct Permit {
    engine: Arc<Engine>,
    claims: Claims,
    admitted: Nanos,
    caller_time: Nanos,
    verdict: Verdict,
    pub(super) pauses_seen: u64,
    /// Until the vendor's reply has been read.
    pub(super) vendor: Option<Sent>,
    /// A shadow that would have refused the call.
    pub shadowed_by: Option<Name>,
}

/// The part of a permit that travels to the socket, to be spent at the write.
pub struct Reservations {
    engine: Arc<Engine>,
    claims: SmallVec<[Claim; 1]>,
    vendor: Option<Sent>,
}

impl Permit {
    pub(super) fn new(
        engine: &Arc<Engine>,
        call: &Call,
        matched: &Matched,
        mut claims: Claims,
        admitted: Nanos,
    ) -> Self {
        let (shadowed_by, pauses_seen) =
            (matched.shadow_among(&claims), engine.pauses.load(Relaxed));
        let vendor = call.vendor.as_ref().map(|call| {
            let is_governed = claims.iter().any(|claim| claim.tag == VENDOR_BUDGET);
            Sent::new(call.clone(), is_governed, claims.iter().any(|claim| claim.is_probe))
        });
        claims.retain(|claim| claim.hold != Hold::Nothing);
        Self {
            engine: engine.clone(),
            claims,
            admitted,
            caller_time: 0,
            verdict: Verdict::default(),
            pauses_seen,
            vendor,
            shadowed_by,
        }
    }

    pub fn admitted(&self) -> Instant {
        self.engine.clock.instant(self.admitted)
    }

    /// The call is about to be handed to a socket.
    pub fn sending(&mut self) {
        self.verdict.was_sent = true;
    }

    pub fn take_reservations(&mut self) -> Option<Reservations> {
        let claims: SmallVec<_> = self.split_off(Hold::UntilWrite);
        let vendor = self.vendor.clone();
        let is_needed = !claims.is_empty() || vendor.is_some();
        is_needed.then(|| Reservations { engine: self.engine.clone(), claims, vendor })
    }

    /// The call has waited so long for its own body, which must not make the upstream look slow.
    pub fn waited_for_caller(&mut self, time: std::time::Duration) {
        self.caller_time = time.as_nanos() as Nanos;
    }

    /// The reply's headers have come.
    pub fn answered(&mut self, status: u16) {
        (self.verdict.status, self.verdict.took) =
            (Some(status), self.engine.now() - self.admitted);
    }

    /// For a tunnel, which may stay open for hours and has nothing more to tell.
    pub fn end_for_breakers(&mut self) {
        let claims = self.split_off(Hold::UntilVerdict);
        drop(Self {
            engine: self.engine.clone(),
            claims,
            vendor: None,
            shadowed_by: None,
            ..*self
        });
    }

    fn split_off<C: FromIterator<Claim>>(&mut self, hold: Hold) -> C {
        let claims = self.claims.iter().filter(|claim| claim.hold == hold).copied().collect();
        self.claims.retain(|claim| claim.hold != hold);
        claims
    }

    /// The transport has failed, through no fault of the caller.
    pub fn broke(&mut self) {
        self.verdict.broke = true;
    }
}

impl Reservations {
    pub fn spend(mut self) {
        self.engine.update(|state, now| {
            // The write is logged first, so that the room is never seen as free in between.
            if let (Some(sent), (admission, Some(vendors))) =
                (&self.vendor, state.gates.vendor_gates())
            {
                vendors.written(admission, sent, now);
            }
            state.gates.admission.spend(&mut self.claims, now);
        });
        self.claims.clear();
    }
}

impl Drop for Reservations {
    fn drop(&mut self) {
        if !self.claims.is_empty() {
            let unsent = &Verdict::default();
            self.engine.update(|state, now| state.gates.release(&self.claims, unsent, now));
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if !self.claims.is_empty() || self.vendor.is_some() {
            self.engine.update(|state, now| {
                if let (Some(sent), (admission, Some(vendors))) =
                    (&self.vendor, state.gates.vendor_gates())
                {
                    vendors.ended(admission, sent, now);
                }
                let took = if self.verdict.status.is_some() {
                    self.verdict.took
                } else {
                    now - self.admitted
                };
                let took = took.saturating_sub(self.caller_time);
                state.gates.release(&self.claims, &Verdict { took, ..self.verdict }, now);
            });
        }
    }
}
