//! The HTTP routes. Each only turns a request into a call of the [`Service`](crate::Service).

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request, State};
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use axum::{Json, Router};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::bodies::{self, Event, ItemBody, ListQuery, PageBody, ProfileBody};
use super::{Shared, dashboard, openapi};
use crate::api::{Details, ExperimentReport, Exposures, List, Page, Receipt};
use crate::limits::{self, MAX_BODY};
use crate::{Error, Result};

pub type App = State<Arc<Shared>>;

pub fn router(shared: Arc<Shared>) -> Router {
    Router::new()
        .route("/v1/users/{user}/recommendations", get(recommend))
        .route("/v1/users/{user}/feed", post(feed))
        .route("/v1/users/{user}", put(set_profile).delete(forget_user))
        .route("/v1/items/{item}/similar", get(similar))
        .route("/v1/items/{item}", get(get_item).put(change_item).delete(delete_item))
        .route("/v1/hot", get(hot))
        .route("/v1/new", get(newest))
        .route("/v1/events", post(record_events))
        .route("/v1/experiments/{name}", get(get_experiment))
        .route("/v1/exposures", get(list_exposures))
        .route("/healthz", get(healthz))
        .route("/readyz", get(readyz))
        .route("/metrics", get(metrics))
        .route("/openapi.json", get(async || Json(openapi::document())))
        .merge(dashboard::router())
        .with_state(shared)
}

/// The path's one parameter. These extractors differ from axum's own in that they refuse with a problem document.
pub struct Id(pub String);
pub struct Params<T>(pub T);
pub struct Payload(Bytes);

impl<S: Send + Sync> FromRequestParts<S> for Id {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Id> {
        Path::from_request_parts(parts, state).await.map(|Path(id)| Id(id)).map_err(|e| Error::Invalid(e.body_text()))
    }
}

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Params<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Params<T>> {
        Query::try_from_uri(&parts.uri).map(|Query(query)| Params(query)).map_err(|e| Error::Invalid(e.body_text()))
    }
}

impl<S: Send + Sync> FromRequest<S> for Payload {
    type Rejection = Error;

    async fn from_request(request: Request, _: &S) -> Result<Payload> {
        let declared = request.headers().get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
        limits::size("a body", declared.unwrap_or(0), MAX_BODY)?;
        let cut = |_| Error::TooLarge(format!("the body broke off, or has more than {} KiB", MAX_BODY >> 10));
        axum::body::to_bytes(request.into_body(), MAX_BODY).await.map(Payload).map_err(cut)
    }
}

/// As [`Json`], but from a buffer that a usual list does not outgrow.
pub struct Answer<T>(T);

impl<T: Serialize> IntoResponse for Answer<T> {
    fn into_response(self) -> Response {
        let mut json = Vec::with_capacity(1024);
        if let Err(error) = serde_json::to_writer(&mut json, &self.0) {
            return Error::Failed(error.to_string()).into_response();
        }
        let mut response = Response::new(Body::from(json));
        response.headers_mut().insert(CONTENT_TYPE, const { axum::http::HeaderValue::from_static("application/json") });
        response
    }
}

/// A user's current list
///
/// It records nothing.
#[utoipa::path(get, path = "/v1/users/{user}/recommendations", tag = "lists", responses((status = 200, body = List)),
    params(("user" = String, Path), ListQuery,
        ("channel" = Option<String>, Query, description = "`personal` (the default), `hot` or `frequent`")))]
async fn recommend(app: App, Id(user): Id, Params(query): Params<ListQuery>) -> Result<Answer<List>> {
    app.service.recommend(&query.into_request(Some(user), None)).await.map(Answer)
}

/// The next page of a user's feed, recorded as shown; or an earlier page
#[utoipa::path(post, path = "/v1/users/{user}/feed", tag = "lists", request_body = Option<PageBody>,
    responses((status = 200, body = Page)),
    params(("user" = String, Path), ("Idempotency-Key" = Option<String>, Header, nullable = false)))]
async fn feed(app: App, Id(user): Id, headers: HeaderMap, Payload(body): Payload) -> Result<Answer<Page>> {
    let body: Option<PageBody> = if body.is_empty() { None } else { bodies::parse(&body)? };
    let key = headers.get("idempotency-key").map(|key| String::from_utf8_lossy(key.as_bytes()).into_owned());
    app.service.page(&body.unwrap_or_default().into_request(user, key)).await.map(Answer)
}

/// The items that are most like one
#[utoipa::path(get, path = "/v1/items/{item}/similar", tag = "lists", responses((status = 200, body = List)),
    params(("item" = String, Path), ListQuery,
        ("user" = Option<String>, Query, description = "Leaves out what this user has seen")))]
async fn similar(app: App, Id(item): Id, Params(query): Params<ListQuery>) -> Result<Answer<List>> {
    app.service.similar(&query.into_request(None, Some(item))).await.map(Answer)
}

/// The hottest items
#[utoipa::path(get, path = "/v1/hot", tag = "lists", responses((status = 200, body = List)),
    params(ListQuery, ("user" = Option<String>, Query, description = "Leaves out what this user has seen")))]
async fn hot(app: App, Params(query): Params<ListQuery>) -> Result<Answer<List>> {
    app.service.hot(&query.into_request(None, None)).await.map(Answer)
}

/// The newest items
#[utoipa::path(get, path = "/v1/new", tag = "lists", responses((status = 200, body = List)),
    params(ListQuery, ("user" = Option<String>, Query, description = "Leaves out what this user has seen")))]
async fn newest(app: App, Params(query): Params<ListQuery>) -> Result<Answer<List>> {
    app.service.newest(&query.into_request(None, None)).await.map(Answer)
}

/// Record behaviour
///
/// It answers once the events are stored. If one is invalid, none is stored.
#[utoipa::path(post, path = "/v1/events", tag = "events", request_body = Vec<Event>,
    responses((status = 200, body = Receipt)))]
async fn record_events(app: App, Payload(body): Payload) -> Result<Answer<Receipt>> {
    app.service.record(bodies::events(&body)?).await.map(Answer)
}

/// An item's details and counters
#[utoipa::path(get, path = "/v1/items/{item}", tag = "items", params(("item" = String, Path)),
    responses((status = 200, body = Details)))]
async fn get_item(app: App, Id(item): Id) -> Result<Answer<Details>> {
    app.service.item(&item).map(Answer)
}

/// Add, change or hide an item
#[utoipa::path(put, path = "/v1/items/{item}", tag = "items", params(("item" = String, Path)), request_body = ItemBody,
    responses((status = 204)), security(("admin_key" = [])))]
async fn change_item(app: App, Id(item): Id, Payload(body): Payload) -> Result<StatusCode> {
    let change = bodies::parse::<ItemBody>(&body)?.into_request(item)?;
    app.service.change_item(change).await.map(|()| StatusCode::NO_CONTENT)
}

/// Take an item down, whether or not it is in the catalogue
#[utoipa::path(delete, path = "/v1/items/{item}", tag = "items", params(("item" = String, Path)),
    responses((status = 204)), security(("admin_key" = [])))]
async fn delete_item(app: App, Id(item): Id) -> Result<StatusCode> {
    app.service.delete_item(&item).await.map(|()| StatusCode::NO_CONTENT)
}

/// Set a user's profile
#[utoipa::path(put, path = "/v1/users/{user}", tag = "users", params(("user" = String, Path)),
    request_body = ProfileBody, responses((status = 204)))]
async fn set_profile(app: App, Id(user): Id, Payload(body): Payload) -> Result<StatusCode> {
    let profile = bodies::parse::<ProfileBody>(&body)?.into_request(user);
    app.service.set_profile(profile).await.map(|()| StatusCode::NO_CONTENT)
}

/// Erase a user from everything that is stored
#[utoipa::path(delete, path = "/v1/users/{user}", tag = "users", params(("user" = String, Path)),
    responses((status = 204)), security(("admin_key" = [])))]
async fn forget_user(app: App, Id(user): Id) -> Result<StatusCode> {
    app.service.forget(user).await.map(|()| StatusCode::NO_CONTENT)
}

/// An experiment's click and purchase rates
#[utoipa::path(get, path = "/v1/experiments/{name}", tag = "experiments", params(("name" = String, Path)),
    responses((status = 200, body = ExperimentReport)), security(("admin_key" = [])))]
async fn get_experiment(app: App, Id(name): Id) -> Result<Answer<ExperimentReport>> {
    app.service.experiment(&name).await.map(Answer)
}

#[derive(Deserialize)]
struct After {
    after: Option<String>,
}

/// The log of what was shown under experiments
#[utoipa::path(get, path = "/v1/exposures", tag = "experiments", responses((status = 200, body = Exposures)),
    params(("after" = Option<String>, Query, description = "The `cursor` of the last exposure that was read")),
    security(("admin_key" = [])))]
async fn list_exposures(app: App, Params(query): Params<After>) -> Result<Answer<Exposures>> {
    app.service.exposures(query.after.as_deref()).await.map(Answer)
}

/// Whether the process answers
#[utoipa::path(get, path = "/healthz", tag = "operations", responses((status = 200, body = Object)), security(()))]
async fn healthz() -> Json<Value> {
    Json(json!({"status": "ok"}))
}

/// Whether the store answers too
#[utoipa::path(get, path = "/readyz", tag = "operations", responses((status = 200, body = Object)), security(()))]
async fn readyz(app: App) -> Result<Json<Value>> {
    app.service.require_store()?;
    Ok(Json(json!({"status": "ready", "generation": app.service.watcher.snapshot().generation})))
}

/// Metrics for Prometheus
#[utoipa::path(get, path = "/metrics", tag = "operations",
    responses((status = 200, body = String, content_type = "application/openmetrics-text")))]
async fn metrics(app: App) -> impl IntoResponse {
    (
        [(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
        app.traffic.prometheus(&app.service),
    )
}
