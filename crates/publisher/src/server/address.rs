//! A store's URL: which servers to ask, and how to be let in.

use redis::{Client, ClientTlsConfig, IntoConnectionInfo, TlsCertificates};

use crate::{Error, Result};

/// Not `Debug`, since it holds passwords.
pub(super) struct Address {
    /// Those to try first: the server, some nodes of a cluster, or the sentinels.
    pub hosts: Vec<String>,
    /// The name that sentinels know the primary by.
    pub service: Option<String>,
    /// The URL of a server, before and after its host.
    around_host: [String; 2],
    sentinel_login: (Option<String>, Option<String>),
    certificates: Option<TlsCertificates>,
    database: i64,
}

/// Never repeats the URL, which may hold a password.
fn invalid(why: impl std::fmt::Display) -> Error {
    Error::Settings(format!("the store must be `embedded` or a URL such as redis://127.0.0.1:6379/0 ({why})"))
}

impl Address {
    pub fn parse(url: &str) -> Result<Address> {
        let (scheme, rest) = url.split_once("://").ok_or_else(|| invalid("it has no scheme"))?;
        let mut address = match scheme.split_once('+').unwrap_or((scheme, "")) {
            ("unix", "") | ("redis" | "valkey", "unix") => {
                Address::at(vec![String::new()], [url.into(), String::new()])
            }
            (scheme @ ("redis" | "rediss" | "valkey" | "valkeys"), kind @ ("" | "cluster" | "sentinel")) => {
                Address::on_network(scheme, kind == "sentinel", rest)?
            }
            _ => return Err(invalid("its scheme is unknown")),
        };
        for host in &address.hosts {
            let client = address.client(host, false).map_err(invalid)?;
            address.database = client.get_connection_info().redis_settings().db();
        }
        Ok(address)
    }

    fn at(hosts: Vec<String>, around_host: [String; 2]) -> Address {
        Address { hosts, service: None, around_host, sentinel_login: (None, None), certificates: None, database: 0 }
    }

    fn on_network(scheme: &str, has_sentinels: bool, rest: &str) -> Result<Address> {
        let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        if rest.contains(['@', '#']) {
            return Err(invalid("percent-encode any `/`, `?`, `#` or `@` in a password"));
        }
        let (login, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (mut service, mut database) = (None, path.trim_matches('/'));
        if has_sentinels {
            let parts = database.split_once('/').unwrap_or((database, ""));
            (service, database) = (Some(parts.0.to_owned()), parts.1);
            if parts.0.is_empty() {
                return Err(invalid("name the primary, as in redis+sentinel://host:26379/mymaster"));
            }
        }
        let with_port = |host: &str| match has_sentinels && (host.ends_with(']') || !host.contains(':')) {
            true => format!("{host}:26379"),
            false => host.to_owned(),
        };
        let around_host = [format!("{scheme}://{login}"), format!("/{database}")];
        let mut address = Address { service, ..Address::at(hosts.split(',').map(with_port).collect(), around_host) };
        let [mut authority, mut certificate, mut key] = [None, None, None];
        for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
            let read =
                || std::fs::read(&*value).map_err(|e| Error::Settings(format!("the store's `{name}` file: {e}")));
            match &*name {
                "ca" => authority = Some(read()?),
                "cert" => certificate = Some(read()?),
                "key" => key = Some(read()?),
                "sentinel_username" => address.sentinel_login.0 = Some(value.into_owned()),
                "sentinel_password" => address.sentinel_login.1 = Some(value.into_owned()),
                _ => return Err(invalid("its parameters are ca, cert, key, sentinel_username and sentinel_password")),
            }
        }
        let client_tls = match (certificate, key) {
            (Some(client_cert), Some(client_key)) => Some(ClientTlsConfig { client_cert, client_key }),
            (None, None) => None,
            _ => return Err(invalid("`cert` and `key` go together")),
        };
        address.certificates = Some(TlsCertificates { client_tls, root_cert: authority })
            .filter(|files| files.client_tls.is_some() || files.root_cert.is_some());
        Ok(address)
    }

    pub fn client(&self, host: &str, is_sentinel: bool) -> redis::RedisResult<Client> {
        let info = self.around_host.join(host).into_connection_info()?;
        let mut login = info.redis_settings().clone();
        if is_sentinel {
            let (username, password) = &self.sentinel_login;
            login = username.iter().fold(Default::default(), redis::RedisConnectionInfo::set_username);
            login = password.iter().fold(login, redis::RedisConnectionInfo::set_password);
        }
        let tcp = info.tcp_settings().clone().set_nodelay(true);
        let info = info.set_redis_settings(login.set_skip_set_lib_name()).set_tcp_settings(tcp);
        match &self.certificates {
            Some(certificates) => Client::build_with_tls(info, certificates.clone()),
            None => Client::open(info),
        }
    }

    /// Without any secret.
    pub fn describe(&self) -> String {
        let place = |host: &String| Some(self.client(host, false).ok()?.get_connection_info().addr().to_string());
        let hosts = Vec::from_iter(self.hosts.iter().filter_map(place)).join(",");
        let database = if self.database == 0 { String::new() } else { format!("/{}", self.database) };
        match &self.service {
            Some(service) => format!("Redis {service}{database} through the sentinels at {hosts}"),
            None => format!("Redis at {hosts}{database}"),
        }
    }
}
