//! Every call passes here first. One that `need` does not list is denied.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::future::{Either, Ready, ready};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::{
    Request, Status,
    codegen::http,
    metadata::{AsciiMetadataValue, MetadataValue},
};

use super::keyring::{Digest, Holder, Keyring, digest};
use crate::{
    config::{Permission, Token},
    model::{
        subjects,
        text::{cut, fits, printable},
    },
};

/// Marks a call from another replica, which is never passed on again.
const FORWARDED: &str = "ackgate-forwarded";

/// What a caller says of itself, for the audit log. Percent-encoded.
const USER: &str = "ackgate-user";

enum Need {
    Nothing,
    AnyToken,
    Publish,
    Permission(Permission),
}

fn need(path: &str) -> Option<Need> {
    let permission = match path.strip_prefix('/')?.split_once('/')? {
        ("grpc.health.v1.Health", _) => return Some(Need::Nothing),
        ("grpc.reflection.v1.ServerReflection" | "grpc.reflection.v1alpha.ServerReflection", _) => {
            return Some(Need::AnyToken);
        }
        ("ackgate.v1.PublisherService", "Publish") => return Some(Need::Publish),
        ("ackgate.v1.WorkerService", "Work") | ("ackgate.replica.v1.RelayService", "Relay") => {
            Permission::Work
        }
        ("ackgate.v1.AdminService", method) => super::admin::permission(method)?,
        _ => return None,
    };
    Some(Need::Permission(permission))
}

/// Who makes a call that has been let in. What it asks for may still be out of its reach.
#[derive(Clone)]
pub(super) struct Caller {
    /// `None` where the gateway has no tokens.
    token: Option<(Arc<Holder>, Digest)>,
    streams: Arc<Semaphore>,
    authorization: Option<AsciiMetadataValue>,
    user: Option<AsciiMetadataValue>,
    pub forwarded: bool,
}

impl Caller {
    fn admit(
        keyring: &Keyring,
        path: &str,
        headers: &http::HeaderMap,
    ) -> Result<Option<Self>, Status> {
        let authorization = headers
            .get("authorization")
            .and_then(|value| value.to_str().ok());
        let mut caller = Self {
            token: None,
            streams: keyring.open_streams.clone(),
            authorization: authorization.and_then(|value| value.parse().ok()),
            user: headers
                .get(USER)
                .and_then(|value| value.to_str().ok()?.parse().ok()),
            forwarded: headers.contains_key(FORWARDED),
        };
        // Over TLS a browser speaks HTTP/2, and any page could have it post a call.
        if headers.contains_key("origin") {
            return Err(Status::permission_denied(
                "this port takes no calls from a browser",
            ));
        }
        let need = need(path);
        if matches!(need, Some(Need::Nothing)) {
            return Ok(None);
        }
        if !keyring.is_empty() {
            let bearer = authorization.and_then(|value| value.split_once(' '));
            let Some((_, secret)) =
                bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            else {
                return Err(Status::unauthenticated(
                    "this gateway needs a token, as `authorization: Bearer TOKEN`",
                ));
            };
            let digest = digest(secret.trim().as_bytes());
            let holder = keyring
                .find(&digest)
                .ok_or_else(|| Status::unauthenticated("the token is not valid"))?;
            caller.streams = holder.streams.clone();
            caller.token = Some((holder, digest));
        }
        match need {
            None => return Err(Status::unimplemented("this gateway has no such call")),
            Some(Need::Nothing | Need::AnyToken) => {}
            Some(Need::Publish) => caller.check(
                |token| !token.publish.is_empty(),
                "has no `publish` subjects",
            )?,
            Some(Need::Permission(needed)) => caller.check_permission(needed)?,
        }
        Ok(Some(caller))
    }

    pub fn of<T>(request: &Request<T>) -> Result<Self, Status> {
        let caller = request.extensions().get::<Self>().cloned();
        caller.ok_or_else(|| Status::permission_denied("the call has not been authorised"))
    }

    fn may(&self, test: impl Fn(&Token) -> bool) -> bool {
        self.token
            .as_ref()
            .is_none_or(|(holder, _)| test(&holder.token))
    }

    fn check(&self, test: impl Fn(&Token) -> bool, fault: &str) -> Result<(), Status> {
        match self.may(test) {
            true => Ok(()),
            false => Err(Status::permission_denied(format!(
                "token {} {fault}",
                self.name().unwrap_or_default()
            ))),
        }
    }

    /// The token's name, for logs.
    pub fn name(&self) -> Option<&str> {
        self.token
            .as_ref()
            .map(|(holder, _)| holder.token.name.as_str())
    }

    pub fn has(&self, permission: Permission) -> bool {
        self.may(|token| token.allow.contains(&permission))
    }

    pub fn check_permission(&self, needed: Permission) -> Result<(), Status> {
        self.check(
            |token| token.allow.contains(&needed),
            &format!("lacks the permission `{}`", needed.name()),
        )
    }

    pub fn user(&self) -> String {
        let user = self
            .user
            .as_ref()
            .map_or(&[][..], |value| value.as_encoded_bytes());
        cut(
            &percent_encoding::percent_decode(user).decode_utf8_lossy(),
            128,
        )
    }

    pub fn check_subscription(&self, name: &str) -> Result<(), Status> {
        let fault = format!(
            "does not reach the subscription \"{}\"",
            cut(&printable(name), 100)
        );
        self.check(
            |token| {
                token
                    .subscriptions
                    .iter()
                    .any(|pattern| fits(pattern, name))
            },
            &fault,
        )
    }

    pub fn check_stream(&self, stream: &str) -> Result<(), Status> {
        let fault = format!("may not subscribe to stream {stream}");
        self.check(
            |token| token.streams.iter().any(|pattern| fits(pattern, stream)),
            &fault,
        )
    }

    pub fn may_publish(&self, subject: &str) -> bool {
        self.may(|token| {
            token
                .publish
                .iter()
                .any(|filter| subjects::covers(filter, subject))
        })
    }

    /// Room for one more worker's stream, for as long as the permit is kept.
    pub fn open_stream(&self) -> Result<OwnedSemaphorePermit, Status> {
        let permit = self.streams.clone().try_acquire_owned();
        permit.map_err(|_| {
            Status::resource_exhausted("this replica has as many workers as `max_workers` allows")
        })
    }

    /// Resolves when the secret that it came with has been removed.
    pub async fn revoked(&self) -> Status {
        let Some((holder, digest)) = &self.token else {
            return std::future::pending().await;
        };
        // The sender lives in `holder`.
        let _ = holder
            .digests
            .subscribe()
            .wait_for(|valid| !valid.contains(digest))
            .await;
        Status::unauthenticated("the token's secret has been removed")
    }

    /// A request to another replica, on this caller's own authority.
    pub fn forward<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        let metadata = request.metadata_mut();
        metadata.insert(FORWARDED, MetadataValue::from_static("1"));
        for (name, value) in [("authorization", &self.authorization), (USER, &self.user)] {
            value.clone().and_then(|value| metadata.insert(name, value));
        }
        request
    }
}

#[derive(Clone)]
pub(super) struct Guard<S> {
    pub inner: S,
    pub keyring: Arc<Keyring>,
}

impl<S, In, Out: Default> tower::Service<http::Request<In>> for Guard<S>
where
    S: tower::Service<http::Request<In>, Response = http::Response<Out>>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = Either<S::Future, Ready<Result<S::Response, S::Error>>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: http::Request<In>) -> Self::Future {
        match Caller::admit(&self.keyring, request.uri().path(), request.headers()) {
            Ok(caller) => {
                caller.and_then(|caller| request.extensions_mut().insert(caller));
                Either::Left(self.inner.call(request))
            }
            Err(status) => Either::Right(ready(Ok(status.into_http()))),
        }
    }
}
