use std::{fmt, io, str::FromStr};

use aws_lc_rs::digest;
use serde::Serialize;

/// SHA-256. Tokens and logins are kept, and looked up, only by their digests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Digest([u8; 32]);

impl Digest {
    /// The prefix and the length of every secret that Outweir generates.
    pub const SECRET_PREFIX: &str = "ow_";
    pub const SECRET_LEN: usize = Self::SECRET_PREFIX.len() + 48;

    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self::from_library(digest::digest(&digest::SHA256, bytes.as_ref()))
    }

    pub fn of_stream(stream: &mut impl io::Read) -> io::Result<Self> {
        let mut context = digest::Context::new(&digest::SHA256);
        let mut buffer = vec![0; 1 << 16];
        while let count @ 1.. = stream.read(&mut buffer)? {
            context.update(&buffer[..count]);
        }
        Ok(Self::from_library(context.finish()))
    }

    fn from_library(digest: digest::Digest) -> Self {
        let mut bytes = [0; 32];
        bytes.copy_from_slice(digest.as_ref());
        Self(bytes)
    }

    /// A short hash of a value's content, used as its ETag.
    pub fn tag_of(value: &impl Serialize) -> String {
        hex::encode(&Self::of(serde_json::json!(value).to_string()).0[..10])
    }

    /// Returns 192 random bits as text, which is too many to brute-force from a digest.
    pub fn new_secret() -> String {
        format!("{}{}", Self::SECRET_PREFIX, hex::encode(rand::random::<[u8; 24]>()))
    }

    /// Whether `text` has the form that [`Self::new_secret`] gives.
    pub fn is_like_new_secret(text: &str) -> bool {
        text.strip_prefix(Self::SECRET_PREFIX)
            .is_some_and(|rest| <[u8; 24] as hex::FromHex>::from_hex(rest).is_ok())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl FromStr for Digest {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text).map(Self)
    }
}
