use http::StatusCode;
use serde::{Deserialize, Serialize};

/// How a call ended.
///
/// Stored minutes hold its number, and stored calls its name, so neither may change. A new outcome
/// takes the next number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Success = 0,
    Redirect = 1,
    ClientError = 2,
    ServerError = 3,
    Refused = 4,
    NotSent = 5,
    /// It was written, and no reply came.
    Unknown = 6,
    /// The caller left, or the reply's body broke off.
    Aborted = 7,
}

impl Outcome {
    pub const ALL: [Self; 8] = [
        Self::Success,
        Self::Redirect,
        Self::ClientError,
        Self::ServerError,
        Self::Refused,
        Self::NotSent,
        Self::Unknown,
        Self::Aborted,
    ];

    pub fn as_str(self) -> &'static str {
        ["2xx", "3xx", "4xx", "5xx", "refused", "not-sent", "unknown", "aborted"][self as usize]
    }

    pub fn is_transport_failure(self) -> bool {
        matches!(self, Self::NotSent | Self::Unknown)
    }

    pub fn of_status(status: StatusCode) -> Self {
        match status.as_u16() {
            ..300 => Self::Success,
            300..400 => Self::Redirect,
            400..500 => Self::ClientError,
            _ => Self::ServerError,
        }
    }
}

/// A number of calls for each outcome.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Counts(pub [u64; Outcome::ALL.len()]);

impl Counts {
    /// From pairs of an outcome's number and its calls. Outcomes of a later version are left out.
    pub fn from_numbered(pairs: impl IntoIterator<Item = (usize, u64)>) -> Self {
        let mut counts = Self::default();
        for (outcome, calls) in pairs {
            if let Some(count) = counts.0.get_mut(outcome) {
                *count = calls;
            }
        }
        counts
    }

    pub fn of(&self, outcomes: &[Outcome]) -> u64 {
        outcomes.iter().map(|outcome| self.0[*outcome as usize]).sum()
    }

    pub fn all(&self) -> u64 {
        self.0.iter().sum()
    }
}
