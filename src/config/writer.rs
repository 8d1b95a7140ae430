//! Values as TOML, in the one style that the registry has always had: on one line, with strings in
//! double quotes and whole numbers without a fraction.
//!
//! Replicas of different releases compare stored settings as text, and `apply` and `status` show
//! that text, so the style must not change. The `toml` crate's serializer chooses its own style.
//! The writer beneath it, which is used here, lets the caller choose.

use std::fmt;

use toml_writer::{ToTomlKey, TomlStringBuilder, TomlWrite, WriteTomlValue};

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
    /// A table whose keys the user chose. In a document, each has a line of its own.
    Named(Vec<(String, Toml)>),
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
            Self::Table(entries) => write_table(out, entries),
            Self::Named(entries) => write_table(out, entries),
        }
    }
}

impl fmt::Display for Toml {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_toml_value(f)
    }
}

fn write_table<W: TomlWrite + ?Sized>(
    out: &mut W,
    entries: &[(impl AsRef<str>, Toml)],
) -> fmt::Result {
    out.open_inline_table()?;
    for (index, (key, value)) in entries.iter().enumerate() {
        if index > 0 {
            out.val_sep()?;
        }
        out.space()?;
        write_entry(out, key.as_ref(), value)?;
    }
    out.space()?;
    out.close_inline_table()
}

fn write_entry<W: TomlWrite + ?Sized>(out: &mut W, key: &str, value: &Toml) -> fmt::Result {
    out.key(key)?;
    out.space()?;
    out.keyval_sep()?;
    out.space()?;
    out.value(value)
}

fn write_lines(out: &mut String, key: &str, value: &Toml) -> fmt::Result {
    let Toml::Named(entries) = value else {
        write_entry(out, key, value)?;
        return out.newline();
    };
    for (name, value) in entries {
        out.key(key)?;
        out.key_sep()?;
        write_lines(out, name, value)?;
    }
    Ok(())
}

/// A key of a table within another, as in `tenants."acme.com"`.
pub fn dotted(table: &str, key: &str) -> String {
    format!("{table}.{}", key.to_toml_key())
}

/// A document with one line for each entry.
pub fn document(entries: &[(&str, Toml)]) -> String {
    let mut text = String::new();
    for (key, value) in entries {
        write_lines(&mut text, key, value).expect("a string takes every write");
    }
    // A selector's fixed text leaves this one character bare, where TOML needs an escape.
    text.replace('\u{7f}', "\\u007f")
}
