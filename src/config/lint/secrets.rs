//! API keys that were pasted where they would be stored and shown.

use super::{
    Fault, Report,
    Severity::{Error, Warning},
    key,
};
use crate::config::{HeaderSource, Upstream, UpstreamAuth};

/// The prefixes of well-known vendors' API keys, and of Outweir's own tokens.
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
/// No secret's name starts with these prefixes, so what follows need not look random.
const SURE_PREFIXES: [&str; 3] = ["sk-", "sk_live_", "sk_test_"];
/// A text that ends in one of these words is a secret's name.
const NAME_ENDINGS: [&str; 7] = ["key", "token", "secret", "password", "ca", "cert", "pem"];

pub(super) fn check(upstream: &Upstream, report: &mut Report) {
    for (path, name) in upstream.secret_fields() {
        if is_key_for_name(name) {
            let message = "names a secret that looks like a key itself, which is never stored; \
                           give the secret a name such as PAYMENTS_KEY";
            report.add(path.map(key).into(), name, Fault(Error, message.into()));
        }
    }
    let texts = match &upstream.auth {
        Some(UpstreamAuth::Basic { user, .. }) => vec![("user", user)],
        Some(UpstreamAuth::Oauth2(it)) => {
            let params = it.params.values().map(|text| ("params", text));
            params.chain([("client_id", &it.client_id)]).collect()
        }
        _ => Vec::new(),
    };
    for (field, text) in texts {
        let fault = if is_known_key(text) {
            let message =
                "looks like an API key, which is never stored; send it from a secret in `headers`";
            Fault(Error, message.into())
        } else if ends_in_variable(text) {
            Fault(Warning, "is sent as it is written, with no variable filled in".into())
        } else {
            continue;
        };
        report.add(vec![key("auth"), key(field)], text, fault);
    }
    for (header, source) in &upstream.headers {
        let (HeaderSource::Text(text) | HeaderSource::Secret { prefix: text, .. }) = source;
        if text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c)).any(is_known_key)
        {
            let fault = Fault(Error, Upstream::CREDENTIAL_AS_TEXT.into());
            report.add(vec![key("headers"), key(header)], text, fault);
        } else if matches!(source, HeaderSource::Text(text) if ends_in_variable(text)) {
            let message = "is sent as it is written, with no variable filled in; name a secret";
            report.add(vec![key("headers"), key(header)], text, Fault(Warning, message.into()));
        }
    }
}

/// Whether the text ends in a shell variable: `$NAME` or `${NAME}`.
fn ends_in_variable(text: &str) -> bool {
    let name = text.rsplit_once('$').map_or("", |(_, name)| name.trim_matches(['{', '}']));
    name.len() > 3 && name.chars().all(|c| c.is_ascii_uppercase() || c == '_')
}

fn words(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    text.split(['-', '_', '.'])
}

/// Whether the text is a well-known prefix and then an alphanumeric run too long to be a word.
fn is_known_key(text: &str) -> bool {
    let is_no_word = |word: &str| word.len() >= 16 || word.matches(char::is_numeric).count() >= 8;
    let mut tails = KEY_PREFIXES.iter().filter_map(|prefix| text.strip_prefix(prefix));
    tails.any(|tail| words(tail).any(is_no_word))
}

fn is_key_for_name(name: &str) -> bool {
    let last = words(name).next_back().unwrap_or_default().to_ascii_lowercase();
    let has_sure_prefix = SURE_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    let is_uuid = words(name).map(str::len).eq([8, 4, 4, 4, 12]) && is_hexadecimal(name);
    (has_sure_prefix && !NAME_ENDINGS.contains(&&*last))
        || is_known_key(name)
        || is_uuid
        || words(name).any(is_random)
}

/// Names that people choose rarely alternate digits and letters, and have few capitals in a row.
fn is_random(word: &str) -> bool {
    let pairs = || word.as_bytes().windows(2);
    let digit_changes =
        pairs().filter(|it| it[0].is_ascii_digit() != it[1].is_ascii_digit()).count();
    let case_changes =
        pairs().filter(|it| it[0].is_ascii_lowercase() && it[1].is_ascii_uppercase()).count();
    let capital_pairs = pairs().filter(|it| it.iter().all(u8::is_ascii_uppercase)).count();
    let is_jumbled = word.len() >= 24 && case_changes >= 5 && capital_pairs >= 4;
    (word.len() >= 16 && digit_changes >= 5)
        || is_jumbled
        || (word.len() >= 24 && is_hexadecimal(word))
}

fn is_hexadecimal(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
}
