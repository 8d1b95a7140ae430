//! Cuts Rust source into words and signs, without its comments, its literals and its tests.

/// `::` is one token. Every other sign is a token by itself.
pub fn of_product(source: &str) -> Vec<&str> {
    let (all, mut kept, mut at) = (split(source), Vec::new(), 0);
    while at < all.len() {
        if all[at..].starts_with(&["#", "[", "cfg", "(", "test", ")", "]"]) {
            at += item_length(&all[at..]);
        } else {
            kept.push(all[at]);
            at += 1;
        }
    }
    kept
}

/// An item ends at its `;` or its closing brace, and a field at its `,` or before its struct's end.
fn item_length(tokens: &[&str]) -> usize {
    let is_field = tokens
        .iter()
        .find(|t| [":", "fn", "impl", "const", "static", "{", ";"].contains(t))
        == Some(&":");
    let mut depth = 0;
    for (at, &token) in tokens.iter().enumerate() {
        match (token, depth) {
            ("}", 0) => return at,
            (";", 0) | ("}", 1) => return at + 1,
            (",", 0) if is_field => return at + 1,
            ("(" | "[" | "{", _) => depth += 1,
            (")" | "]" | "}", _) => depth -= 1,
            _ => {}
        }
    }
    tokens.len()
}

pub fn is_word(token: &str) -> bool {
    token.starts_with(is_letter)
}

fn is_letter(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn split(mut rest: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    while let Some(first) = rest.chars().next() {
        if let Some(length) = ignored_length(rest) {
            rest = &rest[length..];
            continue;
        }
        let length = match rest.find(|c| !is_letter(c)).unwrap_or(rest.len()) {
            0 if rest.starts_with("::") => 2,
            0 => first.len_utf8(),
            word => word,
        };
        tokens.push(&rest[..length]);
        rest = &rest[length..];
    }
    tokens
}

/// The length of the white space, comment or literal that the text starts with.
fn ignored_length(text: &str) -> Option<usize> {
    let through = |start: usize, end: &str| Some(start + text[start..].find(end)? + end.len());
    if let Some(raw) = text.strip_prefix('r').or(text.strip_prefix("br")) {
        let body = raw.trim_start_matches('#');
        let hashes = &raw[..raw.len() - body.len()];
        let body = body.strip_prefix('"')?;
        return through(text.len() - body.len(), &format!("\"{hashes}"));
    }
    let mut chars = text.char_indices();
    match chars.next()?.1 {
        '/' if text.starts_with("//") => through(2, "\n"),
        '/' if text.starts_with("/*") => through(2, "*/"),
        '\'' if text.starts_with("'\\") => through(3, "'"),
        // A lifetime has no second quote.
        '\'' => chars
            .nth(1)
            .filter(|&(_, c)| c == '\'')
            .map(|(at, _)| at + 1),
        '"' => loop {
            match chars.next()? {
                (at, '"') => return Some(at + 1),
                (_, '\\') => drop(chars.next()),
                _ => {}
            }
        },
        c => c.is_whitespace().then_some(c.len_utf8()),
    }
}
