//! The keys of a table that the registry stores. Reading, writing, comparing and the level that a
//! replica needs all follow from one declaration of each key.
//!
//! A replica that meets a key it does not know cannot run the subscription. So a key that was added
//! after 0.1.0 is stored only where it differs from its default, and may differ only once every
//! live replica has the key's level. The keys of 0.1.0 are always stored, so that a changed default
//! never changes them.

use std::rc::Rc;

use toml::de::DeValue;

use super::{
    keys::{Field, Keys},
    reader::{Result, Value},
    writer::Toml,
};
use crate::ledger::Level;

type Reader<V> = Box<dyn Fn(&Value) -> Result<V>>;
/// Gives `None` for a value that is written by leaving its key out.
type Writer<V> = Box<dyn Fn(&V) -> Option<Written>>;
/// Writes one field of a table. The table is mutable only because reading uses the same `Field`.
type FieldWriter<T> = Box<dyn Fn(&mut T) -> Option<Written>>;

/// A value as TOML, and the level that a replica needs in order to read it.
struct Written {
    toml: Toml,
    level: Level,
}

/// How one kind of value is read, with its bounds, and written. `kinds.rs` has the kinds.
pub struct Kind<V> {
    read: Reader<V>,
    write: Writer<V>,
}

impl<V: 'static> Kind<V> {
    pub fn new(
        read: impl Fn(&Value) -> Result<V> + 'static,
        write: impl Fn(&V) -> Toml + 'static,
    ) -> Self {
        Self {
            read: Box::new(read),
            write: Box::new(move |value| Some(Written::first(write(value)))),
        }
    }

    /// The key is left out for `None`.
    pub fn optional(self) -> Kind<Option<V>> {
        Kind {
            read: Box::new(move |value| (self.read)(value).map(Some)),
            write: Box::new(move |value| (self.write)(value.as_ref()?)),
        }
    }

    /// A word, such as "off", stands for `None`.
    pub fn or(self, word: &'static str) -> Kind<Option<V>> {
        Kind {
            read: Box::new(move |value| value.unless(word, &self.read)),
            write: Box::new(move |value| match value {
                Some(value) => (self.write)(value),
                None => Some(Written::first(Toml::String(word.into()))),
            }),
        }
    }
}

impl<V: Default + PartialEq + 'static> Kind<V> {
    /// The key is left out for the default of its type, such as an empty list.
    pub fn omitted_if_default(self) -> Self {
        Self {
            read: self.read,
            write: Box::new(move |value| (self.write)(value).filter(|_| *value != V::default())),
        }
    }

    /// For a table: `true` stands for its defaults, and `false` for `None`.
    pub fn or_boolean(self) -> Kind<Option<V>> {
        Kind {
            read: Box::new(move |value| match value.raw() {
                DeValue::Table(_) => (self.read)(value).map(Some),
                _ => match value.boolean() {
                    Ok(is_on) => Ok(is_on.then(V::default)),
                    Err(mistake) => Err(mistake.or_form("a table of settings")),
                },
            }),
            write: Box::new(move |value| match value {
                Some(value) => (self.write)(value),
                None => Some(Written::first(Toml::Boolean(false))),
            }),
        }
    }
}

impl Written {
    fn first(toml: Toml) -> Self {
        let level = Level::FIRST;
        Self { toml, level }
    }
}

/// The keys of a table that is read into a `T`, and written from one.
pub struct StoredKeys<T> {
    pub keys: Keys<T>,
    /// In the order of `keys`.
    writers: Vec<KeyWriter<T>>,
    /// The level of the keys that are declared next.
    level: Level,
}

struct KeyWriter<T> {
    name: &'static str,
    level: Level,
    write: FieldWriter<T>,
}

impl<T: Clone + Default + 'static> StoredKeys<T> {
    pub fn new() -> Self {
        Self {
            keys: Keys::new(),
            writers: Vec::new(),
            level: Level::FIRST,
        }
    }

    /// The keys that follow are known to replicas from this level on.
    pub fn since(self, level: Level) -> Self {
        Self { level, ..self }
    }

    pub fn key<V: 'static>(
        mut self,
        name: &'static str,
        kind: Kind<V>,
        field: Field<T, V>,
    ) -> Self {
        self.keys = self.keys.key(name, kind.read, field);
        self.writers.push(KeyWriter {
            name,
            level: self.level,
            write: Box::new(move |target| (kind.write)(field(target))),
        });
        self
    }

    /// This table as the value of another table's key.
    pub fn nested(self) -> Kind<T> {
        let reader = Rc::new(self);
        let writer = reader.clone();
        Kind {
            read: Box::new(move |value| reader.keys.read(value)),
            write: Box::new(move |table| {
                let (toml, (level, _)) = (Toml::Table(writer.entries(table)), writer.level(table));
                Some(Written { toml, level })
            }),
        }
    }

    /// Every key with its value as TOML, which is empty for a key that is left out.
    pub fn describe(&self, table: &T) -> Vec<(&'static str, String)> {
        let mut table = table.clone();
        let describe = |key: &KeyWriter<T>| (key.name, text(&(key.write)(&mut table)));
        self.writers.iter().map(describe).collect()
    }

    /// The keys that are stored, with their values.
    pub fn entries(&self, table: &T) -> Vec<(&'static str, Toml)> {
        let stored = self.stored(table);
        stored.map(|(name, value)| (name, value.toml)).collect()
    }

    /// The level that a replica needs in order to read what is stored, and a key that needs it.
    pub fn level(&self, table: &T) -> (Level, &'static str) {
        let levels = self.stored(table).map(|(name, value)| (value.level, name));
        levels.max().unwrap_or((Level::FIRST, ""))
    }

    /// The keys that a replica of this level knows.
    #[cfg(test)]
    pub fn names_at(&self, level: Level) -> Vec<&'static str> {
        let known = self.writers.iter().filter(|key| key.level <= level);
        known.map(|key| key.name).collect()
    }

    fn stored(&self, table: &T) -> impl Iterator<Item = (&'static str, Written)> {
        let (mut table, mut defaults) = (table.clone(), T::default());
        self.writers.iter().filter_map(move |key| {
            let value = (key.write)(&mut table);
            if key.level > Level::FIRST && text(&value) == text(&(key.write)(&mut defaults)) {
                return None;
            }
            let Written { toml, level } = value?;
            let level = level.max(key.level);
            Some((key.name, Written { toml, level }))
        })
    }
}

fn text(value: &Option<Written>) -> String {
    value.iter().map(|value| value.toml.to_string()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        config::{kinds::boolean, writer::document},
        model::{DeadLetterPolicy, Policy},
    };

    /// What is stored, and the level for it, if `ordered` and `dead_letter.headers` were new.
    fn stored(policy: &Policy) -> (String, (Level, &'static str)) {
        let dead_letter = StoredKeys::<DeadLetterPolicy>::new()
            .key("payload", boolean(), |d| &mut d.payload)
            .since(Level(8))
            .key("headers", boolean(), |d| &mut d.headers);
        let keys = StoredKeys::<Policy>::new()
            .key("live", boolean(), |p| &mut p.live)
            .key("dead_letter", dead_letter.nested(), |p| &mut p.dead_letter)
            .since(Level(7))
            .key("ordered", boolean(), |p| &mut p.ordered);
        (document(&keys.entries(policy)), keys.level(policy))
    }

    #[test]
    fn an_added_key_is_stored_and_needs_its_level_only_when_it_is_set() {
        let mut policy = Policy::new("S");
        let first = "live = true\ndead_letter = { payload = true }\n";
        assert_eq!(stored(&policy), (first.into(), (Level::FIRST, "live")));
        policy.ordered = true;
        let added = format!("{first}ordered = true\n");
        assert_eq!(stored(&policy), (added, (Level(7), "ordered")));
    }

    #[test]
    fn an_added_key_of_a_nested_table_needs_its_level_too() {
        let mut policy = Policy::new("S");
        policy.dead_letter.headers = false;
        let text = "live = true\ndead_letter = { payload = true, headers = false }\n";
        assert_eq!(stored(&policy), (text.into(), (Level(8), "dead_letter")));
    }
}
