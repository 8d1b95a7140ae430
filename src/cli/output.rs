//! Printing and asking. Whatever came from a message or a worker is printed as plain text.

use std::io::{self, Write};

use anyhow::bail;
use comfy_table::{Table, presets};

use crate::policy::{Time, text::printable};

pub(super) fn line(text: impl AsRef<str>) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable(text.as_ref()))
}

pub(super) fn json(value: &serde_json::Value) -> io::Result<()> {
    // JSON allows raw what a terminal may obey. Escaped, it reads back the same.
    let mut text = String::new();
    for c in value.to_string().chars() {
        match crate::policy::text::is_obeyed(c) {
            true => text.push_str(&format!("\\u{:04x}", u32::from(c))),
            false => text.push(c),
        }
    }
    writeln!(io::stdout(), "{text}")
}

/// Null for an empty string.
pub(super) fn filled(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

pub(super) fn time(time: Option<prost_types::Timestamp>) -> Option<String> {
    time.map(|time| Time::from_proto(time).to_string())
}

/// To the second, for tables.
pub(super) fn short_time(time: Option<prost_types::Timestamp>) -> String {
    let second = time.map(|time| Time::from_second(Time::from_proto(time).second()));
    second.map(|time| time.to_string()).unwrap_or_default()
}

/// With no header if `header` is empty.
pub(super) fn table(
    header: &[&str],
    rows: impl IntoIterator<Item = Vec<String>>,
) -> io::Result<()> {
    PagedTable::default().print(header, rows)
}

/// One table that is printed a page at a time. Its columns never get narrower.
#[derive(Default)]
pub(super) struct PagedTable {
    widths: Vec<u16>,
}

impl PagedTable {
    pub fn print(
        &mut self,
        header: &[&str],
        rows: impl IntoIterator<Item = Vec<String>>,
    ) -> io::Result<()> {
        let mut table = Table::new();
        table.load_style(presets::NOTHING);
        if self.widths.is_empty() && !header.is_empty() {
            table.set_header(header);
        }
        for row in rows {
            table.add_row(row.iter().map(|cell| printable(cell)));
        }
        let needed = table.column_max_content_widths();
        self.widths.resize(needed.len(), 0);
        for ((column, width), needed) in table.column_iter_mut().zip(&mut self.widths).zip(needed) {
            *width = needed.max(*width);
            column.set_padding((0, (*width - needed).saturating_add(2)));
        }
        writeln!(io::stdout(), "{}", table.trim_fmt())
    }
}

/// Fails unless the user agrees.
pub(super) fn confirm(what: &str) -> anyhow::Result<()> {
    eprint!("{} Go on? [y/N] ", printable(what));
    let mut answer = String::new();
    if io::stdin().read_line(&mut answer)? == 0 {
        eprintln!();
        bail!("nothing was changed; pass --yes to go on without being asked");
    }
    if !["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) {
        bail!("nothing was changed");
    }
    Ok(())
}
