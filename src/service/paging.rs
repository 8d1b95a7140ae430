//! Page sizes and page tokens. A token holds all that the next call needs, so any replica can
//! answer that call.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use prost::Message;

use super::error::Invalid;
use crate::proto::api::RepairPlan;

/// A page ends early here, to stay within what any client accepts.
pub const PAGE_BYTES: usize = 1 << 20;
/// A page that has to search ends after this long.
pub const PAGE_TIME: Duration = Duration::from_secs(1);

pub fn size(asked: u32) -> usize {
    match asked {
        0 => 100,
        size => size.min(1000) as usize,
    }
}

/// Where a listing goes on: the content of a page token. Each call uses the fields that it needs.
#[derive(Clone, PartialEq, Message)]
pub struct Cursor {
    #[prost(uint64, tag = 1)]
    pub next: u64,
    #[prost(uint64, tag = 2)]
    pub last: u64,
    #[prost(uint64, tag = 3)]
    pub repair: u64,
    /// What earlier pages have counted.
    #[prost(message, optional, tag = 4)]
    pub plan: Option<RepairPlan>,
    /// A bit for each listed id that they have found.
    #[prost(bytes = "vec", tag = 5)]
    pub found: Vec<u8>,
}

impl Cursor {
    pub fn between(next: u64, last: u64) -> Self {
        Self {
            next,
            last,
            ..Self::default()
        }
    }

    /// `None` for the first page.
    pub fn read(token: &str) -> Result<Option<Self>, Invalid> {
        if token.is_empty() {
            return Ok(None);
        }
        let bytes = token
            .strip_prefix('p')
            .and_then(|text| BASE64_URL_SAFE_NO_PAD.decode(text).ok());
        let cursor = bytes.and_then(|bytes| Self::decode(&bytes[..]).ok());
        // Callers add to these numbers, so each must leave room.
        let sound = |cursor: &Self| {
            let plan = cursor.plan.unwrap_or_default();
            let counts = [
                plan.matched,
                plan.would_run,
                plan.duplicate,
                plan.stale,
                plan.passed_over,
                plan.invalid,
                plan.beyond_dedupe_window,
                plan.removed,
            ];
            counts
                .into_iter()
                .chain([cursor.next, cursor.last])
                .all(|n| n < 1 << 62)
        };
        cursor.filter(sound).map(Some).ok_or(Invalid::PageToken)
    }

    pub fn token(&self) -> String {
        format!("p{}", BASE64_URL_SAFE_NO_PAD.encode(self.encode_to_vec()))
    }

    /// Empty once `next` has passed `last`.
    pub fn token_if_more(&self) -> String {
        if self.next > self.last {
            String::new()
        } else {
            self.token()
        }
    }

    /// Records that the listed id at `index` has been found.
    pub fn find(&mut self, index: Option<usize>) {
        if let Some(index) = index {
            self.found.resize(self.found.len().max(index / 8 + 1), 0);
            self.found[index / 8] |= 1 << (index % 8);
        }
    }

    pub fn not_found<'a>(&self, ids: &'a [String]) -> impl Iterator<Item = &'a String> {
        let is_found = |index: usize| {
            self.found
                .get(index / 8)
                .is_some_and(|byte| byte & (1 << (index % 8)) != 0)
        };
        ids.iter()
            .enumerate()
            .filter(move |&(index, _)| !is_found(index))
            .map(|(_, id)| id)
    }
}

/// For the listings that go back in time: the place of the newest record to return.
pub fn newest(token: &str) -> Result<u64, Invalid> {
    Ok(Cursor::read(token)?.map_or(u64::MAX, |cursor| cursor.last))
}

/// Adds items to a page while they fit, and returns the key of the first item that does not.
pub fn fill<K, M: Message>(
    page: &mut Vec<M>,
    size: usize,
    items: impl IntoIterator<Item = (K, M)>,
) -> Option<K> {
    let mut bytes: usize = page.iter().map(Message::encoded_len).sum();
    for (key, item) in items {
        if page.len() >= size || bytes > PAGE_BYTES {
            return Some(key);
        }
        bytes += item.encoded_len();
        page.push(item);
    }
    None
}
