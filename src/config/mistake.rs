//! A mistake in a configuration file. Its message is safe to print, and names the fix.

use crate::model::text::printable;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{file}:{line}: {message}")]
pub struct Mistake {
    pub file: String,
    pub line: usize,
    pub message: String,
    lists_forms: bool,
}

impl Mistake {
    /// A mistake in the line of `text` that has the byte at `offset`.
    pub(super) fn at(file: &str, text: &[u8], offset: usize, message: &str) -> Self {
        let before = text.iter().take(offset);
        Self {
            file: file.to_owned(),
            line: 1 + before.filter(|&&byte| byte == b'\n').count(),
            message: printable(message).into_owned(),
            lists_forms: false,
        }
    }

    /// The parser's error, or its likely cause if the line was pasted from a word processor.
    pub(super) fn not_toml(file: &str, text: &str, error: &toml::de::Error) -> Self {
        let offset = error.span().map_or(0, |span| span.start);
        let message = format!("this is not TOML: {}", error.message());
        let mut mistake = Self::at(file, text.as_bytes(), offset, &message);
        let line = text.lines().nth(mistake.line - 1).unwrap_or_default();
        if line.contains(['\u{a0}', '\u{202f}']) {
            mistake.message =
                "this line has a no-break space; type a plain space in its place".into();
        } else if line.contains(['“', '”', '‘', '’']) {
            mistake.message =
                "this line has curly quotes; type straight ones in their place".into();
        }
        mistake
    }

    /// Notes that the message ends in the forms that the value may have.
    pub(super) fn listing_forms(mut self) -> Self {
        self.lists_forms = true;
        self
    }

    /// Adds to the forms that the message lists, if it lists any.
    pub(super) fn or_form(mut self, form: &str) -> Self {
        if self.lists_forms {
            self.message += &format!(", or {form}");
        }
        self
    }
}
