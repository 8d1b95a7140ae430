//! API messages as the JSON that commands print and `/v1/` serves.
//!
//! Fields keep their names, and numbers are numbers. What is not set is null, and so is empty text.
//! Times are RFC 3339, a duration `x` is `x_seconds`, and bytes `x` are `x_base64`.

use std::sync::LazyLock;

use base64::{Engine, prelude::BASE64_STANDARD};
use prost_reflect::{DescriptorPool, DynamicMessage, Kind, ReflectMessage, Value as Field};
use serde_json::{Map, Value};

use crate::{
    model::{Time, time::duration_from_proto},
    proto::api,
};

pub static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| {
    DescriptorPool::decode(api::DESCRIPTOR).expect("the build has made the descriptors")
});

/// Text that is there even when it is empty.
const ALWAYS_TEXT: [&str; 2] = ["ackgate.v1.Header", "ackgate.v1.Failure"];

pub fn of<M: prost::Name>(message: &M) -> Value {
    let descriptor = POOL.get_message_by_name(&M::full_name());
    let dynamic = descriptor.and_then(|descriptor| {
        DynamicMessage::decode(descriptor, &message.encode_to_vec()[..]).ok()
    });
    dynamic.as_ref().map_or(Value::Null, object)
}

fn object(message: &DynamicMessage) -> Value {
    let descriptor = message.descriptor();
    if descriptor.full_name() == "google.protobuf.Timestamp"
        && let Ok(time) = message.transcode_to()
    {
        return Time::from_proto(time).to_string().into();
    }
    if descriptor.full_name() == "google.protobuf.Duration"
        && let Ok(duration) = message.transcode_to()
    {
        let millis = duration_from_proto(duration).as_millis() as u64;
        return if millis.is_multiple_of(1000) {
            (millis / 1000).into()
        } else {
            (millis as f64 / 1000.0).into()
        };
    }
    let mut fields = Map::new();
    for field in descriptor.fields() {
        let unit = match field.kind() {
            Kind::Bytes => "_base64",
            Kind::Message(kind) if kind.name() == "Duration" => "_seconds",
            _ => "",
        };
        let may_be_empty =
            field.name() == "reason" || ALWAYS_TEXT.contains(&descriptor.full_name());
        let is_optional = field.supports_presence()
            || (field.kind() == Kind::String && !field.is_list() && !may_be_empty);
        let is_null = is_optional && !message.has_field(&field);
        fields.insert(
            format!("{}{unit}", field.name()),
            if is_null {
                Value::Null
            } else {
                value(&message.get_field(&field))
            },
        );
    }
    fields.into()
}

fn value(field: &Field) -> Value {
    match field {
        &Field::Bool(value) => value.into(),
        &Field::U32(value) => value.into(),
        &Field::U64(value) => value.into(),
        &Field::F64(value) => value.into(),
        &Field::I32(value) | &Field::EnumNumber(value) => value.into(),
        &Field::I64(value) => value.into(),
        &Field::F32(value) => value.into(),
        Field::String(text) => text.as_str().into(),
        Field::Bytes(bytes) => BASE64_STANDARD.encode(bytes).into(),
        Field::Message(message) => object(message),
        Field::List(items) => items.iter().map(value).collect(),
        Field::Map(entries) => entries
            .iter()
            .filter_map(|(key, item)| Some((key.as_str()?, value(item))))
            .collect(),
    }
}
