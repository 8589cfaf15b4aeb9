//! The settings of a source that streams.

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// Where a stream is read from when no position has been kept for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Start {
    #[default]
    Beginning,
    End,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KafkaSource {
    pub brokers: Vec<String>,
    pub topics: Vec<String>,
    pub group: Option<String>,
    pub sasl: Option<Sasl>,
    pub username: Option<String>,
    pub password: Option<String>,
    /// By default on where there is a password or a certificate.
    pub tls: Option<bool>,
    /// PEM files: the authorities to trust instead of the system's, and this client's certificate and key.
    pub ca: Option<String>,
    pub certificate: Option<String>,
    pub key: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Sasl {
    #[serde(rename = "plain", alias = "PLAIN")]
    Plain,
    #[serde(rename = "scram-sha-256", alias = "SCRAM-SHA-256")]
    ScramSha256,
    #[serde(rename = "scram-sha-512", alias = "SCRAM-SHA-512")]
    ScramSha512,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RedisSource {
    pub url: String,
    pub key: String,
    pub group: Option<String>,
    /// The field that holds the message. Without it, an entry's fields are the columns.
    pub field: Option<String>,
}

// By hand, to leave the passwords out.
impl std::fmt::Debug for KafkaSource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("KafkaSource").field("topics", &self.topics).finish_non_exhaustive()
    }
}

impl std::fmt::Debug for RedisSource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RedisSource").field("key", &self.key).finish_non_exhaustive()
    }
}

/// The value of a setting that may be given as `$NAME`, for the environment variable that holds it.
pub fn secret(given: &str, setting: &str) -> Result<String> {
    let Some(name) = given.strip_prefix('$') else { return Ok(given.to_owned()) };
    // A password may itself start with a dollar, so only what looks like a variable's name is repeated.
    let is_name = name.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_');
    let shown = if is_name { given } else { "a variable" };
    std::env::var(name).map_err(|_| Error::Settings(format!("`{setting}` names {shown}, which is not set")))
}
