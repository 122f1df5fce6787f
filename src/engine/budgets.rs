//! Vendor budgets on the real clock: learning from replies, and pauses.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use http::{HeaderMap, StatusCode};
use jiff::Timestamp;

use super::{Engine, Host, Permit, unix_nanos};
use crate::{
    flow::{BudgetState, Claims, Hold, Report, Verdict},
    model::{Call, Origin, Pause, Vendor, VendorCall},
    vendors,
};

/// Past this many origins, a vendor is told anew from each reply.
const MAX_KNOWN_ORIGINS: usize = 2000;

impl Engine {
    /// The profile for an origin whose upstream says `auto`: still `Auto` until it is known.
    pub fn vendor_of(&self, origin: &Origin) -> Vendor {
        self.vendors
            .load()
            .get(origin)
            .copied()
            .or_else(|| vendors::of_host(origin.host()))
            .unwrap_or_default()
    }

    fn note_vendor(&self, origin: &Origin, vendor: Vendor) {
        let known = self.vendors.load();
        if vendor != Vendor::Auto
            && known.get(origin) != Some(&vendor)
            && known.len() < MAX_KNOWN_ORIGINS
        {
            self.vendors.rcu(|known| {
                known
                    .iter()
                    .map(|(origin, vendor)| (origin.clone(), *vendor))
                    .chain([(origin.clone(), vendor)])
                    .collect::<foldhash::HashMap<_, _>>()
            });
        }
    }

    /// Learns what a reply says of the call's budget.
    pub fn hear(
        self: &Arc<Self>,
        permit: &mut Permit,
        call: &Call,
        status: StatusCode,
        headers: &HeaderMap,
    ) {
        let Some(sent) = &call.vendor else { return };
        let vendor = match sent.vendor {
            Vendor::Auto => vendors::detect(headers)
                .inspect(|vendor| self.note_vendor(&call.origin, *vendor))
                .unwrap_or_default(),
            known => known,
        };
        if vendor != Vendor::Auto || status.as_u16() >= 400 {
            self.learn(
                permit,
                call,
                sent,
                vendor,
                &vendors::read(vendor, status, headers, Timestamp::now()),
            );
        }
    }

    fn learn(
        self: &Arc<Self>,
        permit: &mut Permit,
        call: &Call,
        sent: &VendorCall,
        vendor: Vendor,
        report: &Report,
    ) {
        let (claims, sent_at): (Claims, _) =
            (permit.split_off(Hold::UntilAnswer), permit.admitted_at());
        let is_paused = self.update(|state, now| {
            let (admission, Some(gates)) = state.gates.vendor_gates() else { return false };
            let [limited, paused] = gates.gates_of_reply(admission, call, sent, vendor, report);
            let own = claims.iter().find(|claim| claim.gate == limited);
            if !report.limits.is_empty() {
                admission.with_budget(limited, now, |budget| {
                    budget.hear(&report.limits, own, sent_at, now);
                    if self.host == Host::Node {
                        let name = || gates.ledger_name(call, sent, vendor, report).into();
                        budget.join_ledger(name, now);
                    }
                });
            }
            if sent.vendor != vendor && own.is_none() {
                // Calls sent before the vendor was known claimed no bucket, so what they leave of
                // it is not known until they are answered.
                for claim in &claims {
                    admission.with_budget(claim.gate, now, |budget| budget.drain(now));
                }
            }
            report.pause.and_then(|time| {
                admission.with_budget(paused, now, |budget| budget.pause(time, now))
            });
            admission.release(
                &claims,
                &Verdict { was_sent: report.limits.is_empty(), ..Verdict::default() },
                now,
                |_| (),
            );
            let is_paused = |gate| {
                admission
                    .with_budget(gate, now, |budget| budget.paused_until(now))
                    .flatten()
                    .is_some()
            };
            [limited, paused].into_iter().any(is_paused)
        });
        if is_paused {
            self.pauses.fetch_add(report.pause.is_some().into(), Relaxed);
            self.pauses_changed.notify_one();
        }
    }

    /// Whether a pause has begun since the call was admitted.
    pub fn is_paused(self: &Arc<Self>, permit: &Permit) -> bool {
        let claims = || permit.claims().iter().filter(|claim| claim.hold == Hold::UntilAnswer);
        self.pauses.load(Relaxed) != permit.pauses_seen
            && self.update(|state, now| {
                claims().any(|claim| {
                    state
                        .gates
                        .admission
                        .with_budget(claim.gate, now, |budget| budget.is_told_to_wait(now))
                        == Some(true)
                })
            })
    }

    pub fn budgets(self: &Arc<Self>) -> Vec<BudgetState> {
        let mut budgets = self.update(|state, now| match state.gates.vendor_gates() {
            (admission, Some(gates)) => gates.states(admission, now),
            _ => Vec::new(),
        });
        BudgetState::sort(&mut budgets);
        budgets
    }

    /// False if there is no such budget. A pause that began after `as_of_ms` stands.
    pub fn forget_budget(self: &Arc<Self>, id: &str, as_of_ms: Option<u64>) -> bool {
        let is_found = self.update(|state, now| {
            let (admission, gates) = state.gates.vendor_gates();
            let ago =
                as_of_ms.map_or(0, |at| unix_nanos().saturating_sub(at.saturating_mul(1_000_000)));
            gates.is_some_and(|gates| gates.forget(admission, id, now.saturating_sub(ago), now))
        });
        self.pauses_changed.notify_one();
        is_found
    }

    pub async fn until_pauses_change(&self) {
        self.pauses_changed.notified().await;
    }

    pub fn pauses(self: &Arc<Self>) -> Vec<Pause> {
        self.update(|state, now| match state.gates.vendor_gates() {
            (admission, Some(gates)) => gates.pauses(admission, now, unix_nanos()),
            _ => Vec::new(),
        })
    }

    pub fn restore_pauses(self: &Arc<Self>, pauses: &[Pause]) {
        for pause in pauses {
            let time = pause.until_ms.saturating_mul(1_000_000).saturating_sub(unix_nanos());
            let Some(origin) = pause
                .origin
                .parse()
                .ok()
                .and_then(|url| Origin::of_url(&url).ok())
                .filter(|_| time > 0)
            else {
                continue;
            };
            self.note_vendor(&origin, pause.vendor);
            self.pauses.fetch_add(1, Relaxed);
            self.update(|state, now| {
                let (admission, gates) = state.gates.vendor_gates();
                gates
                    .into_iter()
                    .for_each(|gates| gates.restore(admission, origin.clone(), pause, time, now));
            });
        }
    }
}
