//! The encrypted link that stands in for a redirect's target.

use aws_lc_rs::{
    aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    hmac,
};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::Method;

use crate::config::Digest;

/// It is also recognised on proxy requests to any host, so no vendor may have such a path.
pub const PATH: &str = "/_/outweir-redirect/";
/// Long enough to resume a large download, and about as long as vendors sign their own URLs for.
pub const LIFETIME_MS: u64 = 3_600_000;

#[derive(Debug, PartialEq)]
pub struct RedirectLink {
    /// Unix time.
    pub expires_ms: u64,
    /// Of the token of the caller that was redirected. The link works only while that token does.
    pub token: Digest,
    /// What it serves besides GET and HEAD, where the redirect keeps the call's method.
    pub method: Method,
    pub url: String,
}

/// It comes from the database's salt, so every node opens the links of every other.
pub struct RedirectKey(hmac::Tag);

impl RedirectKey {
    pub fn new(salt: &[u8; 16]) -> Self {
        Self(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, salt), b"outweir redirect links 1"))
    }

    /// GCM-SIV stays safe if a random nonce repeats, so the key need never be replaced.
    fn cipher(&self) -> Option<LessSafeKey> {
        UnboundKey::new(&AES_256_GCM_SIV, self.0.as_ref()).ok().map(LessSafeKey::new)
    }

    /// What follows [`PATH`] in the link.
    pub(super) fn seal(&self, link: &RedirectLink) -> Option<String> {
        let RedirectLink { expires_ms, token, method, url } = link;
        let mut bytes = format!("{expires_ms} {token} {method} {url}").into_bytes();
        let nonce: [u8; NONCE_LEN] = rand::random();
        let unique = Nonce::assume_unique_for_key(nonce);
        self.cipher()?.seal_in_place_append_tag(unique, Aad::empty(), &mut bytes).ok()?;
        Some(BASE64_URL_SAFE_NO_PAD.encode([&nonce[..], &bytes].concat()))
    }

    /// `None` unless this key sealed the text, and the link has not expired.
    pub(super) fn open(&self, sealed: &str, now_ms: u64) -> Option<RedirectLink> {
        let mut bytes = BASE64_URL_SAFE_NO_PAD.decode(sealed).ok()?;
        let (nonce, encrypted) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let plain = self.cipher()?.open_in_place(nonce, Aad::empty(), encrypted).ok()?;
        let mut fields = str::from_utf8(plain).ok()?.splitn(4, ' ');
        let link = RedirectLink {
            expires_ms: fields.next()?.parse().ok()?,
            token: fields.next()?.parse().ok()?,
            method: fields.next()?.parse().ok()?,
            url: fields.next()?.to_owned(),
        };
        (now_ms < link.expires_ms).then_some(link)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_opens_only_unchanged_in_time_and_under_the_same_salt() {
        let link = RedirectLink {
            expires_ms: 5000,
            token: Digest::of("token"),
            method: Method::PUT,
            url: "https://cdn.test/a b?signature=1".into(),
        };
        let sealed = RedirectKey::new(&[1; 16]).seal(&link).unwrap();
        let other_node = RedirectKey::new(&[1; 16]);
        assert_eq!(other_node.open(&sealed, 4999), Some(link));
        assert_eq!(other_node.open(&sealed, 5000), None);
        assert_eq!(RedirectKey::new(&[2; 16]).open(&sealed, 0), None);
        for at in 0..sealed.len() {
            let mut changed = sealed.clone();
            changed.replace_range(at..=at, if &sealed[at..=at] == "A" { "B" } else { "A" });
            assert_eq!(other_node.open(&changed, 0), None);
            assert_eq!(other_node.open(&sealed[..at], 0), None);
        }
    }
}
