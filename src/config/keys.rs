//! The keys of one table, each declared once. Reading the table, and the suggestion for an unknown
//! key, follow from that list.

use super::reader::{Result, Table, Value};

/// Finds the field of `T` that a key fills, as `|nats| &mut nats.prefix` does.
pub type Field<T, V> = fn(&mut T) -> &mut V;

type Setter<T> = Box<dyn Fn(&Value, &mut T) -> Result<()>>;

/// The keys of a table that is read into a `T`. They are read in the order of their declaration,
/// and a key that is left out keeps its field's default.
pub struct Keys<T>(Vec<(&'static str, Setter<T>)>);

impl<T: Default + 'static> Keys<T> {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    /// A key whose value replaces the default of `field`.
    pub fn key<V: 'static>(
        self,
        name: &'static str,
        read: impl Fn(&Value) -> Result<V> + 'static,
        field: Field<T, V>,
    ) -> Self {
        self.custom(name, move |value, target| {
            *field(target) = read(value)?;
            Ok(())
        })
    }

    /// A key whose field is `None` if the key is left out.
    pub fn optional<V: 'static>(
        self,
        name: &'static str,
        read: impl Fn(&Value) -> Result<V> + 'static,
        field: Field<T, Option<V>>,
    ) -> Self {
        self.key(name, move |value| read(value).map(Some), field)
    }

    /// A key that needs more than its own field: `set` may use what earlier keys have filled.
    pub fn custom(
        mut self,
        name: &'static str,
        set: impl Fn(&Value, &mut T) -> Result<()> + 'static,
    ) -> Self {
        self.0.push((name, Box::new(set)));
        self
    }

    pub fn names(&self) -> Vec<&'static str> {
        self.0.iter().map(|&(name, _)| name).collect()
    }

    pub fn read(&self, value: &Value) -> Result<T> {
        self.fill(&self.open(value)?)
    }

    /// The first half of `read`, for a caller that checks which keys are present. It refuses a
    /// table that has an unknown key.
    pub fn open<'a>(&self, value: &Value<'a>) -> Result<Table<'a>> {
        value.table(&self.names())
    }

    /// The second half of `read`.
    pub fn fill(&self, table: &Table) -> Result<T> {
        let mut target = T::default();
        for (name, set) in &self.0 {
            if let Some(value) = table.get(name) {
                set(value, &mut target)?;
            }
        }
        Ok(target)
    }
}
