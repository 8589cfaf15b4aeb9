//! What a request asks for, as far as keys and metrics care. It is the same over HTTP and gRPC.

use axum::http::Method;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Open,
    Api,
    Admin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operation(usize);

/// The name in metrics, the key that it needs, the gRPC method, and the HTTP routes, in which `*` is one segment.
type Row = (&'static str, Access, &'static str, &'static [(&'static str, &'static str)]);

const OPERATIONS: [Row; 18] = [
    ("recommend", Access::Api, "Recommend", &[("GET", "/v1/users/*/recommendations")]),
    ("feed", Access::Api, "Feed", &[("POST", "/v1/users/*/feed")]),
    ("events", Access::Api, "RecordEvents", &[("POST", "/v1/events")]),
    ("similar", Access::Api, "Similar", &[("GET", "/v1/items/*/similar")]),
    ("hot", Access::Api, "Hot", &[("GET", "/v1/hot")]),
    ("new", Access::Api, "Newest", &[("GET", "/v1/new")]),
    ("item", Access::Api, "GetItem", &[("GET", "/v1/items/*")]),
    ("profile", Access::Api, "SetProfile", &[("PUT", "/v1/users/*")]),
    ("change_item", Access::Admin, "ChangeItem", &[("PUT", "/v1/items/*")]),
    ("delete_item", Access::Admin, "DeleteItem", &[("DELETE", "/v1/items/*")]),
    ("forget", Access::Admin, "ForgetUser", &[("DELETE", "/v1/users/*")]),
    ("experiment", Access::Admin, "GetExperiment", &[("GET", "/v1/experiments/*")]),
    ("exposures", Access::Admin, "ListExposures", &[("GET", "/v1/exposures")]),
    (
        "dashboard",
        Access::Admin,
        "",
        &[("GET", "/"), ("GET", "/dashboard/overview"), ("GET", "/dashboard/user"), ("GET", "/dashboard/item")],
    ),
    ("health", Access::Open, "", &[("GET", "/healthz"), ("GET", "/readyz")]),
    ("static", Access::Open, "", &[("GET", "/openapi.json"), ("GET", "/assets/*")]),
    ("describe", Access::Api, "", &[("GET", "/metrics")]),
    ("unknown", Access::Api, "", &[]),
];

impl Operation {
    pub const COUNT: usize = OPERATIONS.len();
    /// The operations before this one are the traffic that the dashboard shows.
    const DASHBOARD: Operation = Operation(13);
    const HEALTH: Operation = Operation(14);
    const DESCRIBE: Operation = Operation(16);
    /// No handler is reached by it, so a route that is missing above is closed.
    pub const UNKNOWN: Operation = Operation(17);

    pub fn all() -> impl Iterator<Item = Operation> {
        (0..Operation::COUNT).map(Operation)
    }

    pub fn of_http(method: &Method, path: &str) -> Operation {
        let method = if method == Method::HEAD { "GET" } else { method.as_str() };
        let fits = |(its, pattern): &(&str, &str)| *its == method && matches(pattern, path);
        OPERATIONS.iter().position(|row| row.3.iter().any(fits)).map_or(Operation::UNKNOWN, Operation)
    }

    pub fn of_grpc(path: &str) -> Operation {
        match path.rsplit_once('/') {
            Some(("/recoflow.v1.Recoflow", method)) if !method.is_empty() => {
                OPERATIONS.iter().position(|row| row.2 == method).map_or(Operation::UNKNOWN, Operation)
            }
            Some(("/grpc.health.v1.Health", _)) => Operation::HEALTH,
            Some(("/grpc.reflection.v1.ServerReflection" | "/grpc.reflection.v1alpha.ServerReflection", _)) => {
                Operation::DESCRIBE
            }
            _ => Operation::UNKNOWN,
        }
    }

    /// The HTTP methods that a path has.
    pub fn methods_of(path: &str) -> Vec<&'static str> {
        let routes = OPERATIONS.iter().flat_map(|row| row.3);
        routes.filter(|(_, pattern)| matches(pattern, path)).map(|(method, _)| *method).collect()
    }

    pub fn index(self) -> usize {
        self.0
    }

    pub fn name(self) -> &'static str {
        OPERATIONS[self.0].0
    }

    pub fn access(self) -> Access {
        OPERATIONS[self.0].1
    }

    pub fn is_traffic(self) -> bool {
        self.0 < Operation::DASHBOARD.0
    }
}

fn matches(pattern: &str, path: &str) -> bool {
    let Some((before, after)) = pattern.split_once('*') else { return pattern == path };
    let segment = path.strip_prefix(before).and_then(|rest| rest.strip_suffix(after));
    segment.is_some_and(|segment| !segment.is_empty() && !segment.contains('/'))
}
