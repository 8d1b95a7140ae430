//! Text that came from outside.

use std::borrow::Cow;

/// The longest id, key or reason, in bytes.
pub const MAX_TEXT: usize = 1024;

/// At most `max` bytes of `text`, ending in an ellipsis if it was cut.
pub fn cut(text: &str, max: usize) -> String {
    if text.len() <= max {
        return text.to_owned();
    }
    let end = text.floor_char_boundary(max.saturating_sub('…'.len_utf8()));
    format!("{}…", &text[..end])
}

/// Whether a terminal would obey it: a control character, or a change of writing direction.
pub fn is_obeyed(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes what a terminal would obey.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_obeyed) {
        return Cow::Borrowed(text);
    }
    let mut out = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if is_obeyed(c) {
            out.extend(c.escape_default());
        } else {
            out.push(c);
        }
    }
    Cow::Owned(out)
}

/// Whether `text` fits a pattern in which `*` stands for any run of characters.
pub fn fits(pattern: &str, text: &str) -> bool {
    let mut parts = pattern.split('*');
    let (first, last) = (parts.next().unwrap_or_default(), parts.next_back());
    let Some(last) = last else {
        return first == text;
    };
    let middle = text
        .strip_prefix(first)
        .and_then(|rest| rest.strip_suffix(last));
    let found = |middle| parts.try_fold(middle, |rest: &str, part| Some(rest.split_once(part)?.1));
    middle.and_then(found).is_some()
}

/// "1 message", "2 messages".
pub fn count(n: impl TryInto<u64>, noun: &str) -> String {
    match n.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        n => format!("{n} {noun}s"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cut_keeps_characters_whole() {
        assert_eq!(cut("ééééé", 10), "ééééé");
        assert_eq!(cut("ééééé", 8), "éé…");
    }

    #[test]
    fn a_star_stands_for_any_run() {
        assert!(
            fits("a", "a") && fits("*", "") && fits("bill*", "billing") && fits("a*b*c", "a-b-b-c")
        );
        assert!(
            !fits("a", "ab")
                && !fits("bill*", "rebill")
                && !fits("ab*ba", "aba")
                && !fits("a*b*c", "a-c")
        );
    }

    #[test]
    fn control_sequences_become_text() {
        assert_eq!(printable("é\x1b[2J\n\u{202e}"), r"é\u{1b}[2J\n\u{202e}");
    }
}
