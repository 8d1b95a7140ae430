//! Admin calls from within this process, for the HTTP server. They pass the same guard as any other.

use prost::Message;
use prost_reflect::{DynamicMessage, MessageDescriptor, MethodDescriptor};
use tonic::{
    Request, Status,
    client::Grpc,
    codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder},
    codegen::http::HeaderMap,
    metadata::MetadataMap,
};

use super::{admin::Admin, auth::Guard, peers::admin_path};
use crate::{
    json,
    proto::api::admin_service_server::{AdminServiceServer, SERVICE_NAME},
};

#[derive(Clone)]
pub struct LocalAdmin(pub(super) Guard<AdminServiceServer<Admin>>);

impl LocalAdmin {
    pub fn method(name: &str) -> Result<MethodDescriptor, Status> {
        let service = json::POOL.get_service_by_name(SERVICE_NAME);
        let method =
            service.and_then(|service| service.methods().find(|method| method.name() == name));
        method.ok_or_else(|| Status::unimplemented("this gateway has no such call"))
    }

    pub fn has_tokens(&self) -> bool {
        !self.0.keyring.is_empty()
    }

    /// Of `headers`, only those that say who calls are passed on.
    pub async fn call(
        &self,
        method: &MethodDescriptor,
        headers: &HeaderMap,
        message: impl Message + 'static,
    ) -> Result<DynamicMessage, Status> {
        let own = headers
            .iter()
            .filter(|(name, _)| matches!(name.as_str(), "authorization" | "ackgate-user"));
        let metadata = MetadataMap::from_headers(
            own.map(|(name, value)| (name.clone(), value.clone()))
                .collect(),
        );
        let request =
            Request::from_parts(metadata, tonic::Extensions::new(), message.encode_to_vec());
        let mut client = Grpc::new(self.0.clone()).max_decoding_message_size(usize::MAX);
        let answer = client
            .unary(
                request,
                admin_path(method.name())?,
                Dynamic(method.output()),
            )
            .await?;
        Ok(answer.into_inner())
    }
}

/// Sends bytes as they are, and reads answers of this type.
#[derive(Clone)]
struct Dynamic(MessageDescriptor);

impl Codec for Dynamic {
    type Encode = Vec<u8>;
    type Decode = DynamicMessage;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        self.clone()
    }

    fn decoder(&mut self) -> Self {
        self.clone()
    }
}

impl Encoder for Dynamic {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, item: Vec<u8>, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        bytes::BufMut::put_slice(out, &item);
        Ok(())
    }
}

impl Decoder for Dynamic {
    type Item = DynamicMessage;
    type Error = Status;

    fn decode(&mut self, bytes: &mut DecodeBuf<'_>) -> Result<Option<DynamicMessage>, Status> {
        DynamicMessage::decode(self.0.clone(), bytes)
            .map(Some)
            .map_err(|error| Status::internal(error.to_string()))
    }
}
