//! The dashboard's files, which are built in, and the data that they ask for.

use std::sync::Arc;

use axum::http::StatusCode;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Shared;
use super::http::{App, Id, Params};
use crate::{Error, Result};

const RUNS: usize = 100;

/// Nothing from elsewhere, no script or style in the page itself, and no other site may frame it.
const POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

macro_rules! assets {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../../assets/", $name)))),*] };
}

const ASSETS: &[(&str, &str)] = assets![
    "api.js",
    "chart.js",
    "elements.js",
    "icon.svg",
    "lookup.js",
    "main.js",
    "overview.js",
    "simulation.js",
    "style.css"
];

#[derive(Deserialize)]
struct Wanted {
    id: String,
}

pub fn router() -> Router<Arc<Shared>> {
    let user = async |app: App, Params(Wanted { id })| app.service.look_up_user(&id).await.map(Json);
    let item = async |app: App, Params(Wanted { id })| app.service.look_up_item(&id).await.map(Json);
    Router::new()
        .route("/", get(async || page()))
        .route("/assets/{name}", get(asset))
        .route("/dashboard/overview", get(overview))
        .route("/dashboard/user", get(user))
        .route("/dashboard/item", get(item))
}

fn page() -> Response {
    let headers = [(CONTENT_TYPE, "text/html; charset=utf-8"), (CONTENT_SECURITY_POLICY, POLICY)];
    (headers, include_str!("../../assets/index.html")).into_response()
}

/// The page holds no data, so it is also the refusal: it asks for the key.
pub fn locked() -> Response {
    (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")], page()).into_response()
}

async fn asset(Id(name): Id) -> Result<impl IntoResponse> {
    let found = ASSETS.iter().find(|(known, _)| *known == name);
    let (_, text) = found.ok_or_else(|| Error::NotFound("there is no such file".into()))?;
    let kind = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Ok(([(CONTENT_TYPE, kind)], *text))
}

async fn overview(app: App) -> Result<Json<Value>> {
    let Shared { service, traffic } = &**app;
    let (snapshot, is_up, mut runs, mut experiments) =
        (service.watcher.snapshot(), service.watcher.is_up(), vec![], vec![]);
    if is_up {
        runs = service.shelf.runs(RUNS).await?;
        for experiment in &service.settings.experiments {
            experiments.push(service.experiment(&experiment.name).await?);
        }
    }
    let hot =
        Vec::from_iter(snapshot.hot(recoflow_data::time::now()).ids().take(6).map(|id| (id, snapshot.details(id))));
    Ok(Json(json!({
        "now": recoflow_data::time::now(),
        "store": if service.shelf.is_embedded() { "embedded store".into() } else { service.shelf.describe() },
        "up": is_up,
        "generation": snapshot.generation,
        "summary": snapshot.summary,
        "hidden": snapshot.hidden.len(),
        "runs": runs,
        "traffic": traffic.samples(),
        "operations": traffic.totals(),
        "experiments": experiments,
        "hot": hot,
        "demo_users": service.demo_users,
    })))
}
