//! The settings that hold leases back: rates, breakers, and the limits of tenants.

use std::time::Duration;

use smart_default::SmartDefault;

/// In any time T, at most `burst` + `count` x T / `per` deliveries start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    /// At least 1.
    pub count: u32,
    /// A second, a minute or an hour.
    pub per: Duration,
    /// At least 1.
    pub burst: u32,
}

impl Rate {
    /// With a burst of a tenth of a second's worth.
    pub fn new(count: u32, per: Duration) -> Self {
        let burst = (u64::from(count) / (10 * per.as_secs())).max(1) as u32;
        Self { count, per, burst }
    }

    /// The time that one delivery takes of the rate. It is rounded up, so the bound always holds.
    pub fn interval(self) -> Duration {
        Duration::from_nanos(self.per.as_nanos().div_ceil(self.count.into()) as u64)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, SmartDefault)]
pub struct BreakerPolicy {
    #[default(0.8)]
    pub failure_ratio: f64,
    #[default(20)]
    pub min_messages: u32,
    #[default(Duration::from_secs(30))]
    pub window: Duration,
    #[default(Duration::from_secs(5))]
    pub probe_every: Duration,
}

/// What each tenant may do.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TenantLimits {
    pub max_in_flight: Option<u32>,
    pub rate: Option<Rate>,
    pub breaker: Option<BreakerPolicy>,
}

/// Where one tenant differs from `per_tenant`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, SmartDefault)]
pub struct TenantOverride {
    pub max_in_flight: Option<u32>,
    pub rate: Option<Rate>,
    #[default(1)]
    pub weight: u32,
}

/// What a dead letter means for the later messages of its key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnDead {
    #[default]
    Continue,
    Hold,
}
