use std::{cell::Cell, fmt, str::FromStr};

use http::{HeaderName, HeaderValue};
use serde::{Serialize, Serializer};

use crate::limiter::Instant;

const PREFIX: &str = "owr_";
const TIME_DIGITS: usize = 14;
const LENGTH: usize = PREFIX.len() + TIME_DIGITS + 16;

thread_local! {
    /// It starts at random, so that no other thread, node or run gives the same number in the same
    /// microsecond.
    static LAST_SERIAL: Cell<u64> = Cell::new(rand::random::<u64>() >> 1);
}

/// Identifies one request to the gateway port. IDs sort by arrival, as text too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId {
    /// The request's arrival, in Unix microseconds.
    pub at_us: u64,
    pub serial: u64,
}

impl RequestId {
    pub const HEADER: HeaderName = HeaderName::from_static("outweir-request-id");

    pub fn new(arrived: Instant) -> Self {
        let serial = LAST_SERIAL.get() + 1;
        LAST_SERIAL.set(serial);
        Self { at_us: arrived.as_nanos() / 1000, serial }
    }

    /// For a request that never reaches the gateway's handler, and so has no time of arrival.
    pub fn now() -> Self {
        Self::new(Instant::ZERO + crate::clock::since_epoch().into())
    }

    /// Sorts before every ID from this Unix millisecond on, and after all earlier ones.
    pub fn first_at(ms: u64) -> Self {
        const LATEST_US: u64 = (1 << (4 * TIME_DIGITS)) - 1;
        Self { at_us: ms.saturating_mul(1000).min(LATEST_US), serial: 0 }
    }

    pub fn header_value(self) -> Option<HeaderValue> {
        HeaderValue::from_bytes(&self.text()).ok()
    }

    fn text(self) -> [u8; LENGTH] {
        let number = u128::from(self.at_us) << 64 | u128::from(self.serial);
        let mut text = [0; LENGTH];
        let (prefix, digits) = text.split_at_mut(PREFIX.len());
        prefix.copy_from_slice(PREFIX.as_bytes());
        // The lengths agree, so this cannot fail.
        let _ = hex::encode_to_slice(&number.to_be_bytes()[1..], digits);
        text
    }
}

impl fmt::Display for RequestId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(str::from_utf8(&self.text()).unwrap_or_default())
    }
}

impl Serialize for RequestId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(str::from_utf8(&self.text()).unwrap_or_default())
    }
}

impl FromStr for RequestId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_ascii_lowercase();
        let mut bytes = [0; 16];
        let digits = text.strip_prefix(PREFIX).unwrap_or_default();
        hex::decode_to_slice(digits, &mut bytes[1..]).map_err(|_| {
            format!("a request ID is {PREFIX} and 30 hex digits, as in Outweir-Request-Id")
        })?;
        let number = u128::from_be_bytes(bytes);
        Ok(Self { at_us: (number >> 64) as u64, serial: number as u64 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_read_back_as_people_paste_it_and_sorts_by_time() {
        let id = RequestId { at_us: 1_800_000_000_000_000, serial: 0xab };
        assert_eq!(id.to_string(), "owr_0665172898800000000000000000ab");
        assert_eq!(format!(" {}\r\n", id.to_string().to_uppercase()).parse(), Ok(id));
        for wrong in ["", "owr_", "0665172898800000000000000000ab", "owr_é", &format!("{id}0")] {
            assert!(wrong.parse::<RequestId>().is_err(), "{wrong}");
        }
        let bound = |ms| RequestId::first_at(ms).to_string();
        assert!(bound(1_800_000_000_000) < id.to_string());
        assert!(id.to_string() < bound(1_800_000_000_001) && bound(1 << 45) < bound(u64::MAX));
    }

    #[test]
    fn ids_of_one_microsecond_differ_on_one_thread_and_on_several() {
        let two = || [(); 2].map(|()| RequestId::new(Instant::from_millis(5)));
        let ids = [two(), std::thread::spawn(two).join().unwrap()].concat();
        assert_eq!(std::collections::HashSet::<_>::from_iter(ids).len(), 4);
    }
}
