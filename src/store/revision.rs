use std::{fmt, str::FromStr};

/// A state of the configuration. Users see it as an opaque string.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Revision {
    epoch: String,
    number: i64,
}

impl Revision {
    pub(super) fn new(epoch: String, number: i64) -> Self {
        Self { epoch, number }
    }

    /// Its place in its database's history. That of an empty database is 0.
    pub fn number(&self) -> i64 {
        self.number
    }

    /// How many revisions it comes after `other`, if the two are of one history.
    pub fn since(&self, other: &Self) -> Option<i64> {
        (self.epoch == other.epoch).then(|| self.number - other.number)
    }

    pub fn previous(&self) -> Option<Self> {
        (self.number > 0).then(|| self.numbered(self.number - 1))
    }

    pub(super) fn numbered(&self, number: i64) -> Self {
        Self { epoch: self.epoch.clone(), number }
    }
}

impl FromStr for Revision {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let read = || {
            let (epoch, number) = text.split_once('-')?;
            let is_epoch =
                (1..=32).contains(&epoch.len()) && epoch.bytes().all(|b| b.is_ascii_hexdigit());
            let number = number.parse().ok().filter(|number| is_epoch && *number >= 0)?;
            Some(Self { epoch: epoch.into(), number })
        };
        read().ok_or_else(|| "is not a revision such as 3f9a1c2e77b0-41; copy one from an export, or from its page in the history".into())
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.epoch, self.number)
    }
}
