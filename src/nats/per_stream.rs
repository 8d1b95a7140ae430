//! Lets all users of one stream in this process share a value, such as a cache or a lock.

use std::{
    any::{Any, TypeId},
    sync::Arc,
};

use dashmap::DashMap;

use crate::config::MAX_SUBSCRIPTIONS;

/// Beyond this many values, those that nobody holds are dropped. A subscription needs two.
const MAX_VALUES: usize = 4 * MAX_SUBSCRIPTIONS;

/// One value of each type for each stream.
#[derive(Default)]
pub struct PerStream(DashMap<(TypeId, String), Arc<dyn Any + Send + Sync>>);

impl PerStream {
    pub fn of<T: Any + Default + Send + Sync>(&self, stream: &str) -> Arc<T> {
        if self.0.len() > MAX_VALUES {
            self.0.retain(|_, shared| Arc::strong_count(shared) > 1);
        }
        let entry = self.0.entry((TypeId::of::<T>(), stream.to_owned()));
        let shared = entry.or_insert_with(|| Arc::<T>::default()).clone();
        shared.downcast().expect("the key names the value's type")
    }
}
