//! Values as TOML, in the one style that the registry has always had: on one line, with strings in
//! double quotes and whole numbers without a fraction.
//!
//! Replicas of different releases compare stored settings as text, and `apply` and `status` show
//! that text, so the style must not change. The `toml` crate's serializer chooses its own style.
//! The writer beneath it, which is used here, lets the caller choose.

use std::fmt;

use toml_writer::{TomlStringBuilder, TomlWrite, WriteTomlValue};

use crate::model::Selector;

pub enum Toml {
    Boolean(bool),
    Integer(u64),
    Number(f64),
    String(String),
    /// A selector has a fixed text of its own, since ledgers store it too.
    Selector(Selector),
    List(Vec<Toml>),
    Table(Vec<(&'static str, Toml)>),
}

impl WriteTomlValue for Toml {
    fn write_toml_value<W: TomlWrite + ?Sized>(&self, out: &mut W) -> fmt::Result {
        match self {
            Self::Boolean(value) => out.value(value),
            Self::Integer(value) => out.value(value),
            Self::Number(value) if value.fract() == 0.0 => out.value(*value as i64),
            Self::Number(value) => out.value(value),
            Self::String(text) => out.value(TomlStringBuilder::new(text).as_basic()),
            Self::Selector(selector) => write!(out, "{selector}"),
            Self::List(items) => out.value(items),
            Self::Table(entries) => {
                out.open_inline_table()?;
                for (index, (key, value)) in entries.iter().enumerate() {
                    if index > 0 {
                        out.val_sep()?;
                    }
                    out.space()?;
                    write_entry(out, key, value)?;
                }
                out.space()?;
                out.close_inline_table()
            }
        }
    }
}

impl fmt::Display for Toml {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_toml_value(f)
    }
}

fn write_entry<W: TomlWrite + ?Sized>(out: &mut W, key: &str, value: &Toml) -> fmt::Result {
    out.key(key)?;
    out.space()?;
    out.keyval_sep()?;
    out.space()?;
    out.value(value)
}

/// A document with one line for each entry.
pub fn document(entries: &[(&str, Toml)]) -> String {
    let mut text = String::new();
    for (key, value) in entries {
        write_entry(&mut text, key, value)
            .and_then(|()| text.newline())
            .expect("a string takes every write");
    }
    // A selector's fixed text leaves this one character bare, where TOML needs an escape.
    text.replace('\u{7f}', "\\u007f")
}
