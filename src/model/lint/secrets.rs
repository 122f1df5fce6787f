//! API keys that were pasted where they would be stored and shown.

use super::{Fault, Report, Severity::Error, key};
use crate::model::{HeaderSource, Upstream};

/// How well-known vendors' keys begin, and Outweir's own tokens.
const KEY_PREFIXES: [&str; 22] = [
    "sk-",
    "sk_",
    "pk_live_",
    "rk_live_",
    "rk_test_",
    "whsec_",
    "ghp_",
    "gho_",
    "ghs_",
    "ghu_",
    "github_pat_",
    "glpat-",
    "xoxb-",
    "xoxp-",
    "xapp-",
    "shpat_",
    "hf_",
    "SG.",
    "AKIA",
    "ASIA",
    "AIza",
    "ow_",
];
/// A name that ends in one of these words says what a secret is.
const NAME_ENDINGS: [&str; 7] = ["key", "token", "secret", "password", "ca", "cert", "pem"];

pub(super) fn check(upstream: &Upstream, report: &mut Report) {
    for (path, name) in upstream.secret_fields() {
        if looks_like_key(name) {
            let message = "names a secret that looks like a key itself, which is never stored; \
                           give the secret a name such as PAYMENTS_KEY";
            report.add(path.map(key).into(), name, Fault(Error, message.into()));
        }
    }
    for (header, source) in &upstream.headers {
        let (HeaderSource::Text(text) | HeaderSource::Secret { prefix: text, .. }) = source;
        if text.split(' ').any(|word| has_key_prefix(word) && word.len() >= 16) {
            let fault = Fault(Error, Upstream::CREDENTIAL_AS_TEXT.into());
            report.add(vec![key("headers"), key(header)], text, fault);
        }
    }
}

fn has_key_prefix(text: &str) -> bool {
    let is_word = text.starts_with("ASIA") && !text.contains(|c: char| c.is_ascii_digit());
    !is_word && KEY_PREFIXES.iter().any(|prefix| text.starts_with(prefix))
}

fn looks_like_key(name: &str) -> bool {
    let words = || name.split(['-', '_', '.']);
    let last = words().next_back().unwrap_or_default().to_ascii_lowercase();
    let is_uuid = words().map(str::len).eq([8, 4, 4, 4, 12]);
    (has_key_prefix(name) && !NAME_ENDINGS.contains(&&*last)) || is_uuid || words().any(is_random)
}

/// Words that people choose seldom change between digits, capitals and small letters.
fn is_random(word: &str) -> bool {
    let changes = word.as_bytes().windows(2).filter(|pair| {
        pair[0].is_ascii_digit() != pair[1].is_ascii_digit()
            || (pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase())
    });
    let is_hexadecimal = word.len() >= 24 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_hexadecimal || (word.len() >= 16 && changes.count() * 4 > word.len())
}
