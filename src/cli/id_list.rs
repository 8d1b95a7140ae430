//! Reads a list of ids as people save it: one to a line, or a CSV file with one column.

use std::{io::Read, path::Path};

use anyhow::{Context, bail, ensure};

use crate::model::text::{MAX_TEXT, cut};

/// Twice what a filter holds, to leave room for quotes, line ends and repeats.
const MAX_BYTES: u64 = 4 << 20;

/// `-` is standard input.
pub(super) fn load(path: &Path) -> anyhow::Result<Vec<String>> {
    let read = || {
        let mut bytes = Vec::new();
        match path == Path::new("-") {
            true => std::io::stdin()
                .take(MAX_BYTES + 1)
                .read_to_end(&mut bytes)?,
            false => std::fs::File::open(path)?
                .take(MAX_BYTES + 1)
                .read_to_end(&mut bytes)?,
        };
        ensure!(
            bytes.len() as u64 <= MAX_BYTES,
            "it is larger than 4 MiB; split it"
        );
        parse(&decode(bytes)?)
    };
    let (header, ids) =
        read().with_context(|| format!("cannot use {} as a list of ids", path.display()))?;
    if let Some(header) = header {
        eprintln!("note: the first line, {header:?}, was taken as a header");
    }
    Ok(ids)
}

/// Spreadsheets and PowerShell save UTF-16 with a byte-order mark.
fn decode(bytes: Vec<u8>) -> anyhow::Result<String> {
    let utf16 = |unit: fn([u8; 2]) -> u16| match bytes.as_chunks() {
        (units, []) => {
            String::from_utf16(&units.iter().copied().map(unit).collect::<Vec<_>>()).ok()
        }
        _ => None,
    };
    let text = match bytes[..] {
        [0xff, 0xfe, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8(bytes).ok(),
    };
    text.filter(|text| !text.contains('\0'))
        .context("it is not UTF-8 text; save it as UTF-8")
}

/// Returns the header, if there is one, and the ids.
fn parse(text: &str) -> anyhow::Result<(Option<String>, Vec<String>)> {
    let mut ids = Vec::new();
    for (n, line) in text.replace("\r\n", "\n").split(['\n', '\r']).enumerate() {
        // Files that were joined have a mark at the start of each.
        let line = line.trim_start_matches('\u{feff}').trim();
        // Excel's hint, and the fence of a list that was pasted from a chat.
        if (n == 0 && line.len() <= 5 && line.starts_with("sep=")) || line.starts_with("```") {
            continue;
        }
        let id = field(line).with_context(|| format!("line {}", n + 1))?;
        ids.extend(Some(id).filter(|id| !id.is_empty()));
    }
    let header = ids
        .first()
        .is_some_and(|first| is_header(first))
        .then(|| ids.remove(0));
    ensure!(!ids.is_empty(), "it holds no id");
    Ok((header, ids))
}

fn field(line: &str) -> anyhow::Result<String> {
    let id = if is_joined(line) {
        line.to_owned()
    } else {
        ensure!(
            !line.starts_with('"') || line.matches('"').count().is_multiple_of(2),
            "a quote is not closed"
        );
        let delimiter = [b'\t', b';']
            .into_iter()
            .find(|&byte| line.contains(char::from(byte)))
            .unwrap_or(b',');
        let mut reader = csv::ReaderBuilder::new()
            .has_headers(false)
            .delimiter(delimiter)
            .from_reader(line.as_bytes());
        let record = reader.records().next().transpose()?.unwrap_or_default();
        if record.iter().skip(1).any(|field| !field.trim().is_empty()) {
            bail!(
                "{:?} has more than one column; keep only the ids, and quote one that contains {:?}",
                cut(line, 60),
                char::from(delimiter)
            );
        }
        let first = record.get(0).unwrap_or_default();
        if line.starts_with('"') {
            first
        } else {
            first.trim()
        }
        .to_owned()
    };
    ensure!(id.len() <= MAX_TEXT, "an id has at most 1,024 bytes");
    Ok(id)
}

/// An id that `{ all = [...] }` has made, as `dead list` prints it.
fn is_joined(line: &str) -> bool {
    line.starts_with('[') && serde_json::from_str::<Vec<String>>(line).is_ok()
}

/// Such as `id`, `Event ID`, `order_id` or `messageId`. A header that is not recognised only shows
/// up as an id that was not found, while an id that is taken for one would be missed.
fn is_header(first: &str) -> bool {
    let lower = first.to_lowercase();
    let words: Vec<_> = lower.split([' ', '_', '-', '.']).collect();
    let is_plain = words
        .iter()
        .all(|word| word.bytes().all(|byte| byte.is_ascii_alphabetic()));
    is_plain
        && (matches!(words.last(), Some(&("id" | "ids" | "uuid")))
            || first.ends_with("Id")
            || (first.ends_with("ID") && first.contains(char::is_lowercase)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ids(bytes: &[u8]) -> Result<Vec<String>, String> {
        decode(bytes.into())
            .and_then(|text| parse(&text))
            .map(|(_, ids)| ids)
            .map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn lists_read_the_same_however_they_are_saved() {
        for saved in [
            &b"a-1\nb 2"[..],
            b"\xef\xbb\xbfid\r\n\r\na-1\r\nb 2\r\n\r\n",
            b"\"Event ID\"\r\"a-1\"\r\"b 2\"\r",
            b"sep=;\n```csv\norderId,\n a-1 ,\nb 2;\n,\n",
            b"\xff\xfea\0-\x001\0\n\0b\0 \x002\0",
        ] {
            assert_eq!(
                ids(saved).unwrap(),
                ["a-1", "b 2"],
                "{}",
                saved.escape_ascii()
            );
        }
    }

    #[test]
    fn odd_ids_are_kept() {
        assert_eq!(
            ids(b"valid\n\"a,\"\"b\"\n[\"s\",\"1\"]\n007\nid").unwrap(),
            ["valid", "a,\"b", "[\"s\",\"1\"]", "007", "id"]
        );
    }

    #[test]
    fn what_would_be_misread_is_refused() {
        for (saved, why) in [
            (&b"id\na,b"[..], "line 2: \"a,b\" has more than one column"),
            (b"a\tb", "more than one column"),
            (b"\"a\nb\"", "line 1: a quote is not closed"),
            (b"id\n\n", "holds no id"),
            (b"\xe9", "not UTF-8"),
        ] {
            assert!(ids(saved).unwrap_err().contains(why), "{:?}", ids(saved));
        }
    }
}
