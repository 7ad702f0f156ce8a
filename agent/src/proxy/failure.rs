//! What a client is told when no replica answers it.

use hyper::{
    Response, StatusCode,
    header::{CONTENT_TYPE, HeaderValue},
};

use super::peer_body::PeerBody;

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(super) enum ForwardFailure {
    #[error("too many requests are waiting for a replica")]
    QueueFull,
    #[error("no replica became ready in time")]
    NoReplica,
    #[error("the replica did not answer in time")]
    TimedOut,
    #[error("the rest of the request did not come in time")]
    UploadStalled,
    #[error("the request broke off, or its client closed the connection")]
    ClientLeft,
    #[error("the service refuses connections")]
    Refused,
    #[error("the replica broke off before it answered")]
    Broken,
    #[error("CONNECT is not proxied")]
    Connect,
}

impl ForwardFailure {
    pub(super) fn reply(self, is_grpc: bool) -> Response<PeerBody> {
        let mut reply = Response::new(PeerBody::Text(None));
        if is_grpc {
            // DEADLINE_EXCEEDED or UNAVAILABLE, in a response of headers alone.
            let code = if matches!(self, Self::TimedOut | Self::UploadStalled) { 4 } else { 14 };
            reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
            reply.headers_mut().insert("grpc-status", code.into());
            return reply;
        }
        *reply.body_mut() = PeerBody::Text(Some(format!("simuscale: {self}\n").into()));
        reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
        *reply.status_mut() = match self {
            Self::QueueFull | Self::NoReplica => StatusCode::SERVICE_UNAVAILABLE,
            Self::TimedOut => StatusCode::GATEWAY_TIMEOUT,
            Self::UploadStalled => StatusCode::REQUEST_TIMEOUT,
            Self::ClientLeft => StatusCode::BAD_REQUEST,
            Self::Refused | Self::Broken => StatusCode::BAD_GATEWAY,
            Self::Connect => StatusCode::METHOD_NOT_ALLOWED,
        };
        reply
    }
}
