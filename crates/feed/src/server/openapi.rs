//! The OpenAPI document, from the routes' own descriptions.

use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Ref, RefOr, ResponseBuilder};

use super::http;
use super::problem::Problem;

#[derive(OpenApi)]
#[openapi(
    info(title = "recoflow", description = "Recommendations, a feed with history, events and experiments."),
    paths(
        http::recommend, http::feed, http::similar, http::hot, http::newest, http::record_events, http::get_item,
        http::change_item, http::delete_item, http::set_profile, http::forget_user, http::get_experiment,
        http::list_exposures, http::healthz, http::readyz, http::metrics,
    ),
    components(schemas(Problem)),
    security(("api_key" = []))
)]
struct Api;

pub fn document() -> utoipa::openapi::OpenApi {
    let mut document = Api::openapi();
    for key in ["api_key", "admin_key"] {
        let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
        document.components.get_or_insert_default().add_security_scheme(key, bearer);
    }
    let problem = Content::new(Some(Ref::from_schema_name("Problem")));
    let refusal = ResponseBuilder::new().description("An RFC 9457 problem document");
    let refusal = refusal.content("application/problem+json", problem).build();
    let paths = document.paths.paths.values_mut();
    for operation in paths.flat_map(|path| [&mut path.get, &mut path.post, &mut path.put, &mut path.delete]).flatten() {
        for statuses in ["4XX", "503"] {
            operation.responses.responses.insert(statuses.into(), RefOr::T(refusal.clone()));
        }
    }
    document
}
