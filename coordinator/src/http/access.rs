//! Who may use the server.

use std::{net::IpAddr, sync::Arc};

use axum::{
    extract::{Request, State},
    http::{HeaderName, HeaderValue, StatusCode, header, uri::Authority},
    middleware::Next,
    response::Response,
};
use subtle::ConstantTimeEq;

use super::shared::{Api, ApiError};

const CONTENT_POLICY: &str = "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'; form-action 'self'";

fn text_of(request: &Request, name: HeaderName) -> Option<&str> {
    request.headers().get(name)?.to_str().ok()
}

pub(super) async fn require_token(
    State(api): State<Arc<Api>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let given = text_of(&request, header::AUTHORIZATION)
        .and_then(|value| value.strip_prefix("Bearer "))
        .unwrap_or("");
    if api
        .token
        .as_ref()
        .is_some_and(|token| !bool::from(token.expose().as_bytes().ct_eq(given.as_bytes())))
    {
        return Err(ApiError(
            StatusCode::UNAUTHORIZED,
            "send the coordinator's token as `Authorization: Bearer TOKEN`".to_owned(),
        ));
    }
    Ok(next.run(request).await)
}

/// Another site's page can neither send a request here nor, by pointing its own name at us, read one.
pub(super) async fn keep_other_sites_out(
    State(api): State<Arc<Api>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let host = text_of(&request, header::HOST).unwrap_or("localhost");
    let is_own_name = host.parse::<Authority>().is_ok_and(|authority| {
        authority.host().eq_ignore_ascii_case("localhost")
            || authority.host().trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    });
    if !is_own_name && api.token.is_none() && !api.allow_anonymous {
        return Err(ApiError(
            StatusCode::FORBIDDEN,
            "without a token, use localhost or an IP address".to_owned(),
        ));
    }
    let origin = request.headers().get(header::ORIGIN);
    if origin.is_some_and(|origin| {
        origin
            .to_str()
            .ok()
            .and_then(|origin| origin.split_once("://"))
            .is_none_or(|origin| origin.1 != host)
    }) {
        return Err(ApiError(
            StatusCode::FORBIDDEN,
            "requests from other web pages are refused".to_owned(),
        ));
    }
    let mut response = next.run(request).await;
    let headers = [
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    Ok(response)
}
