//! What every request goes through: the guard, the limits of load and time, the metrics and the log.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use axum::Router;
use axum::http::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderValue, Request, StatusCode};
use axum::response::{IntoResponse, Response};
use hyper::body::Incoming;
use prometheus_client::metrics::gauge::Gauge;
use serde_json::json;
use tower_service::Service;

use super::guard::{Guard, Keys};
use super::operation::{Access, Operation};
use super::problem::{Failure, problem};
use super::{Shared, dashboard, http};
use crate::{Error, Result};

/// For a request's body and its answer. Work that outlasts it and must finish, such as erasure, goes on.
const TIME_LIMIT: Duration = Duration::from_secs(30);

pub struct Front {
    shared: Arc<Shared>,
    guard: Guard,
    http: Router,
    grpc: Router,
    /// The second in which a failure was last logged.
    complained: AtomicI64,
}

/// One of the requests in progress, until it is answered or given up.
struct Place<'a>(&'a Gauge);

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Front {
    pub fn new(shared: Arc<Shared>, keys: Keys, grpc: Router) -> Front {
        let guard = Guard { keys, hosts: shared.service.settings.hosts.clone() };
        Front { http: http::router(Arc::clone(&shared)), shared, guard, grpc, complained: AtomicI64::new(0) }
    }

    pub async fn answer(&self, request: Request<Incoming>) -> Response {
        let (began, path) = (Instant::now(), request.uri().path());
        let is_grpc =
            request.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"));
        let operation = if is_grpc { Operation::of_grpc(path) } else { Operation::of_http(request.method(), path) };
        let is_home = path == "/";
        let mut response = match self.route(request, operation, is_grpc).await {
            Ok(response) => response,
            Err(error) if is_grpc => tonic::Status::from(error).into_http(),
            Err(Error::Unauthorized(_)) if is_home => dashboard::locked(),
            Err(error) => error.into_response(),
        };
        if !is_grpc {
            response.headers_mut().insert(CACHE_CONTROL, const { HeaderValue::from_static("no-store") });
            response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, const { HeaderValue::from_static("nosniff") });
        }
        self.note(operation, if is_grpc { "grpc" } else { "http" }, &response, began.elapsed());
        response
    }

    async fn route(&self, request: Request<Incoming>, operation: Operation, is_grpc: bool) -> Result<Response> {
        self.guard.admit(&request, operation.access())?;
        if operation == Operation::UNKNOWN {
            let unimplemented = || tonic::Status::unimplemented("there is no such method").into_http();
            return Ok(if is_grpc { unimplemented() } else { no_route(request.uri().path()) });
        }
        let in_flight = &self.shared.traffic.in_flight;
        let (others, _place) = (in_flight.inc(), Place(in_flight));
        // A server that is busy must not be taken for dead.
        if others >= self.shared.service.settings.max_requests as i64 && operation.access() != Access::Open {
            return Err(Error::Unavailable("too many requests are in progress".into()));
        }
        let answer = if is_grpc { &self.grpc } else { &self.http }.clone().call(request);
        let late = |_| Error::Unavailable(format!("the request took more than {} seconds", TIME_LIMIT.as_secs()));
        let Ok(response) = tokio::time::timeout(TIME_LIMIT, answer).await.map_err(late)?;
        Ok(response)
    }

    fn note(&self, operation: Operation, protocol: &'static str, response: &Response, took: Duration) {
        let (Shared { service, traffic }, failure) = (&*self.shared, Failure::of(response));
        let status = failure.as_ref().map_or(response.status(), |failure| failure.0);
        traffic.observe(operation, protocol, status.as_u16(), took);
        let fields = || {
            json!({"operation": operation.name(), "protocol": protocol, "status": status.as_u16(),
                   "ms": took.as_micros() as f64 / 1000.0})
        };
        if let Some(Failure(_, detail)) = failure.filter(|_| status.is_server_error()) {
            // An outage fails every request. The metrics count them all, and the log has one a second.
            let second = recoflow_data::time::now() / 1000;
            if self.complained.swap(second, Relaxed) != second || service.settings.access_log {
                let mut fields = fields();
                fields["error"] = detail.into();
                service.log.error("request", fields);
            }
        } else if service.settings.access_log {
            service.log.info("request", fields());
        }
    }
}

fn no_route(path: &str) -> Response {
    match Operation::methods_of(path).join(", ") {
        none if none.is_empty() => problem(StatusCode::NOT_FOUND, "there is no such route; see /openapi.json".into()),
        methods => {
            let refusal = problem(StatusCode::METHOD_NOT_ALLOWED, format!("this route takes {methods}"));
            ([(ALLOW, methods)], refusal).into_response()
        }
    }
}
