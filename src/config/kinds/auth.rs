//! The ways of logging in to a vendor that need more than a fixed header.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;
use url::Url;
use utoipa::ToSchema;

use super::{Upstream, upstream::secret_name};
use crate::config::{
    Invalid, Name, Origin, headers,
    reading::{Fields, values::*},
};

/// The name of a secret, in place of its value.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, ToSchema)]
pub struct SecretName {
    pub secret: Name,
}

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum UpstreamAuth {
    Oauth2(OAuth2),
    Basic { user: String, password: SecretName },
    Aws(Aws),
}

/// The client credentials grant of RFC 6749.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, ToSchema)]
pub struct OAuth2 {
    #[schema(value_type = String)]
    #[serde(serialize_with = "url_as_text")]
    pub token_url: Url,
    pub client_id: String,
    pub client_secret: SecretName,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<String>,
    /// More parameters of the token request, such as `audience`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schema(required = false)]
    pub params: BTreeMap<String, String>,
    #[schema(required = false)]
    pub client_auth: ClientAuth,
}

/// Where the token request has the client's ID and secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ClientAuth {
    Basic,
    Body,
}

/// AWS Signature Version 4.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Aws {
    pub region: String,
    pub service: String,
    pub access_key_id: SecretName,
    pub secret_access_key: SecretName,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_token: Option<SecretName>,
}

impl SecretName {
    const EXAMPLE: &str = "{\"secret\": \"PAYMENTS_KEY\"}";

    pub(super) fn read(value: &Value) -> Result<Self, Invalid> {
        if value.is_string() {
            return Err(Upstream::CREDENTIAL_AS_TEXT.into());
        }
        let mut fields = Fields::of(value)?;
        let secret = fields.required("secret", "\"PAYMENTS_KEY\"", secret_name);
        fields.finish(|| Some(Self { secret: secret? }))
    }
}

impl UpstreamAuth {
    pub(super) fn read(value: &Value) -> Result<Self, Invalid> {
        type Reader = fn(&mut Fields<'_>) -> Option<UpstreamAuth>;
        let types: [(&str, Reader); 3] =
            [("oauth2", read_oauth2), ("basic", read_basic), ("aws", read_aws)];
        let mut fields = Fields::of(value)?;
        let read = fields.required("type", "\"oauth2\"", choice(&types));
        if read.is_none() {
            fields.skip_the_rest();
        }
        let auth = read.and_then(|read| read(&mut fields));
        fields.finish(|| auth)
    }

    /// Each secret with the name of its field. The first stands for the account.
    pub fn secret_fields(&self) -> impl Iterator<Item = (&'static str, &Name)> {
        let fields = match self {
            Self::Oauth2(it) => [Some(("client_secret", &it.client_secret)), None, None],
            Self::Basic { password, .. } => [Some(("password", password)), None, None],
            Self::Aws(it) => [
                Some(("access_key_id", &it.access_key_id)),
                Some(("secret_access_key", &it.secret_access_key)),
                it.session_token.as_ref().map(|token| ("session_token", token)),
            ],
        };
        fields.into_iter().flatten().map(|(field, name)| (field, &name.secret))
    }
}

fn read_oauth2(fields: &mut Fields<'_>) -> Option<UpstreamAuth> {
    let token_url = fields.required("token_url", "\"https://login.example.com/token\"", token_url);
    let client_id = fields.required("client_id", "\"shop\"", one_line);
    let client_secret = fields.required("client_secret", SecretName::EXAMPLE, SecretName::read);
    let scope = fields.optional("scope", one_line);
    let params = fields.optional("params", entries(20, token_parameter)).unwrap_or_default();
    let places = [("basic", ClientAuth::Basic), ("body", ClientAuth::Body)];
    let client_auth = fields.optional("client_auth", choice(&places)).unwrap_or(ClientAuth::Basic);
    Some(UpstreamAuth::Oauth2(OAuth2 {
        token_url: token_url?,
        client_id: client_id?,
        client_secret: client_secret?,
        scope,
        params: params.into_iter().collect(),
        client_auth,
    }))
}

fn read_basic(fields: &mut Fields<'_>) -> Option<UpstreamAuth> {
    // Some vendors take a key as the password of an empty user.
    let user = fields.required("user", "\"shop\"", |value| match text(value)? {
        "" => Ok(String::new()),
        user if user.contains(':') => Err("must have no colon; the password is a secret".into()),
        _ => one_line(value),
    });
    let password = fields.required("password", SecretName::EXAMPLE, SecretName::read);
    Some(UpstreamAuth::Basic { user: user?, password: password? })
}

fn read_aws(fields: &mut Fields<'_>) -> Option<UpstreamAuth> {
    let region = fields.required("region", "\"eu-west-1\"", aws_word);
    let service = fields.required("service", "\"s3\"", aws_word);
    let [access_key_id, secret_access_key] = ["access_key_id", "secret_access_key"]
        .map(|key| fields.required(key, SecretName::EXAMPLE, SecretName::read));
    let session_token = fields.optional("session_token", SecretName::read);
    Some(UpstreamAuth::Aws(Aws {
        region: region?,
        service: service?,
        access_key_id: access_key_id?,
        secret_access_key: secret_access_key?,
        session_token,
    }))
}

fn one_line(value: &Value) -> Result<String, Invalid> {
    let text = text(value)?.trim();
    if text.is_empty() || text.len() > 2000 || text.contains(char::is_control) {
        return Err("must be one line of 1 to 2000 bytes".into());
    }
    Ok(text.to_owned())
}

fn aws_word(value: &Value) -> Result<String, Invalid> {
    let word = one_line(value)?.to_ascii_lowercase();
    if !word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte)) {
        return Err("must be AWS's own short name, such as eu-west-1 or s3".into());
    }
    Ok(word)
}

fn token_url(value: &Value) -> Result<Url, Invalid> {
    let url = Url::parse(text(value)?)
        .map_err(|why| format!("must be a URL such as https://login.example.com/token ({why})"))?;
    Origin::of_url(&url)?;
    if url.query_pairs().any(|(name, _)| headers::is_api_key(&name)) {
        return Err("holds a credential in its query, which is never stored".into());
    }
    Ok(url)
}

fn token_parameter(name: &str, value: &Value) -> Result<(String, String), Invalid> {
    if matches!(name, "client_id" | "client_secret" | "scope") {
        return Err("has a field of its own; take it out here".into());
    }
    if headers::is_api_key(name) {
        return Err("holds a credential, which is never stored".into());
    }
    Ok((name.to_owned(), one_line(value)?))
}

fn url_as_text<S: serde::Serializer>(url: &Url, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(url.as_str())
}
