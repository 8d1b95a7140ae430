//! Admin calls over HTTP: a subscription's status for anyone, and all calls for the console.

use axum::{
    body::Bytes,
    extract::{Path, State},
    http::{HeaderMap, StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use prost_reflect::{DynamicMessage, SerializeOptions};
use serde_json::{Value, json};
use tonic::{Code, Status};

use super::Site;
use crate::{
    api::grpc::LocalAdmin,
    json,
    proto::api::{GetStatusRequest, GetStatusResponse},
};

pub(super) async fn status(
    State(site): State<Site>,
    Path(subscription): Path<String>,
    headers: HeaderMap,
) -> Response {
    let status = async {
        let answer = site
            .admin
            .call(
                &LocalAdmin::method("GetStatus")?,
                &headers,
                GetStatusRequest { subscription },
            )
            .await?;
        let status = answer
            .transcode_to::<GetStatusResponse>()
            .unwrap_or_default()
            .subscriptions
            .pop()
            .unwrap_or_default();
        // Its figures are zero or stale then, and an autoscaler must not act on them.
        if status.owner.is_empty() || matches!(status.blocked_by.as_str(), "owner" | "nats") {
            let why = if status.detail.is_empty() {
                "the subscription is changing its owner; try again"
            } else {
                &status.detail
            };
            return Err(Status::unavailable(why));
        }
        Ok(json::of(&status))
    };
    answer(status.await)
}

/// Takes and gives protobuf's own JSON, in which a 64-bit number is a string, as JavaScript needs.
pub(super) async fn call(
    State(site): State<Site>,
    Path(method): Path<String>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let call = async {
        let method = LocalAdmin::method(&method)?;
        let request = DynamicMessage::deserialize(
            method.input(),
            &mut serde_json::Deserializer::from_slice(&body),
        );
        let request = request.map_err(|why| Status::invalid_argument(why.to_string()))?;
        let options = SerializeOptions::new()
            .use_proto_field_name(true)
            .skip_default_fields(false);
        let answer = site.admin.call(&method, &headers, request).await?;
        answer
            .serialize_with_options(serde_json::value::Serializer, &options)
            .map_err(|why| Status::internal(why.to_string()))
    };
    answer(call.await)
}

fn answer(result: Result<Value, Status>) -> Response {
    result.map_or_else(
        |status| refusal(&status),
        |body| respond(StatusCode::OK, &body),
    )
}

pub(super) fn refusal(status: &Status) -> Response {
    let (http, code) = match status.code() {
        Code::InvalidArgument | Code::OutOfRange => (StatusCode::BAD_REQUEST, "INVALID_ARGUMENT"),
        Code::FailedPrecondition => (StatusCode::BAD_REQUEST, "FAILED_PRECONDITION"),
        Code::Unauthenticated => (StatusCode::UNAUTHORIZED, "UNAUTHENTICATED"),
        Code::PermissionDenied => (StatusCode::FORBIDDEN, "PERMISSION_DENIED"),
        Code::NotFound => (StatusCode::NOT_FOUND, "NOT_FOUND"),
        Code::Unimplemented => (StatusCode::NOT_FOUND, "UNIMPLEMENTED"),
        Code::ResourceExhausted => (StatusCode::TOO_MANY_REQUESTS, "RESOURCE_EXHAUSTED"),
        Code::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, "UNAVAILABLE"),
        Code::DataLoss => (StatusCode::INTERNAL_SERVER_ERROR, "DATA_LOSS"),
        _ => (StatusCode::INTERNAL_SERVER_ERROR, "INTERNAL"),
    };
    respond(http, &json!({ "code": code, "message": status.message() }))
}

fn respond(status: StatusCode, body: &Value) -> Response {
    (
        status,
        [(CONTENT_TYPE, "application/json")],
        format!("{body}\n"),
    )
        .into_response()
}
