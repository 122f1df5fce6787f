//! Each kind of gate as plain counts that are kept outside the scheduler.

use super::*;
use crate::{
    admission::lease::{ClusterSpec, Durability, LeaseSpec},
    config::{self, ConfigDuration, Trip},
};

const OPEN_FOR: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Concurrency,
    Rate(Algorithm),
    Breaker,
    Vendor,
}

#[derive(Clone, Debug)]
pub struct Model {
    pub kind: Kind,
    pub limit: u64,
    pub per: Duration,
    pub max_wait: Duration,
    pub max_queue: u64,
    pub is_shadow: bool,
    pub has_lease: bool,
    /// The units of the admitted calls that are unsent or, for a concurrency limit, not ended.
    pub held: u64,
    pub sent: Vec<(Instant, u64)>,
    /// When a paced call was last admitted, and the last of them that was then sent.
    pub last_admitted: Option<Instant>,
    pub last_admitted_and_sent: Option<Instant>,
    /// A bucket's debt in nanoseconds of its period, and as of when.
    pub debt: (u128, Instant),
    /// A breaker is open, or a vendor has asked for a pause, until then.
    pub closed_until: Option<Instant>,
    /// The least and the most that its lease can allow now.
    pub leased: (u64, u64),
    pub lease_expires: Instant,
}

impl Model {
    pub fn spec(&self) -> GateSpec {
        let limiter = match self.kind {
            Kind::Concurrency => LimiterSpec::Concurrency(self.limit),
            Kind::Rate(algorithm) => {
                LimiterSpec::Rate(rate(algorithm, self.limit, self.per.as_millis()))
            }
            Kind::Vendor => LimiterSpec::Vendor { bans: false },
            Kind::Breaker => LimiterSpec::Breaker(
                config::Breaker {
                    trip: Trip::ErrorCount,
                    threshold: 0.0,
                    slow_after: None,
                    min_calls: 1,
                    window: ConfigDuration::seconds(1),
                    open_for: ConfigDuration::seconds(1),
                    error_statuses: [500].into(),
                }
                .into(),
            ),
        };
        let lease = match self.is_shared() {
            true => {
                LeaseSpec::Cluster(ClusterSpec { name: "limit".into(), origin: None, gap: None })
            }
            false => LeaseSpec::Durable(Durability::Required),
        };
        let leases = Vec::from_iter(self.has_lease.then_some(lease));
        GateSpec { limiter, max_wait: self.max_wait, max_queue: self.max_queue, leases }
    }

    /// Whether its lease is a share. Otherwise it is a durable one.
    pub fn is_shared(&self) -> bool {
        matches!(self.kind, Kind::Concurrency | Kind::Rate(Algorithm::Window))
    }

    fn debt(&self, now: Instant) -> u128 {
        self.debt.0.saturating_sub(u128::from((now - self.debt.1).as_nanos() * self.limit))
    }

    fn in_use(&self, now: Instant) -> u64 {
        let recent = self.sent.iter().filter(|(at, _)| *at + self.per > now);
        self.held
            + match self.kind {
                Kind::Rate(Algorithm::Bucket) => {
                    self.debt(now).div_ceil(self.per.as_nanos().into()) as u64
                }
                Kind::Rate(_) => recent.map(|(_, units)| units).sum(),
                _ => 0,
            }
    }

    fn fits(&self, units: u64, leased: u64, now: Instant) -> bool {
        let is_leased = match self.is_shared() {
            true => self.in_use(now) + units <= leased,
            false => units <= leased && now < self.lease_expires,
        };
        match self.kind {
            Kind::Breaker | Kind::Vendor => self.closed_until.is_none_or(|until| now >= until),
            _ => self.in_use(now) + units <= self.limit && (is_leased || !self.has_lease),
        }
    }

    fn has_kept_gap(
        &self,
        last: Option<Instant>,
        units: u64,
        slack: Duration,
        now: Instant,
    ) -> bool {
        let gap = units * self.per / self.limit.max(1);
        self.kind != Kind::Rate(Algorithm::Pace)
            || last.is_none_or(|at| now + slack > at + gap + MS)
    }

    /// If this is false, admitting the call passes the limit.
    pub fn may_admit(&self, units: u64, now: Instant) -> bool {
        self.fits(units, self.leased.1, now)
            && self.has_kept_gap(self.last_admitted_and_sent, units, 7 * MS, now)
    }

    /// If this is true, the gate has no reason to hold the call back.
    pub fn must_admit(&self, units: u64, reserved: u64, now: Instant) -> bool {
        // A breaker that has opened admits only probes, and a pause ends at a gentle pace.
        let is_pace = self.kind == Kind::Rate(Algorithm::Pace);
        self.closed_until.is_none()
            && !(is_pace && reserved > 0)
            && self.fits(units + reserved, self.leased.0, now)
            && self.has_kept_gap(self.last_admitted, units, Duration::ZERO, now)
    }

    pub fn admit(&mut self, units: u64, now: Instant) {
        self.held += units;
        self.last_admitted = Some(now);
        if !self.is_shared() {
            self.leased =
                (self.leased.0.saturating_sub(units), self.leased.1.saturating_sub(units));
        }
    }

    pub fn send(&mut self, units: u64, admitted: Instant, now: Instant) {
        if let Kind::Rate(_) = self.kind {
            self.held -= units;
            self.sent.push((now, units));
            self.last_admitted_and_sent = self.last_admitted_and_sent.max(Some(admitted));
            let (debt, per) = (self.debt(now), u128::from(self.per.as_nanos()));
            self.debt =
                ((debt + u128::from(units) * per).min(debt.max(u128::from(self.limit) * per)), now);
        }
    }

    pub fn end(&mut self, units: u64, was_sent: bool, has_opened: bool, now: Instant) {
        if !was_sent || !matches!(self.kind, Kind::Rate(_)) {
            self.held -= units;
        }
        if !was_sent && !self.is_shared() {
            self.leased = (self.leased.0 + units, self.leased.1 + units);
        }
        if has_opened {
            self.closed_until = Some(now + OPEN_FOR);
        }
    }

    pub fn set_limit(&mut self, limit: u64, now: Instant) {
        let per = u128::from(self.per.as_nanos());
        if limit != self.limit {
            self.debt = (self.debt(now).div_ceil(per).min(limit.into()) * per, now);
        }
        self.limit = limit;
        self.leased.0 = if self.is_shared() { self.leased.0.min(limit) } else { 0 };
    }
}
