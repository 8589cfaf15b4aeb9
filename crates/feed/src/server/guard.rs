//! Who may ask for what: keys, and the checks that keep other sites' pages out.

use std::net::{IpAddr, SocketAddr};

use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{Method, Request};
use subtle::ConstantTimeEq;

use super::operation::Access;
use crate::{Error, Result};

/// Not `Debug`, so that no report can hold them.
#[derive(Clone, Default)]
pub struct Keys {
    api: Option<String>,
    admin: Option<String>,
}

impl Keys {
    pub fn from_env() -> Result<Keys> {
        let read = |name: &str| {
            let key = std::env::var_os(name).unwrap_or_default().to_string_lossy().trim().to_owned();
            if key.bytes().all(|byte| byte.is_ascii_graphic()) {
                Ok(Some(key).filter(|key| !key.is_empty()))
            } else {
                Err(Error::Settings(format!("{name} must be printable ASCII without spaces")))
            }
        };
        let keys = Keys { api: read("RECOFLOW_API_KEY")?, admin: read("RECOFLOW_ADMIN_KEY")? };
        if keys.api.is_some() && keys.api == keys.admin {
            return Err(Error::Settings("RECOFLOW_ADMIN_KEY must differ from RECOFLOW_API_KEY".into()));
        }
        Ok(keys)
    }

    pub fn check_address(&self, address: SocketAddr) -> Result<()> {
        if self.api.is_none() && !address.ip().to_canonical().is_loopback() {
            return Err(Error::Settings(format!("{address} is not on loopback: set RECOFLOW_API_KEY to listen there")));
        }
        Ok(())
    }
}

pub struct Guard {
    pub keys: Keys,
    pub hosts: Vec<String>,
}

impl Guard {
    pub fn admit<B>(&self, request: &Request<B>, access: Access) -> Result<()> {
        let header = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or("?"));
        let host = header(HOST).or(request.uri().authority().map(Authority::as_str));
        if is_from_other_site(request, header(ORIGIN), host) {
            return Err(Error::Forbidden("pages of other sites may not use this service"));
        }
        let Keys { api, admin } = &self.keys;
        // Without a key, a site that points its own name at this machine would count as the same origin.
        if api.is_none() && !host.is_none_or(|host| self.is_own(host)) {
            return Err(Error::Forbidden("this host name is unknown: add it to `hosts` under [serve], or set a key"));
        }
        let given = header(AUTHORIZATION)
            .and_then(|value| value.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|(_, key)| key.trim());
        let has = |key: &Option<String>| {
            key.as_ref().zip(given).is_some_and(|(key, given)| key.as_bytes().ct_eq(given.as_bytes()).into())
        };
        match access {
            Access::Open => Ok(()),
            Access::Api if api.is_none() || has(api) || has(admin) => Ok(()),
            Access::Admin if api.is_none() && admin.is_none() || has(admin) => Ok(()),
            Access::Admin if has(api) => Err(Error::Forbidden("this needs the key in RECOFLOW_ADMIN_KEY")),
            Access::Admin => Err(Error::Unauthorized("send the admin key as `Authorization: Bearer KEY`")),
            Access::Api => Err(Error::Unauthorized("send the API key as `Authorization: Bearer KEY`")),
        }
    }

    fn is_own(&self, host: &str) -> bool {
        let name = host.rsplit_once(':').filter(|(_, port)| !port.contains(']')).map_or(host, |(name, _)| name);
        let is_named = |known: &str| known.eq_ignore_ascii_case(name);
        // A page whose origin is an address came from that address, so only names can be turned against us.
        name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || is_named("localhost")
            || self.hosts.iter().any(|known| is_named(known))
    }
}

/// Browsers say where a request comes from, and pages cannot change what they say. Programs say nothing.
fn is_from_other_site<B>(request: &Request<B>, origin: Option<&str>, host: Option<&str>) -> bool {
    let fetch = |name: &str| request.headers().get(name).map(|value| value.as_bytes());
    match fetch("sec-fetch-site") {
        Some(b"same-origin" | b"none") => false,
        // A link to the dashboard may be followed from anywhere.
        Some(_) => {
            !(request.method() == Method::GET
                && request.uri().path() == "/"
                && fetch("sec-fetch-dest") == Some(b"document"))
        }
        None => origin.is_some_and(|origin| origin.split_once("://").is_none_or(|(_, from)| Some(from) != host)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_api_key_opens_addresses_off_loopback() {
        let (api, admin) = (Keys { api: Some("k".into()), admin: None }, Keys { api: None, admin: Some("k".into()) });
        for (address, is_loopback) in
            [("127.0.0.1:1", true), ("[::1]:1", true), ("0.0.0.0:1", false), ("[::]:1", false)]
        {
            let allows = |keys: &Keys| keys.check_address(address.parse().unwrap()).is_ok();
            assert_eq!([&Keys::default(), &admin, &api].map(allows), [is_loopback, is_loopback, true]);
        }
    }
}
