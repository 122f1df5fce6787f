//! A reply as the journal stores it: a version byte, a nonce, and postcard under AES-256-GCM.

use aws_lc_rs::{
    aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    hmac,
};
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

pub const MAX_REPLY_BYTES: usize = 1 << 20;
const VERSION: u8 = 1;

type Fields<'a> = Vec<(&'a str, &'a [u8])>;

pub struct StoredReply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub trailers: HeaderMap,
}

/// Encrypts replies under the secret `journal-key`.
pub struct ReplyKey(hmac::Key);

impl ReplyKey {
    pub fn new(secret: &str) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()))
    }

    /// Each entry has a key of its own, so a reply cannot be moved to another entry.
    fn of_entry(&self, request_id: &str) -> Option<LessSafeKey> {
        let bytes = hmac::sign(&self.0, request_id.as_bytes());
        UnboundKey::new(&AES_256_GCM, bytes.as_ref()).ok().map(LessSafeKey::new)
    }

    pub fn seal(&self, reply: &StoredReply, request_id: &str) -> Option<Vec<u8>> {
        let head = (reply.status.as_u16(), fields(&reply.headers), fields(&reply.trailers));
        let mut bytes = postcard::to_stdvec(&head).ok()?;
        bytes.extend_from_slice(&reply.body);
        let nonce: [u8; NONCE_LEN] = rand::random();
        let key = self.of_entry(request_id)?;
        key.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut bytes)
            .ok()?;
        Some([&[VERSION][..], &nonce, &bytes].concat())
    }

    /// `None` if it is empty, damaged, or was sealed under another secret.
    pub fn open(&self, mut sealed: Vec<u8>, request_id: &str) -> Option<StoredReply> {
        let [VERSION, rest @ ..] = &mut sealed[..] else { return None };
        let (nonce, bytes) = rest.split_first_chunk_mut::<NONCE_LEN>()?;
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let bytes = self.of_entry(request_id)?.open_in_place(nonce, Aad::empty(), bytes).ok()?;
        let ((status, headers, trailers), body) =
            postcard::take_from_bytes::<(u16, Fields, Fields)>(bytes).ok()?;
        Some(StoredReply {
            status: StatusCode::from_u16(status).ok()?,
            headers: header_map(headers)?,
            body: Bytes::copy_from_slice(body),
            trailers: header_map(trailers)?,
        })
    }
}

fn fields(headers: &HeaderMap) -> Fields<'_> {
    headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes())).collect()
}

fn header_map(fields: Fields<'_>) -> Option<HeaderMap> {
    let field =
        |(name, value)| HeaderName::try_from(name).ok().zip(HeaderValue::from_bytes(value).ok());
    fields.into_iter().map(field).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_opens_only_whole_under_its_own_secret_and_entry() {
        let headers = header_map(vec![("set-cookie", b"a=1"), ("set-cookie", b"b=\xff")]).unwrap();
        let trailers = header_map(vec![("checksum", b"9")]).unwrap();
        let reply =
            StoredReply { status: StatusCode::CREATED, headers, body: "paid".into(), trailers };
        let key = ReplyKey::new("one");
        let sealed = key.seal(&reply, "a").unwrap();
        let opened = key.open(sealed.clone(), "a").unwrap();
        assert_eq!((opened.status, opened.body), (reply.status, reply.body));
        assert_eq!((opened.headers, opened.trailers), (reply.headers, reply.trailers));
        assert!(key.open(sealed.clone(), "b").is_none());
        assert!(ReplyKey::new("two").open(sealed.clone(), "a").is_none());
        assert!((0..sealed.len()).all(|length| key.open(sealed[..length].to_vec(), "a").is_none()));
    }
}
