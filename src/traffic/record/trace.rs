//! W3C Trace Context.

use serde::{Deserialize, Serialize};

/// The trace that a call belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trace {
    pub id: [u8; 16],
    /// The caller's span. It is zero if the trace begins with this call.
    pub parent: [u8; 8],
    pub is_sampled: bool,
}

impl Trace {
    /// Reads a `traceparent` header. An invalid one is ignored, as the standard asks.
    pub fn parse(header: &[u8]) -> Option<Self> {
        let mut fields = header.split(|byte| *byte == b'-');
        let [version] = field(fields.next()?)?;
        let id = field(fields.next()?)?;
        let parent = field(fields.next()?)?;
        let [flags] = field(fields.next()?)?;
        // Only a later version may have more fields.
        let is_known_shape = version != 0xff && (version > 0 || fields.next().is_none());
        let is_valid = is_known_shape && id != [0; 16] && parent != [0; 8];
        is_valid.then_some(Self { id, parent, is_sampled: flags & 1 == 1 })
    }

    pub fn root() -> Self {
        Self { id: rand::random(), parent: [0; 8], is_sampled: true }
    }

    pub fn id_text(&self) -> String {
        let mut digits = [0; 32];
        // The lengths agree, so this cannot fail.
        let _ = hex::encode_to_slice(self.id, &mut digits);
        String::from_utf8_lossy(&digits).into_owned()
    }
}

fn field<const N: usize>(digits: &[u8]) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    hex::decode_to_slice(digits, &mut bytes).ok().map(|()| bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_valid_traceparent_is_read() {
        let (id, parent) = ("1a".repeat(16), "2b".repeat(8));
        let read = |text: String| Trace::parse(text.as_bytes());
        let trace = Trace { id: [0x1a; 16], parent: [0x2b; 8], is_sampled: true };
        assert_eq!(read(format!("00-{id}-{parent}-03")), Some(trace));
        assert_eq!(
            read(format!("01-{id}-{parent}-02-x")),
            Some(Trace { is_sampled: false, ..trace })
        );
        for wrong in [
            format!("00-{id}-{parent}-01-x"),
            format!("ff-{id}-{parent}-01"),
            format!("00-{}-{parent}-01", "0".repeat(32)),
            format!("00-{id}-{}-01", "0".repeat(16)),
            format!("00-{id}1-{parent}-01"),
            format!("00-{id}-{parent}"),
        ] {
            assert_eq!(read(wrong.clone()), None, "{wrong}");
        }
    }
}
