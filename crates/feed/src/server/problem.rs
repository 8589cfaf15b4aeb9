//! Errors as each protocol spells them: RFC 9457 problem documents, and gRPC statuses.

use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use tonic::{Code, Status};
use utoipa::ToSchema;

use crate::Error;

#[derive(Serialize, ToSchema)]
pub struct Problem {
    r#type: &'static str,
    title: &'static str,
    status: u16,
    detail: String,
}

/// Goes with an answer, for the metrics and the log. A gRPC error has no HTTP status of its own.
#[derive(Clone)]
pub struct Failure(pub StatusCode, pub String);

pub fn problem(status: StatusCode, detail: String) -> Response {
    let failure = Failure(status, detail.clone());
    let title = status.canonical_reason().unwrap_or_default();
    let mut response =
        (status, axum::Json(Problem { r#type: "about:blank", title, status: status.as_u16(), detail })).into_response();
    response.extensions_mut().insert(failure);
    let mut set = |name, value| response.headers_mut().insert(name, HeaderValue::from_static(value));
    set(CONTENT_TYPE, "application/problem+json");
    match status {
        StatusCode::UNAUTHORIZED => set(WWW_AUTHENTICATE, "Bearer"),
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => set(RETRY_AFTER, "1"),
        _ => None,
    };
    response
}

impl Error {
    fn code(&self) -> Code {
        match self {
            Error::Invalid(_) => Code::InvalidArgument,
            Error::Unauthorized(_) => Code::Unauthenticated,
            Error::Forbidden(_) => Code::PermissionDenied,
            Error::NotFound(_) => Code::NotFound,
            Error::TooLarge(_) => Code::OutOfRange,
            Error::Busy(_) => Code::ResourceExhausted,
            Error::Unavailable(_) => Code::Unavailable,
            Error::Settings(_) | Error::Failed(_) => Code::Internal,
        }
    }
}

fn http_status(code: Code) -> StatusCode {
    match code {
        Code::InvalidArgument => StatusCode::BAD_REQUEST,
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::NotFound | Code::Unimplemented => StatusCode::NOT_FOUND,
        Code::OutOfRange => StatusCode::PAYLOAD_TOO_LARGE,
        Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        problem(http_status(self.code()), self.to_string())
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Status {
        Status::new(error.code(), error.to_string())
    }
}

impl Failure {
    pub fn of(response: &Response) -> Option<Failure> {
        if let Some(failure) = response.extensions().get::<Failure>() {
            return Some(failure.clone());
        }
        let status = response.extensions().get::<Status>().filter(|status| status.code() != Code::Ok)?;
        Some(Failure(http_status(status.code()), status.message().to_owned()))
    }
}
