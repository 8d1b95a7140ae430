//! Finds the text at a JSON pointer without building the document, so that numbers stay exact.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

/// The JSON text of the value at `path`, if the document has one.
pub fn find<'a>(document: &'a [u8], path: &[String]) -> serde_json::Result<Option<&'a str>> {
    let mut text = document.strip_prefix(b"\xef\xbb\xbf").unwrap_or(document);
    let mut found = None;
    for token in path {
        if !matches!(text.trim_ascii_start().first(), Some(b'{' | b'[')) {
            return serde_json::from_slice(text).map(|IgnoredAny| None);
        }
        let mut reader = serde_json::Deserializer::from_slice(text);
        found = reader.deserialize_any(Child(token))?.map(RawValue::get);
        reader.end()?;
        match found {
            Some(child) => text = child.as_bytes(),
            None => return Ok(None),
        }
    }
    match found {
        Some(_) => Ok(found),
        None => serde_json::from_slice(text).map(|whole: &RawValue| Some(whole.get())),
    }
}

/// A JSON string, borrowed unless it has escapes.
#[derive(Deserialize)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

struct Child<'t>(&'t str);

impl<'de> Visitor<'de> for Child<'_> {
    type Value = Option<&'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object or an array")
    }

    /// Of repeated names the last counts, as it will for the worker's own parser.
    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        while let Some(Text(name)) = map.next_key()? {
            if name == self.0 {
                found = Some(map.next_value()?);
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(found)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let wanted = self.0.parse::<usize>().ok();
        let (mut index, mut found) = (0, None);
        while let Some(item) = items.next_element()? {
            if Some(index) == wanted {
                found = Some(item);
            }
            index += 1;
        }
        Ok(found)
    }
}
